/* Lets a kernel read or write an operand where it lies within another tensor. */
#ifndef IRC_PASSES_GRAPH_FUSION_KERNEL_VIEW_H
#define IRC_PASSES_GRAPH_FUSION_KERNEL_VIEW_H

#include "ir/graph.h"
#include "passes/graph/kernel_call.h"

/* The operand's element at `position` is that of `tensor` at `indices`. */
typedef struct {
    const IrNode *tensor; /* A value; or for an output, the IrType of a tensor to allocate. */
    IrList position;      /* A variable for each dimension, or a 0 for one of extent 1. */
    IrList indices;
} KernelView;

/* Whether the kernel only loads elements of that operand, or stores them if it is an output, and
 * would be as fast through the view: its accesses stay evenly strided, and its vectors whole. */
bool kernel_accepts_view(IrContext *ctx, const KernelBinding *bound, int operand,
                         const KernelView *view);

/* A call of a copy of the kernel, which reaches each operand through its view, if that is not NULL.
 * It must accept them. If the output has a view it must be the only one, and the call gives the
 * view's whole tensor. */
const IrNode *kernel_call_with_views(IrModuleEditor *editor, const KernelBinding *bound,
                                     const KernelView *const *views, const IrType *result);

#endif
