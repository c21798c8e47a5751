/* What the operators and intrinsics of TensorIR give for one lane. Integers wrap, floats are
 * computed in double precision and rounded after each operation, and flaws spread. */
#ifndef IRC_IR_INTERP_SCALAR_H
#define IRC_IR_INTERP_SCALAR_H

#include "ir/interp/machine.h"

/* `dtype` is that of one lane of the operands. */
Scalar scalar_binary(IrOperator op, DType dtype, Scalar left, Scalar right);
Scalar scalar_cast(DType to, DType from, Scalar value);
/* For an intrinsic that works lane by lane; `second` is ignored by those that take one argument. */
Scalar scalar_intrinsic(IrIntrinsicKind intrinsic, DType dtype, Scalar first, Scalar second);
Scalar scalar_multiply_add(DType dtype, Scalar left, Scalar right, Scalar addend);
/* One step of an intrinsic that reduces a vector. */
Scalar scalar_reduce(IrIntrinsicKind intrinsic, DType dtype, Scalar total, Scalar lane);

Scalar scalar_from_literal(const IrNode *literal);
const IrNode *scalar_to_literal(IrContext *ctx, DType dtype, Scalar value);

#endif
