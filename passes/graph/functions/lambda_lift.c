/* Hoists nested functions to the module. What one captured follows its own parameters:
 *     def add(v): return R.add(v, y)        add = R.make_closure(cls.main_add, (y,))
 *     r = twice(add, x)               =>    r = twice(add, x)
 *     s = add(x)                            s = cls.main_add(x, y)
 * Afterwards every function value is a closure of type R.Object, and a call through one that is not
 * known is R.invoke_closure. */
#include "ir/attribute.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "ir/types/relation.h"
#include "passes/graph/function.h"
#include "passes/graph/rewriter.h"

static const IrNode *make_closure(IrContext *ctx, const IrNode *global, IrList captured) {
    return op_call(ctx, "R.make_closure", IR_LIST(ctx, global, ir_tuple(ctx, captured)), IR_EMPTY);
}

/* Calls need the callable type until they are rewritten, so a closure keeps it for now. */
static const IrNode *with_type(IrContext *ctx, const IrNode *call, const IrType *type) {
    IrCall draft = *ir_as_call(call);
    draft.node.type = type;
    return ir_commit(ctx, &draft.node);
}

typedef struct {
    IrList parameters, arguments;
} Captures;

static Captures find_captures(GraphRewriter *rewriter, const IrBinding *binding) {
    IrContext *ctx = rewriter->ctx;
    IrVector mentioned = {0}, values = {0}, symbols = {0};
    ir_push_all(ctx, &mentioned, ir_free_variables(ctx, binding->value));
    Map seen = {0};
    map_add(ctx->arena, &seen, binding->var);
    for (int i = 0; i < mentioned.count; i++) {
        const IrNode *var = mentioned.items[i];
        GraphOrigin origin = (GraphOrigin)map_get_int(&rewriter->visible, var);
        if (origin == GRAPH_NOT_VISIBLE || !map_add(ctx->arena, &seen, var))
            continue;
        ir_push(ctx, origin == GRAPH_VALUE ? &values : &symbols, var);
        ir_push_all(ctx, &mentioned, ir_symbols_used_by(ctx, var));
    }
    Captures captures = {ir_finish(values), ir_finish(values)};
    IrList own = ir_as_function(binding->value)->parameters;
    IrList lost = graph_unbound_symbols(ctx, ir_list_concat(ctx, own, captures.parameters),
                                        ir_finish(symbols));
    if (!lost.count)
        return captures;
    return (Captures){ir_list_append(ctx, captures.parameters, graph_symbols_parameter(ctx, lost)),
                      ir_list_append(ctx, captures.arguments, ir_shape(ctx, lost))};
}

static const IrNode *hoist_function(GraphRewriter *rewriter, const IrBinding *binding) {
    const IrFunction *nested = ir_as_function(binding->value);
    if (!nested)
        return NULL;
    IrContext *ctx = rewriter->ctx;
    IrModuleEditor *editor = rewriter->builder.module;
    Captures captures = find_captures(rewriter, binding);
    IrFunction draft = *nested;
    draft.name = graph_unused_name(
        editor, arena_format(ctx->arena, "%s_%s", rewriter->function->name, binding->var->name));
    draft.parameters = ir_list_concat(ctx, nested->parameters, captures.parameters);
    draft.attributes = ir_with_attribute(ctx, nested->attributes, IR_KEY_NUM_INPUT, NULL);
    draft.is_private = true;
    const IrNode *closure =
        with_type(ctx, make_closure(ctx, IR_NODE(ir_global(ctx, draft.name)), captures.arguments),
                  binding->var->node.type);

    if (ir_contains(ctx, &nested->body->node, &binding->var->node)) {
        IrScopeBuilder body = {.ctx = ctx};
        ir_emit_as(&body, binding->var, closure);
        ir_push_all(ctx, &body.bindings, nested->body->bindings);
        draft.body = ir_finish_scope(&body, nested->body->result);
    }
    ir_editor_put(editor,
                  IR_NODE(graph_copy_function(ctx, ir_as_function(ir_commit(ctx, &draft.node)))));
    return closure;
}

/* Wraps each Relax function of the module that `atom` uses as a value. */
static const IrNode *close_globals(GraphRewriter *rewriter, const IrNode *atom) {
    IrContext *ctx = rewriter->ctx;
    if (ir_as_global(atom) &&
        ir_as_function(ir_find_function(ctx, rewriter->pass->module, ir_name(atom))))
        return graph_emit(rewriter, ir_name(atom), make_closure(ctx, atom, IR_EMPTY));
    if (!ir_as_tuple(atom) || !ir_contains_kind(ctx, atom, IR_GLOBAL))
        return atom;
    IrVector fields = {0};
    IR_EACH (IrNode, field, ir_as_tuple(atom)->fields)
        ir_push(ctx, &fields, close_globals(rewriter, field));
    return ir_tuple(ctx, ir_finish(fields));
}

static const IrNode *resolve_aliases(const GraphRewriter *rewriter, const IrNode *value) {
    while (ir_as_var(value) && graph_resolve(rewriter, value) != value)
        value = graph_resolve(rewriter, value);
    return value;
}

static const IrNode *call_closure(GraphRewriter *rewriter, const IrCall *call) {
    IrContext *ctx = rewriter->ctx;
    const IrNode *target = resolve_aliases(rewriter, call->callee);
    const IrCall *closure = op_as_call(target, "R.make_closure");
    const IrTuple *captured = closure ? ir_as_tuple(closure->arguments.items[1]) : NULL;
    IrCall direct = *call;
    direct.callee = captured ? closure->arguments.items[0] : target;
    if (captured)
        direct.arguments = ir_list_concat(ctx, call->arguments, captured->fields);
    if (ir_as_global(direct.callee) || ir_as_extern(direct.callee))
        return ir_commit(ctx, &direct.node);
    return op_call(ctx, call->callee->type->is_pure ? "R.invoke_pure_closure" : "R.invoke_closure",
                   IR_LIST(ctx, call->callee, ir_tuple(ctx, call->arguments)),
                   IR_LIST(ctx, ir_entry(ctx, "sinfo_args", IR_NODE(call->node.type))));
}

static const IrNode *use_closures(GraphRewriter *rewriter, const IrBinding *binding) {
    IrContext *ctx = rewriter->ctx;
    const IrNode *value = binding->value;
    const IrCall *call = ir_as_call(value);
    if (call && !call->op) {
        IrCall draft = *call;
        const IrNode *arguments = close_globals(rewriter, ir_tuple(ctx, call->arguments));
        draft.arguments = ir_as_tuple(arguments)->fields;
        if (ir_as_var(call->callee))
            return call_closure(rewriter, &draft);
        return ir_list_same(draft.arguments, call->arguments) ? NULL : ir_commit(ctx, &draft.node);
    }
    const IrNode *closed = ir_is_atom(value) ? close_globals(rewriter, value) : value;
    if (closed == value)
        return NULL;
    return ir_as_var(closed)
               ? with_type(ctx, graph_resolve(rewriter, closed), binding->var->node.type)
               : closed;
}

/* Binds a result that names a function, so that `use_closures` meets it. */
static const IrNode *bind_returned_global(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    const IrScope *scope = ir_as_scope(ir_rewrite_children(rewriter, node));
    if (!ir_contains_kind(ctx, scope->result, IR_GLOBAL))
        return &scope->node;
    IrScopeBuilder builder = {.ctx = ctx};
    ir_push_all(ctx, &builder.bindings, scope->bindings);
    return IR_NODE(ir_finish_scope(&builder, ir_emit(&builder, "result", scope->result)));
}

static const IrNode *forget_callable(IrRewriter *rewriter, const IrNode *node) {
    if (ir_as_type(node)->type_kind == IR_TYPE_CALLABLE)
        return IR_NODE(ir_object_type(rewriter->ctx));
    return ir_rewrite_children(rewriter, node);
}

static const IrModule *lift_lambdas(const PassContext *pass, const IrModule *module) {
    IrRewriter binder = {.ctx = pass->ctx, .on = {[IR_SCOPE] = bind_returned_global}};
    module = graph_rewrite_functions(&binder, module);
    module = graph_rewrite(pass, module, (GraphRules){.rule = hoist_function});
    module = graph_rewrite(pass, module, (GraphRules){.rule = use_closures});
    IrRewriter rewriter = {.ctx = pass->ctx, .on = {[IR_TYPE] = forget_callable}};
    return graph_rewrite_functions(&rewriter, module);
}

const PassInfo pass_lambda_lift = {
    .name = "LambdaLift",
    .summary = "Hoists nested functions to the module, and makes closures of what they capture.",
    .is_required = true,
    .on_module = lift_lambdas,
};
