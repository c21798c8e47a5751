/* Turns the init of a block into an ordinary condition on its reduce axes:
 *     with T.init(): C[i] = 0    =>    if k == 0: C[i] = 0 */
#include "passes/lower/blocks.h"

#include "ir/rewrite.h"
#include "ir/statement.h"
#include "passes/pass.h"

void lower_fold_init(IrContext *ctx, IrBlock *draft) {
    if (!draft->init)
        return;
    const IrNode *is_first = NULL;
    IR_EACH (IrAxis, axis, draft->axes)
        if (axis->axis_kind == IR_AXIS_REDUCE)
            is_first = ir_and(ctx, is_first, ir_eq(ctx, &axis->var->node, axis->min));
    const IrNode *init = ir_if(ctx, is_first, draft->init, NULL);
    draft->body = ir_sequence(ctx, IR_LIST(ctx, init, draft->body));
    draft->init = NULL;
}

static const IrNode *rewrite_block(IrRewriter *rewriter, const IrNode *node) {
    const IrBlock *block = ir_as_block(ir_rewrite_children(rewriter, node));
    if (!block->init)
        return &block->node;
    IrBlock draft = lower_without_regions(block);
    lower_fold_init(rewriter->ctx, &draft);
    return ir_commit(rewriter->ctx, &draft.node);
}

static const IrNode *lower_init_blocks(const PassContext *pass, const IrPrimFunc *function) {
    IrRewriter rewriter = {.ctx = pass->ctx, .on = {[IR_BLOCK] = rewrite_block}};
    return ir_rewrite(&rewriter, &function->node);
}

const PassInfo pass_lower_init_block = {
    .name = "LowerInitBlock",
    .summary = "Turns the init of each block into a condition on its reduce axes.",
    .is_required = true,
    .on_prim_func = lower_init_blocks,
};
