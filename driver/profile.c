#include "driver/profile.h"

#include <stdlib.h>
#include <string.h>

#include "driver/samples.h"
#include "ir/analysis/work.h"
#include "ir/expression.h"
#include "ir/traversal/rewrite.h"
#include "support/clock.h"

enum { MOST_SAMPLES = 4096 };

/* The calls of one kernel with one set of sizes. */
typedef struct Tally {
    const IrPrimFunc *kernel;
    IrList variables;
    int64_t *sizes;
    struct Tally *other_sizes;
    int64_t calls;
    Samples first_calls;
    double seconds; /* From their median, so that an interrupted call does not count. */
} Tally;

struct Profile {
    IrContext *ctx;
    KernelObserver observer;
    Map tallies; /* Kernel to its newest Tally. */
    Tally *running;
    double started;
};

static Tally *find_tally(Profile *profile, const IrPrimFunc *kernel, const int64_t *sizes) {
    Arena *arena = profile->ctx->arena;
    Tally *newest = map_get(&profile->tallies, kernel);
    IrList variables = newest ? newest->variables : codegen_size_variables(profile->ctx, kernel);
    size_t bytes = sizeof *sizes * (size_t)variables.count;
    for (Tally *tally = newest; tally; tally = tally->other_sizes)
        if (!bytes || memcmp(tally->sizes, sizes, bytes) == 0)
            return tally;
    Tally *tally = ARENA_NEW(arena, Tally);
    *tally = (Tally){.kernel = kernel,
                     .variables = variables,
                     .sizes = ARENA_ARRAY(arena, int64_t, variables.count),
                     .other_sizes = newest};
    for (int i = 0; i < variables.count; i++)
        tally->sizes[i] = sizes[i];
    map_put(arena, &profile->tallies, kernel, tally);
    return tally;
}

static void enter_kernel(void *state, const IrPrimFunc *kernel, const int64_t *sizes) {
    Profile *profile = state;
    profile->running = find_tally(profile, kernel, sizes);
    profile->started = clock_seconds();
}

static void leave_kernel(void *state) {
    Profile *profile = state;
    double seconds = clock_seconds() - profile->started;
    if (profile->running->calls++ < MOST_SAMPLES)
        VECTOR_PUSH(profile->ctx->arena, &profile->running->first_calls, seconds);
}

Profile *profile_create(IrContext *ctx) {
    Profile *profile = ARENA_NEW(ctx->arena, Profile);
    *profile = (Profile){.ctx = ctx, .observer = {enter_kernel, leave_kernel, profile}};
    return profile;
}

const KernelObserver *profile_observer(const Profile *profile) { return &profile->observer; }

void profile_reset(Profile *profile) { profile->tallies = (Map){0}; }

static const IrNode *with_sizes(IrContext *ctx, const Tally *tally, const IrNode *node) {
    IrVector sizes = {0};
    for (int i = 0; i < tally->variables.count; i++)
        ir_push(ctx, &sizes, ir_int64(ctx, tally->sizes[i]));
    return ir_substitute_all(ctx, node, tally->variables, ir_finish(sizes));
}

static double argument_bytes(IrContext *ctx, const Tally *tally) {
    double bytes = 0;
    IR_EACH (IrNode, parameter, tally->kernel->parameters) {
        const IrBuffer *buffer = ir_as_buffer(parameter);
        if (buffer)
            bytes += (double)dtype_bytes(buffer->dtype) *
                     (double)ir_int_or(with_sizes(ctx, tally, ir_product(ctx, buffer->shape)), 0);
    }
    return bytes;
}

static int slower_first(const void *left, const void *right) {
    double a = ((const Tally *)left)->seconds, b = ((const Tally *)right)->seconds;
    return (a < b) - (a > b);
}

KernelProfiles profile_kernels(const Profile *profile) {
    IrContext *ctx = profile->ctx;
    VECTOR(Tally) tallies = {0};
    for (int i = 0; i < profile->tallies.count; i++)
        for (const Tally *tally = profile->tallies.items[i].value; tally;
             tally = tally->other_sizes)
            VECTOR_PUSH(ctx->arena, &tallies, *tally);
    VECTOR_EACH (Tally, tally, tallies)
        tally->seconds = samples_median(tally->first_calls) * (double)tally->calls;
    if (tallies.count)
        qsort(tallies.items, (size_t)tallies.count, sizeof(Tally), slower_first);
    KernelProfiles kernels = {0};
    VECTOR_EACH (const Tally, tally, tallies) {
        double operations = ir_count_operations(ctx, with_sizes(ctx, tally, tally->kernel->body));
        VECTOR_PUSH(ctx->arena, &kernels,
                    (KernelProfile){tally->kernel->name, tally->calls, tally->seconds, operations,
                                    argument_bytes(ctx, tally)});
    }
    return kernels;
}
