/* What a Relax function's decisions make of it: its kernels, and the further choices on offer. */
#ifndef IRC_TUNE_VARIANT_H
#define IRC_TUNE_VARIANT_H

#include "tune/recipe.h"
#include "tune/task.h"

typedef struct {
    TuneTasks tasks;
    Decisions offers;          /* As they were decided. The most promising to change comes first. */
    const char *kernel_passes; /* Those of the recipe that are left for the tasks. */
} TuneVariant;

/* Runs the recipe's passes up to the rules. */
TuneVariant tune_variant(IrContext *ctx, const Recipe *recipe, Decisions decisions);
/* The tasks that `own` calls more often than `other` does, with that excess as their `calls`. */
TuneTasks tune_variant_excess(IrContext *ctx, const TuneVariant *own, const TuneVariant *other);

#endif
