#include "passes/target/target.h"

/* From the table of compute capabilities in NVIDIA's programming guide. */
static const struct {
    int architecture, shared_kib;
} gpus[] = {{75, 64}, {80, 163}, {86, 99}, {87, 163}, {89, 99}, {90, 227}};

bool target_describe_gpu(int architecture, Gpu *gpu) {
    for (unsigned i = 0; i < sizeof gpus / sizeof *gpus; i++)
        if (gpus[i].architecture == architecture) {
            *gpu = (Gpu){.architecture = architecture,
                         .threads_per_block = 1024,
                         .threads_along_z = 64,
                         .shared_bytes = gpus[i].shared_kib * 1024};
            return true;
        }
    return false;
}

Gpu target_gpu(const Target *target) {
    Gpu gpu;
    target_describe_gpu(TARGET_USUAL_GPU, &gpu);
    return target && target->gpu ? *target->gpu : gpu;
}
