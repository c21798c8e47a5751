/* Marks each pure function with relax.force_pure, so that later passes may put impure calls in it,
 * and unwraps the calls that only vouch for purity:
 *     R.call_pure_packed(...)    =>    R.call_packed(...)
 * Those leave their dataflow block. */
#include "ir/ops/op.h"
#include "passes/graph/function.h"
#include "passes/pass.h"

static const struct {
    const char *pure, *impure;
} unwrapped[] = {{"R.call_pure_packed", "R.call_packed"},
                 {"R.invoke_pure_closure", "R.invoke_closure"}};

static const IrNode *unwrap_call(IrRewriter *rewriter, const IrNode *node) {
    node = ir_rewrite_children(rewriter, node);
    for (int i = 0; i < COUNT_OF(unwrapped); i++) {
        const IrCall *call = op_as_call(ir_as_binding(node)->value, unwrapped[i].pure);
        if (!call)
            continue;
        IrBinding draft = *ir_as_binding(node);
        draft.value =
            op_call(rewriter->ctx, unwrapped[i].impure, call->arguments, call->attributes);
        draft.in_dataflow = false;
        return ir_commit(rewriter->ctx, &draft.node);
    }
    return node;
}

static const IrNode *force_purity(IrRewriter *rewriter, const IrNode *node) {
    return graph_allow_effects(rewriter->ctx, ir_rewrite_children(rewriter, node));
}

static const IrNode *remove_purity_checking(const PassContext *pass, const IrFunction *function) {
    IrRewriter rewriter = {.ctx = pass->ctx,
                           .on = {[IR_BINDING] = unwrap_call, [IR_FUNCTION] = force_purity}};
    return ir_rewrite(&rewriter, &function->node);
}

const PassInfo pass_remove_purity_checking = {
    .name = "RemovePurityChecking",
    .summary =
        "Lets pure functions hold impure calls, and unwraps the calls that vouch for purity.",
    .on_function = remove_purity_checking,
};
