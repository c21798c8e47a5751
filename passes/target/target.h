/* What schedules and lowering need to know about the machine that the code will run on. */
#ifndef IRC_PASSES_TARGET_TARGET_H
#define IRC_PASSES_TARGET_TARGET_H

#include "support/dtype.h"
#include "support/words.h"

typedef struct {
    int architecture;      /* 80 for sm_80. */
    int threads_per_block; /* The most that a launch may have, in all and along x or y. */
    int threads_along_z;
    int shared_bytes; /* The most that one block may have. */
    bool is_simulated;
} Gpu;

enum { TARGET_USUAL_GPU = 80 };

/* The limits of sm_75 to sm_90. Returns false for any other architecture. */
bool target_describe_gpu(int architecture, Gpu *gpu);

typedef struct {
    const Gpu *gpu; /* NULL for a CPU. With a GPU, the other fields describe its host. */
    const char *triple, *cpu, *features; /* As LLVM names them. */
    int vector_bytes, vector_registers;
    bool has_one_multiplier; /* It starts one vector multiply-add, and one load, a cycle; others
                                two. */
    bool lacks_fma;
    int level1_bytes, level2_bytes; /* The data caches of one core. */
    int threads;                    /* 0 leaves the number to OpenMP at run time. */
} Target;

/* The target's GPU. A pass for GPUs that is run for a CPU takes sm_80. */
Gpu target_gpu(const Target *target);

/* Whether kernels have an instruction for fused multiply-add. */
static inline bool target_has_fma(const Target *target) {
    return target->gpu || !target->lacks_fma;
}

/* The elements of `dtype` in one vector register. Narrow types are computed at 32 bits. */
static inline int target_lanes(const Target *target, DType dtype) {
    return target->vector_bytes / (dtype.bits > 32 ? 8 : 4);
}

#endif
