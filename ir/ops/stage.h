/* What lowerings are written with. A kernel is a sequence of stages, each of which fills one
 * tensor:
 *
 *     OpStage *row = op_stage(op, "sum", rows);
 *     const IrNode *k = op_reduce_axis(row, columns);
 *     const IrNode *term = op_read(op, x, IR_LIST(ctx, row->index.items[0], k));
 *     const OpTensor *sums = op_reduce(row, IR_ADD, term);
 *
 * The automatic scheduler matches structure, so a stage is kept plain: a contraction multiplies two
 * affine loads, and any padding, scaling or division has a stage of its own. */
#ifndef IRC_IR_OPS_STAGE_H
#define IRC_IR_OPS_STAGE_H

#include "ir/ops/define.h"
#include "ir/statement.h"

#define OP_PI 3.14159265358979323846

typedef struct {
    Op *op;
    const char *name;
    IrList shape, index;
    IrVector axes;
    const OpTensor *target; /* NULL for a new temporary. */
    bool may_lose_nan;      /* Its minimum or maximum need not keep a NaN, and is then quicker. */
} OpStage;

/* Begins a stage that fills a new temporary, or one of the outputs. */
OpStage *op_stage(Op *op, const char *name, IrList shape);
OpStage *op_output_stage(Op *op, int output);
/* Adds axes to reduce over, and returns their variables. */
const IrNode *op_reduce_axis(OpStage *stage, const IrNode *extent);
IrList op_reduce_axes(OpStage *stage, IrList extents);

/* Each of these ends the stage, and returns the tensor that it filled. A reduction accumulates in
 * the dtype of its term, and a minimum or maximum keeps NaN. */
const OpTensor *op_compute(OpStage *stage, const IrNode *value);
const OpTensor *op_reduce(OpStage *stage, IrOperator combiner, const IrNode *term);
/* Sums left * right, in the wide form of the result's dtype. */
const OpTensor *op_contract(OpStage *stage, const IrNode *left, const IrNode *right);

/* For what must run in order, such as a scan, a scatter or a sort. */
const OpTensor *op_temporary(Op *op, const char *name, DType dtype, IrList shape);
const IrNode *op_write(Op *op, const OpTensor *tensor, IrList index, const IrNode *value);
/* Ends the stage with `body` as the work at each index. `op_ordered_axis` adds an inner axis whose
 * iterations depend on one another. */
void op_run(OpStage *stage, const IrNode *body);
const IrNode *op_ordered_axis(OpStage *stage, const IrNode *extent);
IrList op_ordered_axes(OpStage *stage, IrList extents);

/* The dtype that sums and formulas are computed in: float32 for a narrower float. */
DType op_wide_dtype(DType dtype);
const IrNode *op_widen(IrContext *ctx, const IrNode *value);
/* A term of an average: integers are summed as int64. */
const IrNode *op_summand(IrContext *ctx, const IrNode *value);
const IrNode *op_average(IrContext *ctx, const IrNode *sum, const IrNode *count);
/* False for an integer. */
const IrNode *op_is_nan(IrContext *ctx, const IrNode *value);
/* A literal of the dtype of `like`. */
const IrNode *op_number(IrContext *ctx, const IrNode *like, double value);
/* Applies `operation` to `left` and such a literal. */
const IrNode *op_with(IrContext *ctx, IrOperator operation, const IrNode *left, double right);
/* One step of a reduction, and its start. On bools, sums are "or" and products "and". */
const IrNode *op_combine(IrContext *ctx, IrOperator combiner, const IrNode *a, const IrNode *b);
const IrNode *op_identity(IrContext *ctx, IrOperator combiner, DType dtype);

const IrNode *op_read(Op *op, const OpTensor *tensor, IrList index);
const IrNode *op_read_wide(Op *op, const OpTensor *tensor, IrList index);
/* The index into `from` that broadcasting it to `to` reads at `index`. */
IrList op_broadcast_index(Op *op, IrList from, IrList to, IrList index);
const IrNode *op_read_broadcast(Op *op, const OpTensor *tensor, IrList shape, IrList index);
/* Between an index and its position in row-major order. */
const IrNode *op_flatten_index(IrContext *ctx, IrList shape, IrList index);
IrList op_unflatten_index(IrContext *ctx, IrList shape, const IrNode *position);
/* The index into `from` that reshaping it to `to` reads at `index`. */
IrList op_reshape_index(Op *op, IrList from, IrList to, IrList index);
/* Whether `position` lies in [0, extent), and the nearest position that does. */
const IrNode *op_is_within(IrContext *ctx, const IrNode *position, const IrNode *extent);
const IrNode *op_clamp(IrContext *ctx, const IrNode *position, const IrNode *extent);
/* A position from the program's data, which fails the call unless it lies in [0, extent). With
 * `wraps`, a negative one counts from the end. */
const IrNode *op_checked(Op *op, const IrNode *position, const IrNode *extent, bool wraps);

/* For `expand`: builds a kernel over `op->inputs`, and returns a call of it. */
const IrNode *op_kernel_call(Op *op, const char *name, const IrType *result, OpKernelRule *rule);
/* Binds `value`, a tensor, and appends it to `op->inputs`. */
void op_add_input(Op *op, const char *name, const IrNode *value);
/* Gives symbolic names to the elements of an int64 vector, and returns them. */
IrList op_name_dimensions(Op *op, const IrNode *vector);

#endif
