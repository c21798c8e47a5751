/* Times two programs in alternation, so that whatever else the machine does slows both alike. */
#ifndef IRC_TUNE_TIMING_H
#define IRC_TUNE_TIMING_H

#include "tune/harness.h"

typedef struct {
    double seconds; /* To spend, beyond a few rounds. */
    double rival;   /* It stops early at a ratio well above this; 0 for never. */
    /* Memory to read before each call, or NULL. In a model, other kernels have just run, so a
     * kernel finds its inputs in the cache and its weights further away. */
    const void *other_memory;
    size_t other_bytes;
} TuneTimer;

typedef struct {
    double before, after; /* Milliseconds. */
} TuneTimes;

/* Both programs are bound, and may be the same. */
TuneTimes tune_time_kernels(Arena *arena, const TuneHarness *harness, Program *before,
                            Program *after, TuneTimer timer);

/* Collects the time of each kernel within the calls of a whole function. */
typedef struct {
    Arena *arena;
    KernelObserver observer;
    Map kernels; /* The name of each to its samples. */
    int run;     /* 0 while it does not count. */
    double started;
    const char *running;
} TuneProfile;

TuneProfile *tune_profile_create(Arena *arena);
/* Each program was compiled with the observer of its profile. */
void tune_profile_programs(Program *const programs[2], TuneProfile *const profiles[2],
                           double seconds);
/* Of the kernel at that position of `kernels`, in one run of the function. */
double tune_profile_milliseconds(const TuneProfile *profile, int position);

#endif
