#include "tune/tuner.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ir/print.h"
#include "ir/traversal/walk.h"
#include "support/clock.h"
#include "tune/session.h"

static bool is_size_of(const char *dimension, const IrNode *symbol) {
    size_t length = strlen(ir_name(symbol));
    return strncmp(dimension, ir_name(symbol), length) == 0 && dimension[length] == '=';
}

/* What --dim says of the task's symbolic variables, as the database holds it. */
static const char *sizes_of(TuneSession *session, const TuneTask *task, Map *unsized) {
    IrContext *ctx = session->ctx;
    Text sizes = {.arena = ctx->arena};
    IR_EACH (IrNode, symbol, task->symbols) {
        const char *name = ir_name(symbol), *given = NULL;
        VECTOR_EACH (const char *, dimension, session->options->settings->inputs.dimensions)
            if (is_size_of(*dimension, symbol))
                given = *dimension;
        if (given)
            text_format(&sizes, "%s%s", sizes.length ? "," : "", given);
        else if (map_add(ctx->arena, unsized, name))
            ir_report(ctx, IR_NO_SPAN, "note",
                      "tuning for a small '%s'; --dim %s=SIZE gives the size that matters", name,
                      name);
    }
    return ir_intern(ctx, text_string(&sizes));
}

/* Shards take the kernels in turn. Spare ones start over, and search with other seeds. */
static void make_jobs(TuneSession *session) {
    IrContext *ctx = session->ctx;
    const TuneOptions *options = session->options;
    TuneTasks tasks = options->spaces.count ? (TuneTasks){0} : tune_find_tasks(session->pass);
    VECTOR_EACH (const TuneSpace, space, options->spaces)
        VECTOR_PUSH(ctx->arena, &tasks,
                    tune_task_for_steps(session->pass, space->kernel, space->file.data));
    int turns = options->shard_count < tasks.count ? options->shard_count : tasks.count;
    Map unsized = {0};
    for (int i = 0; i < tasks.count; i++) {
        const TuneTask *task = &tasks.items[i];
        session->calls += task->calls;
        session->bytes += task->calls * task->bytes;
        if (i % turns != options->shard % turns)
            continue;
        uint64_t seed =
            hash_combine((uint64_t)options->shard,
                         (uint64_t)tune_database_records(session->database, task->key).count);
        VECTOR_PUSH(ctx->arena, &session->jobs,
                    (TuneJob){.task = *task,
                              .name = ir_name(task->kernels.items[0]),
                              .text = ir_print_module(ctx, task->module),
                              .sizes = sizes_of(session, task, &unsized),
                              .space = options->spaces.count ? &options->spaces.items[i] : NULL,
                              .search = {ctx, {seed}, .has_no_start = options->spaces.count},
                              .yardstick.ratio = 1,
                              .is_finished = true});
    }
}

static void resume(const TuneSession *session, TuneJob *job) {
    if (!job->space)
        tune_search_learn(&job->search, job->defaults, 1);
    TuneRecords records = tune_database_records(session->database, job->task.key);
    VECTOR_EACH (const TuneRecord, record, records)
        if (record->sizes == job->sizes && record->outcome != TUNE_CONFIRMED)
            tune_search_learn(&job->search, record->decisions,
                              record->outcome == TUNE_MEASURED ? record->ratio : INFINITY);
}

static int slower_first(const void *left, const void *right) {
    double a = ((const TuneJob *)left)->milliseconds, b = ((const TuneJob *)right)->milliseconds;
    return (a < b) - (a > b);
}

/* Takes at most half of the time. The kernels that it then leaves out have the least work. */
static void survey(TuneSession *session) {
    double limit = (session->started + session->deadline) / 2;
    int surveyed = 0, resumed = 0;
    VECTOR_EACH (TuneJob, job, session->jobs) {
        if (tune_is_interrupted(session->worker) || (surveyed && clock_seconds() > limit))
            break;
        if (!tune_survey(session, job))
            continue;
        resume(session, job);
        job->is_finished = false;
        surveyed++;
        resumed += job->search.trials.count - !job->space;
    }
    if (!surveyed)
        return;
    qsort(session->jobs.items, (size_t)session->jobs.count, sizeof(TuneJob), slower_first);
    fprintf(stderr, "Tuning %d of %d kernels for %s", surveyed, session->jobs.count,
            session->database->target);
    fprintf(stderr, resumed ? ", after %d earlier trials\n" : "\n", resumed);
}

/* The job that has had the least of the budget for its share of the time, or NULL. */
static TuneJob *neediest_job(const TuneSession *session) {
    TuneJob *neediest = NULL;
    double least = INFINITY;
    VECTOR_EACH (TuneJob, job, session->jobs) {
        if (job->is_finished)
            continue;
        double spent = session->options->trials ? job->trials + 1
                                                : job->search_seconds + job->survey_seconds,
               served = spent / (job->milliseconds * fmin(tune_best_ratio(job), 1));
        if (!neediest || served < least) {
            neediest = job;
            least = served;
        }
    }
    return neediest;
}

static void run_trial(TuneSession *session, TuneJob *job) {
    if (!tune_prepare(session, job, session->deadline))
        return;
    if (!job->space && !tune_database_records(session->database, job->task.key).count)
        tune_record(session, job, TUNE_MEASURED, job->defaults, 1);
    Decisions made;
    TunePick pick = tune_pick(session, job, &made);
    job->is_finished = pick == TUNE_PICKED_NOTHING;
    if (job->is_finished)
        return;
    double best = tune_best_ratio(job),
           ratio = pick == TUNE_PICKED_NEW ? tune_measure(session, job, made, TUNE_QUICKLY) : 0;
    /* A lucky measurement would draw the whole search to itself, so a new best is timed twice. */
    if (ratio > 0 && ratio < best * TUNE_WINNING_RATIO)
        tune_measure(session, job, made, TUNE_QUICKLY);
    job->trials++;
    session->trials++;
    tune_show_progress(session, tune_best_ratio(job) < best * TUNE_WINNING_RATIO ? job : NULL);
}

/* The search leaves time to confirm its winners, but takes at least half of what there is. */
static bool has_budget(const TuneSession *session, double search_started) {
    double now = clock_seconds();
    if (session->options->trials && session->trials >= session->options->trials)
        return false;
    return !session->trials || now < (search_started + session->deadline) / 2 ||
           now + tune_confirm_seconds(session) < session->deadline;
}

static void search(TuneSession *session) {
    double search_started = clock_seconds();
    for (TuneJob *job; !tune_is_interrupted(session->worker) &&
                       has_budget(session, search_started) && (job = neediest_job(session));) {
        double started = clock_seconds();
        run_trial(session, job);
        job->search_seconds += clock_seconds() - started;
    }
    tune_clear_progress();
}

TuneSummary tune_module(const PassContext *pass, const TuneOptions *options) {
    IrContext *ctx = pass->ctx;
    const char *target = tune_target_key(ctx, pass->target, pass->strict_float);
    const char *database = options->settings->database ? options->settings->database : "/dev/null";
    TuneSession session = {.ctx = ctx,
                           .pass = pass,
                           .scheduler = auto_scheduler_create(pass),
                           .options = options,
                           .database = tune_database_open(ctx, database, target, true),
                           .worker = tune_worker_create(ctx, options->runner),
                           .started = clock_seconds()};
    session.deadline = options->seconds > 0 ? session.started + options->seconds : INFINITY;
    make_jobs(&session);

    tune_hold_interrupt();
    survey(&session);
    search(&session);
    bool was_interrupted = tune_release_interrupt(session.worker);
    if (was_interrupted)
        fputs("Confirming the best schedules so far; press Ctrl-C again to stop at once\n", stderr);

    tune_confirm(&session);
    if (options->output)
        tune_write_steps(&session);
    tune_print_table(&session);
    return (TuneSummary){session.bugs, was_interrupted};
}
