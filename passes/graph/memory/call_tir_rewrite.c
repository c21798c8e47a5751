/* Makes the memory of kernel calls explicit:
 *     y = R.call_tir(cls.f, (x,), R.Tensor((4,), "float32"))
 * =>  y = R.builtin.alloc_tensor(R.shape([4]), "float32", 0)
 *     cls.f(x, y)
 * The direct call is impure, so the function leaves dataflow and is marked "relax.force_pure". An
 * in-place call works on a copy unless its argument is the scope's own and is not needed again.
 * So no tensor that a kernel writes overlaps another, which "tir.noalias" tells later passes. */
#include "passes/pass.h"

#include "ir/attribute.h"
#include "ir/ops/op.h"
#include "ir/statement.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/graph/function.h"
#include "passes/graph/memory/lifetime.h"
#include "passes/graph/operators.h"
#include "passes/graph/overlap.h"

typedef struct {
    IrScopeBuilder builder;
    Lifetimes lifetimes;
    int time;
} Lowering;

static void emit_direct_call(IrScopeBuilder *builder, const IrKernelCall *call, IrList arguments) {
    IrContext *ctx = builder->ctx;
    IrCall direct = {.node.type = ir_tuple_type(ctx, IR_EMPTY),
                     .callee = IR_NODE(call->kernel),
                     .arguments = ir_list_concat(ctx, arguments, call->trailing)};
    ir_emit(builder, "_", ir_new_call(ctx, ctx->span, direct));
}

static const IrNode *emit_copy(IrScopeBuilder *builder, const IrNode *source, const IrType *type) {
    IrContext *ctx = builder->ctx;
    const IrBuffer *from = ir_buffer(ctx, "source", type->dtype, type->shape, NULL);
    const IrBuffer *to = ir_buffer(ctx, "copy", type->dtype, type->shape, NULL);
    IrVector axes = {0};
    IR_EACH (IrNode, extent, type->shape)
        ir_push(ctx, &axes, IR_NODE(ir_stage_axis(ctx, "i", IR_AXIS_SPATIAL, extent)));
    IrList index = ir_axis_vars(ctx, ir_finish(axes));
    const IrNode *store = ir_store(ctx, to, index, ir_load(ctx, from, index));
    const IrKernelCall *call = ir_as_kernel_call(ir_call_new_kernel(
        builder->module, "copy", IR_LIST(ctx, source), IR_LIST(ctx, &from->node),
        IR_LIST(ctx, &to->node), ir_stage(ctx, "copy", ir_finish(axes), NULL, store), type));
    const IrNode *copy = ir_emit(builder, "copy", graph_allocation(ctx, type));
    emit_direct_call(builder, call, ir_list_append(ctx, call->arguments, copy));
    return copy;
}

static void lower_binding(Lowering *lowering, const IrBinding *binding, const IrKernelCall *call) {
    IrScopeBuilder *builder = &lowering->builder;
    IrContext *ctx = builder->ctx;
    if (call->inplace.count == 0 && ir_is_tensor(&call->node) && !binding->is_cast) {
        ir_emit_as(builder, binding->var, graph_allocation(ctx, call->node.type));
        emit_direct_call(builder, call, ir_list_append(ctx, call->arguments, &binding->var->node));
        return;
    }
    IrList types = ir_output_types(ctx, call->node.type);
    IrVector arguments = {0}, outputs = {0};
    ir_push_all(ctx, &arguments, call->arguments);
    for (int i = 0; i < types.count; i++) {
        const IrType *type = ir_as_type(types.items[i]);
        int target = call->inplace.count ? (int)ir_int_or(call->inplace.items[i], -1) : -1;
        if (target < 0) {
            target = arguments.count;
            ir_push(ctx, &arguments, ir_emit(builder, "output", graph_allocation(ctx, type)));
        } else if (!lifetime_allows_overwrite(&lowering->lifetimes, lowering->time, call->arguments,
                                              target)) {
            arguments.items[target] = emit_copy(builder, arguments.items[target], type);
        }
        ir_push(ctx, &outputs, arguments.items[target]);
    }
    emit_direct_call(builder, call, ir_finish(arguments));
    IrBinding result = *binding;
    result.value = ir_is_tensor(&call->node) ? outputs.items[0] : ir_tuple(ctx, ir_finish(outputs));
    result.in_dataflow = false;
    ir_push(ctx, &builder->bindings, ir_commit(ctx, &result.node));
}

static const IrNode *rewrite_scope(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    const IrScope *scope = ir_as_scope(ir_rewrite_children(rewriter, node));
    Lowering lowering = {.builder = {.ctx = ctx, .module = rewriter->state},
                         .lifetimes = lifetimes_of_scope(ctx, scope)};
    IR_EACH (IrBinding, binding, scope->bindings) {
        ctx->span = binding->node.span;
        if (binding->value->kind == IR_KERNEL_CALL) {
            lower_binding(&lowering, binding, ir_as_kernel_call(binding->value));
        } else {
            IrBinding plain = *binding;
            plain.in_dataflow = false;
            ir_push(ctx, &lowering.builder.bindings, ir_commit(ctx, &plain.node));
        }
        lowering.time++;
    }
    return IR_NODE(ir_finish_scope(&lowering.builder, scope->result));
}

static const IrNode *rewrite_function(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    if (!ir_contains_kind(ctx, node, IR_KERNEL_CALL))
        return node;
    return graph_allow_effects(ctx, ir_rewrite_children(rewriter, node));
}

/* A kernel that is also called directly may get any tensors there. */
static void mark_distinct_buffers(IrContext *ctx, IrModuleEditor *editor, const IrModule *module) {
    Map overlapping = find_overlapping_kernels(ctx, module);
    IR_EACH (IrKernelCall, call, ir_collect(ctx, &module->node, IR_KERNEL_CALL)) {
        const IrPrimFunc *kernel =
            ir_as_prim_func(ir_find_function(ctx, module, ir_name(IR_NODE(call->kernel))));
        if (kernel && !map_has(&overlapping, kernel) &&
            !ir_int_attribute(kernel->attributes, IR_KEY_NOALIAS, 0))
            ir_editor_put(editor, ir_function_with_attribute(ctx, &kernel->node, IR_KEY_NOALIAS,
                                                             ir_bool(ctx, true)));
    }
}

static const IrModule *run(const PassContext *pass, const IrModule *module) {
    IrModuleEditor editor = ir_edit_module(pass->ctx, module);
    IrRewriter rewriter = {.ctx = pass->ctx,
                           .state = &editor,
                           .on = {[IR_FUNCTION] = rewrite_function, [IR_SCOPE] = rewrite_scope}};
    mark_distinct_buffers(pass->ctx, &editor, module);
    IR_EACH (IrNode, function, module->functions)
        if (function->kind == IR_FUNCTION)
            ir_editor_put(&editor, ir_rewrite(&rewriter, function));
    return ir_editor_finish(&editor);
}

const PassInfo pass_call_tir_rewrite = {
    .name = "CallTIRRewrite",
    .summary = "Allocates the outputs of each R.call_tir, and calls its kernel directly.",
    .is_required = true,
    .on_module = run,
};
