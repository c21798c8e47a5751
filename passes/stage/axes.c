#include "passes/stage/axes.h"

#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"

/* A larger bound comes from the range of a dtype, and says nothing about the extent. */
enum { LARGEST_BOUND = 1 << 20 };

const IrAxis *axis_create(Arith *arith, const char *name, const IrNode *extent) {
    IrContext *ctx = arith_context(arith);
    extent = arith_simplify(arith, ir_cast(ctx, DTYPE_INT64, extent));
    IrAxis axis = {
        .min = ir_int64(ctx, 0), .extent = extent, .var = ir_scalar_var(ctx, name, DTYPE_INT64)};
    arith_bind_index(arith, axis.var, axis.min, extent);
    return ir_as_axis(ir_new_axis(ctx, ctx->span, axis));
}

const IrAxis *axis_fixed(Arith *arith, const char *name, int64_t extent) {
    return axis_create(arith, name, ir_int64(arith_context(arith), extent));
}

Pieces axis_cut(Arith *arith, const IrNode *extent, int64_t size, const char *outer_name,
                const char *inner_name) {
    IrContext *ctx = arith_context(arith);
    const IrAxis *outer =
        axis_create(arith, outer_name, ir_ceil_div(ctx, extent, ir_int64(ctx, size)));
    const IrNode *start = ir_mul_int(ctx, axis_var(outer), size);
    const IrAxis *inner = axis_create(arith, inner_name,
                                      ir_binary_int(ctx, IR_MIN, ir_sub(ctx, extent, start), size));
    return (Pieces){outer, inner, ir_add(ctx, start, axis_var(inner))};
}

const IrNode *axes_add(Arith *arith, IrList *axes, const char *name, const IrNode *extent) {
    IrContext *ctx = arith_context(arith);
    if (ir_is_int(extent, 1))
        return ir_int64(ctx, 0);
    const IrAxis *axis = axis_create(arith, name, extent);
    *axes = ir_list_append(ctx, *axes, &axis->node);
    return axis_var(axis);
}

const IrAxis *axes_find(IrList axes, const IrNode *index) {
    IR_EACH (IrAxis, axis, axes)
        if (axis_var(axis) == index)
            return axis;
    return NULL;
}

IrList axes_used_by(IrContext *ctx, const IrNode *node, IrList axes) {
    IrVector used = {0};
    IR_EACH (IrAxis, axis, axes)
        if (ir_contains(ctx, node, axis_var(axis)))
            ir_push(ctx, &used, &axis->node);
    return ir_finish(used);
}

bool axes_appear_in(IrContext *ctx, const IrNode *node, IrList axes) {
    return axes_used_by(ctx, node, axes).count > 0;
}

IrList axes_bounded(Arith *arith, IrList axes) {
    IrVector bounded = {0};
    IR_EACH (IrAxis, axis, axes) {
        int64_t most = arith_bounds(arith, axis->extent).max;
        bool is_bounded = !ir_as_int(axis->extent) && most > 0 && most <= LARGEST_BOUND;
        ir_push(arith_context(arith), &bounded,
                IR_NODE(is_bounded ? axis_fixed(arith, axis->var->name, most) : axis));
    }
    return ir_finish(bounded);
}

const IrNode *axes_count(IrContext *ctx, IrList axes) {
    const IrNode *count = ir_int64(ctx, 1);
    IR_EACH (IrAxis, axis, axes)
        count = ir_mul(ctx, count, axis->extent);
    return count;
}

IrList axes_digits(IrContext *ctx, IrList axes, const IrNode *position) {
    IrList digits = IR_EMPTY;
    for (int i = axes.count - 1; i >= 0; i--) {
        const IrNode *extent = ir_as_axis(axes.items[i])->extent;
        digits = ir_list_insert(ctx, digits, 0, i ? ir_floor_mod(ctx, position, extent) : position);
        position = ir_floor_div(ctx, position, extent);
    }
    return digits;
}

const IrNode *axes_position(IrContext *ctx, IrList axes) {
    const IrNode *position = ir_int64(ctx, 0);
    IR_EACH (IrAxis, axis, axes)
        position = ir_add(ctx, ir_mul(ctx, position, axis->extent), axis_var(axis));
    return position;
}

const IrNode *axes_at(IrContext *ctx, const IrNode *node, IrList axes, const IrNode *position) {
    return ir_substitute_all(ctx, node, ir_axis_vars(ctx, axes), axes_digits(ctx, axes, position));
}

IrList axes_move_last(IrContext *ctx, IrList list, int position) {
    return ir_list_append(ctx, ir_list_without(ctx, list, position), list.items[position]);
}

IrList axes_move_back(IrContext *ctx, IrList list, int position) {
    return ir_list_insert(ctx, ir_list_slice(list, 0, list.count - 1), position,
                          ir_list_last(list));
}
