/* What type rules are written with: attributes, axes, requirements and broadcasting. */
#include "ir/ops/define.h"

#include <inttypes.h>
#include <string.h>

#include "ir/print.h"

_Noreturn void op_fail(const Op *op, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *message = arena_vformat(op->ctx->arena, format, arguments);
    va_end(arguments);
    ir_fail(op->ctx, op->span, "%s: %s", op->info->name, message);
}

const char *op_show_shape(const Op *op, IrList shape) { return ir_show_list(op->ctx, shape); }
const char *op_show_dtype(const Op *op, DType dtype) { return dtype_name(op->ctx->arena, dtype); }

bool op_has(const Op *op, const char *key) {
    const IrNode *value = ir_attribute(op->attributes, key);
    return value && !ir_as_none(value);
}

int64_t op_int(const Op *op, const char *key) {
    return ir_as_int(ir_attribute(op->attributes, key))->value;
}

double op_float(const Op *op, const char *key) {
    return ir_as_float(ir_attribute(op->attributes, key))->value;
}

const char *op_string(const Op *op, const char *key) {
    return ir_string_attribute(op->attributes, key);
}

bool op_string_is(const Op *op, const char *key, const char *text) {
    const char *value = op_string(op, key);
    return value && strcmp(value, text) == 0;
}

IrList op_list(const Op *op, const char *key) { return ir_list_attribute(op->attributes, key); }

int64_t op_int_at(const Op *op, const char *key, int position) {
    IrList list = op_list(op, key);
    IR_ASSERT(position < list.count);
    return ir_int_or(list.items[position], 0);
}

DType op_dtype(const Op *op, const char *key, DType if_void) {
    DType dtype;
    const char *name = op_string(op, key);
    return name && dtype_parse(name, &dtype) && !dtype_is_void(dtype) ? dtype : if_void;
}

int64_t op_positive(const Op *op, const char *key) {
    int64_t value = op_int(op, key);
    if (value < 1)
        op_fail(op, "'%s' must be positive, not %" PRId64, key, value);
    return value;
}

bool op_get_number(const IrNode *node, double *value) {
    if (ir_as_float(node))
        *value = ir_as_float(node)->value;
    else if (ir_as_int(node))
        *value = (double)ir_as_int(node)->value;
    return ir_as_float(node) || ir_as_int(node);
}

int op_wrap_axis(const Op *op, int64_t axis, int rank) {
    if (axis < -rank || axis >= rank)
        op_fail(op, "axis %" PRId64 " is out of range for rank %d", axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

int op_axis(const Op *op, const char *key, int rank) {
    return op_wrap_axis(op, op_int(op, key), rank);
}

const bool *op_axis_set(const Op *op, const char *key, int rank) {
    bool *flags = ARENA_ARRAY(op->ctx->arena, bool, rank + 1);
    memset(flags, !op_has(op, key), (size_t)rank);
    IR_EACH (IrInt, written, op_list(op, key)) {
        int axis = op_wrap_axis(op, written->value, rank);
        if (flags[axis])
            op_fail(op, "'%s' names axis %d twice", key, axis);
        flags[axis] = true;
    }
    return flags;
}

static void require_rank_within(const Op *op, int input, int least, bool is_exact) {
    IrList shape = op->inputs[input].shape;
    if (shape.count < least || (is_exact && shape.count > least))
        op_fail(op, "operand %d must have rank %d%s, but its shape %s has rank %d", input + 1,
                least, is_exact ? "" : " or more", op_show_shape(op, shape), shape.count);
}

void op_require_rank(const Op *op, int input, int rank) {
    require_rank_within(op, input, rank, true);
}

void op_require_min_rank(const Op *op, int input, int rank) {
    require_rank_within(op, input, rank, false);
}

void op_require_integers(const Op *op, int input) {
    DType dtype = op->inputs[input].dtype;
    if (!dtype_is_void(dtype) && !dtype_is_integer(dtype))
        op_fail(op, "operand %d must hold integers, not %s", input + 1, op_show_dtype(op, dtype));
}

DType op_common_dtype(const Op *op, int begin, int end) {
    DType first = op->inputs[begin].dtype;
    for (int i = begin; i < end; i++) {
        DType dtype = op->inputs[i].dtype;
        if (dtype_is_void(dtype))
            return dtype;
        if (!dtype_equal(dtype, first))
            op_fail(op, "the operands' dtypes differ: %s and %s; convert one with R.astype",
                    op_show_dtype(op, first), op_show_dtype(op, dtype));
    }
    return first;
}

DType op_product_dtype(const Op *op) {
    DType given = op_dtype(op, "out_dtype", DTYPE_VOID);
    return dtype_is_void(given) ? op_common_dtype(op, 0, 2) : given;
}

Arith *op_arith(Op *op) {
    if (!op->arith) {
        op->arith = arith_create(op->ctx);
        for (int i = 0; i < op->input_count; i++)
            if (!dtype_is_void(op->inputs[i].dtype))
                arith_assume_shape(op->arith, op->inputs[i].shape);
    }
    return op->arith;
}

const IrNode *op_simplify(Op *op, const IrNode *expression) {
    bool is_leaf = ir_as_int(expression) || ir_as_var(expression);
    return is_leaf ? expression : arith_simplify(op_arith(op), expression);
}

bool op_prove(Op *op, const IrNode *condition) {
    return ir_as_int(condition) ? ir_is_int(condition, 1) : arith_prove(op_arith(op), condition);
}

bool op_prove_equal(Op *op, const IrNode *a, const IrNode *b) {
    return a == b || op_prove(op, ir_eq(op->ctx, a, b));
}

bool op_may_hold(Op *op, const IrNode *condition) {
    if (op_prove(op, condition))
        return true;
    if (op_prove(op, ir_not(op->ctx, condition)))
        return false;
    if (op->builder && ir_list_find(ir_finish(op->checks), condition) < 0)
        ir_push(op->ctx, &op->checks, condition);
    return true;
}

bool op_may_equal(Op *op, const IrNode *a, const IrNode *b) {
    return a == b || op_may_hold(op, ir_eq(op->ctx, a, b));
}

bool op_shapes_may_equal(Op *op, IrList a, IrList b) {
    if (a.count != b.count)
        return false;
    for (int i = 0; i < a.count; i++)
        if (!op_may_equal(op, a.items[i], b.items[i]))
            return false;
    return true;
}

void op_require_shape(Op *op, int input, IrList shape) {
    IrList actual = op->inputs[input].shape;
    if (!op_shapes_may_equal(op, actual, shape))
        op_fail(op, "operand %d must have shape %s, not %s", input + 1, op_show_shape(op, shape),
                op_show_shape(op, actual));
}

const IrNode *op_unknown(Op *op) {
    const IrNode *var = IR_NODE(ir_scalar_var(op->ctx, "size", DTYPE_INT64));
    ir_push(op->ctx, &op->unknowns, var);
    return var;
}

static const IrNode *is_one(IrContext *ctx, const IrNode *extent) {
    return ir_binary_int(ctx, IR_EQ, extent, 1);
}

/* Returns NULL for extents that cannot broadcast. */
static const IrNode *broadcast_extents(Op *op, const IrNode *a, const IrNode *b) {
    IrContext *ctx = op->ctx;
    if (ir_is_int(a, 1))
        return b;
    if (ir_is_int(b, 1) || op_prove_equal(op, a, b))
        return a;
    if (!op_may_hold(op, ir_or(ctx, ir_eq(ctx, a, b), ir_or(ctx, is_one(ctx, a), is_one(ctx, b)))))
        return NULL;
    if (ir_as_int(a) || ir_as_int(b))
        return ir_as_int(a) ? a : b;
    /* The type leaves it unknown, as TVM's does. */
    return op->builder ? ir_select(ctx, is_one(ctx, a), b, a) : op_unknown(op);
}

IrList op_broadcast(Op *op, IrList a, IrList b) {
    const IrNode *one = ir_int64(op->ctx, 1);
    IrVector shape = {0};
    for (int back = a.count > b.count ? a.count : b.count; back > 0; back--) {
        const IrNode *left = back <= a.count ? a.items[a.count - back] : one;
        const IrNode *right = back <= b.count ? b.items[b.count - back] : one;
        const IrNode *extent = broadcast_extents(op, left, right);
        if (!extent)
            op_fail(op, "shapes %s and %s do not broadcast", op_show_shape(op, a),
                    op_show_shape(op, b));
        ir_push(op->ctx, &shape, extent);
    }
    return ir_finish(shape);
}

void op_require_broadcast(Op *op, IrList from, IrList to) {
    IrContext *ctx = op->ctx;
    bool fits = from.count <= to.count;
    for (int i = 0; fits && i < from.count; i++) {
        const IrNode *extent = from.items[i], *target = to.items[to.count - from.count + i];
        fits = op_prove_equal(op, extent, target) ||
               op_may_hold(op, ir_or(ctx, ir_eq(ctx, extent, target), is_one(ctx, extent)));
    }
    if (!fits)
        op_fail(op, "shape %s does not broadcast to %s", op_show_shape(op, from),
                op_show_shape(op, to));
}

const IrType *op_tensor_type(Op *op, DType dtype, IrList shape) {
    IrVector simplified = {0};
    IR_EACH (IrNode, extent, shape) {
        ir_push(op->ctx, &simplified, op_simplify(op, extent));
        if (ir_int_or(simplified.items[simplified.count - 1], 0) < 0)
            op_fail(op, "the result's shape %s has a negative dimension", op_show_shape(op, shape));
    }
    return ir_tensor_type(op->ctx, dtype, ir_finish(simplified));
}

const IrType *op_with_shape(Op *op, IrList shape) {
    return op_tensor_type(op, op->inputs[0].dtype, shape);
}

const IrType *op_same_type(Op *op) {
    return ir_tensor_type(op->ctx, op->inputs[0].dtype, op->inputs[0].shape);
}

IrList op_repeat(IrContext *ctx, const IrNode *item, int count) {
    IrVector items = {0};
    for (int i = 0; i < count; i++)
        ir_push(ctx, &items, item);
    return ir_finish(items);
}

IrList op_pick(IrContext *ctx, IrList items, const bool *flags, bool wanted) {
    IrVector picked = {0};
    for (int i = 0; i < items.count; i++)
        if (flags[i] == wanted)
            ir_push(ctx, &picked, items.items[i]);
    return ir_finish(picked);
}

IrList op_interleave(IrContext *ctx, const bool *flags, IrList flagged, IrList others) {
    IrVector items = {0};
    for (int i = 0, taken = 0; i < flagged.count + others.count; i++) {
        ir_push(ctx, &items, flags[i] ? flagged.items[taken] : others.items[i - taken]);
        taken += flags[i];
    }
    return ir_finish(items);
}
