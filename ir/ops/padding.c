/* Operators that add elements around a tensor. */
#include "ir/ops/stage.h"

static const IrType *pad_type(Op *op) {
    IrContext *ctx = op->ctx;
    IrList shape = op->inputs[0].shape, widths = op_list(op, "pad_width");
    if (widths.count != 2 * shape.count)
        op_fail(op, "'pad_width' must have %d items for shape %s, not %d", 2 * shape.count,
                op_show_shape(op, shape), widths.count);
    IrVector padded = {0};
    for (int i = 0; i < shape.count; i++) {
        const IrNode *added = ir_add(ctx, widths.items[2 * i], widths.items[2 * i + 1]);
        if (!op_string_is(op, "pad_mode", "constant") && !ir_is_int(added, 0) &&
            !op_may_hold(op, ir_binary_int(ctx, IR_GT, shape.items[i], 0)))
            op_fail(op, "an empty axis has no elements to pad with");
        ir_push(ctx, &padded, ir_add(ctx, shape.items[i], added));
    }
    return op_with_shape(op, ir_finish(padded));
}

/* The position within [0, extent) whose element the mode puts at `position`. */
static const IrNode *padding_source(Op *op, const IrNode *position, const IrNode *extent) {
    IrContext *ctx = op->ctx;
    if (op_string_is(op, "pad_mode", "replicate"))
        return op_clamp(ctx, position, extent);
    if (op_string_is(op, "pad_mode", "circular"))
        return ir_floor_mod(ctx, position, extent);
    const IrNode *period =
        ir_binary_int(ctx, IR_MAX, ir_add_int(ctx, ir_mul_int(ctx, extent, 2), -2), 1);
    const IrNode *phase = ir_floor_mod(ctx, position, period);
    return ir_min(ctx, phase, ir_sub(ctx, period, phase));
}

/* The element at `source`. Within a row that is the one at the plain `column`, and saying so lets
 * the rules copy the middle of the row in vectors. */
static const IrNode *padded_element(Op *op, IrList source, const IrNode *column,
                                    const IrNode *is_in_row) {
    const IrNode *element = op_read(op, &op->inputs[0], source);
    if (!is_in_row)
        return element;
    IrList plain = ir_list_with(op->ctx, source, source.count - 1, column);
    return ir_if_then_else(op->ctx, is_in_row, op_read(op, &op->inputs[0], plain), element);
}

static const IrNode *pad_element(Op *op, IrList index) {
    IrContext *ctx = op->ctx;
    bool is_constant = op_string_is(op, "pad_mode", "constant");
    const IrNode *is_inside = NULL, *position = NULL, *is_in_row = NULL;
    IrVector source = {0};
    for (int i = 0; i < index.count; i++) {
        int64_t before = op_int_at(op, "pad_width", 2 * i);
        const IrNode *extent = op->inputs[0].shape.items[i];
        position = ir_binary_int(ctx, IR_SUB, index.items[i], before);
        bool is_padded = before > 0 || op_int_at(op, "pad_width", 2 * i + 1) > 0;
        if (is_padded && is_constant)
            is_inside = ir_and(ctx, is_inside, op_is_within(ctx, position, extent));
        is_in_row = is_padded && !is_constant ? op_is_within(ctx, position, extent) : NULL;
        ir_push(ctx, &source,
                is_padded && !is_constant ? padding_source(op, position, extent) : position);
    }
    const IrNode *value = padded_element(op, ir_finish(source), position, is_in_row);
    const IrNode *padding = op_number(ctx, value, op_float(op, "pad_value"));
    return is_inside ? ir_if_then_else(ctx, is_inside, value, padding) : value;
}

/* ---- R.nn.pad_to, whose widths may be symbolic or negative ---- */

enum { BEFORE = 1, SHAPE, FILL };

/* The positions of the data along an axis that are not cut off. */
typedef struct {
    const IrNode *first, *count;
} Remainder;

static Remainder remainder_along(Op *op, int axis) {
    IrContext *ctx = op->ctx;
    const IrNode *before = op->inputs[BEFORE].shape.items[axis];
    const IrNode *first = ir_binary_int(ctx, IR_MAX, ir_mul_int(ctx, before, -1), 0);
    const IrNode *end = ir_min(ctx, op->inputs[0].shape.items[axis],
                               ir_sub(ctx, op->inputs[SHAPE].shape.items[axis], before));
    return (Remainder){op_simplify(op, first), op_simplify(op, ir_sub(ctx, end, first))};
}

static const IrType *pad_to_type(Op *op) {
    IrContext *ctx = op->ctx;
    IrList shape = op->inputs[SHAPE].shape;
    op_require_rank(op, 0, shape.count);
    op_require_rank(op, FILL, 0);
    if (op->inputs[BEFORE].shape.count != shape.count)
        op_fail(op, "'before' must have %d items", shape.count);
    for (int i = 0; i < shape.count && !op_string_is(op, "pad_mode", "constant"); i++)
        if (!op_may_hold(op, ir_or(ctx, ir_binary_int(ctx, IR_GT, remainder_along(op, i).count, 0),
                                   ir_binary_int(ctx, IR_EQ, shape.items[i], 0))))
            op_fail(op, "an empty axis has no elements to pad with");
    return op_with_shape(op, shape);
}

static const IrNode *pad_to_element(Op *op, IrList index) {
    IrContext *ctx = op->ctx;
    const IrNode *is_inside = ir_bool(ctx, true), *column = NULL, *is_in_row = NULL;
    for (int i = 0; i < index.count; i++) {
        const IrNode *before = op->inputs[BEFORE].shape.items[i];
        const IrNode *extent = op->inputs[0].shape.items[i];
        if (ir_is_int(before, 0) && op_prove(op, ir_le(ctx, op->result->shape.items[i], extent)))
            continue;
        const IrNode *position = ir_sub(ctx, index.items[i], before);
        Remainder kept = remainder_along(op, i);
        bool is_constant = op_string_is(op, "pad_mode", "constant");
        if (!is_constant && i == index.count - 1) {
            column = position;
            is_in_row = op_is_within(ctx, position, extent);
        }
        if (is_constant)
            is_inside = ir_and(ctx, is_inside, op_is_within(ctx, position, extent));
        else
            position = ir_add(ctx, kept.first,
                              padding_source(op, ir_sub(ctx, position, kept.first), kept.count));
        index = ir_list_with(ctx, index, i, position);
    }
    const IrNode *fill = ir_cast(ctx, op->result->dtype, op_read(op, &op->inputs[FILL], IR_EMPTY));
    return ir_if_then_else(ctx, is_inside, padded_element(op, index, column, is_in_row), fill);
}

#define MODE "pad_mode: constant|reflect|replicate|circular = 'constant'"

OP_FAMILY(padding) = {
    {"R.nn.pad", "data, pad_width: ints, " MODE ", pad_value: float = 0.0", pad_type,
     .element = pad_element},
    {"R.nn.pad_to", "data, before: scalars, shape: shape, pad_value: operand, " MODE, pad_to_type,
     .element = pad_to_element},
    {0},
};
