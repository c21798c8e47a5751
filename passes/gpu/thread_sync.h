/* The barriers that UnifyThreadBinding places. */
#ifndef IRC_PASSES_GPU_THREAD_SYNC_H
#define IRC_PASSES_GPU_THREAD_SYNC_H

#include "passes/gpu/kernel.h"

/* Marks a phase: the body of a loop over threads, whose iterations are independent. */
const IrNode *gpu_mark_phase(IrContext *ctx, const IrNode *body);
/* Returns the kernel's body with the barriers that global memory needs between phases, and without
 * their marks. `own` holds the `data` of the global buffers that each thread has a copy of. */
const IrNode *gpu_sync_phases(const GpuKernel *kernel, const Map *own);
/* Returns the kernel's body after ThreadSync. */
const IrNode *gpu_sync_shared_memory(const GpuKernel *kernel);

#endif
