/* A kernel that updates a tensor element by element becomes one that reads it and fills another:
 *     A[i] = T.exp(A[i])    =>    out[i] = T.exp(A[i])
 * That is a stage, which can be inlined or be an epilogue. Merging the kernel as it is would give a
 * buffer two writers, and the planner could then schedule no part of the group. */
#include "passes/graph/fusion/fresh_outputs.h"

#include "ir/attribute.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/graph/uses.h"
#include "passes/plan/kernels.h"
#include "passes/stage/kernel_pattern.h"

typedef struct {
    IrModuleEditor editor;
    Map uses;
    Map products; /* The variables that kernel calls have given so far. */
    Map originals;
} Restating;

typedef struct {
    const IrBuffer *from, *to;
} Redirection;

static const IrNode *redirect_store(IrRewriter *rewriter, const IrNode *node) {
    const Redirection *redirection = rewriter->state;
    IrPlace place = ir_place_of(node);
    return place.buffer == redirection->from
               ? ir_with_place(rewriter->ctx, node, (IrPlace){redirection->to, place.indices})
               : node;
}

/* A pattern that was worked out from the old loops is worked out again. Any other is the user's. */
static IrList with_new_pattern(IrContext *ctx, const IrPrimFunc *old, const IrPrimFunc *kernel) {
    if (ir_int_attribute(old->attributes, KERNEL_KEY_PATTERN, -1) != kernel_pattern(ctx, old))
        return kernel->attributes;
    return ir_with_attribute(ctx, kernel->attributes, KERNEL_KEY_PATTERN,
                             ir_int64(ctx, kernel_pattern(ctx, kernel)));
}

/* The kernel with its stores to `input` going to a new parameter at `position`, or NULL. */
static const IrNode *with_fresh_output(IrContext *ctx, const IrPrimFunc *kernel,
                                       const IrBuffer *input, int position) {
    const IrBuffer *output = ir_buffer(ctx, "out", input->dtype, input->shape, input->scope);
    IrRewriter rewriter = {
        .ctx = ctx, .state = &(Redirection){input, output}, .on = {[IR_STORE] = redirect_store}};
    IrPrimFunc draft = *kernel;
    draft.name = arena_format(ctx->arena, "%s_fresh", kernel->name);
    draft.is_private = true;
    draft.attributes = ir_with_attribute(ctx, draft.attributes, "global_symbol", NULL);
    draft.parameters = ir_list_insert(ctx, kernel->parameters, position, &output->node);
    draft.body = ir_rewrite(&rewriter, kernel->body);
    const IrPrimFunc *fresh = ir_as_prim_func(ir_commit(ctx, &draft.node));
    if (!kernel_can_overwrite(ctx, fresh, input, output))
        return NULL;
    draft.attributes = with_new_pattern(ctx, kernel, fresh);
    return ir_clone(ctx, ir_commit(ctx, &draft.node));
}

/* The position of the one argument that the call overwrites, if nothing else uses it; or -1. */
static int private_target(const Restating *restating, const IrKernelCall *call) {
    int position = call->inplace.count == 1 ? (int)ir_int_or(call->inplace.items[0], -1) : -1;
    const IrNode *target = position < 0 ? NULL : call->arguments.items[position];
    return target && target->type == call->node.type && map_has(&restating->products, target) &&
                   map_get_int(&restating->uses, target) == 1
               ? position
               : -1;
}

static const IrNode *rewrite_kernel_call(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    Restating *restating = rewriter->state;
    IrKernelCall call = *ir_as_kernel_call(node);
    int target = private_target(restating, &call);
    const IrPrimFunc *kernel =
        ir_as_prim_func(ir_editor_find(&restating->editor, call.kernel->name));
    if (target < 0 || !kernel ||
        kernel->parameters.count != call.arguments.count + call.trailing.count)
        return node;
    const IrBuffer *input = ir_as_buffer(kernel->parameters.items[target]);
    const IrNode *fresh =
        input ? with_fresh_output(ctx, kernel, input, call.arguments.count) : NULL;
    if (!fresh)
        return node;
    call.kernel = ir_editor_add(&restating->editor, fresh);
    call.inplace = IR_EMPTY;
    const IrNode *restated = ir_commit(ctx, &call.node);
    map_put(ctx->arena, &restating->originals, restated, node);
    return restated;
}

static const IrNode *rewrite_binding(IrRewriter *rewriter, const IrNode *node) {
    Restating *restating = rewriter->state;
    if (ir_as_kernel_call(ir_as_binding(node)->value))
        map_add(rewriter->ctx->arena, &restating->products, ir_as_binding(node)->var);
    return ir_rewrite_children(rewriter, node);
}

static bool works_in_place(IrContext *ctx, const IrNode *function) {
    IR_EACH (IrKernelCall, call, ir_collect(ctx, function, IR_KERNEL_CALL))
        if (call->inplace.count)
            return true;
    return false;
}

FreshOutputs fusion_give_fresh_outputs(IrContext *ctx, const IrModule *module) {
    Restating restating = {.editor = ir_edit_module(ctx, module)};
    IrRewriter rewriter = {
        .ctx = ctx,
        .state = &restating,
        .on = {[IR_BINDING] = rewrite_binding, [IR_KERNEL_CALL] = rewrite_kernel_call}};
    IR_EACH (IrNode, function, module->functions) {
        if (!ir_as_function(function) || !works_in_place(ctx, function) ||
            ir_int_attribute(ir_function_attributes(function), FUSION_KEY_PRIMITIVE, 0))
            continue;
        restating.uses = graph_count_uses(ctx, function);
        ir_editor_put(&restating.editor, ir_rewrite(&rewriter, function));
    }
    return (FreshOutputs){ir_editor_finish(&restating.editor), restating.originals};
}

const IrNode *fusion_restore_in_place(IrContext *ctx, const FreshOutputs *fresh,
                                      const IrBinding *binding) {
    IrBinding draft = *binding;
    draft.value = map_get(&fresh->originals, binding->value);
    return draft.value ? ir_commit(ctx, &draft.node) : &binding->node;
}

const IrModule *fusion_drop_unused_kernels(IrContext *ctx, const FreshOutputs *fresh,
                                           const IrModule *module) {
    if (!fresh->originals.count)
        return module;
    IrModuleEditor editor = ir_edit_module(ctx, module);
    Map uses = graph_count_uses(ctx, &module->node);
    VECTOR_EACH (const MapEntry, entry, fresh->originals) {
        const IrGlobal *kernel = ir_as_kernel_call(entry->key)->kernel;
        if (!map_has(&uses, kernel) && ir_editor_find(&editor, kernel->name))
            ir_editor_remove(&editor, kernel->name);
    }
    return ir_editor_finish(&editor);
}
