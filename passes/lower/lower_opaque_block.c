/* Replaces each block that has no axes and no matched buffers with plain statements:
 *     with T.block(): T.where(p); B = T.alloc_buffer(...); body
 *     =>    if p: B = T.allocate(...); body */
#include "ir/statement.h"
#include "ir/traversal/rewrite.h"
#include "passes/lower/rewriting.h"
#include "passes/pass.h"

static const IrNode *rewrite_block(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    const IrBlock *block = ir_as_block(ir_rewrite_children(rewriter, node));
    if (block->axes.count || block->matches.count)
        return &block->node;
    IrBlock draft = *block;
    lower_fold_init(ctx, &draft);
    const IrNode *body = draft.body;
    for (int i = block->allocations.count - 1; i >= 0; i--)
        body = ir_allocate(ctx, ir_as_buffer(block->allocations.items[i]), body);
    return ir_if(ctx, block->predicate, body, NULL);
}

static const IrNode *lower_opaque_blocks(const PassContext *pass, const IrPrimFunc *function) {
    IrRewriter rewriter = {.ctx = pass->ctx, .on = {[IR_BLOCK] = rewrite_block}};
    return ir_rewrite(&rewriter, &function->node);
}

const PassInfo pass_lower_opaque_block = {
    .name = "LowerOpaqueBlock",
    .summary = "Replaces each block that has no axes or matched buffers with plain statements.",
    .is_required = true,
    .on_prim_func = lower_opaque_blocks,
};
