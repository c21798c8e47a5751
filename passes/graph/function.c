#include "passes/graph/function.h"

#include "ir/arith/arith.h"
#include "ir/attribute.h"
#include "ir/traversal/walk.h"
#include "ir/types/relation.h"
#include "passes/graph/operators.h"

const IrModule *graph_rewrite_functions(IrRewriter *rewriter, const IrModule *module) {
    IrModuleEditor editor = ir_edit_module(rewriter->ctx, module);
    IR_EACH (IrNode, function, module->functions)
        if (ir_as_function(function))
            ir_editor_put(&editor, ir_rewrite(rewriter, function));
    return ir_editor_finish(&editor);
}

static Map bound_by(IrContext *ctx, IrList parameters) {
    Map bound = {0};
    IR_EACH (IrNode, parameter, parameters) {
        map_add(ctx->arena, &bound, parameter);
        IR_EACH (IrNode, symbol, ir_symbols_bound_by(ctx, parameter))
            map_add(ctx->arena, &bound, symbol);
    }
    return bound;
}

const IrFunction *graph_infer_function(IrContext *ctx, IrFunction draft) {
    Map bound = bound_by(ctx, draft.parameters);
    draft.result = ir_type_within(ctx, draft.body->result->type, &bound);
    return ir_as_function(ir_new_function(ctx, draft.node.span, draft));
}

const IrNode *graph_sharpen_binding(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    const IrBinding *binding = ir_as_binding(ir_rewrite_children(rewriter, node));
    if (binding->is_cast || ir_as_function(binding->value) || ir_as_global(binding->value))
        return &binding->node;
    IrBinding draft = *binding;
    const IrCall *call = ir_as_call(binding->value);
    if (call && call->op)
        draft.value = graph_call_again(ctx, call, call->arguments);
    const IrType *type = draft.value->type, *written = binding->var->node.type;
    if (type == written || ir_type_fit(ctx, type, written) != IR_FIT_ALWAYS)
        return &binding->node;
    draft.var = ir_var(ctx, binding->var->name, type);
    ir_replace(rewriter, &ir_as_binding(node)->var->node, &draft.var->node);
    return ir_commit(ctx, &draft.node);
}

static const IrNode *simplify_dimension(IrRewriter *rewriter, const IrNode *node) {
    return arith_simplify(rewriter->state, ir_rewrite_children(rewriter, node));
}

const IrFunction *graph_sharpen_types(IrContext *ctx, const IrFunction *function) {
    IrRewriter rewriter = {
        .ctx = ctx,
        .state = arith_create(ctx),
        .on = {[IR_BINDING] = graph_sharpen_binding, [IR_BINARY] = simplify_dimension}};
    return ir_as_function(ir_rewrite(&rewriter, &function->node));
}

const IrFunction *graph_copy_function(IrContext *ctx, const IrFunction *function) {
    IrRewriter rewriter = {.ctx = ctx, .renews_definitions = true};
    IR_EACH (IrVar, symbol, ir_free_variables(ctx, &function->node))
        ir_replace(&rewriter, &symbol->node, IR_NODE(ir_var(ctx, symbol->name, symbol->node.type)));
    return ir_as_function(ir_rewrite(&rewriter, &function->node));
}

const IrNode *graph_allow_effects(IrContext *ctx, const IrNode *function) {
    if (!ir_as_function(function)->is_pure)
        return function;
    return ir_function_with_attribute(ctx, function, "relax.force_pure", ir_bool(ctx, true));
}

/* Checks arguments against their parameters' types, and binds the symbolic variables that only the
 * running program knows. Several are checked as one tuple, since each may need what another binds.
 */
static void check_arguments(IrScopeBuilder *builder, IrRewriter *rewriter, IrList parameters,
                            IrList arguments) {
    IrContext *ctx = builder->ctx;
    IrList types = ir_rewrite_list(rewriter, ir_types_of(ctx, parameters));
    if (parameters.count == 1) {
        ir_replace(rewriter, parameters.items[0],
                   ir_emit_cast(builder, ir_name(parameters.items[0]), arguments.items[0],
                                ir_as_type(types.items[0])));
        return;
    }
    const IrNode *checked =
        ir_emit_cast(builder, "arguments", ir_tuple(ctx, arguments), ir_tuple_type(ctx, types));
    for (int i = 0; i < parameters.count; i++)
        ir_replace(rewriter, parameters.items[i],
                   ir_emit(builder, ir_name(parameters.items[i]), ir_field(ctx, checked, i)));
}

/* Calls in the body were typed for the parameter, so a more precise argument is cast to it. */
static const IrNode *as_parameter(IrScopeBuilder *builder, const IrNode *parameter,
                                  const IrType *type, const IrNode *argument) {
    if (ir_is_scalar(argument) && ir_is_scalar(parameter))
        return argument;
    if (!graph_types_agree(builder->ctx, argument->type, type))
        return ir_emit_cast(builder, ir_name(parameter), argument, type);
    return ir_as_tuple(argument) ? ir_emit(builder, ir_name(parameter), argument) : argument;
}

static void pass_arguments(IrScopeBuilder *builder, IrRewriter *rewriter, IrList parameters,
                           IrList arguments) {
    IrContext *ctx = builder->ctx;
    IrInstance instance = {0};
    for (int i = 0; i < parameters.count; i++)
        if (ir_is_scalar(parameters.items[i]) && ir_is_scalar(arguments.items[i]))
            map_put(ctx->arena, &instance.values, parameters.items[i], arguments.items[i]);
    for (int i = 0; i < parameters.count; i++)
        ir_instance_match(ctx, &instance, parameters.items[i]->type,
                          ir_parameter_type(ctx, arguments.items[i]));
    VECTOR_EACH (MapEntry, entry, instance.values)
        ir_replace(rewriter, entry->key, entry->value);

    IrVector doubtful_parameters = {0}, doubtful_arguments = {0};
    for (int i = 0; i < parameters.count; i++) {
        const IrNode *parameter = parameters.items[i], *argument = arguments.items[i];
        const IrType *type = ir_as_type(ir_rewrite(rewriter, IR_NODE(parameter->type)));
        if (ir_type_fit(ctx, ir_parameter_type(ctx, argument), type) == IR_FIT_ALWAYS) {
            ir_replace(rewriter, parameter, as_parameter(builder, parameter, type, argument));
        } else {
            ir_push(ctx, &doubtful_parameters, parameter);
            ir_push(ctx, &doubtful_arguments, argument);
        }
    }
    if (doubtful_parameters.count)
        check_arguments(builder, rewriter, ir_finish(doubtful_parameters),
                        ir_finish(doubtful_arguments));
}

const IrNode *graph_inline(IrScopeBuilder *builder, const IrFunction *function, IrList arguments) {
    IrContext *ctx = builder->ctx;
    function = graph_copy_function(ctx, function);
    IrRewriter rewriter = {.ctx = ctx};
    pass_arguments(builder, &rewriter, function->parameters, arguments);
    const IrScope *body = ir_as_scope(ir_rewrite(&rewriter, &function->body->node));
    IR_EACH (IrBinding, binding, body->bindings) {
        IrBinding draft = *binding;
        draft.in_dataflow |= builder->in_dataflow && !ir_as_branch(binding->value) &&
                             graph_is_pure(ctx, builder->module->original, binding->value);
        ir_push(ctx, &builder->bindings, ir_commit(ctx, &draft.node));
    }
    return body->result;
}

IrList graph_unbound_symbols(IrContext *ctx, IrList parameters, IrList needed) {
    Map bound = bound_by(ctx, parameters);
    IrVector unbound = {0};
    IR_EACH (IrNode, symbol, needed)
        if (map_add(ctx->arena, &bound, symbol))
            ir_push(ctx, &unbound, symbol);
    return ir_finish(unbound);
}

const IrNode *graph_symbols_parameter(IrContext *ctx, IrList symbols) {
    return IR_NODE(ir_var(ctx, "sizes", ir_shape(ctx, symbols)->type));
}

IrList graph_symbols_from(IrContext *ctx, IrList parameters, const IrNode *root) {
    Map bound = bound_by(ctx, parameters);
    IrVector symbols = {0};
    IR_EACH (IrNode, var, ir_free_variables(ctx, root))
        if (map_has(&bound, var))
            ir_push(ctx, &symbols, var);
    return ir_finish(symbols);
}

typedef struct {
    IrContext *ctx;
    Map escaping;
} EscapeSearch;

static IrWalkStep find_escape(const IrNode *node, void *state) {
    EscapeSearch *search = state;
    if (ir_as_global(node))
        map_add(search->ctx->arena, &search->escaping, node);
    if (!ir_as_call(node))
        return ir_as_prim_func(node) ? IR_WALK_SKIP : IR_WALK_ENTER;
    IR_EACH (IrNode, argument, ir_as_call(node)->arguments)
        ir_walk(search->ctx, argument, find_escape, state);
    return IR_WALK_SKIP;
}

Map graph_find_escaping(IrContext *ctx, const IrModule *module) {
    EscapeSearch search = {.ctx = ctx};
    ir_walk(ctx, &module->node, find_escape, &search);
    return search.escaping;
}

Map graph_find_internal(IrContext *ctx, const IrModule *module) {
    Map escaping = graph_find_escaping(ctx, module), internal = {0};
    IR_EACH (IrNode, node, module->functions) {
        const IrFunction *function = ir_as_function(node);
        if (!function || !function->is_private ||
            ir_attribute(function->attributes, IR_KEY_NUM_INPUT))
            continue;
        const IrGlobal *global = ir_global(ctx, function->name);
        if (!map_has(&escaping, global))
            map_put(ctx->arena, &internal, global, function);
    }
    return internal;
}

const char *graph_unused_name(IrModuleEditor *editor, const char *stem) {
    IrContext *ctx = editor->ctx;
    const char *name = stem = ir_intern(ctx, stem);
    while (ir_editor_find(editor, name)) {
        intptr_t suffix = map_get_int(&editor->suffixes, stem) + 1;
        map_put_int(ctx->arena, &editor->suffixes, stem, suffix);
        name = ir_intern(ctx, arena_format(ctx->arena, "%s%ld", stem, (long)suffix));
    }
    return name;
}
