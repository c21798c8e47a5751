/* The GPUs that irc knows. */
#include "passes/target/target.h"

/* Shared memory is from the table of compute capabilities in NVIDIA's programming guide. The
 * multiprocessors are those of a large common card, and the cards are the ends of TVM's tags. */
static const struct {
    int architecture, shared_kib, processors;
    const char *cards;
} gpus[] = {
    {75, 64, 72, "t4 2060 2070 2080 2080-ti"},
    {80, 163, 108, "a100 a30"},
    {86, 99, 72, "a10 a10g a16 a2 a40 a6000 3060 3070 3080 3090 3090-ti"},
    {87, 163, 72, ""},
    {89, 99, 128, "l4 l40 l40s 4070 4080 4090"},
    {90, 227, 128, "h100 h200 h20 h800 gh200"},
    {100, 227, 148, "b100 b200 gb200"},
    {101, 227, 20, ""},
    {103, 227, 148, "b300 gb300"},
    {110, 227, 20, "thor"},
    {120, 99, 170, "5060 5060-ti 5070 5070-ti 5080 5090"},
    {121, 99, 48, "gb10"},
};

#define TYPE(code, bits) {DTYPE_CODE_##code, bits, 1}
static const GpuMultiply multiplies[] = {
    {TYPE(FLOAT, 16), TYPE(FLOAT, 16), TYPE(FLOAT, 32), 80, 16, "mma.m16n8k16.row.col.f32.f32"},
    {TYPE(FLOAT, 16), TYPE(FLOAT, 16), TYPE(FLOAT, 32), 75, 8, "mma.m16n8k8.row.col.f32.f32"},
    {TYPE(BFLOAT, 16), TYPE(BFLOAT, 16), TYPE(FLOAT, 32), 80, 16, "mma.m16n8k16.row.col.bf16"},
    {TYPE(INT, 8), TYPE(INT, 8), TYPE(INT, 32), 80, 32, "mma.m16n8k32.row.col.s8"},
    {TYPE(INT, 8), TYPE(UINT, 8), TYPE(INT, 32), 80, 32, "mma.m16n8k32.row.col.s8.u8"},
    {TYPE(UINT, 8), TYPE(INT, 8), TYPE(INT, 32), 80, 32, "mma.m16n8k32.row.col.u8.s8"},
    {TYPE(UINT, 8), TYPE(UINT, 8), TYPE(INT, 32), 80, 32, "mma.m16n8k32.row.col.u8"},
};

const GpuMultiply *target_gpu_multiply(const Gpu *gpu, DType left, DType right, DType total) {
    for (const GpuMultiply *row = multiplies; row < multiplies + COUNT_OF(multiplies); row++)
        if (gpu->architecture >= row->architecture && dtype_equal(row->left, left) &&
            dtype_equal(row->right, right) && dtype_equal(row->total, total))
            return row;
    return NULL;
}

/* From NVIDIA's descriptions of the A100. They have not been measured. */
const GpuRates gpu_rates = {
    .launch_cycles = 4000,
    .barrier_cycles = 40,
    .memory_latency = 600,
    .memory_rate = 16,
    .shared_fetch_rate = 24,
    .store_rate = 32,
    .operation_rate = 32,
    .multiply_add_rate = 128,
    .tensor_core_rate = 1024,
};

bool target_describe_gpu(int architecture, Gpu *gpu) {
    for (int i = 0; i < COUNT_OF(gpus); i++)
        if (gpus[i].architecture == architecture) {
            *gpu = (Gpu){.architecture = architecture,
                         .processors = gpus[i].processors,
                         .threads_per_block = 1024,
                         .threads_along_z = 64,
                         .shared_bytes = gpus[i].shared_kib * 1024,
                         .copies_asynchronously = architecture >= 80,
                         .rounds_to_bfloat = architecture >= 80};
            return true;
        }
    return false;
}

int target_gpu_of_tag(Arena *arena, const char *tag) {
    for (int i = 0; i < COUNT_OF(gpus); i++) {
        Words cards = words_split(arena, gpus[i].cards, " ");
        VECTOR_EACH (const char *, card, cards)
            if (words_has_suffix(tag, arena_format(arena, "-%s", *card)))
                return gpus[i].architecture;
    }
    return 0;
}

Gpu target_gpu(const Target *target) {
    Gpu gpu;
    target_describe_gpu(TARGET_USUAL_GPU, &gpu);
    return target && target->gpu ? *target->gpu : gpu;
}
