/* The tuner's progress, its final table, and the schedule file of its winners. */
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "passes/schedule/file.h"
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
        best += job->milliseconds * (job->space && tune_best_ratio(job) < INFINITY
                                         ? tune_best_ratio(job)
                                         : fmin(tune_best_ratio(job), 1));
    tune_clear_progress();
    fprintf(stderr, "%5.0f s, trial %d: %.4g ms -> %.4g ms", clock_seconds() - session->started,
            session->trials, tune_total_milliseconds(session), best);
    if (!is_terminal)
        fprintf(stderr, "%s%s\n", improved ? ", by " : "", improved ? improved->name : "");
}

static void print_row(FILE *stream, int calls, int trials, double before, double after,
                      double total, const char *name) {
    fprintf(stream, "%5d %6.1f%% %7d %10.4g %10.4g %8.2fx  %s\n", calls, 100 * before / total,
            trials, before, after, before / after, name);
}

static double winning_ratio(const TuneSession *session, const TuneJob *job) {
    if (job->space)
        return job->winner_ratio > 0 ? job->winner_ratio : 1;
    return tune_winner(session->database, &session->scheduler,
                       ir_as_prim_func(job->task.kernels.items[0]), job->sizes)
        .ratio;
}

static void print_function(FILE *stream, const TuneJob *job) {
    if (!job->trials && !job->winner.count)
        return;
    fprintf(stream, "Groups and layouts of '%s' (%d tried): ", job->name, job->trials);
    if (job->winner.count)
        fprintf(stream, "%.2fx as fast, before the gains above\n", 1 / job->winner_ratio);
    else
        fputs("the default stays\n", stream);
    VECTOR_EACH (const Decision, decision, job->winner)
        fprintf(stream, "    %s=%d for %s\n", decision->name, (int)decision->value,
                decision->block);
}

void tune_print_table(const TuneSession *session) {
    const char *output = session->options->output;
    FILE *stream = output && strcmp(output, "-") == 0 ? stderr : stdout;
    double total = tune_total_milliseconds(session), tuned = 0;
    int calls = 0;
    if (total <= 0) {
        fputs("No kernel was tuned.\n", stream);
        return;
    }
    fputs("calls   share  trials  before ms   after ms  speed-up  kernel\n", stream);
    VECTOR_EACH (const TuneJob, job, session->jobs) {
        if (job->milliseconds <= 0)
            continue;
        double after = job->milliseconds * winning_ratio(session, job);
        print_row(stream, job->task.calls, job->trials, job->milliseconds, after, total, job->name);
        tuned += after;
        calls += job->task.calls;
    }
    print_row(stream, calls, session->trials - session->function.trials, total, tuned, total,
              "(total)");
    print_function(stream, &session->function);
}

static const char *winning_steps(const TuneSession *session, const TuneJob *job) {
    File file = job->space->file;
    return schedule_file_decided(session->ctx, file,
                                 tune_space_sample(session->pass, file, job->winner).sampler);
}

void tune_write_steps(const TuneSession *session) {
    IrContext *ctx = session->ctx;
    Text text = {.arena = ctx->arena};
    VECTOR_EACH (const TuneJob, job, session->jobs) {
        if (job->winner_ratio > 0)
            text_append(&text, winning_steps(session, job));
        else if (!job->space->record_count)
            ir_fail(ctx, IR_NO_SPAN, "no schedule of '%s' could be measured%s%s",
                    job->space->file.path, job->refusal ? "; the last was refused:\n" : "",
                    job->refusal ? job->refusal : "");
    }
    const char *steps =
        text.length ? text_string(&text) : "# No record beats the default schedule.\n";
    const char *error =
        file_write(ctx->arena, (File){session->options->output, steps, strlen(steps)});
    if (error)
        ir_fail(ctx, IR_NO_SPAN, "%s", error);
}
