/* Passes the fields of tuples separately to private functions:
 *     def f(p: R.Tuple(A, B))    =>    def f(p_0: A, p_1: B) */
#include "ir/traversal/walk.h"
#include "passes/graph/function.h"
#include "passes/graph/operators.h"

/* In nodes of the type. A tuple of tuples can be exponentially larger than its text. */
enum { SIZE_LIMIT = 1 << 16 };

static bool expands(const IrType *type) {
    return type->type_kind == IR_TYPE_TUPLE && type->node.size <= SIZE_LIMIT;
}

/* Appends the parameters that replace one, and returns the atom that they make up. */
static const IrNode *expand_parameter(IrContext *ctx, const IrVar *parameter, IrVector *expanded) {
    if (!expands(parameter->node.type)) {
        ir_push(ctx, expanded, &parameter->node);
        return &parameter->node;
    }
    IrVector fields = {0};
    IR_EACH (IrType, type, parameter->node.type->fields) {
        const char *name = arena_format(ctx->arena, "%s_%d", parameter->name, fields.count);
        ir_push(ctx, &fields, expand_parameter(ctx, ir_var(ctx, name, type), expanded));
    }
    return ir_tuple(ctx, ir_finish(fields));
}

static const IrNode *expand_function(IrContext *ctx, const IrFunction *function) {
    IrVector parameters = {0}, atoms = {0};
    IR_EACH (IrVar, parameter, function->parameters)
        ir_push(ctx, &atoms, expand_parameter(ctx, parameter, &parameters));
    IrFunction draft = *function;
    draft.parameters = ir_finish(parameters);
    draft.body = ir_as_scope(
        ir_substitute_all(ctx, &function->body->node, function->parameters, ir_finish(atoms)));
    return ir_commit(ctx, &draft.node);
}

static void expand_argument(GraphRewriter *rewriter, const IrType *type, const IrNode *argument,
                            IrVector *expanded) {
    if (!expands(type)) {
        ir_push(rewriter->ctx, expanded, argument);
        return;
    }
    const IrNode *literal = graph_resolve(rewriter, argument);
    for (int i = 0; i < type->fields.count; i++) {
        const IrNode *field = ir_field(rewriter->ctx, ir_as_tuple(literal) ? literal : argument, i);
        expand_argument(rewriter, ir_as_type(type->fields.items[i]),
                        graph_atom(rewriter, "field", field), expanded);
    }
}

static const IrNode *expand_call(GraphRewriter *rewriter, const IrBinding *binding) {
    const IrCall *call = ir_as_call(binding->value);
    const IrFunction *callee = call && !call->op ? map_get(rewriter->state, call->callee) : NULL;
    if (!callee)
        return NULL;
    IrVector arguments = {0};
    for (int i = 0; i < call->arguments.count; i++)
        expand_argument(rewriter, callee->parameters.items[i]->type, call->arguments.items[i],
                        &arguments);
    IrCall draft = *call;
    draft.arguments = ir_finish(arguments);
    return ir_commit(rewriter->ctx, &draft.node);
}

/* Whether a value of type `given` is known to have the fields that `taken` expands into. */
static bool has_fields(const IrType *given, const IrType *taken) {
    if (!expands(taken))
        return true;
    if (given->type_kind != IR_TYPE_TUPLE)
        return false;
    for (int i = 0; i < taken->fields.count; i++)
        if (!has_fields(ir_as_type(given->fields.items[i]), ir_as_type(taken->fields.items[i])))
            return false;
    return true;
}

static Map find_expandable(IrContext *ctx, const IrModule *module) {
    Map expandable = graph_find_internal(ctx, module);
    IR_EACH (IrCall, call, ir_collect(ctx, &module->node, IR_CALL)) {
        const IrFunction *callee = call->op ? NULL : map_get(&expandable, call->callee);
        for (int i = 0; callee && i < call->arguments.count; i++)
            if (!has_fields(call->arguments.items[i]->type, callee->parameters.items[i]->type))
                map_put(ctx->arena, &expandable, call->callee, NULL);
    }
    return expandable;
}

static const IrModule *expand_tuple_arguments(const PassContext *pass, const IrModule *module) {
    IrContext *ctx = pass->ctx;
    Map expandable = find_expandable(ctx, module);
    IrModuleEditor editor = ir_edit_module(
        ctx, graph_rewrite(pass, module, (GraphRules){.rule = expand_call, .state = &expandable}));
    VECTOR_EACH (MapEntry, entry, expandable)
        if (entry->value)
            ir_editor_put(
                &editor,
                expand_function(ctx, ir_as_function(ir_editor_find(&editor, ir_name(entry->key)))));
    return ir_editor_finish(&editor);
}

const PassInfo pass_expand_tuple_arguments = {
    .name = "ExpandTupleArguments",
    .summary = "Passes the fields of tuples to private functions one by one.",
    .on_module = expand_tuple_arguments,
};
