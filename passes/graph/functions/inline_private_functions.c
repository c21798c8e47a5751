/* Replaces each call of a private Relax function with its body, and removes the function. One
 * function of each recursive cycle stays, as does one that hides effects behind relax.force_pure,
 * and a large one that is called from several places. */
#include "ir/traversal/walk.h"
#include "passes/graph/function.h"
#include "passes/graph/rewriter.h"

/* In bindings. Without it, n functions that each call the next twice would grow to 2^n. */
enum { COPY_LIMIT = 1000 };

typedef struct {
    bool is_measured, stays;
    int64_t size; /* With all that it inlines. */
} Callee;

typedef struct {
    IrContext *ctx;
    const IrModule *module;
    Map uses;
    Map callees; /* Global to Callee. */
    Map internal;
} Inlining;

static const IrFunction *private_function(const Inlining *inlining, const IrNode *global) {
    const IrFunction *function =
        ir_as_global(global)
            ? ir_as_function(ir_find_function(inlining->ctx, inlining->module, ir_name(global)))
            : NULL;
    return function && function->is_private ? function : NULL;
}

static bool hides_effects(const Inlining *inlining, const IrFunction *function) {
    IR_EACH (IrBinding, binding, function->body->bindings)
        if (function->is_pure && !graph_is_pure(inlining->ctx, inlining->module, binding->value))
            return true;
    return false;
}

/* Returns NULL unless calls of `global` are to be inlined. */
static const Callee *inlined_callee(Inlining *inlining, const IrNode *global) {
    IrContext *ctx = inlining->ctx;
    const IrFunction *function = private_function(inlining, global);
    if (!function)
        return NULL;
    Callee *callee = map_get(&inlining->callees, global);
    if (callee) {
        callee->stays |= !callee->is_measured;
        return callee->stays ? NULL : callee;
    }
    callee = ARENA_NEW(ctx->arena, Callee);
    map_put(ctx->arena, &inlining->callees, global, callee);
    IR_EACH (IrBinding, binding, ir_collect(ctx, &function->node, IR_BINDING)) {
        const IrCall *call = ir_as_call(binding->value);
        const Callee *inner = call ? inlined_callee(inlining, call->callee) : NULL;
        callee->size += 1 + (inner ? inner->size : 0);
    }
    callee->is_measured = true;
    callee->stays |= hides_effects(inlining, function) ||
                     (callee->size > COPY_LIMIT && map_get_int(&inlining->uses, global) > 1);
    return callee->stays ? NULL : callee;
}

static bool goes_away(Inlining *inlining, const IrNode *global) {
    return map_has(&inlining->internal, global) && map_has(&inlining->uses, global) &&
           inlined_callee(inlining, global);
}

static const IrNode *inline_call(GraphRewriter *rewriter, const IrBinding *binding) {
    Inlining *inlining = rewriter->state;
    const IrCall *call = ir_as_call(binding->value);
    if (!call || !inlined_callee(inlining, call->callee))
        return NULL;
    /* Work on a function that is about to go would be done again for each of its callers. */
    if (goes_away(inlining, IR_NODE(ir_global(rewriter->ctx, rewriter->function->name))))
        return NULL;
    IrScopeBuilder body = {.ctx = rewriter->ctx,
                           .module = rewriter->builder.module,
                           .in_dataflow = binding->in_dataflow};
    const IrNode *result =
        graph_inline(&body, private_function(inlining, call->callee), call->arguments);
    return graph_emit_scope(rewriter, ir_finish_scope(&body, result));
}

static const IrModule *inline_private_functions(const PassContext *pass, const IrModule *module) {
    IrContext *ctx = pass->ctx;
    Inlining inlining = {.ctx = ctx,
                         .module = module,
                         .uses = graph_count_uses(ctx, &module->node),
                         .internal = graph_find_internal(ctx, module)};
    IrModuleEditor editor = ir_edit_module(
        ctx, graph_rewrite(pass, module, (GraphRules){.rule = inline_call, .state = &inlining}));
    VECTOR_EACH (MapEntry, entry, inlining.internal)
        if (goes_away(&inlining, entry->key))
            ir_editor_remove(&editor, ir_name(entry->key));
    return ir_editor_finish(&editor);
}

const PassInfo pass_inline_private_functions = {
    .name = "InlinePrivateFunctions",
    .summary = "Replaces calls of private Relax functions with their bodies.",
    .on_module = inline_private_functions,
};
