#include "passes/autoschedule/contraction.h"

#include "ir/walk.h"

bool contraction_match(IrContext *ctx, const Stage *stage, Contraction *out) {
    const IrBinary *product = ir_as_operation(stage->value, IR_MUL);
    if (!stage->init || stage->reduction.combiner != IR_ADD || !product || !stage->spatial.count ||
        ir_is_pure(product->left) || ir_is_pure(product->right) ||
        dtype_is_bool(ir_dtype(stage->value)))
        return false;
    bool swaps = ir_contains(ctx, product->left, IR_NODE(stage_last(stage->spatial)->var));
    *out = (Contraction){.left = swaps ? product->right : product->left,
                         .right = swaps ? product->left : product->right};
    for (int i = stage->spatial.count - 1; i >= 0; i--) {
        const IrAxis *axis = ir_as_axis(stage->spatial.items[i]);
        bool is_left = ir_contains(ctx, out->left, IR_NODE(axis->var)),
             is_right = ir_contains(ctx, out->right, IR_NODE(axis->var));
        bool is_trailing = !out->rows.count && !out->batch.count;
        IrList *role = !is_right                 ? &out->rows
                       : !is_left && is_trailing ? &out->columns
                                                 : &out->batch;
        *role = ir_list_insert(ctx, *role, 0, &axis->node);
    }
    return out->columns.count > 0;
}

void contraction_split_groups(IrContext *ctx, Arith *arith, Stage *stage) {
    if (!stage->init || !ir_as_operation(stage->value, IR_MUL))
        return;
    IR_EACH (IrBinary, division, ir_collect(ctx, stage->value, IR_BINARY)) {
        int position = ir_list_find(ir_axis_vars(ctx, stage->spatial), division->left);
        const IrAxis *axis = position < 0 ? NULL : ir_as_axis(stage->spatial.items[position]);
        int64_t size = ir_int_or(division->right, 0),
                extent = axis ? ir_int_or(axis->extent, 0) : 0;
        if (division->op != IR_FLOOR_DIV || size < 2 || extent <= size || extent % size)
            continue;
        const IrAxis *group = stage_axis(ctx, arith, "group", ir_int64(ctx, extent / size)),
                     *member = stage_axis(ctx, arith, "member", division->right);
        const IrNode *whole =
            ir_add(ctx, ir_mul_int(ctx, IR_NODE(group->var), size), IR_NODE(member->var));
        stage_substitute(ctx, stage, IR_LIST(ctx, division->left), IR_LIST(ctx, whole));
        stage->value = arith_simplify(arith, stage->value);
        stage->spatial =
            ir_list_insert(ctx, ir_list_with(ctx, stage->spatial, position, &member->node),
                           position, &group->node);
    }
}
