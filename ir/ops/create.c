/* Operators that make a tensor from a formula of its index. */
#include <math.h>

#include "ir/ops/stage.h"

static const IrNode *integer_operand(Op *op, int input) {
    op_require_integers(op, input);
    return ir_cast(op->ctx, DTYPE_INT64, op->inputs[input].scalar);
}

/* The shape is that of the first operand. A void dtype is that of the operand at `variant`. */
static const IrType *filled_type(Op *op) {
    if (op->input_count == 2)
        op_require_rank(op, 1, 0);
    DType dtype = op_dtype(op, "dtype", op->inputs[op->info->variant].dtype);
    return op_tensor_type(op, dtype, op->inputs[0].shape);
}

static const IrNode *full_element(Op *op, IrList index) {
    return op_read(op, &op->inputs[1], ir_list_slice(index, 0, 0));
}

static const IrNode *zero_element(Op *op, IrList index) {
    (void)index;
    return ir_int(op->ctx, op->result->dtype, 0);
}

static const IrNode *one_element(Op *op, IrList index) {
    (void)index;
    return ir_int(op->ctx, op->result->dtype, 1);
}

static const IrType *size_type(Op *op) { return ir_tensor_type(op->ctx, DTYPE_INT64, IR_EMPTY); }

static const IrNode *size_element(Op *op, IrList index) {
    (void)index;
    return ir_product(op->ctx, op->inputs[0].shape);
}

static bool has_float_operand(const Op *op) {
    IR_EACH (IrNode, operand, op->arguments)
        if (dtype_is_float(ir_dtype(operand)))
            return true;
    return false;
}

/* With no end, the first operand is the end. The step is never left out. */
static void normalize_arange(Op *op) {
    IrContext *ctx = op->ctx;
    if (op->arguments.count == 2)
        op->arguments = ir_list_insert(ctx, op->arguments, 0, ir_int64(ctx, 0));
    DType dtype = op_dtype(op, "dtype", has_float_operand(op) ? DTYPE_FLOAT32 : DTYPE_INT64);
    op->attributes =
        ir_with_attribute(ctx, op->attributes, "dtype", ir_string(ctx, op_show_dtype(op, dtype)));
}

static const IrNode *arange_operand(Op *op, int input) {
    return ir_cast(op->ctx, has_float_operand(op) ? DTYPE_FLOAT64 : DTYPE_INT64,
                   op->inputs[input].scalar);
}

static const IrNode *arange_length(Op *op) {
    IrContext *ctx = op->ctx;
    double from, to, by = 1;
    bool has_literal_step = op_get_number(op->inputs[2].scalar, &by);
    if (by == 0)
        op_fail(op, "the step must not be zero");
    const IrNode *start = arange_operand(op, 0), *end = arange_operand(op, 1);
    const IrNode *step = arange_operand(op, 2);
    if (!has_float_operand(op) && has_literal_step && by > 0)
        return ir_ceil_div(ctx, ir_sub(ctx, end, start), step);
    /* Negating a floor gives the ceiling for a step of either sign. */
    if (!has_float_operand(op))
        return ir_mul_int(ctx, ir_floor_div(ctx, ir_sub(ctx, start, end), step), -1);
    if (has_literal_step && op_get_number(op->inputs[0].scalar, &from) &&
        op_get_number(op->inputs[1].scalar, &to)) {
        double length = ceil((to - from) / by);
        if (!(fabs(length) < 0x1p62))
            op_fail(op, "the range has too many elements");
        return ir_int64(ctx, (int64_t)length);
    }
    const IrNode *steps = ir_div(ctx, ir_sub(ctx, end, start), step);
    return ir_cast(ctx, DTYPE_INT64, ir_math(ctx, IR_INTRINSIC_CEIL, steps));
}

static const IrType *arange_type(Op *op) {
    const IrNode *length = arange_length(op);
    if (ir_int_or(length, 0) < 0)
        length = ir_int64(op->ctx, 0);
    return op_tensor_type(op, op_dtype(op, "dtype", DTYPE_VOID), IR_LIST(op->ctx, length));
}

static const IrNode *arange_element(Op *op, IrList index) {
    const IrNode *distance = ir_mul(op->ctx, index.items[0], arange_operand(op, 2));
    return ir_add(op->ctx, arange_operand(op, 0), distance);
}

/* How far the element lies above the diagonal that the last operand names. */
static const IrNode *above_diagonal(Op *op, IrList index) {
    const IrNode *column = ir_list_last(index), *row = index.items[index.count - 2];
    return ir_sub(op->ctx, ir_sub(op->ctx, column, row), integer_operand(op, op->input_count - 1));
}

static const IrType *eye_type(Op *op) {
    op_require_integers(op, 2);
    IrList shape = IR_LIST(op->ctx, integer_operand(op, 0), integer_operand(op, 1));
    return op_tensor_type(op, op_dtype(op, "dtype", DTYPE_FLOAT32), shape);
}

static const IrType *matrices_type(Op *op) {
    op_require_min_rank(op, 0, 2);
    op_require_integers(op, 1);
    return op_tensor_type(op, op_dtype(op, "dtype", op->inputs[0].dtype), op->inputs[0].shape);
}

static const IrNode *eye_element(Op *op, IrList index) {
    return ir_binary_int(op->ctx, IR_EQ, above_diagonal(op, index), 0);
}

/* `variant` compares the distance above the diagonal with zero, for the elements that stay. */
static const IrNode *triangle_element(Op *op, IrList index) {
    const IrNode *stays = ir_binary_int(op->ctx, op->info->variant, above_diagonal(op, index), 0);
    return ir_select(op->ctx, stays, op_read(op, &op->inputs[0], index), zero_element(op, index));
}

static const IrType *hamming_window_type(Op *op) {
    IrList shape = IR_LIST(op->ctx, integer_operand(op, 0));
    return op_tensor_type(op, op_dtype(op, "dtype", DTYPE_FLOAT32), shape);
}

static const IrNode *hamming_window_element(Op *op, IrList index) {
    IrContext *ctx = op->ctx;
    DType dtype = op->result->dtype.bits > 32 ? DTYPE_FLOAT64 : DTYPE_FLOAT32;
    const IrNode *size = integer_operand(op, 0);
    const IrNode *is_periodic = ir_cast(ctx, DTYPE_BOOL, op->inputs[1].scalar);
    const IrNode *period = ir_select(ctx, is_periodic, size, ir_add_int(ctx, size, -1));
    const IrNode *turns =
        ir_div(ctx, ir_cast(ctx, dtype, index.items[0]), ir_cast(ctx, dtype, period));
    const IrNode *wave = ir_math(ctx, IR_INTRINSIC_COS, op_with(ctx, IR_MUL, turns, 2 * OP_PI));
    const IrNode *value = ir_sub(ctx, ir_cast(ctx, dtype, op->inputs[2].scalar),
                                 ir_mul(ctx, ir_cast(ctx, dtype, op->inputs[3].scalar), wave));
    return ir_select(ctx, ir_binary_int(ctx, IR_EQ, size, 1), op_number(ctx, value, 1), value);
}

static const IrType *one_hot_type(Op *op) {
    IrList shape = op->inputs[0].shape;
    op_require_integers(op, 0);
    shape = ir_list_insert(op->ctx, shape, op_axis(op, "axis", shape.count + 1),
                           ir_int64(op->ctx, op_positive(op, "depth")));
    return op_tensor_type(op, op_common_dtype(op, 1, 3), shape);
}

static const IrNode *one_hot_element(Op *op, IrList index) {
    IrContext *ctx = op->ctx;
    int axis = op_axis(op, "axis", index.count);
    const IrNode *hot = op_read(op, &op->inputs[0], ir_list_without(ctx, index, axis));
    return ir_select(ctx, ir_eq(ctx, ir_cast(ctx, DTYPE_INT64, hot), index.items[axis]),
                     op->inputs[1].scalar, op->inputs[2].scalar);
}

#define LIKE "dtype: dtype = 'void'"

OP_FAMILY(create) = {
    {"R.full", "shape: shape, fill_value: operand, " LIKE, filled_type, .element = full_element,
     .variant = 1},
    {"R.full_like", "x, fill_value: operand, " LIKE, filled_type, .element = full_element},
    {"R.zeros", "shape: shape, dtype: dtype", filled_type, .element = zero_element},
    {"R.zeros_like", "x, " LIKE, filled_type, .element = zero_element},
    {"R.ones", "shape: shape, dtype: dtype", filled_type, .element = one_element},
    {"R.ones_like", "x, " LIKE, filled_type, .element = one_element},
    {"R.size", "expr", size_type, .element = size_element},
    {"R.arange", "start: scalar, end: scalar = None, step: scalar = 1, " LIKE, arange_type,
     .element = arange_element, .normalize = normalize_arange},
    {"R.eye", "n: scalar, m: scalar = n, k: scalar = 0, dtype: dtype = 'float32'", eye_type,
     .element = eye_element},
    {"R.eye_like", "x, k: scalar = 0, " LIKE, matrices_type, .element = eye_element},
    {"R.tril", "x, k: scalar = 0", matrices_type, .element = triangle_element, .variant = IR_LE},
    {"R.triu", "x, k: scalar = 0", matrices_type, .element = triangle_element, .variant = IR_GE},
    {"R.hamming_window",
     "window_size: scalar, periodic: scalar, alpha: scalar, beta: scalar, dtype: dtype",
     hamming_window_type, .element = hamming_window_element},
    {"R.one_hot", "indices, on_value: scalar, off_value: scalar, depth: int, axis: int = -1",
     one_hot_type, .element = one_hot_element},
    {0},
};
