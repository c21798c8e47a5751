#include "cmd/profile.h"

#include <stdlib.h>

#include "support/clock.h"

static void enter_kernel(void *state, const IrPrimFunc *kernel) {
    Profile *profile = state;
    Arena *arena = profile->ctx->arena;
    profile->running = (KernelTally *)map_get(&profile->tallies, kernel);
    if (!profile->running) {
        profile->running = ARENA_NEW(arena, KernelTally);
        profile->running->kernel = kernel;
        map_put(arena, &profile->tallies, kernel, profile->running);
    }
    profile->started = clock_seconds();
}

static void leave_kernel(void *state) {
    Profile *profile = state;
    profile->running->seconds += clock_seconds() - profile->started;
    profile->running->calls++;
}

Profile *profile_create(IrContext *ctx) {
    Profile *profile = ARENA_NEW(ctx->arena, Profile);
    *profile = (Profile){.ctx = ctx, .observer = {enter_kernel, leave_kernel, profile}};
    return profile;
}

static int slower_first(const void *left, const void *right) {
    double a = ((const KernelTally *)left)->seconds, b = ((const KernelTally *)right)->seconds;
    return (a < b) - (a > b);
}

void profile_print(const Profile *profile, int runs) {
    int count = profile->tallies.count;
    KernelTally *tallies = ARENA_ARRAY(profile->ctx->arena, KernelTally, count);
    double total = 0;
    for (int i = 0; i < count; i++) {
        tallies[i] = *(const KernelTally *)profile->tallies.items[i].value;
        total += tallies[i].seconds;
    }
    qsort(tallies, (size_t)count, sizeof *tallies, slower_first);
    printf("\ncalls        ms   share  kernel\n");
    for (const KernelTally *tally = tallies; tally < tallies + count; tally++)
        printf("%5g %9.4f %6.1f%%  %s\n", (double)tally->calls / runs, tally->seconds * 1e3 / runs,
               100 * tally->seconds / total, tally->kernel->name);
}
