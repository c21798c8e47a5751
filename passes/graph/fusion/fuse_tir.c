/* Turns each function marked "Primitive" into one kernel, and its calls into calls of that:
 *     b = cls.fused_matmul_relu(x, w)    =>    b = R.call_tir(cls.fused_matmul_relu, (x, w), ...)
 * The kernel runs the loops of the group one after another; scheduling is what merges them. The
 * function stays, as a wrapper, if it is public or is used as a value. */
#include "passes/pass.h"

#include "ir/attribute.h"
#include "ir/ops/op.h"
#include "ir/traversal/rewrite.h"
#include "passes/graph/function.h"
#include "passes/graph/fusion/kernel_merge.h"
#include "passes/plan/kernels.h"
#include "passes/stage/kernel_pattern.h"

typedef struct {
    IrModuleEditor editor;
    Map escaping;
    Map merged; /* A group's global to the function that calls its one kernel. */
} Fusion;

static bool is_primitive(const IrNode *function) {
    return function->kind == IR_FUNCTION &&
           ir_int_attribute(ir_function_attributes(function), FUSION_KEY_PRIMITIVE, 0);
}

static void inline_group(IrScopeBuilder *builder, IrBinding binding, const IrFunction *group) {
    IrContext *ctx = builder->ctx;
    ctx->span = binding.node.span;
    builder->in_dataflow = binding.in_dataflow;
    int before = builder->bindings.count;
    binding.value = graph_inline(builder, group, ir_as_call(binding.value)->arguments);
    if (builder->bindings.count > before) {
        const IrBinding *last = ir_as_binding(ir_list_last(ir_finish(builder->bindings)));
        if (&last->var->node == binding.value && !last->is_cast) {
            binding.value = last->value;
            builder->bindings.count--;
        }
    }
    ir_push(ctx, &builder->bindings, ir_commit(ctx, &binding.node));
}

static const IrNode *rewrite_scope(IrRewriter *rewriter, const IrNode *node) {
    Fusion *fusion = rewriter->state;
    const IrScope *scope = ir_as_scope(ir_rewrite_children(rewriter, node));
    IrScopeBuilder builder = {.ctx = rewriter->ctx, .module = &fusion->editor};
    IR_EACH (IrBinding, binding, scope->bindings) {
        const IrCall *call = ir_as_call(binding->value);
        if (call && call->callee && map_has(&fusion->merged, call->callee))
            inline_group(&builder, *binding, map_get(&fusion->merged, call->callee));
        else
            ir_push(rewriter->ctx, &builder.bindings, &binding->node);
    }
    return IR_NODE(ir_finish_scope(&builder, scope->result));
}

static void merge_group(Fusion *fusion, IrFunction group) {
    IrContext *ctx = fusion->editor.ctx;
    const IrGlobal *global = ir_global(ctx, group.name);
    bool stays = !group.is_private || map_has(&fusion->escaping, global);
    if (!stays)
        ir_editor_remove(&fusion->editor, group.name);
    group.body = kernels_merge(&fusion->editor, &group);
    group.attributes = ir_with_attribute(ctx, group.attributes, FUSION_KEY_PRIMITIVE, NULL);
    const IrNode *merged = ir_commit(ctx, &group.node);
    map_put(ctx->arena, &fusion->merged, global, merged);
    if (stays)
        ir_editor_put(&fusion->editor, merged);
}

/* Whether the scope has two calls that the earlier steps of fusion have not yet looked at. */
static bool awaits_grouping(FusionPlanner *planner, const IrScope *scope) {
    const int *groups = fusion_groups(planner, scope);
    int unmarked = 0;
    for (int i = 0; i < scope->bindings.count; i++) {
        const IrNode *value = ir_as_binding(scope->bindings.items[i])->value;
        const IrKernelCall *call = ir_as_kernel_call(value);
        if (call) {
            const IrNode *kernel =
                ir_find_function(planner->ctx, planner->module, call->kernel->name);
            unmarked += !ir_attribute(ir_function_attributes(kernel), KERNEL_KEY_PATTERN);
        } else if (ir_as_call(value) && ir_as_call(value)->op) {
            unmarked += !op_is_builtin(ir_as_call(value)->op);
        }
        if (groups[i] != i || unmarked > 1)
            return true;
    }
    return false;
}

static void note_missing_groups(IrContext *ctx, const IrModule *module) {
    FusionPlanner planner = fusion_planner(ctx, module);
    IR_EACH (IrNode, function, module->functions)
        if (ir_as_function(function) && !is_primitive(function) &&
            awaits_grouping(&planner, ir_as_function(function)->body)) {
            ir_report(ctx, IR_NO_SPAN, "note",
                      "FuseTIR found no groups to merge; LegalizeOps, AnnotateTIROpPattern and "
                      "FuseOps make them");
            return;
        }
}

static const IrModule *run(const PassContext *pass, const IrModule *module) {
    IrContext *ctx = pass->ctx;
    Fusion fusion = {.editor = ir_edit_module(ctx, module),
                     .escaping = graph_find_escaping(ctx, module)};
    IR_EACH (IrNode, function, module->functions)
        if (is_primitive(function) && kernels_can_merge(ctx, module, ir_as_function(function)))
            merge_group(&fusion, *ir_as_function(function));
    if (fusion.merged.count == 0) {
        note_missing_groups(ctx, module);
        return module;
    }
    IrRewriter rewriter = {.ctx = ctx, .state = &fusion, .on = {[IR_SCOPE] = rewrite_scope}};
    IR_EACH (IrNode, function, module->functions)
        if (ir_as_function(function) && !map_has(&fusion.merged, ir_global(ctx, ir_name(function))))
            ir_editor_put(&fusion.editor, ir_rewrite(&rewriter, function));
    ir_editor_remove_unused(&fusion.editor);
    return ir_editor_finish(&fusion.editor);
}

const PassInfo pass_fuse_tir = {
    .name = "FuseTIR",
    .summary = "Merges the kernels of each group that FuseOps made into one kernel.",
    .on_module = run,
};
