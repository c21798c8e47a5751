#include <stdlib.h>

#include "cmd/build.h"
#include "cmd/command.h"
#include "cmd/crash.h"
#include "cmd/inputs.h"
#include "cmd/profile.h"
#include "support/clock.h"

static const double warm_up_seconds = 0.2, measured_seconds = 1;
enum { LEAST_RUNS = 5, MOST_RUNS = 100000 };

typedef VECTOR(double) Samples;

static int compare_samples(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Returns the milliseconds of each call, sorted. With no `runs`, it measures for a fixed time. */
static Samples measure(IrContext *ctx, Program *program, Profile *profile, int runs) {
    double started = clock_seconds();
    do
        program_run(program);
    while (clock_seconds() - started < warm_up_seconds);
    profile_reset(profile);

    Samples samples = {0};
    double deadline = clock_seconds() + measured_seconds;
    while (runs ? samples.count < runs
                : samples.count < LEAST_RUNS ||
                      (samples.count < MOST_RUNS && clock_seconds() < deadline)) {
        started = clock_seconds();
        program_run(program);
        VECTOR_PUSH(ctx->arena, &samples, (clock_seconds() - started) * 1e3);
    }
    qsort(samples.items, (size_t)samples.count, sizeof *samples.items, compare_samples);
    return samples;
}

static void bench(IrContext *ctx, const Options *options) {
    double started = clock_seconds();
    Build build = build_read(ctx, options, "model");
    double compile_seconds = clock_seconds() - started;
    IrEntryPoint entry =
        ir_entry_point(ctx, build.module, command_find_entry(ctx, options, build.module));
    inputs_check_dimensions(ctx, options, build.module, DIMENSIONS_ARE_MEASURED);
    inputs_check_names(ctx, options, &entry);
    const Tensor *const *arguments = inputs_gather(ctx, options, &entry);

    Profile *profile = profile_create(ctx);
    build.codegen.observer = options->profile ? profile_observer(profile) : NULL;
    started = clock_seconds();
    Program *program = build_load(ctx, &build, ir_name(entry.function));
    compile_seconds += clock_seconds() - started;

    crash_enter((CrashScene){.runs_code = true});
    started = clock_seconds();
    program_bind(program, arguments);
    double prepare = (clock_seconds() - started) * 1e3;

    Samples samples = measure(ctx, program, profile, options->runs);
    double median = (samples.items[(samples.count - 1) / 2] + samples.items[samples.count / 2]) / 2;
    printf(options->json
               ? "{\"median_ms\": %.6g, \"min_ms\": %.6g, \"max_ms\": %.6g, \"runs\": %d, "
                 "\"prepare_ms\": %.6g, \"compile_s\": %.6g, \"cpu\": \"%s\"}\n"
               : "call     %.4g ms median (%.4g to %.4g in %d runs)\n"
                 "prepare  %.4g ms\n"
                 "compile  %.3g s for %s\n",
           median, samples.items[0], samples.items[samples.count - 1], samples.count, prepare,
           compile_seconds, options->target.cpu);
    if (options->profile)
        profile_print(profile, &options->target, samples.count);
}

static void check_usage(IrContext *ctx, const Options *options) {
    if (options->json && options->profile)
        ir_fail(ctx, IR_NO_SPAN, "--json and --profile cannot be combined");
    inputs_check_usage(ctx, options);
}

const Command command_bench = {
    .name = "bench",
    .usage = "FILE [-t TARGET] [--entry NAME] [-i TENSORS]... [--json | --profile]",
    .summary = "compile a module and time one of its functions",
    .description = "Prepares the weights once, warms up, and reports the median time of one call.\n"
                   "\n"
                   "  irc bench model.ir --threads 1 --dim n=128 --json\n",
    .option_groups = OPTIONS_BENCH | OPTIONS_PASSES | OPTIONS_CODE | OPTIONS_ENTRY | OPTIONS_INPUTS,
    .check_usage = check_usage,
    .run = bench,
};
