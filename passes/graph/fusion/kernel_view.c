#include "passes/graph/fusion/kernel_view.h"

#include "ir/arith/arith.h"
#include "ir/attribute.h"
#include "ir/intrinsics/index_check.h"
#include "ir/statement.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/stage/kernel_pattern.h"

/* Moves the accesses of `part` to `whole`. */
typedef struct {
    const KernelView *view;
    const IrBuffer *part, *whole;
    bool is_output, is_scheduled;
    Arith *arith;
    IrVector loops; /* The IrFor and IrAxis around the access at hand. */
    bool has_failed;
} Redirection;

static const IrType *tensor_type(const IrNode *tensor) {
    return ir_as_type(tensor) ? ir_as_type(tensor) : tensor->type;
}

static const IrBuffer *buffer_for(IrContext *ctx, const IrNode *tensor, const char *name) {
    return ir_buffer(ctx, name, tensor_type(tensor)->dtype, tensor_type(tensor)->shape, NULL);
}

/* A schedule has chosen its vectors. Before that, any loop may become one. */
static bool keeps_strides(const Redirection *redirection, const IrNode *old, const IrNode *new) {
    Arith *arith = redirection->arith;
    IR_EACH (IrNode, node, redirection->loops) {
        const IrFor *loop = ir_as_for(node);
        const IrVar *var = loop ? loop->var : ir_as_axis(node)->var;
        const IrNode *before, *after, *rest;
        bool is_vector = loop && loop->loop_kind == IR_LOOP_VECTORIZED;
        if ((redirection->is_scheduled && !is_vector) ||
            !arith_split_linear(arith, old, var, &before, &rest))
            continue;
        if (!arith_split_linear(arith, new, var, &after, &rest) ||
            (is_vector && ir_is_int(before, 1) && after != before))
            return false;
    }
    return true;
}

static IrList redirect_indices(IrRewriter *rewriter, IrList indices) {
    IrContext *ctx = rewriter->ctx;
    Redirection *redirection = rewriter->state;
    const KernelView *view = redirection->view;
    IrVector from = {0}, to = {0};
    for (int i = 0; i < indices.count; i++) {
        if (ir_dtype(indices.items[i]).lanes != 1) {
            redirection->has_failed = true;
            return view->indices;
        }
        if (ir_as_var(view->position.items[i])) {
            ir_push(ctx, &from, view->position.items[i]);
            ir_push(ctx, &to, indices.items[i]);
        }
    }
    IrList moved = ir_substitute_in_list(ctx, view->indices, ir_finish(from), ir_finish(to));
    /* A view ignores the index of an axis of extent 1, but its check must stay. */
    IR_EACH (IrNode, check, ir_index_checks(ctx, ir_array(ctx, indices)))
        redirection->has_failed |= !ir_contains(ctx, ir_array(ctx, moved), check);
    redirection->has_failed |=
        !keeps_strides(redirection, ir_buffer_offset(ctx, redirection->part, indices),
                       ir_buffer_offset(ctx, redirection->whole, moved));
    return moved;
}

static const IrNode *redirect_access(IrRewriter *rewriter, const IrNode *node) {
    Redirection *redirection = rewriter->state;
    node = ir_rewrite_children(rewriter, node);
    IrPlace place = ir_place_of(node);
    if (place.buffer != redirection->part)
        return node;
    place = (IrPlace){redirection->whole, redirect_indices(rewriter, place.indices)};
    redirection->has_failed |= ir_as_store(node) && !redirection->is_output;
    return redirection->has_failed ? node : ir_with_place(rewriter->ctx, node, place);
}

/* Whatever gets an element's address may go on to its neighbours. */
static const IrNode *redirect_intrinsic(IrRewriter *rewriter, const IrNode *node) {
    Redirection *redirection = rewriter->state;
    redirection->has_failed |= ir_as_intrinsic(node)->intrinsic == IR_INTRINSIC_ADDRESS_OF &&
                               ir_contains(rewriter->ctx, node, &redirection->part->node);
    return ir_rewrite_children(rewriter, node);
}

static const IrNode *redirect_within(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    Redirection *redirection = rewriter->state;
    if (ir_as_block(node) && ir_as_block(node)->has_regions) {
        IrBlock block = *ir_as_block(node);
        block.has_regions = false;
        block.reads = block.writes = IR_EMPTY;
        node = ir_commit(ctx, &block.node);
    }
    int mark = arith_mark(redirection->arith), depth = redirection->loops.count;
    /* Only the strides of vectors matter in a schedule, and facts about its other loops are costly.
     */
    if (!redirection->is_scheduled || !ir_as_for(node) ||
        ir_as_for(node)->loop_kind == IR_LOOP_VECTORIZED)
        arith_enter(redirection->arith, node);
    ir_push_all(ctx, &redirection->loops,
                ir_as_block(node) ? ir_as_block(node)->axes : IR_LIST(ctx, node));
    node = ir_rewrite_children(rewriter, node);
    redirection->loops.count = depth;
    arith_restore(redirection->arith, mark);
    return node;
}

/* Returns the kernel's new body, or NULL. */
static const IrNode *redirect(IrContext *ctx, const IrPrimFunc *kernel, const IrNode *body,
                              Redirection redirection) {
    redirection.is_scheduled = ir_int_attribute(kernel->attributes, IR_KEY_IS_SCHEDULED, 0);
    redirection.arith = arith_create(ctx);
    arith_enter(redirection.arith, &kernel->node);
    IrRewriter rewriter = {.ctx = ctx,
                           .state = &redirection,
                           .on = {[IR_LOAD] = redirect_access,
                                  [IR_STORE] = redirect_access,
                                  [IR_INTRINSIC] = redirect_intrinsic,
                                  [IR_FOR] = redirect_within,
                                  [IR_BLOCK] = redirect_within}};
    body = ir_rewrite(&rewriter, body);
    IrList free = ir_free_variables(ctx, body);
    bool is_gone = ir_list_find(free, &redirection.part->node) < 0 &&
                   ir_list_find(free, &redirection.part->data->node) < 0;
    return is_gone && !redirection.has_failed ? body : NULL;
}

bool kernel_accepts_view(IrContext *ctx, const KernelBinding *bound, int operand,
                         const KernelView *view) {
    const IrPrimFunc *kernel = kernel_instantiate(ctx, bound);
    Redirection redirection = {.view = view,
                               .part = ir_as_buffer(kernel->parameters.items[operand]),
                               .whole = buffer_for(ctx, view->tensor, "whole"),
                               .is_output = ir_as_type(bound->operands.items[operand]) != NULL};
    return redirect(ctx, kernel, kernel->body, redirection) != NULL;
}

typedef struct {
    IrVector arguments, inputs, outputs;
} Signature;

/* Returns the buffer that stands for `tensor`: an earlier one if there is one, or else `buffer`. */
static const IrBuffer *add_operand(IrContext *ctx, Signature *signature, const IrNode *tensor,
                                   const IrBuffer *buffer, bool may_share) {
    int known = ir_list_find(ir_finish(signature->arguments), tensor);
    if (may_share && known >= 0)
        return ir_as_buffer(signature->inputs.items[known]);
    ir_push(ctx, ir_as_type(tensor) ? &signature->outputs : &signature->inputs, &buffer->node);
    if (!ir_as_type(tensor))
        ir_push(ctx, &signature->arguments, tensor);
    return buffer;
}

/* Adds `kernel` with those attributes of `model` that still hold. */
static const IrGlobal *add_like(IrModuleEditor *editor, IrPrimFunc kernel,
                                const IrPrimFunc *model) {
    static const char *const stale[] = {"global_symbol", KERNEL_KEY_PATTERN,
                                        KERNEL_KEY_CONCATENATES};
    IrContext *ctx = editor->ctx;
    kernel.attributes = model->attributes;
    for (int i = 0; i < COUNT_OF(stale); i++)
        kernel.attributes = ir_with_attribute(ctx, kernel.attributes, stale[i], NULL);
    return ir_editor_add(editor, ir_clone(ctx, ir_commit(ctx, &kernel.node)));
}

const IrNode *kernel_call_with_views(IrModuleEditor *editor, const KernelBinding *bound,
                                     const KernelView *const *views, const IrType *result) {
    IrContext *ctx = editor->ctx;
    const IrPrimFunc *kernel = kernel_instantiate(ctx, bound);
    const IrNode *body = kernel->body, *target = NULL;
    Signature signature = {0};
    for (int i = 0; i < bound->operands.count; i++) {
        const IrBuffer *part = ir_as_buffer(kernel->parameters.items[i]);
        if (part && !views[i])
            add_operand(ctx, &signature, bound->operands.items[i], part, false);
        if (!views[i])
            continue;
        const IrNode *tensor = views[i]->tensor;
        Redirection redirection = {.view = views[i],
                                   .part = part,
                                   .whole = add_operand(ctx, &signature, tensor,
                                                        buffer_for(ctx, tensor, part->name), true),
                                   .is_output = ir_as_type(bound->operands.items[i]) != NULL};
        body = redirect(ctx, kernel, body, redirection);
        IR_ASSERT(body);
        target = redirection.is_output ? tensor : target;
    }
    IrModuleEditor scratch = {.ctx = ctx};
    IrKernelCall call = *ir_as_kernel_call(ir_call_new_kernel(
        &scratch, kernel->name, ir_finish(signature.arguments), ir_finish(signature.inputs),
        ir_finish(signature.outputs), body, target ? tensor_type(target) : result));
    call.kernel = add_like(editor, *ir_as_prim_func(scratch.functions.items[0]), kernel);
    if (target && !ir_as_type(target))
        call.inplace = IR_LIST(ctx, ir_int64(ctx, ir_list_find(call.arguments, target)));
    return ir_commit(ctx, &call.node);
}
