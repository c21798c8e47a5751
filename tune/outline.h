/* A rough count of what a kernel's loops do. It takes a few milliseconds, where compiling and
 * timing them takes a hundred, so a search can look at many schedules for each that it measures. */
#ifndef IRC_TUNE_OUTLINE_H
#define IRC_TUNE_OUTLINE_H

#include "ir/statement.h"
#include "passes/target/target.h"

/* Each is for one call, on one thread. A vector counts as one. */
typedef enum {
    TUNE_CYCLES, /* An estimate from all the others. */
    TUNE_OPERATIONS,
    TUNE_VECTOR_LOADS,
    TUNE_SCALAR_LOADS,
    TUNE_STORES,
    TUNE_ITERATIONS,   /* Of the innermost loops that are not unrolled. */
    TUNE_LEVEL2_BYTES, /* That come from the level 2 cache, or from further away. */
    TUNE_LEVEL3_BYTES,
    TUNE_TOTALS,     /* That the busiest loop updates. */
    TUNE_LOAD_SHARE, /* Its loads of vectors, for each thousand operations. */
    TUNE_STATEMENTS, /* In the code, once it is unrolled. */
    TUNE_COUNT_KINDS
} TuneCount;

typedef struct {
    double counts[TUNE_COUNT_KINDS];
} TuneOutline;

/* The kernel is for a CPU, and as VectorizeLoop leaves it. */
TuneOutline tune_outline(IrContext *ctx, const Target *target, const IrPrimFunc *kernel);

#endif
