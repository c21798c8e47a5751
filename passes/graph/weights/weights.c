#include "passes/graph/weights/weights.h"

#include <string.h>

#include "ir/attribute.h"
#include "ir/ops/op.h"
#include "ir/traversal/walk.h"
#include "ir/types/relation.h"
#include "passes/graph/rewriter.h"

static int64_t written_input_count(const IrFunction *function) {
    return ir_int_attribute(function->attributes, IR_KEY_NUM_INPUT, -1);
}

bool graph_has_weights(const IrFunction *function) {
    size_t length = strlen(function->name), suffix = strlen(GRAPH_TRANSFORM_SUFFIX);
    if (length >= suffix && !strcmp(function->name + length - suffix, GRAPH_TRANSFORM_SUFFIX))
        return false;
    int64_t count = written_input_count(function);
    return count >= 0 && count <= function->parameters.count;
}

IrList graph_inputs(const IrFunction *function) {
    if (!graph_has_weights(function))
        return function->parameters;
    return ir_list_slice(function->parameters, 0, (int)written_input_count(function));
}

IrList graph_weights(const IrFunction *function) {
    return ir_list_slice(function->parameters, graph_inputs(function).count,
                         function->parameters.count);
}

const IrFunction *graph_with_weights(IrContext *ctx, const IrFunction *function, IrList weights,
                                     const IrScope *body) {
    IrFunction draft = *function;
    draft.parameters = ir_list_concat(ctx, graph_inputs(function), weights);
    draft.body = body;
    return ir_as_function(ir_commit(ctx, &draft.node));
}

Map graph_known_ahead(IrContext *ctx, const IrFunction *function, const Map *overwritten) {
    Map known = {0}, inputs = {0};
    IR_EACH (IrNode, input, graph_inputs(function))
        map_add(ctx->arena, &inputs, input);
    IrList weights = graph_weights(function);
    IR_EACH (IrNode, weight, weights)
        IR_EACH (IrNode, symbol, ir_symbols_bound_by(ctx, weight))
            if (!map_has(&inputs, symbol))
                map_add(ctx->arena, &known, symbol);
    IR_EACH (IrNode, weight, weights)
        if (!map_has(overwritten, weight) && graph_uses_only(ctx, IR_NODE(weight->type), &known))
            map_add(ctx->arena, &known, weight);
    return known;
}

static IrWalkStep stop_at_unknown(const IrNode *node, void *known) {
    return ir_as_var(node) && !map_has(known, node) ? IR_WALK_STOP : IR_WALK_ENTER;
}

bool graph_uses_only(IrContext *ctx, const IrNode *node, const Map *known) {
    return ir_walk(ctx, node, stop_at_unknown, (void *)known);
}

bool graph_needs_only(IrContext *ctx, const IrModule *module, const Map *overwritten,
                      const IrBinding *binding, const Map *known) {
    return graph_is_movable(ctx, module, overwritten, binding) &&
           graph_uses_only(ctx, binding->value, known) &&
           graph_uses_only(ctx, IR_NODE(binding->var->node.type), known) &&
           !op_as_call(binding->value, "R.builtin.stop_lift_params");
}

static bool is_lifted(const IrBinding *binding, const Map *known, const Map *remade) {
    return map_has(known, binding->var) && !map_has(remade, binding->var) &&
           graph_is_shaped_tensor(&binding->var->node) && !ir_is_atom(binding->value);
}

GraphRemainder graph_remainder(IrContext *ctx, const IrScope *scope, const Map *known,
                               const Map *remade) {
    Map uses = graph_count_uses(ctx, scope->result);
    for (int i = scope->bindings.count - 1; i >= 0; i--) {
        const IrBinding *binding = ir_as_binding(scope->bindings.items[i]);
        if (!map_has(known, binding->var))
            map_add(ctx->arena, &uses, binding->var);
        if (map_has(&uses, binding->var) && !is_lifted(binding, known, remade))
            graph_add_uses(ctx, &uses, &binding->node);
    }
    IrVector lifted = {0};
    IrScopeBuilder builder = {.ctx = ctx};
    IR_EACH (IrBinding, binding, scope->bindings) {
        if (!map_has(&uses, binding->var))
            continue;
        if (is_lifted(binding, known, remade))
            ir_push(ctx, &lifted, &binding->var->node);
        else
            ir_push(ctx, &builder.bindings, &binding->node);
    }
    return (GraphRemainder){ir_finish_scope(&builder, scope->result), ir_finish(lifted), uses};
}
