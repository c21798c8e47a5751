#include "passes/stage/window.h"

#include "ir/traversal/walk.h"
#include "passes/stage/operands.h"

enum { MASKED_WINDOW = 9 };

bool window_slides(IrContext *ctx, const Stage *stage, const IrNode *node, IrList axes) {
    IR_EACH (IrLoad, load, ir_collect(ctx, node, IR_LOAD))
        IR_EACH (IrNode, index, load->indices)
            if (axes_appear_in(ctx, index, axes) && axes_appear_in(ctx, index, stage->reduce))
                return true;
    return false;
}

bool window_is_padding(const Stage *stage) {
    const IrSelect *select = ir_as_select(stage->value);
    return !stage->init && select && ir_as_load(select->if_true) && select->if_false->size == 1 &&
           ir_is_pure(select->condition);
}

bool window_is_padded_along(IrContext *ctx, const Stage *stage, const IrAxis *axis) {
    IR_EACH (IrSelect, select, ir_collect(ctx, stage->value, IR_SELECT))
        if (ir_contains(ctx, select->condition, axis_var(axis)))
            return true;
    return false;
}

bool window_has_masks(IrContext *ctx, const Stage *stage) {
    const IrAxis *column = axes_last(stage->spatial);
    IR_EACH (IrAxis, axis, stage->reduce)
        if (!ir_as_int(axis->extent))
            return false;
    return size_estimate(ctx, stage->reduce) <= MASKED_WINDOW && ir_as_int(column->extent) &&
           window_is_padded_along(ctx, stage, column);
}

/* How far the input moves for one step of `offset`, in the first dimension that it indexes. */
static int64_t find_dilation(Arith *arith, const IrNode *input, const IrAxis *offset) {
    const IrNode *stride, *rest;
    IR_EACH (IrNode, index, operand_largest(arith_context(arith), input)->indices)
        if (arith_split_linear(arith, index, offset->var, &stride, &rest) &&
            ir_int_or(stride, 0) > 0)
            return ir_int_or(stride, 0);
    return 1;
}

/* Finds the reduce axis of extent 3 of which the input only ever adds a multiple to `side`. */
static const IrAxis *find_offset(Arith *arith, const IrNode *input, IrList reduce,
                                 const IrAxis *side, int64_t *dilation) {
    IrContext *ctx = arith_context(arith);
    IR_EACH (IrAxis, offset, reduce) {
        *dilation = find_dilation(arith, input, offset);
        const IrNode *moved = ir_substitute_all(
            ctx, input, IR_LIST(ctx, axis_var(side), axis_var(offset)),
            IR_LIST(ctx, ir_add(ctx, axis_var(side), ir_mul_int(ctx, axis_var(offset), *dilation)),
                    offset->min));
        if (ir_is_int(offset->extent, CONVOLUTION_WINDOW) &&
            arith_simplify(arith, moved) == arith_simplify(arith, input))
            return offset;
    }
    return NULL;
}

bool window_match_convolution(Arith *arith, const Stage *stage, Convolution *out) {
    IrContext *ctx = arith_context(arith);
    const Contraction *contraction = &out->contraction;
    if (!contraction_match(ctx, stage, &out->contraction) || contraction->batch.count ||
        contraction->columns.count != 1 || contraction->rows.count < 2 ||
        stage->reduce.count != 3 || !operand_largest(ctx, contraction->left))
        return false;
    IrList rest = stage->reduce;
    out->input = contraction->left;
    for (int i = 0; i < 2; i++) {
        out->sides[i] = ir_as_axis(contraction->rows.items[contraction->rows.count - 2 + i]);
        const IrAxis *offset = out->offsets[i] =
            find_offset(arith, contraction->left, rest, out->sides[i], &out->dilations[i]);
        if (!offset)
            return false;
        rest = ir_list_without(ctx, rest, ir_list_find(rest, &offset->node));
        out->input = ir_substitute(ctx, out->input, axis_var(offset), offset->min);
    }
    out->channel = axes_last(rest);
    out->filter = axes_last(contraction->columns);
    return stage_position(operand_largest(ctx, contraction->left)->indices, out->channel) >= 0;
}
