/* The tuner's progress, and its final table. */
#include <math.h>
#include <unistd.h>

#include "support/clock.h"
#include "tune/session.h"
#include "tune/winner.h"

double tune_total_milliseconds(const TuneSession *session) {
    double total = 0;
    VECTOR_EACH (const TuneJob, job, session->jobs)
        total += job->milliseconds;
    return total;
}

void tune_clear_progress(void) {
    if (isatty(STDERR_FILENO))
        fputs("\r\033[K", stderr);
}

/* A terminal gets one line that changes. A log gets a line for each gain, and now and then one. */
void tune_show_progress(const TuneSession *session, const TuneJob *improved) {
    bool is_terminal = isatty(STDERR_FILENO);
    if (!is_terminal && !improved && session->trials % 100 != 1)
        return;
    double best = 0;
    VECTOR_EACH (const TuneJob, job, session->jobs)
        best += job->milliseconds *
                (job->search.trials.count ? fmin(job->search.trials.items[0].ratio, 1) : 1);
    tune_clear_progress();
    fprintf(stderr, "%5.0f s, trial %d: %.4g ms -> %.4g ms", clock_seconds() - session->started,
            session->trials, tune_total_milliseconds(session), best);
    if (!is_terminal)
        fprintf(stderr, "%s%s\n", improved ? ", by " : "", improved ? improved->name : "");
}

static void print_row(int calls, int trials, double before, double after, double total,
                      const char *name) {
    printf("%5d %6.1f%% %7d %10.4g %10.4g %8.2fx  %s\n", calls, 100 * before / total, trials,
           before, after, before / after, name);
}

void tune_print_table(const TuneSession *session) {
    double total = tune_total_milliseconds(session), tuned = 0;
    int calls = 0;
    if (total <= 0) {
        puts("No kernel was tuned.");
        return;
    }
    puts("calls   share  trials  before ms   after ms  speed-up  kernel");
    VECTOR_EACH (const TuneJob, job, session->jobs) {
        if (job->milliseconds <= 0)
            continue;
        TuneWinner winner = tune_winner(session->database, &session->scheduler,
                                        ir_as_prim_func(job->task.kernels.items[0]), job->sizes);
        double after = job->milliseconds * winner.ratio;
        print_row(job->task.calls, job->trials, job->milliseconds, after, total, job->name);
        tuned += after;
        calls += job->task.calls;
    }
    print_row(calls, session->trials, total, tuned, total, "(total)");
}
