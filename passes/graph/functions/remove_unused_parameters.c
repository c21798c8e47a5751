/* Removes the parameters that a private function never uses, and their arguments. One that binds a
 * symbolic variable stays while the function needs that variable and no other parameter binds it.
 * If it is a tensor, its shape takes its place, so that callers need not keep the elements. */
#include "ir/traversal/walk.h"
#include "ir/types/relation.h"
#include "passes/graph/function.h"
#include "passes/graph/rewriter.h"

/* Returns the set of the parameters to keep. */
static Map find_needed(IrContext *ctx, const IrFunction *function) {
    Map uses = graph_count_uses(ctx, &function->body->node), needed = {0}, bound = {0},
        binders = {0};
    graph_add_uses(ctx, &uses, IR_NODE(function->result));
    IR_EACH (IrNode, parameter, function->parameters) {
        map_put(ctx->arena, &binders, parameter, parameter);
        IR_EACH (IrNode, symbol, ir_symbols_bound_by(ctx, parameter)) {
            if (map_has(&uses, parameter))
                map_add(ctx->arena, &bound, symbol);
            if (!map_has(&binders, symbol))
                map_put(ctx->arena, &binders, symbol, parameter);
        }
    }
    /* The type of each parameter that is kept adds to the uses still to be looked at. */
    for (int i = 0; i < uses.count; i++) {
        const IrNode *used = uses.items[i].key, *binder = map_get(&binders, used);
        if (binder && (binder == used || !map_has(&bound, used)) &&
            map_add(ctx->arena, &needed, binder))
            graph_add_uses(ctx, &uses, IR_NODE(binder->type));
    }
    return needed;
}

typedef struct {
    IrList parameters;
    Map needed;
    Map shapes; /* From a tensor that is needed only for its shape to the parameter that replaces
                   it. */
} Pruning;

static bool has_shape(const IrNode *value) { return ir_is_tensor(value) && value->type->has_shape; }

static bool is_always_shaped(IrList calls, const IrGlobal *callee, int position) {
    IR_EACH (IrCall, call, calls)
        if (call->callee == &callee->node && !has_shape(call->arguments.items[position]))
            return false;
    return true;
}

static Pruning plan_pruning(IrContext *ctx, IrList calls, const IrFunction *function) {
    Pruning pruning = {function->parameters, find_needed(ctx, function)};
    Map uses = graph_count_uses(ctx, &function->body->node);
    graph_add_uses(ctx, &uses, IR_NODE(function->result));
    IR_EACH (IrNode, parameter, function->parameters)
        graph_add_uses(ctx, &uses, IR_NODE(parameter->type));
    for (int i = 0; i < function->parameters.count; i++) {
        const IrNode *parameter = function->parameters.items[i];
        if (map_has(&pruning.needed, parameter) && !map_has(&uses, parameter) &&
            has_shape(parameter) && is_always_shaped(calls, ir_global(ctx, function->name), i))
            map_put(ctx->arena, &pruning.shapes, parameter,
                    ir_var(ctx, ir_name(parameter), ir_shape(ctx, parameter->type->shape)->type));
    }
    return pruning;
}

/* What is left of `items`, which are the parameters or the arguments of a call. */
static IrList prune(IrContext *ctx, const Pruning *pruning, IrList items, bool are_arguments) {
    IrVector kept = {0};
    for (int i = 0; i < items.count; i++) {
        const IrNode *item = items.items[i],
                     *shape = map_get(&pruning->shapes, pruning->parameters.items[i]);
        if (shape)
            ir_push(ctx, &kept, are_arguments ? ir_shape(ctx, item->type->shape) : shape);
        else if (map_has(&pruning->needed, pruning->parameters.items[i]))
            ir_push(ctx, &kept, item);
    }
    return ir_finish(kept);
}

static const IrNode *prune_call(GraphRewriter *rewriter, const IrBinding *binding) {
    const IrCall *call = ir_as_call(binding->value);
    const Pruning *pruning = call && !call->op ? map_get(rewriter->state, call->callee) : NULL;
    if (!pruning)
        return NULL;
    IrCall draft = *call;
    draft.arguments = prune(rewriter->ctx, pruning, call->arguments, true);
    return ir_commit(rewriter->ctx, &draft.node);
}

static const IrModule *remove_unused_parameters(const PassContext *pass, const IrModule *module) {
    IrContext *ctx = pass->ctx;
    Map internal = graph_find_internal(ctx, module), prunings = {0};
    IrList calls = internal.count ? ir_collect(ctx, &module->node, IR_CALL) : IR_EMPTY;
    VECTOR_EACH (MapEntry, entry, internal) {
        const IrFunction *function = entry->value;
        Pruning pruning = plan_pruning(ctx, calls, function);
        if (pruning.needed.count < function->parameters.count || pruning.shapes.count)
            map_put(ctx->arena, &prunings, entry->key,
                    arena_copy(ctx->arena, &pruning, sizeof pruning));
    }
    IrModuleEditor editor = ir_edit_module(
        ctx, graph_rewrite(pass, module, (GraphRules){.rule = prune_call, .state = &prunings}));
    VECTOR_EACH (MapEntry, entry, prunings) {
        IrFunction draft = *ir_as_function(ir_editor_find(&editor, ir_name(entry->key)));
        draft.parameters = prune(ctx, entry->value, draft.parameters, false);
        ir_editor_put(&editor, ir_commit(ctx, &draft.node));
    }
    return ir_editor_finish(&editor);
}

const PassInfo pass_remove_unused_parameters = {
    .name = "RemoveUnusedParameters",
    .summary = "Removes the parameters that a private function never uses.",
    .on_module = remove_unused_parameters,
};
