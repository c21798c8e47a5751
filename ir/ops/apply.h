/* The steps of typing a call that lowering repeats, once every shape is known. */
#ifndef IRC_IR_OPS_APPLY_H
#define IRC_IR_OPS_APPLY_H

#include "ir/ops/define.h"

/* A call that has been typed, without its `inputs`. */
Op op_of_call(IrContext *ctx, const IrCall *call);
/* Whether `operand` is a tuple of tensors, which fills one input for each field. */
bool op_is_spread(const IrNode *operand);
/* The input that an operand of known rank gives. */
OpTensor op_describe(Op *op, const IrNode *operand);
/* Runs the type rule on `op->inputs`, and places the result on the operands' device. */
const IrType *op_run_type_rule(Op *op);
/* One element of a result of that shape, for an operator with a `map` or an `element` rule. */
const IrNode *op_element(Op *op, IrList shape, IrList index);

#endif
