/* Reductions and scans along axes. */
#include "ir/ops/reduce.h"

#include "ir/ops/parallel.h"

OpAxes op_axes(Op *op, const OpTensor *tensor, const bool *is_reduced) {
    return (OpAxes){op, tensor, is_reduced, op_pick(op->ctx, tensor->shape, is_reduced, false),
                    op_pick(op->ctx, tensor->shape, is_reduced, true)};
}

const bool *op_single_axis(Op *op, int axis, int rank) {
    bool *flags = ARENA_ARRAY(op->ctx->arena, bool, rank);
    flags[axis] = true;
    return flags;
}

IrList op_kept_index(const OpAxes *axes, IrList index) {
    return op_pick(axes->op->ctx, index, axes->is_reduced, false);
}

/* Makes `stage` run over the reduced axes, and returns the index into the tensor. The stage has the
 * kept axes, and may have the reduced ones as well with an extent of 1. */
static IrList sweep(const OpAxes *axes, OpStage *stage) {
    IrList kept =
        stage->index.count > axes->kept.count ? op_kept_index(axes, stage->index) : stage->index;
    return op_interleave(axes->op->ctx, axes->is_reduced, op_reduce_axes(stage, axes->reduced),
                         kept);
}

const OpTensor *op_mean(const OpAxes *axes, OpTermRule *term, const OpTensor *mean,
                        OpStage *average) {
    Op *op = axes->op;
    IrContext *ctx = op->ctx;
    OpStage *sum = op_stage(op, "sum", average->shape);
    IrList index = sweep(axes, sum);
    const IrNode *value = op_summand(ctx, op_read(op, axes->tensor, index));
    if (mean)
        value = ir_sub(ctx, value, op_read(op, mean, op_kept_index(axes, index)));
    const OpTensor *sums = op_reduce(sum, IR_ADD, term ? term(ctx, value) : value);
    return op_compute(average, op_average(ctx, op_read(op, sums, average->index),
                                          ir_product(ctx, axes->reduced)));
}

/* The first element of each group; zero for a group that has none. */
static const OpTensor *first_elements(const OpAxes *axes) {
    Op *op = axes->op;
    IrContext *ctx = op->ctx;
    OpStage *stage = op_stage(op, "first", axes->kept);
    IrList zeros = op_repeat(ctx, ir_int64(ctx, 0), axes->reduced.count);
    const IrNode *first =
        op_read_wide(op, axes->tensor, op_interleave(ctx, axes->is_reduced, zeros, stage->index));
    const IrNode *exists = ir_binary_int(ctx, IR_GT, ir_product(ctx, axes->reduced), 0);
    return op_compute(stage, op_prove(op, exists)
                                 ? first
                                 : ir_if_then_else(ctx, exists, first, op_number(ctx, first, 0)));
}

const OpTensor *op_center(const OpAxes *axes) {
    Op *op = axes->op;
    if (!dtype_is_float(axes->tensor->dtype))
        return op_mean(axes, NULL, NULL, op_stage(op, "mean", axes->kept));
    const OpTensor *first = first_elements(axes);
    const OpTensor *distance = op_mean(axes, NULL, first, op_stage(op, "distance", axes->kept));
    OpStage *stage = op_stage(op, "mean", axes->kept);
    return op_compute(stage, ir_add(op->ctx, op_read(op, first, stage->index),
                                    op_read(op, distance, stage->index)));
}

const IrNode *op_square(IrContext *ctx, const IrNode *value) { return ir_mul(ctx, value, value); }

OpExponentials op_exponentials(const OpAxes *axes) {
    Op *op = axes->op;
    IrContext *ctx = op->ctx;
    OpStage *max = op_stage(op, "max", axes->kept);
    max->may_lose_nan = true; /* A NaN reaches the sum by itself. */
    const OpTensor *peaks =
        op_reduce(max, IR_MAX, op_read_wide(op, axes->tensor, sweep(axes, max)));
    OpStage *exp = op_stage(op, "exp", axes->tensor->shape);
    const IrNode *peak = op_read(op, peaks, op_kept_index(axes, exp->index));
    const IrNode *lowered = ir_sub(ctx, op_read_wide(op, axes->tensor, exp->index), peak);
    const OpTensor *values = op_compute(exp, ir_math(ctx, IR_INTRINSIC_EXP, lowered));
    OpStage *sum = op_stage(op, "sum", axes->kept);
    return (OpExponentials){peaks, values,
                            op_reduce(sum, IR_ADD, op_read(op, values, sweep(axes, sum)))};
}

IrList op_reduced_shape(const OpAxes *axes) {
    IrContext *ctx = axes->op->ctx;
    if (!op_int(axes->op, "keepdims"))
        return axes->kept;
    IrList ones = op_repeat(ctx, ir_int64(ctx, 1), axes->reduced.count);
    return op_interleave(ctx, axes->is_reduced, ones, axes->kept);
}

OpAxes op_named_axes(Op *op) {
    int rank = op->inputs[0].shape.count;
    bool is_single = ir_as_int(ir_attribute(op->attributes, "axis"));
    return op_axes(op, &op->inputs[0],
                   is_single ? op_single_axis(op, op_axis(op, "axis", rank), rank)
                             : op_axis_set(op, "axis", rank));
}

static const IrType *reduction_type(Op *op) {
    OpAxes axes = op_named_axes(op);
    return op_with_shape(op, op_reduced_shape(&axes));
}

/* Ends an output's stage with a minimum or a maximum. As in NumPy, no elements have none, and
 * asking for it fails as reading the first of them would. */
static void reduce_to_extreme(const OpAxes *axes, OpStage *stage, IrOperator combiner,
                              const IrNode *term) {
    Op *op = axes->op;
    IrContext *ctx = op->ctx;
    const IrNode *count = ir_product(ctx, axes->reduced),
                 *has_terms = ir_binary_int(ctx, IR_GT, count, 0);
    bool may_fail = !op_prove(op, has_terms);
    if (may_fail)
        stage->target = NULL;
    const OpTensor *extreme = op_reduce(stage, combiner, term);
    if (!may_fail)
        return;
    OpStage *result = op_output_stage(op, 0);
    const IrNode *failure = op_checked(op, ir_int64(ctx, 0), count, false);
    op_compute(result, ir_if_then_else(ctx, has_terms, op_read(op, extreme, result->index),
                                       ir_cast(ctx, extreme->dtype, failure)));
}

/* `variant` is the combiner. */
static void extreme_kernel(Op *op) {
    OpAxes axes = op_named_axes(op);
    OpStage *stage = op_output_stage(op, 0);
    reduce_to_extreme(&axes, stage, op->info->variant,
                      op_read_wide(op, axes.tensor, sweep(&axes, stage)));
}

/* The same, but no elements give the combiner's identity, whichever it is. */
static void total_kernel(Op *op) {
    OpAxes axes = op_named_axes(op);
    OpStage *stage = op_output_stage(op, 0);
    op_reduce(stage, op->info->variant, op_read_wide(op, axes.tensor, sweep(&axes, stage)));
}

static void mean_kernel(Op *op) {
    OpAxes axes = op_named_axes(op);
    op_mean(&axes, NULL, NULL, op_output_stage(op, 0));
}

/* With `variant`, the standard deviation. Deviations from the mean lose no digits to cancellation.
 */
static void variance_kernel(Op *op) {
    OpAxes axes = op_named_axes(op);
    const OpTensor *mean = op_center(&axes);
    if (!op->info->variant) {
        op_mean(&axes, op_square, mean, op_output_stage(op, 0));
        return;
    }
    const OpTensor *variance =
        op_mean(&axes, op_square, mean, op_stage(op, "variance", op->result->shape));
    OpStage *root = op_output_stage(op, 0);
    op_compute(root, ir_math(op->ctx, IR_INTRINSIC_SQRT, op_read(op, variance, root->index)));
}

static const IrType *position_type(Op *op) {
    OpAxes axes = op_named_axes(op);
    return op_tensor_type(op, DTYPE_INT64, op_reduced_shape(&axes));
}

DType op_position_dtype(const IrNode *length) {
    return ir_int_or(length, INT64_MAX) < INT32_MAX ? DTYPE_INT32 : DTYPE_INT64;
}

/* Finds the extreme, and then the first position that holds it. A NaN is the extreme, as in NumPy.
 */
static void position_kernel(Op *op) {
    IrContext *ctx = op->ctx;
    OpAxes axes = op_named_axes(op);
    OpStage *best = op_stage(op, "extreme", op->result->shape), *first = op_output_stage(op, 0);
    const OpTensor *extreme =
        op_reduce(best, op->info->variant, op_read_wide(op, axes.tensor, sweep(&axes, best)));
    IrList index = sweep(&axes, first);
    const IrNode *value = op_read_wide(op, axes.tensor, index);
    const IrNode *matches =
        ir_or(ctx, ir_eq(ctx, value, op_read(op, extreme, first->index)), op_is_nan(ctx, value));
    const IrNode *position =
        op_flatten_index(ctx, axes.reduced, op_pick(ctx, index, axes.is_reduced, true));
    DType dtype = op_position_dtype(ir_product(ctx, axes.reduced));
    reduce_to_extreme(
        &axes, first, IR_MIN,
        ir_select(ctx, matches, ir_cast(ctx, dtype, position), ir_highest(ctx, dtype)));
}

static const IrType *collapse_type(Op *op) {
    op_require_broadcast(op, op->inputs[1].shape, op->inputs[0].shape);
    return op_with_shape(op, op->inputs[1].shape);
}

/* Sums over the axes that broadcasting the result would add or stretch. */
static void collapse_kernel(Op *op) {
    IrContext *ctx = op->ctx;
    IrList shape = op->inputs[0].shape;
    OpStage *stage = op_output_stage(op, 0);
    IrVector source = {0};
    for (int i = 0, added = shape.count - stage->shape.count; i < shape.count; i++) {
        const IrNode *one = ir_int64(ctx, 1), *extent = shape.items[i];
        const IrNode *kept = i < added ? one : stage->shape.items[i - added];
        const IrNode *position = kept == one ? ir_int64(ctx, 0) : stage->index.items[i - added];
        if (!op_prove_equal(op, kept, extent))
            position =
                ir_add(ctx, position,
                       op_reduce_axis(stage, ir_select(ctx, ir_eq(ctx, kept, one), extent, one)));
        ir_push(ctx, &source, position);
    }
    op_reduce(stage, IR_ADD, op_read_wide(op, &op->inputs[0], ir_finish(source)));
}

/* With no axis, the tensor is flattened first. */
static const IrType *scan_type(Op *op) {
    IrList shape = op->inputs[0].shape;
    if (op_has(op, "axis"))
        op_axis(op, "axis", shape.count);
    else
        shape = IR_LIST(op->ctx, ir_product(op->ctx, shape));
    return op_tensor_type(op, op_dtype(op, "dtype", op->inputs[0].dtype), shape);
}

/* R.logcumsumexp has the identity of a maximum, and adds log(1 + exp(-distance)) to each. */
static const IrNode *scan_step(Op *op, const IrNode *total, const IrNode *value) {
    IrContext *ctx = op->ctx;
    const IrNode *next = op_combine(ctx, op->info->variant, total, value);
    if (op->info->variant != IR_MAX)
        return next;
    /* Equal infinities are no distance apart. */
    const IrNode *gap = ir_select(ctx, ir_eq(ctx, total, value), op_number(ctx, value, 0),
                                  ir_sub(ctx, ir_min(ctx, total, value), next));
    return ir_add(ctx, next, ir_math(ctx, IR_INTRINSIC_LOG1P, ir_math(ctx, IR_INTRINSIC_EXP, gap)));
}

static const IrNode *scanned_value(Op *op, DType dtype, IrList index) {
    return ir_cast(op->ctx, dtype,
                   op_read(op, &op->inputs[0],
                           op_reshape_index(op, op->inputs[0].shape, op->result->shape, index)));
}

static bool is_exclusive(const Op *op) {
    return op_has(op, "exclusive") && op_int(op, "exclusive");
}

/* The product of a chunk of floats may overflow where no product from the start does. */
static bool may_regroup(const Op *op) {
    return !dtype_is_float(op->result->dtype) ||
           (op->info->variant != IR_MUL && !op->lowering.keeps_float_order);
}

static void scan_on_threads(Op *op, OpLines lines, int axis, const IrNode *identity) {
    OpScan scan = op_start_scan(op->ctx, identity);
    IrList index = ir_list_insert(op->ctx, lines.line, axis, scan.position);
    scan.value = scanned_value(op, ir_dtype(identity), index);
    scan.combine = scan_step;
    scan.record = op_write(op, &op->outputs[0], index, is_exclusive(op) ? scan.before : scan.after);
    op_parallel_scan(op, lines, scan);
}

static void scan_kernel(Op *op) {
    IrContext *ctx = op->ctx;
    IrOperator combiner = op->info->variant;
    IrList shape = op->result->shape;
    int axis = op_has(op, "axis") ? op_axis(op, "axis", shape.count) : 0;
    IrList lines = ir_list_without(ctx, shape, axis);
    DType dtype = op_wide_dtype(op->result->dtype);
    /* Each partial sum is a result, so no order of summation can keep their error from growing. */
    if (combiner != IR_MUL && dtype_is_float(dtype))
        dtype = DTYPE_FLOAT64;
    const IrNode *identity = op_identity(ctx, combiner, dtype);
    if (may_regroup(op) && op_wants_threads(op, lines, shape.items[axis])) {
        scan_on_threads(op, op_lines(ctx, lines, shape.items[axis]), axis, identity);
        return;
    }
    const OpTensor *running = op_compute(op_stage(op, "running", lines), identity);

    OpStage *stage = op_stage(op, "scan", lines);
    IrList index =
        ir_list_insert(ctx, stage->index, axis, op_ordered_axis(stage, shape.items[axis]));
    const IrNode *total = op_read(op, running, stage->index);
    const IrNode *advance =
        op_write(op, running, stage->index, scan_step(op, total, scanned_value(op, dtype, index)));
    const IrNode *record = op_write(op, &op->outputs[0], index, total);
    op_run(stage, ir_sequence(ctx, is_exclusive(op) ? IR_LIST(ctx, record, advance)
                                                    : IR_LIST(ctx, advance, record)));
}

#define OVER_AXES "x, axis: ints = None, keepdims: bool = False", reduction_type
#define POSITION \
    "x, axis: int = None, keepdims: bool = False", position_type, .kernel = position_kernel
#define SCAN \
    "data, axis: int = None, dtype: dtype = 'void', exclusive: bool = False", scan_type, \
        .kernel = scan_kernel

OP_FAMILY(reduce) = {
    {"R.sum", OVER_AXES, .kernel = total_kernel, .variant = IR_ADD},
    {"R.prod", OVER_AXES, .kernel = total_kernel, .variant = IR_MUL},
    {"R.min", OVER_AXES, .kernel = extreme_kernel, .variant = IR_MIN},
    {"R.max", OVER_AXES, .kernel = extreme_kernel, .variant = IR_MAX},
    {"R.min_or_highest", OVER_AXES, .kernel = total_kernel, .variant = IR_MIN},
    {"R.max_or_lowest", OVER_AXES, .kernel = total_kernel, .variant = IR_MAX},
    {"R.mean", OVER_AXES, .kernel = mean_kernel},
    {"R.variance", OVER_AXES, .kernel = variance_kernel},
    {"R.std", OVER_AXES, .kernel = variance_kernel, .variant = true},
    {"R.argmin", POSITION, .variant = IR_MIN},
    {"R.argmax", POSITION, .variant = IR_MAX},
    {"R.collapse_sum_like", "data, collapse_target", collapse_type, .kernel = collapse_kernel},
    {"R.collapse_sum_to", "data, shape: shape", collapse_type, .kernel = collapse_kernel,
     .traits = OP_SHAPED_BY_OPERAND},
    {"R.cumsum", SCAN, .variant = IR_ADD},
    {"R.cumprod", SCAN, .variant = IR_MUL},
    {"R.logcumsumexp", "data, axis: int = None", scan_type, .kernel = scan_kernel,
     .traits = OP_FLOATS, .variant = IR_MAX},
    {0},
};
