/* Dissolves every R.dataflow block into the bindings around it. */
#include "ir/traversal/rewrite.h"
#include "passes/pass.h"

static const IrNode *leave_block(IrRewriter *rewriter, const IrNode *node) {
    IrBinding draft = *ir_as_binding(ir_rewrite_children(rewriter, node));
    draft.in_dataflow = false;
    return ir_commit(rewriter->ctx, &draft.node);
}

static const IrNode *dissolve_blocks(const PassContext *pass, const IrFunction *function) {
    IrRewriter rewriter = {.ctx = pass->ctx, .on = {[IR_BINDING] = leave_block}};
    return ir_rewrite(&rewriter, &function->node);
}

const PassInfo pass_to_non_dataflow = {
    .name = "ToNonDataflow",
    .summary = "Dissolves dataflow blocks into ordinary bindings.",
    .on_function = dissolve_blocks,
};
