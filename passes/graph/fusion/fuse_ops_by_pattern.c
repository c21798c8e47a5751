/* Groups the calls that match a pattern, which is a small Relax function:
 *     def dense(x, w): return R.nn.relu(R.matmul(x, w))
 *     b = R.matmul(a, weight); c = R.nn.relu(b)    =>    c = cls.fused_dense(a, weight)
 * A pattern with the attribute "extern" sends its matches to the C function of that name instead:
 *     c = R.call_dps_packed("my_dense", (a, weight), ...)
 * Earlier patterns take their matches first. */
#include "ir/attribute.h"
#include "ir/traversal/equal.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "ir/types/relation.h"
#include "ir/verify.h"
#include "parser/parser.h"
#include "passes/graph/function.h"
#include "passes/graph/rewriter.h"
#include "passes/plan/kernels.h"
#include "support/file.h"

#define KEY_COMPOSITE "Composite"
#define KEY_EXTERN "extern"

typedef struct {
    const IrFunction *function;
    Map definitions, uses; /* Of its variables. */
} Pattern;

typedef struct {
    GraphRewriter *rewriter;
    const Pattern *pattern;
    Map values; /* From a variable of the pattern to the atom that it stands for. */
    IrInstance sizes;
    IrVector bindings; /* Those that are matched, each after its operands. */
} Matcher;

static bool has_type(Matcher *matcher, const IrNode *value, const IrType *type) {
    IrContext *ctx = matcher->rewriter->ctx;
    if (!value->type)
        return false;
    ir_instance_match(ctx, &matcher->sizes, type, value->type);
    return ir_instance_fit(ctx, &matcher->sizes, value->type, type) == IR_FIT_ALWAYS;
}

static bool match_atom(Matcher *matcher, const IrNode *pattern, const IrNode *value);

static bool match_list(Matcher *matcher, IrList patterns, IrList values) {
    bool matches = patterns.count == values.count;
    for (int i = 0; matches && i < values.count; i++)
        matches = match_atom(matcher, patterns.items[i], values.items[i]);
    return matches;
}

static bool match_binding(Matcher *matcher, const IrNode *pattern, const IrBinding *binding) {
    const IrCall *wanted = ir_as_call(pattern),
                 *call = graph_match(matcher->rewriter, binding, NULL);
    const IrField *field = ir_as_field(binding->value);
    bool matches = ir_as_field(pattern)
                       ? field && !binding->is_cast &&
                             field->index == ir_as_field(pattern)->index &&
                             match_atom(matcher, ir_as_field(pattern)->tuple, field->tuple)
                       : call && call->op == wanted->op &&
                             ir_list_same(call->attributes, wanted->attributes) &&
                             match_list(matcher, wanted->arguments, call->arguments);
    ir_push(matcher->rewriter->ctx, &matcher->bindings, &binding->node);
    return matches;
}

static bool match_atom(Matcher *matcher, const IrNode *pattern, const IrNode *value) {
    GraphRewriter *rewriter = matcher->rewriter;
    if (ir_as_tuple(pattern))
        return ir_as_tuple(value) &&
               match_list(matcher, ir_as_tuple(pattern)->fields, ir_as_tuple(value)->fields);
    if (ir_as_shape(pattern))
        return has_type(matcher, value, pattern->type);
    if (!ir_as_var(pattern))
        return ir_equal(rewriter->ctx, pattern, value);
    if (map_has(&matcher->values, pattern))
        return map_get(&matcher->values, pattern) == value;
    map_put(rewriter->ctx->arena, &matcher->values, pattern, value);
    const IrNode *definition = map_get(&matcher->pattern->definitions, pattern);
    if (!definition)
        return has_type(matcher, value, pattern->type);
    /* A value within the group must have no user outside it. */
    const IrBinding *binding = map_get(&rewriter->definitions, value);
    return binding &&
           map_get_int(&rewriter->uses, value) == map_get_int(&matcher->pattern->uses, pattern) &&
           match_binding(matcher, definition, binding);
}

/* A call of a new function that holds the matched bindings. */
static const IrNode *call_composite(Matcher *matcher, IrList arguments, const IrBinding *last) {
    IrContext *ctx = matcher->rewriter->ctx;
    const IrFunction *pattern = matcher->pattern->function;
    IrRewriter inside = {.ctx = ctx, .renews_definitions = true};
    IrVector parameters = {0};
    IR_EACH (IrNode, argument, arguments) {
        const char *name = ir_name(pattern->parameters.items[parameters.count]);
        ir_push(ctx, &parameters, IR_NODE(ir_var(ctx, name, argument->type)));
        ir_replace(&inside, argument, parameters.items[parameters.count - 1]);
    }
    IrScopeBuilder builder = {.ctx = ctx};
    IR_EACH (IrBinding, binding, matcher->bindings)
        ir_replace(&inside, &binding->var->node,
                   ir_emit(&builder, binding->var->name, ir_rewrite(&inside, binding->value)));
    IrFunction group = {
        .name = arena_format(ctx->arena, "fused_%s", pattern->name),
        .parameters = ir_finish(parameters),
        .attributes = IR_LIST(ctx, ir_entry(ctx, KEY_COMPOSITE, ir_string(ctx, pattern->name)),
                              ir_entry(ctx, FUSION_KEY_PRIMITIVE, ir_bool(ctx, true))),
        .body = ir_finish_scope(&builder, ir_rewrite(&inside, &last->var->node)),
        .is_private = true,
        .is_pure = true};
    IrList symbols = graph_unbound_symbols(
        ctx, group.parameters, ir_free_variables(ctx, &graph_infer_function(ctx, group)->node));
    if (symbols.count) {
        group.parameters =
            ir_list_append(ctx, group.parameters, graph_symbols_parameter(ctx, symbols));
        arguments = ir_list_append(ctx, arguments, ir_shape(ctx, symbols));
    }
    const IrFunction *function = graph_copy_function(ctx, graph_infer_function(ctx, group));
    IrCall call = {.node.type = last->value->type,
                   .callee =
                       IR_NODE(ir_editor_add(matcher->rewriter->builder.module, &function->node)),
                   .arguments = arguments};
    return ir_new_call(ctx, last->node.span, call);
}

static const IrNode *fuse_match(GraphRewriter *rewriter, const IrBinding *binding) {
    IrContext *ctx = rewriter->ctx;
    const Pattern *pattern = rewriter->state;
    const IrFunction *function = pattern->function;
    Matcher matcher = {rewriter, pattern};
    if (ir_attribute(rewriter->function->attributes, FUSION_KEY_PRIMITIVE) ||
        !match_binding(&matcher, map_get(&pattern->definitions, function->body->result), binding))
        return NULL;
    IrVector arguments = {0};
    IR_EACH (IrNode, parameter, function->parameters)
        ir_push(ctx, &arguments, map_get(&matcher.values, parameter));
    const char *symbol = ir_string_attribute(function->attributes, KEY_EXTERN);
    if (!symbol)
        return call_composite(&matcher, ir_finish(arguments), binding);
    return op_call(ctx, "R.call_dps_packed",
                   IR_LIST(ctx, ir_string(ctx, symbol), ir_tuple(ctx, ir_finish(arguments))),
                   IR_LIST(ctx, ir_entry(ctx, "out_sinfo", IR_NODE(binding->value->type))));
}

static Pattern read_pattern(IrContext *ctx, const IrNode *node) {
    const IrFunction *function = ir_as_function(node);
    if (!function)
        ir_fail(ctx, node->span, "a pattern must be a Relax function");
    Pattern pattern = {function, .uses = graph_count_uses(ctx, &function->body->node)};
    IR_EACH (IrBinding, binding, function->body->bindings) {
        const IrCall *call = ir_as_call(binding->value);
        if (binding->is_cast || !((call && call->op) || ir_as_field(binding->value)))
            ir_fail(ctx, binding->node.span, "a pattern holds only operators and fields of tuples");
        map_put(ctx->arena, &pattern.definitions, binding->var, binding->value);
    }
    IR_EACH (IrNode, var, ir_collect(ctx, node, IR_VAR))
        if ((ir_list_find(function->parameters, var) >= 0 || map_has(&pattern.definitions, var)) &&
            !map_has(&pattern.uses, var))
            ir_fail(ctx, var->span, "the pattern does not use '%s'", ir_name(var));
    if (!map_has(&pattern.definitions, function->body->result))
        ir_fail(ctx, node->span, "a pattern must return the result of one operator");
    return pattern;
}

static const IrModule *run(const PassContext *pass, const IrModule *module) {
    IrContext *ctx = pass->ctx;
    File file = {.path = ir_string_attribute(pass->options, "patterns")};
    if (!file.path)
        return module;
    const char *error = file_read(ctx->arena, &file);
    if (error)
        ir_fail(ctx, IR_NO_SPAN, "%s", error);
    const IrModule *patterns = parser_read(ctx, file.path, file.data, file.size, NULL);
    ir_verify(ctx, patterns);
    IR_EACH (IrNode, function, patterns->functions) {
        Pattern pattern = read_pattern(ctx, function);
        PassContext current = *pass;
        current.module = module;
        module =
            graph_rewrite(&current, module, (GraphRules){.rule = fuse_match, .state = &pattern});
    }
    return module;
}

const PassInfo pass_fuse_ops_by_pattern = {
    .name = "FuseOpsByPattern",
    .summary = "Groups the calls that match a file's patterns, or sends them to C functions.",
    .options = "patterns",
    .on_module = run,
};
