/* What the operators that reduce some of a tensor's axes share. */
#ifndef IRC_IR_OPS_REDUCE_H
#define IRC_IR_OPS_REDUCE_H

#include "ir/ops/stage.h"

/* A tensor, with its axes sorted into those that stay and those that are reduced. */
typedef struct {
    Op *op;
    const OpTensor *tensor;
    const bool *is_reduced;
    IrList kept, reduced; /* Their extents. */
} OpAxes;

OpAxes op_axes(Op *op, const OpTensor *tensor, const bool *is_reduced);
const bool *op_single_axis(Op *op, int axis, int rank);
/* The first operand, reduced along the attribute "axis", and the shape that "keepdims" leaves. */
OpAxes op_named_axes(Op *op);
IrList op_reduced_shape(const OpAxes *axes);

IrList op_kept_index(const OpAxes *axes, IrList index);
/* For positions in a line: int32 if that is known to do, since twice as many fit in a vector. */
DType op_position_dtype(const IrNode *length);

typedef const IrNode *OpTermRule(IrContext *ctx, const IrNode *value);
const IrNode *op_square(IrContext *ctx, const IrNode *value);
/* Ends the stage `average` with the mean of term(x - mean); `term` and `mean` may be NULL. */
const OpTensor *op_mean(const OpAxes *axes, OpTermRule *term, const OpTensor *mean,
                        OpStage *average);
/* The mean that deviations are measured from. It averages the distances from one element, so it is
 * exact for a group of equal floats, where a norm would magnify the least error. */
const OpTensor *op_center(const OpAxes *axes);

/* The stages of a softmax along the reduced axes: exp(x - peak) and its sums. Where all x are
 * -inf, these are NaN. */
typedef struct {
    const OpTensor *peaks, *values, *sums;
} OpExponentials;
OpExponentials op_exponentials(const OpAxes *axes);

#endif
