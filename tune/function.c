/* The search over the groups and layouts of the entry. Compiling a whole model is slow, so each
 * decision is judged by the few kernels that it changes. Those that gain are kept, and only they
 * together are then verified and timed in the whole function. */
#include "ir/graph.h"
#include "ir/traversal/walk.h"
#include "support/clock.h"
#include "tune/session.h"
#include "tune/winner.h"

/* It stops after so many decisions in a row that gain nothing, since the best come first. */
enum { MOST_MISSES = 16 };
/* The part of the remaining time, or of --trials, that it may take from the kernels. */
static const double budget_share = 0.2;
/* A decision must save these parts of the time of its own kernels, and of all. */
static const double least_local_gain = 0.05, least_gain = 0.002;

typedef struct {
    TuneSession *session;
    TuneJob *job;
    double deadline;
    Decisions kept, tried;
    double gain; /* The part of the function's time that the new ones among `kept` should save. */
} Climb;

static Decisions with_decision(Arena *arena, Decisions decisions, Decision decision) {
    Decisions all = {0};
    VECTOR_EACH (const Decision, other, decisions)
        if (other->block != decision.block || other->name != decision.name)
            VECTOR_PUSH(arena, &all, *other);
    VECTOR_PUSH(arena, &all, decision);
    return all;
}

/* Those that gained in an earlier run, but were not confirmed, get another chance. */
static Decisions earlier_misses(const TuneSession *session, const TuneJob *job) {
    Decisions misses = {0};
    TuneRecords records = tune_database_records(session->database, job->task.key);
    VECTOR_EACH (const TuneRecord, record, records)
        if (record->outcome == TUNE_ESTIMATED && record->sizes == job->sizes &&
            record->ratio >= 1 && record->decisions.count == 1)
            VECTOR_PUSH(session->ctx->arena, &misses, record->decisions.items[0]);
    return misses;
}

static bool has_budget(const Climb *climb) {
    int most = climb->session->options->trials;
    return !tune_is_interrupted(climb->session->worker) && clock_seconds() < climb->deadline &&
           (!most || climb->job->trials + 1 <= budget_share * most);
}

static const Decision *first_untried(const Climb *climb, Decisions offers) {
    VECTOR_EACH (const Decision, offer, offers)
        if (!decisions_find(climb->tried, offer->block, offer->name))
            return offer;
    return NULL;
}

/* Returns whether the other value of the offer gains, and is kept. */
static bool try_other_value(Climb *climb, Decision decision) {
    TuneSession *session = climb->session;
    Arena *arena = session->ctx->arena;
    decision.value = !decision.value;
    VECTOR_PUSH(arena, &climb->tried, decision);
    Decisions changed = with_decision(arena, climb->kept, decision);
    TuneTimes times = tune_compare(session, climb->job, climb->kept, changed);
    double gain = (times.before - times.after) / climb->job->milliseconds;
    bool gains = gain > least_gain && times.after < (1 - least_local_gain) * times.before;
    tune_record(session, climb->job, TUNE_ESTIMATED, with_decision(arena, (Decisions){0}, decision),
                gains ? fmax(1 - gain, least_gain) : fmax(1 - gain, 1));
    climb->job->trials++;
    session->trials++;
    if (gains) {
        climb->kept = changed;
        climb->gain += gain;
    }
    return gains;
}

static void climb_offers(Climb *climb) {
    Decisions offers = tune_offers(climb->session, climb->job, climb->kept);
    for (int misses = 0; misses < MOST_MISSES && has_budget(climb); misses++) {
        const Decision *offer = first_untried(climb, offers);
        if (!offer)
            return;
        if (try_other_value(climb, *offer)) {
            offers = tune_offers(climb->session, climb->job, climb->kept);
            misses = -1;
        }
    }
}

static void confirm(TuneSession *session, TuneJob *job, Decisions decisions) {
    if (!tune_prepare(session, job, session->deadline))
        return;
    double ratio = tune_measure(session, job, decisions, TUNE_THOROUGHLY);
    if (ratio > 0 && ratio < TUNE_WINNING_RATIO)
        tune_record(session, job, TUNE_CONFIRMED, decisions, ratio);
}

/* Shards must agree on the kernels, and --schedule names them. A GPU's kernel alone is timed with
 * its copies, which says nothing about joining two. A state would differ between the programs. */
static bool may_change_kernels(const TuneSession *session) {
    const TuneOptions *options = session->options;
    return options->entry && options->planning < options->rules && options->shard_count == 1 &&
           !options->settings->schedule && !session->pass->target->gpu &&
           !ir_module_has_state(session->unplanned) && tune_total_milliseconds(session) > 0;
}

static TuneJob job_of(TuneSession *session, const IrNode *entry) {
    TuneTask task = {.key = tune_function_key(session->ctx, entry),
                     .calls = 1,
                     .module = session->unplanned,
                     .symbols = ir_free_variables(session->ctx, entry),
                     .has_reduction = true};
    TuneJob job = tune_job(session, task, ir_name(entry));
    job.is_function = true;
    job.milliseconds = tune_total_milliseconds(session);
    job.survey_seconds = tune_compile_seconds(session);
    return job;
}

bool tune_function(TuneSession *session) {
    if (!may_change_kernels(session))
        return false;
    const IrNode *entry =
        ir_find_function(session->ctx, session->unplanned, session->options->entry);
    /* Decisions that the user has written stay. */
    if (decisions_among(session->ctx, ir_function_attributes(entry)).count)
        return false;
    TuneJob *job = &session->function;
    *job = job_of(session, entry);
    TuneWinner earlier = tune_function_winner(session->database, entry);
    /* Confirming compiles the function three times, and the kernels' own confirmation twice. */
    double now = clock_seconds(), spare = session->deadline - now - 2 * job->survey_seconds;
    Climb climb = {session, job, now + budget_share * spare, earlier.decisions,
                   earlier_misses(session, job)};
    if (has_budget(&climb))
        climb_offers(&climb);
    if (1 - climb.gain < TUNE_WINNING_RATIO && !tune_is_interrupted(session->worker))
        confirm(session, job, climb.kept);
    TuneWinner winner = tune_function_winner(session->database, entry);
    job->winner = winner.decisions;
    job->winner_ratio = winner.ratio;
    return tune_hash_decisions(winner.decisions) != tune_hash_decisions(earlier.decisions);
}
