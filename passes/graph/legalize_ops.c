/* Replaces each call of an operator with calls of kernels:
 *     y = R.add(a, b)    =>    y = R.call_tir(cls.add, (a, b), out_sinfo=...)
 * Calls that give equal kernels share one. Builtins, operators that have no lowering and operands
 * of unknown rank or dtype are left for later passes to handle or to report. */
#include "ir/ops/op.h"
#include "ir/rewrite.h"
#include "passes/pass.h"

static const IrNode *rewrite_scope(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    const IrScope *scope = ir_as_scope(ir_rewrite_children(rewriter, node));
    IrScopeBuilder builder = {.ctx = ctx, .module = rewriter->state};
    IrSpan outer = ctx->span;
    IR_EACH (IrBinding, binding, scope->bindings) {
        const IrCall *call = ir_as_call(binding->value);
        ctx->span = binding->node.span;
        builder.in_dataflow = binding->in_dataflow;
        const IrNode *value = call ? op_legalize(&builder, call) : NULL;
        IrBinding lowered = *binding;
        lowered.value = value;
        ir_push(ctx, &builder.bindings, value ? ir_commit(ctx, &lowered.node) : &binding->node);
    }
    ctx->span = outer;
    return IR_NODE(ir_finish_scope(&builder, scope->result));
}

static const IrModule *legalize_ops(const PassContext *pass, const IrModule *module) {
    IrModuleEditor editor = ir_edit_module(pass->ctx, module);
    IR_EACH (IrNode, function, module->functions) {
        IrRewriter rewriter = {
            .ctx = pass->ctx, .state = &editor, .on = {[IR_SCOPE] = rewrite_scope}};
        if (ir_as_function(function))
            ir_editor_put(&editor, ir_rewrite(&rewriter, function));
    }
    return ir_editor_finish(&editor);
}

const PassInfo pass_legalize_ops = {
    .name = "LegalizeOps",
    .aliases = "DispatchSortScan DispatchSampling",
    .summary = "Replaces each operator with calls of kernels.",
    .is_required = true,
    .on_module = legalize_ops,
};
