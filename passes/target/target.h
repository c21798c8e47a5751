/* What schedules and lowering need to know about the machine that the code will run on. */
#ifndef IRC_PASSES_TARGET_TARGET_H
#define IRC_PASSES_TARGET_TARGET_H

#include "support/dtype.h"
#include "support/words.h"

typedef struct {
    int architecture; /* 80 for sm_80. */
    int processors;
    int threads_per_block; /* The most that a launch may have, in all and along x or y. */
    int threads_along_z;
    int shared_bytes; /* The most that one block may have. */
    bool copies_asynchronously, rounds_to_bfloat;
    bool is_simulated, counts_conflicts;
} Gpu;

enum {
    TARGET_USUAL_GPU = 80,
    GPU_THREADS = 256,                 /* In every block that the automatic rules launch. */
    GPU_VECTOR_BYTES = 16,             /* The most that a thread loads or stores at once. */
    GPU_SHARED_BYTES = 64 << 10,       /* What a block may have on every architecture. */
    GPU_LARGE_SHARED_BYTES = 99 << 10, /* The same from sm_80 on. */
};

/* The limits of sm_75 to sm_121. Returns false for any other architecture. */
bool target_describe_gpu(int architecture, Gpu *gpu);
/* What the automatic rules may give a block, so that every later GPU can run it too. */
static inline int target_shared_bytes(const Gpu *gpu) {
    return gpu->shared_bytes < GPU_LARGE_SHARED_BYTES ? gpu->shared_bytes : GPU_LARGE_SHARED_BYTES;
}
/* The architecture of one of TVM's tags, such as nvidia/nvidia-a100, or 0. */
int target_gpu_of_tag(Arena *arena, const char *tag);

/* An instruction of the tensor cores. Its result has 16 rows and 8 columns. */
typedef struct {
    DType left, right, total;
    int architecture; /* The first that has it. */
    int depth;        /* The terms that it sums. */
    const char *name; /* LLVM's. */
} GpuMultiply;
/* The deepest one for these dtypes, or NULL. */
const GpuMultiply *target_gpu_multiply(const Gpu *gpu, DType left, DType right, DType total);

/* The speed of one multiprocessor, while all of them work. Rates are for one cycle. */
typedef struct {
    double launch_cycles, barrier_cycles, memory_latency;
    double memory_rate;       /* Bytes. */
    double shared_fetch_rate; /* Bytes that other blocks also fetch, partly from the cache. */
    double store_rate;        /* Bytes of one tile's results, which the cache takes in. */
    double operation_rate;    /* Of elementwise code, with its indexing. */
    double multiply_add_rate, tensor_core_rate;
} GpuRates;
extern const GpuRates gpu_rates;

/* The speed of one core, while all of them work. Rates are bytes in a cycle. */
typedef struct {
    double multiply_latency; /* Cycles. */
    int address_registers;   /* What an inner loop has left for the rows that it reads. */
    double level2_rate, level3_rate, memory_rate;
    double level3_bytes;      /* One core's share. */
    double thread_start_work; /* Starting threads takes as long as this many operations. */
} CpuRates;
extern const CpuRates cpu_rates;

typedef struct {
    const Gpu *gpu; /* NULL for a CPU. With a GPU, the other fields describe its host. */
    const char *triple, *cpu, *features; /* As LLVM names them. */
    int vector_bytes, vector_registers;
    bool has_one_multiplier; /* It starts one vector multiply-add, and one load, a cycle; others
                                two. */
    bool has_spare_adders;   /* It can start two vector additions beside two multiply-adds. */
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

/* Whether it loads vectors of that dtype under a mask, as AVX does for words and AVX-512 for all.
 */
static inline bool target_has_masks(const Target *target, DType dtype) {
    return target->vector_bytes >= (dtype.bits >= 32 ? 32 : 64);
}

/* Whether it can look bytes up in a table of 256 that its registers hold, as AVX-512 can. */
static inline bool target_permutes_tables(const Target *target) {
    return target->vector_bytes == 64;
}

/* The vector multiply-adds, and also the loads, that a core starts in a cycle. */
static inline int target_multipliers(const Target *target) {
    return target->has_one_multiplier ? 1 : 2;
}

/* The elements of `dtype` in one vector register. Narrow types are computed at 32 bits. */
static inline int target_lanes(const Target *target, DType dtype) {
    return target->vector_bytes / (dtype.bits > 32 ? 8 : 4);
}

#endif
