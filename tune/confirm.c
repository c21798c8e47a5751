/* The best of many noisy measurements is too good to be true, and a kernel alone does not meet the
 * caches that it meets in a model. So each kernel's best schedules are timed again, the one that
 * holds up is checked thoroughly, and its time is taken within the whole function. */
#include <math.h>
#include <string.h>

#include "ir/attribute.h"
#include "ir/graph.h"
#include "ir/traversal/rewrite.h"
#include "tune/session.h"
#include "tune/winner.h"

enum { CONTENDERS = 3 };
/* A play-off is among this many, and has one round for each so many trials of the search. */
enum { PLAYERS = 5, TRIALS_PER_ROUND = 16 };
/* A gain of less than this part of the module's time is not worth confirming. */
static const double least_gain = 0.0005;

typedef struct {
    TuneJob *job;
    Decisions decisions;
    double ratio;
} Finalist;
typedef VECTOR(Finalist) Finalists;

static bool was_confirmed(const TuneSession *session, const TuneJob *job, const TuneTrial *trial) {
    TuneRecords records = tune_database_records(session->database, job->task.key);
    VECTOR_EACH (const TuneRecord, record, records)
        if (record->outcome == TUNE_CONFIRMED && record->sizes == job->sizes &&
            tune_hash_decisions(record->decisions) == trial->hash)
            return true;
    return false;
}

/* The fastest trial that is worth confirming, or NULL. */
static const TuneTrial *best_contender(const TuneSession *session, const TuneJob *job) {
    if (job->space)
        return tune_best_ratio(job) < INFINITY ? tune_shortlist_best(&job->shortlist, &job->search)
                                               : NULL;
    double share = job->milliseconds / tune_total_milliseconds(session);
    VECTOR_EACH (const TuneTrial, trial, job->search.trials) {
        if (trial->ratio >= TUNE_WINNING_RATIO || share * (1 - trial->ratio) < least_gain)
            return NULL;
        if (!was_confirmed(session, job, trial) &&
            tune_is_offered(&session->scheduler, ir_as_prim_func(job->task.kernels.items[0]),
                            trial->decisions))
            return trial;
    }
    return NULL;
}

static bool has_context(const TuneSession *session) {
    return session->options->entry && session->calls > 1;
}

static int play_off_rounds(const TuneJob *job) { return job->trials / TRIALS_PER_ROUND; }

double tune_compile_seconds(const TuneSession *session) {
    double seconds = 0;
    VECTOR_EACH (const TuneJob, job, session->jobs)
        seconds += job->survey_seconds;
    return seconds;
}

double tune_confirm_seconds(const TuneSession *session) {
    double seconds = 0;
    VECTOR_EACH (const TuneJob, job, session->jobs) {
        if (job->space || tune_best_ratio(job) < TUNE_WINNING_RATIO)
            seconds += (CONTENDERS + 3) * job->survey_seconds + job->reference_seconds + 0.5 +
                       play_off_rounds(job) * job->search_seconds / fmax(job->trials, 1);
    }
    return seconds + (has_context(session) ? 2 * tune_compile_seconds(session) + 3 : 0);
}

/* Of those that nearly tie with the best, the one that is least known. NULL if none does. */
static const TuneTrial *next_player(const TuneJob *job) {
    const TuneTrial *trials = job->search.trials.items, *player = trials;
    int count = 1;
    for (; count < PLAYERS && count < job->search.trials.count &&
           trials[count].ratio < TUNE_NEAR_TIE * trials[0].ratio;
         count++)
        player = trials[count].measurements < player->measurements ? &trials[count] : player;
    return count > 1 ? player : NULL;
}

static void play_off(TuneSession *session, TuneJob *job) {
    for (int round = 0; round < play_off_rounds(job) && best_contender(session, job) &&
                        next_player(job) && tune_prepare(session, job, INFINITY);
         round++)
        tune_measure(session, job, next_player(job)->decisions, TUNE_AT_LENGTH);
}

/* Each measurement moves a lucky trial down the ranks, until the best has had a second one. */
static bool find_finalist(TuneSession *session, TuneJob *job, Finalist *out) {
    play_off(session, job);
    for (int attempt = 0; attempt <= CONTENDERS; attempt++) {
        const TuneTrial *trial = best_contender(session, job);
        if (!trial || !tune_prepare(session, job, INFINITY))
            return false;
        Decisions decisions = trial->decisions;
        bool is_last = trial->measurements > 1 || attempt == CONTENDERS;
        double ratio =
            tune_measure(session, job, decisions, is_last ? TUNE_THOROUGHLY : TUNE_AT_LENGTH);
        /* The best of a user's space is wanted even if the default beats it. */
        bool must_win = !job->space || job->space->record_count;
        if (is_last && ratio > 0 && (ratio < TUNE_WINNING_RATIO || !must_win)) {
            *out = (Finalist){job, decisions, ratio};
            return true;
        }
    }
    return false;
}

/* Later passes split a kernel and number the parts, so it gets a name that no other starts with. */
static const char *marked_name(IrContext *ctx, const TuneJob *job) {
    return arena_format(ctx->arena, "tuned_%s_", job->task.key);
}

static const IrModule *with_finalists(const TuneSession *session, Finalists finalists) {
    IrContext *ctx = session->ctx;
    IrModuleEditor editor = ir_edit_module(ctx, session->pass->module);
    IrRewriter renamer = {.ctx = ctx};
    VECTOR_EACH (const Finalist, finalist, finalists)
        IR_EACH (IrPrimFunc, kernel, finalist->job->task.kernels) {
            IrPrimFunc copy = *ir_as_prim_func(ir_clone(ctx, &kernel->node));
            copy.name = marked_name(ctx, finalist->job);
            copy.attributes = ir_with_attribute(ctx, copy.attributes, "global_symbol", NULL);
            const IrNode *tuned =
                decisions_attach(ctx, ir_commit(ctx, &copy.node), finalist->decisions);
            ir_replace(&renamer, IR_NODE(ir_global(ctx, kernel->name)),
                       IR_NODE(ir_editor_add(&editor, tuned)));
        }
    editor =
        ir_edit_module(ctx, ir_as_module(ir_rewrite(&renamer, IR_NODE(ir_editor_finish(&editor)))));
    ir_editor_remove_unused(&editor);
    return ir_editor_finish(&editor);
}

static double milliseconds_of(json_t *kernels, const char *prefix) {
    double total = 0;
    const char *name;
    json_t *milliseconds;
    json_object_foreach(kernels, name, milliseconds) {
        if (strncmp(name, prefix, strlen(prefix)) == 0)
            total += json_number_value(milliseconds);
    }
    return total;
}

/* A kernel that the function did not reach keeps the ratio that it had alone. */
static void time_in_context(TuneSession *session, Finalists finalists) {
    const json_t *answer = tune_profile(session, with_finalists(session, finalists));
    VECTOR_EACH (Finalist, finalist, finalists) {
        const char *name = marked_name(session->ctx, finalist->job);
        double before = milliseconds_of(json_object_get(answer, "before"), name),
               after = milliseconds_of(json_object_get(answer, "after"), name);
        if (before > 0 && after > 0) {
            finalist->ratio = after / before;
            finalist->job->milliseconds = before;
        }
    }
}

void tune_confirm(TuneSession *session) {
    Finalists finalists = {0};
    VECTOR_EACH (TuneJob, job, session->jobs) {
        Finalist finalist;
        if (job->milliseconds > 0 && find_finalist(session, job, &finalist))
            VECTOR_PUSH(session->ctx->arena, &finalists, finalist);
    }
    if (finalists.count && has_context(session))
        time_in_context(session, finalists);
    VECTOR_EACH (const Finalist, finalist, finalists) {
        tune_record(session, finalist->job, TUNE_CONFIRMED, finalist->decisions, finalist->ratio);
        finalist->job->winner = finalist->decisions;
        finalist->job->winner_ratio = finalist->ratio;
    }
}
