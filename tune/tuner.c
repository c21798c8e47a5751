#include "tune/tuner.h"

#include <math.h>

#include "support/clock.h"
#include "tune/session.h"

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
                           .unplanned = pass->module,
                           .options = options,
                           .database = tune_database_open(ctx, database, target, true),
                           .worker = tune_worker_create(ctx, options->runner),
                           .started = clock_seconds()};
    session.deadline = options->seconds > 0 ? session.started + options->seconds : INFINITY;
    tune_make_jobs(&session);

    tune_hold_interrupt();
    tune_survey_jobs(&session);
    if (tune_function(&session)) {
        tune_make_jobs(&session);
        tune_survey_jobs(&session);
    }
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
