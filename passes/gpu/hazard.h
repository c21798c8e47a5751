/* Decides whether two accesses of a kernel may touch one element from different threads. */
#ifndef IRC_PASSES_GPU_HAZARD_H
#define IRC_PASSES_GPU_HAZARD_H

#include "passes/gpu/kernel.h"

/* One link in the chain of what encloses an access: a loop's variable, or a condition. */
typedef struct GpuLink GpuLink;
struct GpuLink {
    const GpuLink *parent;
    const IrVar *var;
    ArithBounds bounds;
    const IrNode *condition;
};

typedef struct {
    const IrVar *data;
    const GpuLink *link;
    const IrNode *address;  /* The pure offset of its first byte from `data`, or NULL if unknown. */
    int size, element_size; /* In bytes. */
    ArithBounds bytes;      /* All that it may touch. */
    bool is_write;
    bool is_matrix; /* A warp makes it as one. */
} GpuAccess;

/* When the first access happens, relative to the second. */
typedef enum { GPU_SAME_ITERATION, GPU_PREVIOUS_ITERATION, GPU_ANY_ITERATION } GpuDistance;

/* `around` encloses both accesses, and is the loop that `distance` counts iterations of. */
bool gpu_is_hazard(const GpuKernel *kernel, const GpuAccess *first, const GpuAccess *second,
                   const GpuLink *around, GpuDistance distance);

#endif
