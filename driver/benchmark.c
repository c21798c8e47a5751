#include "driver/benchmark.h"

#include "driver/activity.h"
#include "driver/samples.h"
#include "support/clock.h"

static const double warm_up_seconds = 0.2, measured_seconds = 1;
enum { LEAST_RUNS = 5, MOST_RUNS = 100000 };

/* Returns the milliseconds of each call. With no `runs`, it measures for a fixed time. */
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
    return samples;
}

Benchmark benchmark_run(IrContext *ctx, Program *program, const Tensor *const *arguments,
                        Profile *profile, int runs) {
    activity_enter((Activity){.runs_code = true});
    double started = clock_seconds();
    program_bind(program, arguments);
    double prepare = (clock_seconds() - started) * 1e3;

    Samples samples = measure(ctx, program, profile, runs);
    double median = samples_median(samples);
    return (Benchmark){prepare, median, samples.items[0], samples.items[samples.count - 1],
                       samples.count};
}
