/* Use counts, purity and the removal of dead bindings. */
#include "passes/graph/uses.h"

#include "ir/ops/op.h"
#include "ir/traversal/walk.h"
#include "ir/types/relation.h"

typedef struct {
    IrContext *ctx;
    Map *uses;
} UseCounter;

static IrWalkStep count_use(const IrNode *node, void *state) {
    UseCounter *counter = state;
    const IrBinding *binding = ir_as_binding(node);
    if (binding) {
        ir_walk(counter->ctx, IR_NODE(binding->var->node.type), count_use, state);
        ir_walk(counter->ctx, binding->value, count_use, state);
        return IR_WALK_SKIP;
    }
    if (ir_as_var(node) || ir_as_global(node))
        map_put_int(counter->ctx->arena, counter->uses, node, map_get_int(counter->uses, node) + 1);
    return IR_WALK_ENTER;
}

void graph_add_uses(IrContext *ctx, Map *uses, const IrNode *root) {
    ir_walk(ctx, root, count_use, &(UseCounter){ctx, uses});
}

Map graph_count_uses(IrContext *ctx, const IrNode *root) {
    Map uses = {0};
    graph_add_uses(ctx, &uses, root);
    return uses;
}

static void add_operands(IrContext *ctx, const IrNode *value, IrVector *operands, Map *tuples) {
    IrList parts = IR_EMPTY;
    if (ir_as_call(value))
        parts = ir_as_call(value)->arguments;
    else if (ir_as_kernel_call(value))
        parts = ir_as_kernel_call(value)->arguments;
    else if (ir_as_field(value))
        parts = IR_LIST(ctx, ir_as_field(value)->tuple);
    else if (ir_as_tuple(value))
        parts = map_add(ctx->arena, tuples, value) ? ir_as_tuple(value)->fields : IR_EMPTY;
    else if (ir_is_atom(value))
        ir_push(ctx, operands, value);
    IR_EACH (IrNode, part, parts)
        add_operands(ctx, part, operands, tuples);
}

IrList graph_operands(IrContext *ctx, const IrNode *value) {
    IrVector operands = {0};
    add_operands(ctx, value, &operands, &(Map){0});
    return ir_finish(operands);
}

static bool is_pure_callee(IrContext *ctx, const IrModule *module, const IrNode *callee) {
    if (!ir_as_global(callee))
        return ir_as_var(callee) && callee->type->is_pure;
    const IrNode *function = ir_find_function(ctx, module, ir_name(callee));
    if (ir_as_function(function))
        return ir_as_function(function)->is_pure;
    const IrPrimFunc *kernel = ir_as_prim_func(function);
    return kernel && kernel->result && ir_function_type(ctx, function)->is_pure;
}

static IrList bindings_of_arms(IrContext *ctx, const IrBranch *branch) {
    return ir_list_concat(ctx, branch->then->bindings, branch->otherwise->bindings);
}

bool graph_is_pure(IrContext *ctx, const IrModule *module, const IrNode *value) {
    const IrCall *call = ir_as_call(value);
    if (call)
        return call->op ? op_is_pure(call->op) : is_pure_callee(ctx, module, call->callee);
    if (!ir_as_branch(value))
        return !ir_is_atom(value) || !(value->effects & IR_HAS_EFFECT);
    IR_EACH (IrBinding, binding, bindings_of_arms(ctx, ir_as_branch(value)))
        if (!graph_is_pure(ctx, module, binding->value))
            return false;
    return true;
}

static bool touches_overwritten(IrContext *ctx, const Map *overwritten, const IrBinding *binding) {
    if (!overwritten->count)
        return false;
    IR_EACH (IrNode, operand, graph_operands(ctx, binding->value))
        if (map_has(overwritten, operand))
            return true;
    return map_has(overwritten, binding->var);
}

static bool is_check(const IrBinding *binding) {
    return binding->is_cast || op_as_call(binding->value, "R.require");
}

bool graph_is_movable(IrContext *ctx, const IrModule *module, const Map *overwritten,
                      const IrBinding *binding) {
    const IrNode *value = binding->value;
    return !is_check(binding) && !ir_as_branch(value) && !ir_as_function(value) &&
           graph_is_pure(ctx, module, value) && !touches_overwritten(ctx, overwritten, binding);
}

typedef struct {
    IrContext *ctx;
    const IrModule *module;
    const Map *overwritten, *kept;
    Map uses; /* In the bindings that stay, from the end back to the one at hand. */
} Sweep;

static bool has_effect(Sweep *sweep, const IrBinding *binding) {
    const IrNode *value = binding->value;
    if (is_check(binding) || map_has(sweep->kept, binding->var))
        return true;
    if (ir_as_branch(value)) {
        IR_EACH (IrBinding, inner, bindings_of_arms(sweep->ctx, ir_as_branch(value)))
            if (has_effect(sweep, inner))
                return true;
        return false;
    }
    return !graph_is_pure(sweep->ctx, sweep->module, value) ||
           (graph_may_write(value) && touches_overwritten(sweep->ctx, sweep->overwritten, binding));
}

static const IrScope *sweep_scope(Sweep *sweep, const IrScope *scope);

static const IrNode *sweep_function(Sweep *sweep, const IrFunction *function) {
    IrFunction draft = *function;
    draft.body = sweep_scope(sweep, function->body);
    IR_EACH (IrNode, type, ir_types_of(sweep->ctx, function->parameters))
        graph_add_uses(sweep->ctx, &sweep->uses, type);
    return draft.body == function->body ? &function->node : ir_commit(sweep->ctx, &draft.node);
}

static const IrNode *sweep_value(Sweep *sweep, const IrNode *value) {
    if (ir_as_function(value))
        return sweep_function(sweep, ir_as_function(value));
    const IrBranch *branch = ir_as_branch(value);
    graph_add_uses(sweep->ctx, &sweep->uses, branch ? branch->condition : value);
    if (!branch)
        return value;
    IrBranch draft = *branch;
    draft.then = sweep_scope(sweep, branch->then);
    draft.otherwise = sweep_scope(sweep, branch->otherwise);
    bool is_same = draft.then == branch->then && draft.otherwise == branch->otherwise;
    return is_same ? value : ir_commit(sweep->ctx, &draft.node);
}

static const IrScope *sweep_scope(Sweep *sweep, const IrScope *scope) {
    IrContext *ctx = sweep->ctx;
    int count = scope->bindings.count, first = count;
    const IrNode **live = ARENA_ARRAY(ctx->arena, const IrNode *, count);
    graph_add_uses(ctx, &sweep->uses, scope->result);
    for (int i = count - 1; i >= 0; i--) {
        const IrBinding *binding = ir_as_binding(scope->bindings.items[i]);
        if (!map_has(&sweep->uses, binding->var) && !has_effect(sweep, binding))
            continue;
        graph_add_uses(ctx, &sweep->uses, IR_NODE(binding->var->node.type));
        IrBinding draft = *binding;
        draft.value = sweep_value(sweep, binding->value);
        live[--first] =
            draft.value == binding->value ? &binding->node : ir_commit(ctx, &draft.node);
    }
    IrScope draft = *scope;
    draft.bindings = (IrList){live + first, count - first};
    return ir_list_same(draft.bindings, scope->bindings) ? scope
                                                         : ir_as_scope(ir_commit(ctx, &draft.node));
}

const IrFunction *graph_remove_dead(IrContext *ctx, const IrModule *module, const Map *overwritten,
                                    const Map *kept, const IrFunction *function) {
    Sweep sweep = {.ctx = ctx, .module = module, .overwritten = overwritten, .kept = kept};
    return ir_as_function(sweep_function(&sweep, function));
}
