#include "ir/ops/layout.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "ir/ops/stage.h"

/* Returns false if `text` is not an arrangement of the `standard` axes. */
static bool read_layout(OpLayout *layout, const char *text, const char *standard) {
    int named = 0;
    for (; *text; text++, layout->rank++) {
        char *letter = (char *)text;
        int64_t block = isdigit((unsigned char)*text) ? strtoll(text, &letter, 10) : 0;
        const char *found = *letter ? strchr(standard, toupper((unsigned char)*letter)) : NULL;
        if (!found || (block > 0) != (*found != *letter) || block > INT32_MAX)
            return false;
        int axis = (int)(found - standard);
        if (block ? layout->axes[axis].block : named & 1 << axis)
            return false;
        if (block) {
            layout->axes[axis].block = block;
            layout->axes[axis].block_position = layout->rank;
        } else {
            named |= 1 << axis;
            layout->axes[axis].position = layout->rank;
        }
        text = letter;
    }
    return named == (1 << layout->standard_rank) - 1;
}

OpLayout op_layout(Op *op, const char *key, const char *leading) {
    int spatial_rank = op->info->variant;
    const char *standard = arena_format(op->ctx->arena, "%s%s", leading, &"DHW"[3 - spatial_rank]);
    OpLayout layout = {.op = op, .standard_rank = 2 + spatial_rank};
    if (!read_layout(&layout, op_string(op, key), standard))
        op_fail(op, "'%s' must arrange the axes of %s, but is '%s'", key, standard,
                op_string(op, key));
    return layout;
}

/* Joins each axis with its block: their extents multiply, and their positions add up. */
static IrList to_standard(const OpLayout *layout, IrList list, bool is_index) {
    IrContext *ctx = layout->op->ctx;
    IrVector standard = {0};
    for (int i = 0; i < layout->standard_rank; i++) {
        const IrNode *item = list.items[layout->axes[i].position];
        if (layout->axes[i].block) {
            item = ir_mul_int(ctx, item, layout->axes[i].block);
            item = is_index ? ir_add(ctx, item, list.items[layout->axes[i].block_position]) : item;
        }
        ir_push(ctx, &standard, item);
    }
    return ir_finish(standard);
}

IrList op_standard_index(const OpLayout *layout, IrList index) {
    return to_standard(layout, index, true);
}

IrList op_standard_shape(const OpLayout *layout, int input) {
    op_require_rank(layout->op, input, layout->rank);
    IrList shape = to_standard(layout, layout->op->inputs[input].shape, false);
    if (layout->rank > layout->standard_rank)
        op_require_shape(layout->op, input, op_layout_shape(layout, shape));
    return shape;
}

static IrList from_standard(const OpLayout *layout, IrList list, bool is_index) {
    IrContext *ctx = layout->op->ctx;
    const IrNode **items = ARENA_ARRAY(ctx->arena, const IrNode *, layout->rank);
    for (int i = 0; i < layout->standard_rank; i++) {
        const IrNode *item = list.items[i], *block = ir_int64(ctx, layout->axes[i].block);
        if (layout->axes[i].block) {
            const IrNode *rest = ir_floor_mod(ctx, item, block);
            if (!is_index && !op_may_equal(layout->op, rest, ir_int64(ctx, 0)))
                op_fail(layout->op, "the layout's blocks do not divide shape %s",
                        op_show_shape(layout->op, list));
            items[layout->axes[i].block_position] = is_index ? rest : block;
            item = ir_floor_div(ctx, item, block);
        }
        items[layout->axes[i].position] = item;
    }
    return (IrList){items, layout->rank};
}

IrList op_layout_shape(const OpLayout *layout, IrList shape) {
    return from_standard(layout, shape, false);
}

IrList op_layout_index(const OpLayout *layout, IrList index) {
    return from_standard(layout, index, true);
}

const OpTensor *op_pad_spatially(const OpLayout *layout, int input, IrList before, IrList extents,
                                 const IrNode *fill) {
    Op *op = layout->op;
    IrContext *ctx = op->ctx;
    IrList shape = op_standard_shape(layout, input), padded = shape;
    for (int i = 0; i < extents.count; i++) {
        const IrNode *block = ir_int64(ctx, layout->axes[2 + i].block);
        const IrNode *extent = extents.items[i];
        if (layout->axes[2 + i].block)
            extent = ir_mul(ctx, ir_ceil_div(ctx, extent, block), block);
        padded = ir_list_with(ctx, padded, 2 + i, op_simplify(op, extent));
    }
    OpStage *stage = op_stage(op, "pad", op_layout_shape(layout, padded));
    IrList index = op_standard_index(layout, stage->index), source = index;
    const IrNode *is_inside = NULL;
    for (int i = 0; i < extents.count; i++) {
        const IrNode *position = index.items[2 + i], *start = before.items[i];
        const IrNode *end = op_simplify(op, ir_add(ctx, shape.items[2 + i], start));
        if (ir_int_or(start, 1) > 0)
            is_inside = ir_and(ctx, is_inside, ir_le(ctx, start, position));
        if (!op_prove(op, ir_le(ctx, padded.items[2 + i], end)))
            is_inside = ir_and(ctx, is_inside, ir_lt(ctx, position, end));
        source = ir_list_with(ctx, source, 2 + i, ir_sub(ctx, position, start));
    }
    if (!is_inside && ir_list_same(source, index))
        return &op->inputs[input];
    const IrNode *value = op_read(op, &op->inputs[input], op_layout_index(layout, source));
    return op_compute(stage, is_inside ? ir_if_then_else(ctx, is_inside, value, fill) : value);
}
