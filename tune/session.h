/* The state of one run of the tuner, which its phases share. */
#ifndef IRC_TUNE_SESSION_H
#define IRC_TUNE_SESSION_H

#include <math.h>

#include "tune/database.h"
#include "tune/recipe.h"
#include "tune/shortlist.h"
#include "tune/task.h"
#include "tune/tuner.h"
#include "tune/worker.h"

typedef struct {
    TuneTask task;
    const char *name, *text; /* `text` is the task's module. */
    const char *sizes;
    const TuneSpace *space; /* NULL if the decisions are the rules'. */
    const char *refusal;    /* Of the last schedule of the space that was refused. */
    int sketches;           /* Those of its functions that have been proposed. */
    Decisions winner;       /* Of the space. */
    double winner_ratio;    /* 0 while it has none. */
    TuneSearch search;
    TuneShortlist shortlist;
    Decisions defaults;
    TuneTrial yardstick; /* What trials are timed beside; without decisions, the default. */
    double milliseconds; /* Of all its calls, with the default schedule. 0 if it was not timed. */
    double survey_seconds, reference_seconds, search_seconds;
    int trials;      /* In this run. */
    int prepared_in; /* The `starts` of the worker that holds its expected results. */
    bool is_finished;
} TuneJob;

typedef struct {
    IrContext *ctx;
    const PassContext *pass;
    AutoScheduler scheduler;
    const TuneOptions *options;
    TuneDatabase *database;
    TuneWorker *worker;
    int starts; /* Of the worker. */
    VECTOR(TuneJob) jobs;
    int calls;    /* Of all the module's kernels, in other shards too. */
    double bytes; /* That those calls touch. */
    double started, deadline;
    int trials, bugs;
} TuneSession;

/* requests.c. A request that fails has been reported, and recorded where that helps. */

/* Times the default schedule, and learns its decisions. */
bool tune_survey(TuneSession *session, TuneJob *job);
/* Has the worker run the unscheduled kernel, and check the default against it. */
bool tune_prepare(TuneSession *session, TuneJob *job, double deadline);
/* The decisions that the rules, or the space, make when they are given `wanted`. */
bool tune_plan(TuneSession *session, TuneJob *job, Decisions wanted, RecipePlan *plan);
typedef enum {
    TUNE_QUICKLY,
    TUNE_AT_LENGTH,
    TUNE_THOROUGHLY /* Also on other inputs, and with every access checked. */
} TuneCare;
/* Verifies, times and records a schedule of a prepared job. Returns its ratio to the default, or 0.
 */
double tune_measure(TuneSession *session, TuneJob *job, Decisions decisions, TuneCare care);
/* Times the kernels of `module` within its entry, with and without their attached decisions. The
 * answer maps "before" and "after" to the milliseconds of each kernel by name; NULL on failure. */
const json_t *tune_profile(TuneSession *session, const IrModule *module);
void tune_record(TuneSession *session, TuneJob *job, TuneOutcome outcome, Decisions decisions,
                 double ratio);

/* The ratio of the job's fastest schedule so far. */
static inline double tune_best_ratio(const TuneJob *job) {
    return job->search.trials.count ? job->search.trials.items[0].ratio : INFINITY;
}

/* pick.c */

typedef enum { TUNE_PICKED_NEW, TUNE_PICKED_FAULTY, TUNE_PICKED_NOTHING } TunePick;
/* Chooses the job's next trial. */
TunePick tune_pick(TuneSession *session, TuneJob *job, Decisions *made);

/* confirm.c */

/* Measures the best schedules again, and records those that are to be applied. */
void tune_confirm(TuneSession *session);
/* How long that would take now. */
double tune_confirm_seconds(const TuneSession *session);

/* report.c */

/* `improved` is the job whose best schedule the last trial found, or NULL. */
void tune_show_progress(const TuneSession *session, const TuneJob *improved);
/* Clears the line of progress, ahead of a message. */
void tune_clear_progress(void);
void tune_print_table(const TuneSession *session);
/* Writes the winners of the spaces as one schedule file. */
void tune_write_steps(const TuneSession *session);
/* Of all jobs, with their default schedules. */
double tune_total_milliseconds(const TuneSession *session);

#endif
