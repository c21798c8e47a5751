/* Moves allocations out of kernels, into device memory that the launcher holds. */
#ifndef IRC_PASSES_GPU_DEVICE_MEMORY_H
#define IRC_PASSES_GPU_DEVICE_MEMORY_H

#include "passes/gpu/kernel.h"

/* Returns the kernel inside allocations that stand for those named in `moved`. That maps a `data`
 * to 1 + the dimensions along which it has a copy for each index. */
const IrNode *gpu_move_allocations(const GpuKernel *kernel, const Map *moved);
/* Gives each allocation of the kernel a literal size, or moves it out if it has no small bound.
 * One that can do neither stays, for VerifyGPUCode to report. */
const IrNode *gpu_bound_allocations(const GpuKernel *kernel);
/* Puts a buffer that `root` allocates, and all views of it, in the global scope. */
const IrNode *gpu_make_global(IrContext *ctx, const IrNode *root, const IrBuffer *buffer);

#endif
