#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cmd/command.h"
#include "driver/inputs.h"
#include "driver/status.h"
#include "tune/setup.h"

enum { USUAL_SECONDS = 60 };

/* GNU parallel numbers its jobs from 1 and Slurm often from 0, so shard N is shard 0. */
static void parse_shard(IrContext *ctx, const char *text, TuneOptions *tuning) {
    tuning->shard_count = 1;
    if (!text)
        return;
    char *slash, *end = NULL;
    long index = strtol(text, &slash, 10), count = *slash == '/' ? strtol(slash + 1, &end, 10) : 0;
    if (slash == text || count < 1 || count > INT32_MAX || *end || index < 0 || index > count)
        ir_fail(ctx, IR_NO_SPAN, "--shard takes I/N with I from 1 to N, or from 0, not '%s'", text);
    tuning->shard = (int)(index % count);
    tuning->shard_count = (int)count;
}

/* Whether the result is a schedule file, and not records for --database to apply. */
static bool writes_steps(const Options *options) {
    return options->records ||
           (options->build.schedule && (options->output || !options->build.database));
}

static void check_usage(IrContext *ctx, const Options *options) {
    const BuildSettings *build = &options->build;
    if (options->records && build->schedule)
        ir_fail(ctx, IR_NO_SPAN, "give either --import or --schedule");
    if (options->output && !writes_steps(options))
        ir_fail(ctx, IR_NO_SPAN, "-o takes the schedule that --schedule or --import leads to");
    if (build->database ? strcmp(build->database, "-") == 0 : !writes_steps(options))
        ir_fail(ctx, IR_NO_SPAN, "tune needs --database FILE, to keep what it finds");
    if (settings_pass_position(build, settings_rules(build)) == build->passes.count)
        ir_fail(ctx, IR_NO_SPAN, "there is nothing to tune without the pass AutoSchedule");
    command_protect_inputs(ctx, options, options->output);
    command_check_ending(ctx, options->output, "a schedule", "schedule py txt");
    parse_shard(ctx, options->shard, &(TuneOptions){0});
    inputs_check_syntax(ctx, &options->build.inputs);
}

static void tune(IrContext *ctx, const Options *options) {
    TuneOptions tuning = {.settings = &options->build,
                          .runner = options->runner,
                          .records = options->records,
                          .output = !writes_steps(options) ? NULL
                                    : options->output      ? options->output
                                                           : "-",
                          .trials = options->trials,
                          .seconds = options->seconds || options->trials ? options->seconds
                                                                         : USUAL_SECONDS,
                          .trial_seconds = options->trial_seconds};
    parse_shard(ctx, options->shard, &tuning);
    TuneSummary summary = tune_model(ctx, tuning);
    fflush(stdout);
    if (summary.was_interrupted)
        raise(SIGINT);
    if (summary.bugs)
        _exit(STATUS_BUG);
}

const Command command_tune = {
    .name = "tune",
    .usage = "FILE [-t TARGET] [--trials N] [--seconds S] --database FILE | -o STEPS",
    .summary = "search for faster schedules, and keep them in a database",
    .description =
        "Measures other groups, layouts and schedules of the module's kernels, and checks them.\n"
        "compile, run and bench apply the winners when given the same target and --threads.\n"
        "\n"
        "  irc tune model.ir --dim n=128 --seconds 180 --database tuning.jsonl\n"
        "  irc compile model.ir --database tuning.jsonl\n"
        "\n"
        "With -o it searches the sampling steps of --schedule instead, or measures the records of\n"
        "--import, and writes the winners as a schedule file.\n",
    .option_groups = OPTIONS_TUNE | OPTIONS_OUTPUT | OPTIONS_PASSES | OPTIONS_CODE | OPTIONS_ENTRY |
                     OPTIONS_INPUTS,
    .check_usage = check_usage,
    .run = tune,
};
