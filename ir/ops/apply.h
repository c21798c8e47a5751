/* The steps of typing a call that lowering repeats, once every shape is known. */
#ifndef IRC_IR_OPS_APPLY_H
#define IRC_IR_OPS_APPLY_H

#include "ir/ops/define.h"

/* Whether `operand` is a tuple of tensors, which fills one input for each field. */
bool op_is_spread(const IrNode *operand);
/* The input that an operand of known rank gives. */
OpTensor op_describe(Op *op, const IrNode *operand);
/* Runs the type rule on `op->inputs`, and places the result on the operands' device. */
const IrType *op_run_type_rule(Op *op);

#endif
