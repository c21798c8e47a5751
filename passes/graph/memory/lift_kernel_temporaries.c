/* Has the caller allocate the large buffers that pass between a kernel's statements:
 *     cls.conv(x, w, y)    =>    padded = R.builtin.alloc_tensor(...); cls.conv1(x, w, y, padded)
 * They then share the planned storage with the tensors. Runs after CallTIRRewrite. */
#include "passes/pass.h"

#include <string.h>

#include "ir/attribute.h"
#include "ir/ops/op.h"
#include "ir/statement.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "ir/types/relation.h"
#include "passes/graph/operators.h"
#include "passes/stage/kernel_pattern.h"

enum { FEWEST_ELEMENTS = 4096 };

typedef struct {
    const IrGlobal *kernel;
    IrList types; /* Of its new parameters. */
} Variant;

typedef struct {
    const PassContext *pass;
    IrModuleEditor editor;
    Map variants; /* A kernel to its Variant, which may have no new parameters. */
} Lifter;

static const IrType *type_of(IrContext *ctx, const IrBuffer *buffer) {
    return ir_parameter_type(ctx, &buffer->node);
}

static bool is_large_and_plain(const Lifter *lifter, const IrBuffer *buffer) {
    IrContext *ctx = lifter->pass->ctx;
    bool is_in_memory = !strcmp(buffer->scope, "global") ||
                        (!strcmp(buffer->scope, "local") && !lifter->pass->target->gpu);
    if (!is_in_memory || !kernel_is_compact(buffer) || buffer->dtype.lanes != 1 ||
        dtype_is_handle(buffer->dtype))
        return false;
    IR_EACH (IrNode, extent, buffer->shape)
        if (!ir_is_pure(extent))
            return false;
    int64_t count = graph_element_count(type_of(ctx, buffer));
    return count < 0 || count >= FEWEST_ELEMENTS;
}

/* Lowering may shrink a buffer that only one statement uses, or give each thread its own. */
static IrList find_liftable(const Lifter *lifter, IrKernelBody body) {
    IrContext *ctx = lifter->pass->ctx;
    IrVector liftable = {0};
    Map users = {0};
    IR_EACH (IrNode, statement, body.statements)
        IR_EACH (IrNode, free, ir_free_variables(ctx, statement))
            map_put_int(ctx->arena, &users, free, map_get_int(&users, free) + 1);
    IR_EACH (IrBuffer, buffer, body.buffers)
        if (map_get_int(&users, buffer) > 1 && is_large_and_plain(lifter, buffer))
            ir_push(ctx, &liftable, &buffer->node);
    return ir_finish(liftable);
}

static Variant make_variant(Lifter *lifter, IrPrimFunc kernel) {
    IrContext *ctx = lifter->pass->ctx;
    IrKernelBody body = ir_open_body(ctx, kernel.body);
    Variant variant = {0};
    if (!body.buffers.count || !kernel.is_private ||
        !ir_int_attribute(kernel.attributes, IR_KEY_IS_SCHEDULED, 0))
        return variant;
    IrRewriter rewriter = {.ctx = ctx};
    IR_EACH (IrBuffer, buffer, find_liftable(lifter, body)) {
        const IrBuffer *parameter =
            ir_buffer(ctx, buffer->name, buffer->dtype, buffer->shape, NULL);
        ir_replace(&rewriter, &buffer->node, &parameter->node);
        ir_replace(&rewriter, &buffer->data->node, &parameter->data->node);
        body.buffers =
            ir_list_without(ctx, body.buffers, ir_list_find(body.buffers, &buffer->node));
        kernel.parameters = ir_list_append(ctx, kernel.parameters, &parameter->node);
        variant.types = ir_list_append(ctx, variant.types, &type_of(ctx, parameter)->node);
    }
    if (!variant.types.count)
        return variant;
    kernel.body = ir_rewrite(&rewriter, ir_close_body(ctx, body));
    variant.kernel = ir_editor_add(&lifter->editor, ir_clone(ctx, ir_commit(ctx, &kernel.node)));
    return variant;
}

static const Variant *variant_of(Lifter *lifter, const IrPrimFunc *kernel) {
    Arena *arena = lifter->pass->ctx->arena;
    if (!map_has(&lifter->variants, kernel)) {
        Variant variant = make_variant(lifter, *kernel);
        map_put(arena, &lifter->variants, kernel, arena_copy(arena, &variant, sizeof variant));
    }
    return map_get(&lifter->variants, kernel);
}

/* The types in the caller's terms, or none if the call does not tell all their shapes. */
static IrList instantiate(IrContext *ctx, const IrPrimFunc *kernel, const IrCall *call,
                          IrList types) {
    IrInstance instance = {0};
    for (int i = 0; types.count && i < call->arguments.count; i++)
        ir_instance_match(ctx, &instance, ir_parameter_type(ctx, kernel->parameters.items[i]),
                          ir_parameter_type(ctx, call->arguments.items[i]));
    IrVector actual = {0};
    IR_EACH (IrType, type, types) {
        IR_EACH (IrNode, symbol, ir_symbols_used_by(ctx, &type->node))
            if (!map_get(&instance.values, symbol))
                return IR_EMPTY;
        ir_push(ctx, &actual, &ir_instantiate(ctx, &instance, type)->node);
    }
    return ir_finish(actual);
}

static const IrNode *rewrite_binding(Lifter *lifter, IrScopeBuilder *builder,
                                     const IrBinding *binding) {
    IrContext *ctx = builder->ctx;
    const IrCall *call = ir_as_call(binding->value);
    const IrPrimFunc *kernel =
        call && ir_as_global(call->callee)
            ? ir_as_prim_func(ir_find_function(ctx, lifter->pass->module, ir_name(call->callee)))
            : NULL;
    if (!kernel || kernel->parameters.count != call->arguments.count || binding->in_dataflow)
        return &binding->node;
    ctx->span = binding->node.span;
    const Variant *variant = variant_of(lifter, kernel);
    IrCall wider = *call;
    IR_EACH (IrType, type, instantiate(ctx, kernel, call, variant->types)) {
        wider.callee = &variant->kernel->node;
        wider.arguments = ir_list_append(
            ctx, wider.arguments, ir_emit(builder, "temporary", graph_allocation(ctx, type)));
    }
    if (wider.callee == call->callee)
        return &binding->node;
    IrBinding result = *binding;
    result.value = ir_commit(ctx, &wider.node);
    return ir_commit(ctx, &result.node);
}

static const IrNode *rewrite_scope(IrRewriter *rewriter, const IrNode *node) {
    const IrScope *scope = ir_as_scope(ir_rewrite_children(rewriter, node));
    IrScopeBuilder builder = {.ctx = rewriter->ctx};
    IR_EACH (IrBinding, binding, scope->bindings) {
        const IrNode *rewritten = rewrite_binding(rewriter->state, &builder, binding);
        ir_push(rewriter->ctx, &builder.bindings, rewritten);
    }
    return builder.bindings.count == scope->bindings.count
               ? &scope->node
               : IR_NODE(ir_finish_scope(&builder, scope->result));
}

static const IrModule *run(const PassContext *pass, const IrModule *module) {
    IrContext *ctx = pass->ctx;
    Lifter lifter = {.pass = pass, .editor = ir_edit_module(ctx, module)};
    IrRewriter rewriter = {.ctx = ctx, .state = &lifter, .on = {[IR_SCOPE] = rewrite_scope}};
    IR_EACH (IrNode, function, module->functions)
        if (ir_as_function(function))
            ir_editor_put(&lifter.editor, ir_rewrite(&rewriter, function));
    if (lifter.editor.functions.count != module->functions.count)
        ir_editor_remove_unused(&lifter.editor);
    return ir_editor_finish(&lifter.editor);
}

const PassInfo pass_lift_kernel_temporaries = {
    .name = "LiftKernelTemporaries",
    .summary = "Has callers allocate the large temporaries of kernels, so that they are planned.",
    .on_module = run,
};
