/* Treats a block's axes as loops, and asks which of them carry dependences. */
#include "ir/analysis/axes.h"

#include "ir/analysis/dependence.h"
#include "ir/statement.h"
#include "ir/traversal/walk.h"

/* The accesses of all instances in `box`; loop i is axis i. */
static IrAccesses instance_accesses(IrContext *ctx, const IrBlock *block, IrList box) {
    IrBlock inside = *ir_as_block(ir_choice_as_maxima(ctx, block));
    inside.axes = IR_EMPTY;
    inside.predicate = NULL;
    const IrNode *nest = ir_commit(ctx, &inside.node);
    for (int i = block->axes.count - 1; i >= 0; i--) {
        const IrVar *var = ir_as_axis(block->axes.items[i])->var;
        const IrRange *range = ir_as_range(box.items[i]);
        DType dtype = ir_dtype(&var->node);
        nest = ir_new_for(ctx, block->node.span,
                          (IrFor){.min = ir_cast(ctx, dtype, range->min),
                                  .extent = ir_cast(ctx, dtype, range->extent),
                                  .var = var,
                                  .body = nest});
    }
    return ir_accesses(ctx, nest);
}

static bool accumulates_along(IrContext *ctx, IrPair pair, const IrAxis *axis) {
    IR_EACH (IrNode, index, ir_list_concat(ctx, pair.a->indices, pair.b->indices))
        if (!ir_is_pure(index) || ir_contains(ctx, index, &axis->var->node))
            return false;
    return axis->axis_kind == IR_AXIS_REDUCE && (pair.a->is_init || ir_updates_commute(pair));
}

static bool axes_hold(IrContext *ctx, Arith *arith, const IrBlock *block, IrList box,
                      bool checks_all) {
    IrAccesses accesses = instance_accesses(ctx, block, box);
    if (accesses.is_incomplete)
        return false;
    IrPairs pairs = ir_conflicting_pairs(ctx, arith, &accesses);
    VECTOR_EACH (IrPair, pair, pairs) {
        for (int i = pair->a->private_depth; i < block->axes.count; i++) {
            const IrAxis *axis = ir_as_axis(block->axes.items[i]);
            if (axis->axis_kind == IR_AXIS_SPATIAL
                    ? ir_may_differ(ctx, arith, *pair, 0, i)
                    : checks_all && !accumulates_along(ctx, *pair, axis))
                return false;
        }
    }
    return true;
}

bool ir_spatial_axes_hold(IrContext *ctx, Arith *arith, const IrBlock *block, IrList box) {
    return axes_hold(ctx, arith, block, box, false);
}

bool ir_axis_kinds_hold(IrContext *ctx, const IrBlock *block) {
    Arith *arith = arith_create(ctx);
    IrVector domains = {0};
    IR_EACH (IrAxis, axis, block->axes) {
        ir_push(ctx, &domains, &ir_range(ctx, axis->min, axis->extent)->node);
        arith_assume_shape(arith, IR_LIST(ctx, axis->extent));
    }
    return axes_hold(ctx, arith, block, ir_finish(domains), true);
}
