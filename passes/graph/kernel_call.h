/* Relates R.call_tir to the parameters of its kernel, for passes that merge or replace calls. */
#ifndef IRC_PASSES_GRAPH_KERNEL_CALL_H
#define IRC_PASSES_GRAPH_KERNEL_CALL_H

#include "ir/types/relation.h"

typedef struct {
    const IrPrimFunc *kernel;
    /* What each of the kernel's parameters receives: a value, or the IrType of a fresh output. */
    IrList operands;
    IrInstance instance; /* The values of the kernel's symbolic variables. */
} KernelBinding;

/* Whether the kernel's body can stand for the call: it has only fresh outputs, its operands always
 * fit, and it runs to its end on compact buffers of known shape. */
bool kernel_bind(IrContext *ctx, const IrNode *kernel, const IrKernelCall *call,
                 KernelBinding *out);
/* The same for any value, with the kernel that the module has. */
bool kernel_bind_call(IrContext *ctx, const IrModule *module, const IrNode *value,
                      KernelBinding *out);
/* The kernel in the caller's symbolic variables and scalars. */
const IrPrimFunc *kernel_instantiate(IrContext *ctx, const KernelBinding *bound);

#endif
