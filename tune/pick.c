/* Chooses the schedule of a job's next trial. The worker turns each proposal into all the decisions
 * that follow from it, which may be those of a schedule that is already known. */
#include "passes/schedule/sample.h"
#include "tune/session.h"

/* After this many proposals in a row that come to known schedules, a kernel has no more. */
enum { MOST_REPEATS = 40 };
/* These take about as long as the trial itself. */
enum { OUTLINES_PER_TRIAL = 32 };

static bool has_untried_sketch(IrContext *ctx, const TuneJob *job) {
    const Decision *sketch = decisions_find(job->defaults, ir_intern(ctx, SCHEDULE_SKETCH),
                                            ir_intern(ctx, SCHEDULE_POSITION));
    return job->space && job->sketches < (sketch ? sketch->candidates.count : 1);
}

/* A space starts with each of its functions as it stands, and records get nothing else. */
static bool propose(IrContext *ctx, TuneJob *job, Decisions *wanted) {
    if (has_untried_sketch(ctx, job)) {
        *wanted = tune_space_sketch(ctx, job->sketches++);
        return true;
    }
    return !(job->space && job->space->record_count) && job->search.trials.count &&
           tune_search_propose(&job->search, wanted);
}

static TunePick pick_first_new(TuneSession *session, TuneJob *job, Decisions *made) {
    Decisions wanted;
    RecipePlan plan;
    for (int i = 0; i < MOST_REPEATS && propose(session->ctx, job, &wanted); i++) {
        if (!tune_plan(session, job, wanted, &plan))
            return TUNE_PICKED_FAULTY;
        *made = plan.made;
        if (!tune_search_find(&job->search, *made))
            return TUNE_PICKED_NEW;
    }
    return TUNE_PICKED_NOTHING;
}

static TunePick pick_by_outline(TuneSession *session, TuneJob *job, Decisions *made) {
    TuneShortlist *list = &job->shortlist;
    TunePick otherwise = TUNE_PICKED_NOTHING;
    Decisions wanted;
    RecipePlan plan;
    for (int i = 0; i < (list->waiting.count ? OUTLINES_PER_TRIAL : MOST_REPEATS) &&
                    tune_shortlist_propose(list, &job->search, &wanted);
         i++) {
        if (tune_plan(session, job, wanted, &plan))
            tune_shortlist_add(list, &job->search, plan.made, plan.outline);
        else
            otherwise = TUNE_PICKED_FAULTY;
        if (!session->worker->process)
            return TUNE_PICKED_FAULTY;
    }
    return tune_shortlist_take(list, &job->search, made) ? TUNE_PICKED_NEW : otherwise;
}

/* The rules start from a good schedule, and offer no hopeless ones. A GPU's have no outline. */
TunePick tune_pick(TuneSession *session, TuneJob *job, Decisions *made) {
    bool has_shortlist = job->space && !job->space->record_count && !session->pass->target->gpu &&
                         !has_untried_sketch(session->ctx, job) && job->search.trials.count;
    return has_shortlist ? pick_by_outline(session, job, made) : pick_first_new(session, job, made);
}
