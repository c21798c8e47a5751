/* What schedules and lowering need to know about the machine that the code will run on. */
#ifndef IRC_PASSES_TARGET_H
#define IRC_PASSES_TARGET_H

#include "support/dtype.h"

typedef struct {
    const char *triple, *cpu, *features; /* As LLVM names them. */
    int vector_bytes, vector_registers;
    bool has_one_multiplier; /* It starts one vector multiply-add, and one load, a cycle; others
                                two. */
    int level1_bytes, level2_bytes; /* The data caches of one core. */
    int threads;                    /* 0 leaves the number to OpenMP at run time. */
} Target;

/* The elements of `dtype` in one vector register. Narrow types are computed at 32 bits. */
static inline int target_lanes(const Target *target, DType dtype) {
    return target->vector_bytes / (dtype.bits > 32 ? 8 : 4);
}

#endif
