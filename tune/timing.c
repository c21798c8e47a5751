#include "tune/timing.h"

#include <math.h>
#include <stdlib.h>

#include "support/clock.h"

enum { FEWEST_ROUNDS = 3, MOST_ROUNDS = 2000, RUNS_IN_TURN = 3 };
/* The clock resolves a sample of this many seconds well. */
static const double shortest_sample = 50e-6, hopeless = 1.15;
/* One sample that takes this many times the rival's time settles the matter, if it is longer than
 * the pause that another process can cause. */
static const double beyond_noise = 3, longest_pause_milliseconds = 10;

typedef VECTOR(double) Samples;

static int compare_samples(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Noise only adds time, so the fastest eighth of the samples says most. Their mean is steadier than
 * the minimum, which one lucky call can set. */
static double typical_milliseconds(Samples samples) {
    qsort(samples.items, (size_t)samples.count, sizeof *samples.items, compare_samples);
    int count = (samples.count + 7) / 8;
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += samples.items[i];
    return fmax(1e3 * sum / count, 1e-9);
}

/* In a fixed order, one program could meet the end of every time slice on a busy machine. */
static int goes_first(int round) { return (int)(hash_combine((uint64_t)round, 0) >> 32 & 1); }

static double time_calls(Program *program, int calls) {
    double started = clock_seconds();
    for (int i = 0; i < calls; i++)
        program_run(program);
    return (clock_seconds() - started) / calls;
}

/* `estimate` is the seconds of a call. A short call is warmed first; a long one warms itself. */
static double take_sample(const TuneHarness *harness, Program *program, const TuneTimer *timer,
                          double estimate) {
    if (timer->other_memory) {
        tune_touch(timer->other_memory, timer->other_bytes);
        tune_harness_warm(harness);
        return time_calls(program, 1);
    }
    if (estimate < 20 * shortest_sample)
        program_run(program);
    return time_calls(program, (int)ceil(shortest_sample / fmax(estimate, 1e-8)));
}

TuneTimes tune_time_kernels(Arena *arena, const TuneHarness *harness, Program *before,
                            Program *after, TuneTimer timer) {
    Program *programs[] = {before, after};
    tune_harness_attach(harness, before);
    tune_harness_attach(harness, after);
    double estimate = time_calls(before, 1), deadline = clock_seconds() + timer.seconds;
    Samples samples[2] = {0};
    for (int round = 1;; round++) {
        for (int turn = 0, i = goes_first(round); turn < 2; turn++, i = !i)
            VECTOR_PUSH(arena, &samples[i], take_sample(harness, programs[i], &timer, estimate));
        TuneTimes times = {typical_milliseconds(samples[0]), typical_milliseconds(samples[1])};
        estimate = 1e-3 * times.before;
        /* A gain counts only as far as the fastest calls show it too. */
        times.after = fmax(times.after,
                           times.before * samples[1].items[0] / fmax(samples[0].items[0], 1e-12));
        bool is_hopeless = timer.rival > 0 && times.after > hopeless * timer.rival * times.before;
        bool is_far_off =
            timer.rival > 0 &&
            times.after > beyond_noise * timer.rival * times.before + longest_pause_milliseconds;
        if (is_far_off || (round >= FEWEST_ROUNDS &&
                           (is_hopeless || round == MOST_ROUNDS || clock_seconds() > deadline)))
            return times;
    }
}

typedef struct {
    Samples runs;
    int last_run;
} KernelSamples;

static void enter_kernel(void *state, const IrPrimFunc *kernel, const int64_t *sizes) {
    (void)sizes;
    TuneProfile *profile = state;
    profile->running = kernel->name;
    profile->started = clock_seconds();
}

static void leave_kernel(void *state) {
    TuneProfile *profile = state;
    double seconds = clock_seconds() - profile->started;
    if (!profile->run)
        return;
    if (!map_has(&profile->kernels, profile->running))
        map_put(profile->arena, &profile->kernels, profile->running,
                ARENA_NEW(profile->arena, KernelSamples));
    KernelSamples *samples = map_get(&profile->kernels, profile->running);
    if (samples->last_run != profile->run)
        VECTOR_PUSH(profile->arena, &samples->runs, 0);
    samples->last_run = profile->run;
    samples->runs.items[samples->runs.count - 1] += seconds;
}

TuneProfile *tune_profile_create(Arena *arena) {
    TuneProfile *profile = ARENA_NEW(arena, TuneProfile);
    *profile = (TuneProfile){arena, {enter_kernel, leave_kernel, profile}};
    return profile;
}

/* The first run of each turn refills the caches, and as run 0 it is not counted. */
void tune_profile_programs(Program *const programs[2], TuneProfile *const profiles[2],
                           double seconds) {
    double deadline = clock_seconds() + seconds;
    for (int round = 0;
         round < FEWEST_ROUNDS || (round < MOST_ROUNDS && clock_seconds() < deadline); round++)
        for (int turn = 0, i = goes_first(round); turn < 2; turn++, i = !i)
            for (int run = 0; run < RUNS_IN_TURN; run++) {
                profiles[i]->run = run ? round * RUNS_IN_TURN + run : 0;
                program_run(programs[i]);
            }
}

double tune_profile_milliseconds(const TuneProfile *profile, int position) {
    return typical_milliseconds(
        ((const KernelSamples *)profile->kernels.items[position].value)->runs);
}
