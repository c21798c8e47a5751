/* Shrinks a module while a shell command keeps failing on it. */
#ifndef IRC_DRIVER_REDUCE_H
#define IRC_DRIVER_REDUCE_H

#include "driver/model.h"

typedef struct {
    ModelSource source;
    const char *test;          /* Run by sh, with the module's path in place of {} or at its end. */
    const char *progress_path; /* Receives each smaller module as it is found. May be NULL. */
} ReduceSettings;

typedef struct {
    const char *original, *smallest; /* Printed modules. */
    int test_count;
    int status; /* The test's exit status on both. */
} Reduction;

/* Fails if the test succeeds on the original module, or cannot run. */
Reduction reduce_module(IrContext *ctx, const ReduceSettings *settings);

#endif
