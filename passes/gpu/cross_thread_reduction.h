/* The part of UnifyThreadBinding that LowerCrossThreadReduction names. */
#ifndef IRC_PASSES_GPU_CROSS_THREAD_REDUCTION_H
#define IRC_PASSES_GPU_CROSS_THREAD_REDUCTION_H

#include "passes/gpu/kernel.h"
#include "passes/pass.h"

/* Returns the kernel's body with an allreduce for each block in `reductions`, which maps it to the
 * dimensions that it reduces across. `own` holds the `data` of the buffers that each thread
 * has a copy of. */
const IrNode *gpu_lower_reductions(const GpuKernel *kernel, const Map *reductions, const Map *own);

/* For the passes that erase what shows that a block reduces across threads. For a GPU, lowers such
 * reductions. A CPU cannot run the result, so there their threads become serial loops, which stay
 * right on any target. */
const IrPrimFunc *gpu_settle_reductions(const PassContext *pass, const IrPrimFunc *function);

#endif
