/* Makes all the threads of a block reach the statements that they must run together. */
#ifndef IRC_PASSES_GPU_CONVERGE_H
#define IRC_PASSES_GPU_CONVERGE_H

#include "passes/gpu/kernel.h"

/* Marks a statement for `gpu_converge`. Any thread must be able to run it without harm. */
const IrNode *gpu_together(IrContext *ctx, const IrNode *statement);
const IrNode *gpu_barrier(IrContext *ctx);

/* Takes each marked statement in the kernel's body out of the conditions that depend on the thread,
 * and removes the marks:
 *     if tx < 3: a; marked; b    =>    if tx < 3: a;  marked;  if tx < 3: b
 * Where that is not possible, a lone barrier is dropped with a warning, and anything else fails. */
const IrNode *gpu_converge(const GpuKernel *kernel);

#endif
