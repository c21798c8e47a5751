/* Turns the init of a block into an ordinary condition on its reduce axes:
 *     with T.init(): C[i] = 0    =>    if k == 0: C[i] = 0 */
#include "passes/gpu/cross_thread_reduction.h"
#include "passes/lower/rewriting.h"
#include "passes/pass.h"

static const IrNode *rewrite_block(IrRewriter *rewriter, const IrNode *node) {
    const IrBlock *block = ir_as_block(ir_rewrite_children(rewriter, node));
    if (!block->init)
        return &block->node;
    IrBlock draft = lower_without_regions(block);
    lower_fold_init(rewriter->ctx, &draft);
    return ir_commit(rewriter->ctx, &draft.node);
}

static const IrNode *lower_init_blocks(const PassContext *pass, const IrPrimFunc *function) {
    function = gpu_settle_reductions(pass, function);
    IrRewriter rewriter = {.ctx = pass->ctx, .on = {[IR_BLOCK] = rewrite_block}};
    return ir_rewrite(&rewriter, &function->node);
}

const PassInfo pass_lower_init_block = {
    .name = "LowerInitBlock",
    .summary = "Turns the init of each block into a condition on its reduce axes.",
    .is_required = true,
    .on_prim_func = lower_init_blocks,
};
