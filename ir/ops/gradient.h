/* R.call_tir_with_grad, which is a kernel call that also names its gradient. */
#ifndef IRC_IR_OPS_GRADIENT_H
#define IRC_IR_OPS_GRADIENT_H

#include "ir/node.h"

/* `options` is a dictionary or None. */
const IrNode *op_with_gradient(IrContext *ctx, const IrKernelCall *call, const char *name,
                               const IrNode *options);
/* The plain kernel call, or NULL if `node` is not a call of R.call_tir_with_grad. */
const IrKernelCall *op_without_gradient(IrContext *ctx, const IrNode *node);

#endif
