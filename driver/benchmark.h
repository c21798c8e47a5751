/* Times the calls of a compiled function. */
#ifndef IRC_DRIVER_BENCHMARK_H
#define IRC_DRIVER_BENCHMARK_H

#include "codegen/program.h"
#include "driver/profile.h"

/* Times are in milliseconds. */
typedef struct {
    double prepare;                  /* Binding the arguments, which prepares the weights. */
    double median, fastest, slowest; /* One call. */
    int runs;
} Benchmark;

/* Warms up, and times `runs` calls. For 0, it makes as many as fit in about a second. Afterwards
 * `profile` holds only the timed calls. */
Benchmark benchmark_run(IrContext *ctx, Program *program, const Tensor *const *arguments,
                        Profile *profile, int runs);

#endif
