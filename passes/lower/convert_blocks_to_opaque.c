/* Replaces the axes of each block with their values:
 *     vi = T.axis.spatial(8, i * 4 + j); A[vi] = 0    =>    A[i * 4 + j] = 0
 * An init has no meaning without the axes, so it is lowered first. */
#include "ir/statement.h"
#include "ir/traversal/rewrite.h"
#include "passes/gpu/cross_thread_reduction.h"
#include "passes/lower/rewriting.h"
#include "passes/pass.h"

static const IrNode *rewrite_block(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    const IrBlock *block = ir_as_block(node);
    if (block->axes.count == 0)
        return ir_rewrite_children(rewriter, node);
    IrBlock draft = lower_without_regions(block);
    lower_fold_init(ctx, &draft);
    draft.axes = IR_EMPTY;

    /* A value that reads memory is read once, and only if the predicate holds. */
    IrVector vars = {0}, values = {0};
    IR_EACH (IrAxis, axis, block->axes) {
        const IrNode *var = &axis->var->node;
        const IrNode *value = ir_cast(ctx, ir_dtype(var), ir_rewrite(rewriter, axis->value));
        ir_replace(rewriter, var, ir_is_pure(value) ? value : NULL);
        if (ir_is_pure(value))
            continue;
        ir_push(ctx, &vars, var);
        ir_push(ctx, &values, value);
        draft.predicate = NULL;
    }
    const IrNode *result = ir_rewrite_children(rewriter, ir_commit(ctx, &draft.node));
    for (int i = vars.count - 1; i >= 0; i--)
        result = ir_let(ctx, ir_as_var(vars.items[i]), values.items[i], result);
    return vars.count ? ir_if(ctx, ir_rewrite(rewriter, block->predicate), result, NULL) : result;
}

static const IrNode *convert_blocks(const PassContext *pass, const IrPrimFunc *function) {
    function = gpu_settle_reductions(pass, function);
    IrRewriter rewriter = {.ctx = pass->ctx, .on = {[IR_BLOCK] = rewrite_block}};
    return ir_rewrite(&rewriter, &function->node);
}

const PassInfo pass_convert_blocks_to_opaque = {
    .name = "ConvertBlocksToOpaque",
    .summary = "Replaces the axes of each block with their values.",
    .is_required = true,
    .on_prim_func = convert_blocks,
};
