#include <math.h>

#include "cmd/command.h"
#include "driver/benchmark.h"
#include "driver/build.h"
#include "driver/inputs.h"
#include "driver/peaks.h"
#include "support/clock.h"

static void print_rate(const KernelProfile *kernel, double per_call, double peak) {
    double rate = per_call * (double)kernel->calls / kernel->seconds;
    if (isfinite(rate))
        printf(" %8.1f %4.0f%%", rate * 1e-9, 100 * rate / peak);
    else
        printf(" %8s %5s", "-", "-");
}

/* The figures are for one of the `runs` calls of the function. */
static void print_profile(KernelProfiles kernels, Peaks peaks, int runs) {
    double total = 0;
    VECTOR_EACH (const KernelProfile, kernel, kernels)
        total += kernel->seconds;
    printf("peak     %.1f GFLOP/s, %.1f GB/s\n\n", peaks.operations * 1e-9, peaks.bytes * 1e-9);
    printf("calls        ms   share  GFLOP/s  peak     GB/s  peak  kernel\n");
    VECTOR_EACH (const KernelProfile, kernel, kernels) {
        printf("%5g %9.4f %6.1f%%", (double)kernel->calls / runs, kernel->seconds * 1e3 / runs,
               100 * kernel->seconds / total);
        print_rate(kernel, kernel->operations, peaks.operations);
        print_rate(kernel, kernel->bytes, peaks.bytes);
        printf("  %s\n", kernel->name);
    }
}

static void bench(IrContext *ctx, const Options *options) {
    double started = clock_seconds();
    Build build = build_read(ctx, &options->build, "model");
    double compile_seconds = clock_seconds() - started;
    IrEntryPoint entry = ir_entry_point(ctx, build.module,
                                        model_find_entry(ctx, build.module, options->build.entry));
    inputs_check_dimensions(ctx, &options->build.inputs, build.module, DIMENSIONS_ARE_MEASURED);
    inputs_check_names(ctx, &options->build.inputs, build.weights, &entry);
    const Tensor *const *arguments =
        inputs_gather(ctx, &options->build.inputs, build.weights, &entry);

    Profile *profile = profile_create(ctx);
    build.codegen.observer = options->profile ? profile_observer(profile) : NULL;
    started = clock_seconds();
    Program *program = build_load(ctx, &build, ir_name(entry.function));
    compile_seconds += clock_seconds() - started;

    Benchmark times = benchmark_run(ctx, program, arguments, profile, options->runs);
    printf(options->json
               ? "{\"median_ms\": %.6g, \"min_ms\": %.6g, \"max_ms\": %.6g, \"runs\": %d, "
                 "\"prepare_ms\": %.6g, \"compile_s\": %.6g, \"cpu\": \"%s\"}\n"
               : "call     %.4g ms median (%.4g to %.4g in %d runs)\n"
                 "prepare  %.4g ms\n"
                 "compile  %.3g s for %s\n",
           times.median, times.fastest, times.slowest, times.runs, times.prepare, compile_seconds,
           options->build.target.cpu);
    if (options->profile)
        print_profile(profile_kernels(profile), peaks_measure(ctx, &options->build.target),
                      times.runs);
}

static void check_usage(IrContext *ctx, const Options *options) {
    if (options->json && options->profile)
        ir_fail(ctx, IR_NO_SPAN, "--json and --profile cannot be combined");
    inputs_check_syntax(ctx, &options->build.inputs);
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
