#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cmd/build.h"
#include "cmd/command.h"
#include "cmd/inputs.h"
#include "cmd/pipeline.h"
#include "support/text.h"
#include "tune/tuner.h"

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

/* The position of the automatic rules among the passes, or else their count. */
static int rules_position(const Options *options) {
    int position = 0;
    while (position < options->passes.count &&
           options->passes.items[position].info != &pass_auto_schedule)
        position++;
    return position;
}

static void check_usage(IrContext *ctx, const Options *options) {
    if (!options->database || strcmp(options->database, "-") == 0)
        ir_fail(ctx, IR_NO_SPAN, "tune needs --database FILE, to keep what it finds");
    if (options->target.gpu)
        ir_fail(ctx, IR_NO_SPAN, "tune measures only CPU targets");
    if (rules_position(options) == options->passes.count)
        ir_fail(ctx, IR_NO_SPAN, "there is nothing to tune without the pass AutoSchedule");
    parse_shard(ctx, options->shard, &(TuneOptions){0});
    inputs_check_usage(ctx, options);
}

static void add_each(Arena *arena, Words *arguments, const char *option, Words values) {
    VECTOR_EACH (const char *, value, values)
        VECTOR_PUSH(arena, arguments, arena_format(arena, "%s=%s", option, *value));
}

static Words worker_arguments(Arena *arena, const Options *options) {
    Words arguments = {0};
    if (options->target_text)
        VECTOR_PUSH(arena, &arguments, arena_format(arena, "--target=%s", options->target_text));
    if (options->threads)
        VECTOR_PUSH(arena, &arguments, arena_format(arena, "--threads=%d", options->threads));
    if (options->strict_float)
        VECTOR_PUSH(arena, &arguments, "--strict-float");
    if (options->check_bounds)
        VECTOR_PUSH(arena, &arguments, "--check-bounds");
    add_each(arena, &arguments, "--dim", options->dimensions);
    return arguments;
}

typedef struct {
    const Options *options;
    const IrModule *module;
    const IrNode *entry;
} EntrySearch;

static void find_entry(IrContext *ctx, void *state) {
    EntrySearch *search = state;
    search->entry = command_find_entry(ctx, search->options, search->module);
}

/* A module with no clear entry is tuned all the same. */
static const IrNode *entry_of(IrContext *ctx, const Options *options, const IrModule *module) {
    EntrySearch search = {options, module};
    if (!ir_try(ctx, find_entry, &search) && options->entry)
        ir_throw(ctx, ctx->error);
    ctx->error = NULL;
    return search.entry;
}

/* The search must run at the sizes of the inputs that confirm its winners. A runner's inputs may
 * be on its machine alone. */
static Options with_sizes_of_inputs(IrContext *ctx, Options options, const IrModule *module,
                                    const IrNode *function) {
    if (!function || !options.inputs.count || (options.runner && !inputs_are_here(options.inputs)))
        return options;
    IrEntryPoint entry = ir_entry_point(ctx, module, function);
    inputs_check_names(ctx, &options, &entry);
    options.dimensions = ctx->size_hints = inputs_dimensions(ctx, &options, &entry);
    return options;
}

static void tune(IrContext *ctx, const Options *options) {
    Build build = build_read(ctx, options, "model");
    inputs_check_dimensions(ctx, options, build.module, DIMENSIONS_ARE_MEASURED);
    const IrNode *entry = entry_of(ctx, options, build.module);
    Options sized = with_sizes_of_inputs(ctx, *options, build.module, entry);
    options = &sized;
    TuneOptions tuning = {.database = options->database,
                          .runner = options->runner,
                          .trials = options->trials,
                          .seconds = options->seconds || options->trials ? options->seconds
                                                                         : USUAL_SECONDS,
                          .trial_seconds = options->trial_seconds,
                          .arguments = worker_arguments(ctx->arena, options),
                          .dimensions = options->dimensions,
                          .entry = ir_as_function(entry) ? ir_name(entry) : NULL};
    parse_shard(ctx, options->shard, &tuning);
    add_each(ctx->arena, &tuning.entry_arguments, "--input", options->inputs);
    if (options->inputs.count)
        add_each(ctx->arena, &tuning.entry_arguments, "--input", options->params);

    /* The passes before the rules run once, here. The workers run the others. */
    Options early = *options;
    early.passes.count = rules_position(options);
    Text late = {.arena = ctx->arena};
    for (int i = early.passes.count; i < options->passes.count; i++)
        text_format(&late, "%s%s", late.length ? "," : "",
                    pass_step_text(ctx, options->passes.items[i]));
    tuning.passes = text_string(&late);
    PassContext pass = {ctx, &options->target, options->strict_float,
                        .module = pipeline_run(ctx, &early, build.module, NULL)};

    TuneSummary summary = tune_module(&pass, &tuning);
    fflush(stdout);
    if (summary.was_interrupted)
        raise(SIGINT);
    if (summary.bugs)
        _exit(STATUS_BUG);
}

const Command command_tune = {
    .name = "tune",
    .usage = "FILE [-t TARGET] [--trials N] [--seconds S] --database FILE",
    .summary = "search for faster schedules, and keep them in a database",
    .description =
        "Measures other schedules of the module's kernels, and checks the results of each.\n"
        "compile, run and bench apply the winners when given the same target and --threads.\n"
        "\n"
        "  irc tune model.ir --dim n=128 --seconds 180 --database tuning.jsonl\n"
        "  irc compile model.ir --database tuning.jsonl\n",
    .option_groups = OPTIONS_TUNE | OPTIONS_PASSES | OPTIONS_CODE | OPTIONS_ENTRY | OPTIONS_INPUTS,
    .check_usage = check_usage,
    .run = tune,
};
