/* Barriers, for the passes that need them in place. */
#ifndef IRC_PASSES_GPU_THREAD_SYNC_H
#define IRC_PASSES_GPU_THREAD_SYNC_H

#include "passes/gpu/kernel.h"

/* Marks a phase: the body of a loop over threads, whose iterations are independent. */
const IrNode *gpu_mark_phase(IrContext *ctx, const IrNode *body);
/* Returns the kernel's body with the barriers that global memory needs between phases, and without
 * their marks. `own` holds the `data` of the buffers that each thread has a copy of. */
const IrNode *gpu_sync_phases(const GpuKernel *kernel, const Map *own);
/* ThreadSync on all the kernels of a function that are unified, and on the body of one. */
const IrPrimFunc *gpu_sync_kernels(IrContext *ctx, const IrPrimFunc *function);
const IrNode *gpu_sync_shared_memory(const GpuKernel *kernel);

#endif
