#include "passes/graph/rewriter.h"

#include "ir/traversal/rewrite.h"
#include "ir/types/relation.h"
#include "passes/graph/jumps.h"
#include "passes/graph/weights/weights.h"

typedef struct {
    GraphRewriter graph; /* First, so that the helpers of rules can get back to the whole. */
    GraphRule *rule;
    IrRewriter *nodes;
    IrVector entered;         /* The keys of `visible`, in the order that they came into scope. */
    int recorded;             /* How many of the builder's bindings are in `definitions`. */
    int depth;                /* Of the scope at hand. */
    Map unused;               /* The variables that were dead before any rule ran. */
    const IrVar *written;     /* The variable of the binding at hand, as the pass found it. */
    const GraphJumps **jumps; /* Of the whole module; found when a rule first asks. */
} Traversal;

bool graph_is_shaped_tensor(const IrNode *value) {
    return ir_is_tensor(value) && value->type->has_shape && !dtype_is_void(ir_dtype(value));
}

bool graph_types_agree(IrContext *ctx, const IrType *a, const IrType *b) {
    return ir_type_fit(ctx, a, b) == IR_FIT_ALWAYS && ir_type_fit(ctx, b, a) == IR_FIT_ALWAYS;
}

int64_t graph_element_count(const IrType *type) {
    if (type->type_kind != IR_TYPE_TENSOR || !type->has_shape)
        return -1;
    int64_t count = 1, extent;
    IR_EACH (IrNode, dimension, type->shape)
        if (!ir_get_int(dimension, &extent) || __builtin_mul_overflow(count, extent, &count))
            return -1;
    return count;
}

int64_t graph_total_elements(const IrType *type) {
    if (type->type_kind == IR_TYPE_SHAPE || type->type_kind == IR_TYPE_SCALAR)
        return 0;
    if (type->type_kind != IR_TYPE_TUPLE)
        return graph_element_count(type);
    int64_t total = 0;
    IR_EACH (IrType, field, type->fields) {
        int64_t count = field->type_kind == IR_TYPE_TUPLE ? -1 : graph_total_elements(field);
        if (count < 0 || __builtin_add_overflow(total, count, &total))
            return -1;
    }
    return total;
}

const IrNode *graph_resolve(const GraphRewriter *rewriter, const IrNode *value) {
    const IrBinding *binding = map_get(&rewriter->definitions, value);
    return binding && !binding->is_cast ? binding->value : value;
}

const IrCall *graph_match(GraphRewriter *rewriter, const IrBinding *binding, const char *op) {
    const IrCall *call = op ? op_as_call(binding->value, op) : ir_as_call(binding->value);
    if (!call || !call->op ||
        !graph_is_movable(rewriter->ctx, rewriter->pass->module, &rewriter->overwritten, binding))
        return NULL;
    IR_EACH (IrNode, operand, graph_operands(rewriter->ctx, &call->node))
        if (ir_as_var(operand) && operand->type->type_kind == IR_TYPE_OBJECT)
            return NULL;
        else if (ir_is_tensor(operand) && !graph_is_shaped_tensor(operand))
            return NULL;
    return !ir_is_tensor(&call->node) || graph_is_shaped_tensor(&call->node) ? call : NULL;
}

const IrCall *graph_producer(GraphRewriter *rewriter, const IrNode *value, const char *op) {
    const IrBinding *binding = map_get(&rewriter->definitions, value);
    return binding ? graph_match(rewriter, binding, op) : NULL;
}

bool graph_has_one_use(const GraphRewriter *rewriter, const IrNode *var) {
    return map_get_int(&rewriter->uses, var) <= 1;
}

bool graph_is_known_ahead(GraphRewriter *rewriter, const IrNode *value) {
    /* What an arm or a nested function computes is not lifted, since it may never run. */
    if (((Traversal *)rewriter)->depth > 1)
        return ir_constant_literal(rewriter->ctx, value) != NULL;
    return graph_uses_only(rewriter->ctx, value, &rewriter->ahead);
}

bool graph_may_change_rounding(GraphRewriter *rewriter) {
    const Traversal *traversal = (Traversal *)rewriter;
    if (rewriter->pass->strict_float)
        return false;
    if (!*traversal->jumps)
        *traversal->jumps = graph_find_jumps(rewriter->ctx, rewriter->pass->module);
    return !graph_leads_to_jump(*traversal->jumps, traversal->written);
}

static void enter(Traversal *traversal, const IrNode *var, GraphOrigin origin) {
    GraphRewriter *graph = &traversal->graph;
    if (map_get_int(&graph->visible, var) != GRAPH_NOT_VISIBLE)
        return;
    map_put_int(graph->ctx->arena, &graph->visible, var, origin);
    ir_push(graph->ctx, &traversal->entered, var);
}

static void enter_symbols(Traversal *traversal, const IrNode *var) {
    IR_EACH (IrNode, symbol, ir_symbols_bound_by(traversal->graph.ctx, var))
        enter(traversal, symbol, GRAPH_SYMBOL);
}

static void leave(Traversal *traversal, int mark) {
    GraphRewriter *graph = &traversal->graph;
    while (traversal->entered.count > mark)
        map_put_int(graph->ctx->arena, &graph->visible,
                    traversal->entered.items[--traversal->entered.count], GRAPH_NOT_VISIBLE);
}

/* Catches up with the bindings that have reached the builder. */
static void record_bindings(Traversal *traversal) {
    GraphRewriter *graph = &traversal->graph;
    IrContext *ctx = graph->ctx;
    while (traversal->recorded < graph->builder.bindings.count) {
        const IrBinding *binding =
            ir_as_binding(graph->builder.bindings.items[traversal->recorded++]);
        map_put(ctx->arena, &graph->definitions, binding->var, binding);
        enter(traversal, &binding->var->node, GRAPH_VALUE);
        if (binding->is_cast)
            enter_symbols(traversal, &binding->var->node);
        if (graph_needs_only(ctx, graph->pass->module, &graph->overwritten, binding, &graph->ahead))
            map_add(ctx->arena, &graph->ahead, binding->var);
    }
}

const IrNode *graph_emit(GraphRewriter *rewriter, const char *name, const IrNode *value) {
    const IrNode *var = ir_emit(&rewriter->builder, name, value);
    record_bindings((Traversal *)rewriter);
    return var;
}

static void add_count(IrContext *ctx, Map *counts, const IrNode *key, intptr_t amount) {
    map_put_int(ctx->arena, counts, key, map_get_int(counts, key) + amount);
}

static bool can_stand_for(GraphRewriter *graph, const IrNode *value, const IrNode *var) {
    bool is_literal = ir_as_constant(value) || ir_as_shape(value);
    return (ir_as_var(value) || (is_literal && !map_has(&graph->overwritten, var))) &&
           graph_types_agree(graph->ctx, value->type, var->type);
}

/* Gives the variable of `binding`, whose uses still name it `original`, a new value. */
static void rebind(IrRewriter *rewriter, const IrNode *original, const IrBinding *binding,
                   const IrNode *value) {
    GraphRewriter *graph = rewriter->state;
    IrContext *ctx = graph->ctx;
    const IrNode *var = &binding->var->node;
    if (can_stand_for(graph, value, var)) {
        ir_replace(rewriter, original, value);
        add_count(ctx, &graph->uses, value,
                  map_get_int(&graph->uses, var) - ir_is_atom(binding->value));
        return;
    }
    IrBinding draft = *binding;
    bool is_typed_as_before = !binding->is_cast && value->type == binding->value->type;
    /* Without a cast, the parser would give the variable a more precise value's type. */
    draft.is_cast = !is_typed_as_before && !graph_types_agree(ctx, value->type, var->type);
    draft.value =
        draft.is_cast && !ir_is_atom(value) ? graph_emit(graph, ir_name(var), value) : value;
    bool is_same = draft.value == binding->value && draft.is_cast == binding->is_cast;
    ir_push(ctx, &graph->builder.bindings, is_same ? &binding->node : ir_commit(ctx, &draft.node));
}

static void rewrite_binding(IrRewriter *rewriter, const IrBinding *original) {
    Traversal *traversal = rewriter->state;
    GraphRewriter *graph = &traversal->graph;
    IrContext *ctx = graph->ctx;
    if (ir_as_function(original->value))
        enter(traversal, &original->var->node, GRAPH_VALUE);
    const IrBinding *binding = ir_as_binding(ir_rewrite(rewriter, &original->node));
    if (binding->var != original->var) {
        add_count(ctx, &graph->uses, &binding->var->node, map_get_int(&graph->uses, original->var));
        if (map_has(&graph->overwritten, original->var))
            map_add(ctx->arena, &graph->overwritten, binding->var);
    }
    if (!map_has(&graph->uses, original->var))
        map_add(ctx->arena, &traversal->unused, binding->var);
    ctx->span = binding->node.span;
    graph->builder.in_dataflow = binding->in_dataflow;
    traversal->written = original->var;
    const IrNode *value = traversal->rule(graph, binding);
    if (value)
        rebind(rewriter, &original->var->node, binding, value);
    else
        ir_push(ctx, &graph->builder.bindings, &binding->node);
    record_bindings(traversal);
}

const IrNode *graph_emit_scope(GraphRewriter *rewriter, const IrScope *scope) {
    IrRewriter *nodes = ((Traversal *)rewriter)->nodes;
    bool in_dataflow = rewriter->builder.in_dataflow;
    graph_add_uses(rewriter->ctx, &rewriter->uses, &scope->node);
    IR_EACH (IrBinding, binding, scope->bindings)
        rewrite_binding(nodes, binding);
    rewriter->builder.in_dataflow = in_dataflow;
    return ir_rewrite(nodes, scope->result);
}

static const IrNode *rewrite_scope(IrRewriter *rewriter, const IrNode *node) {
    Traversal *traversal = rewriter->state;
    GraphRewriter *graph = &traversal->graph;
    IrScopeBuilder outer = graph->builder;
    int outer_recorded = traversal->recorded, mark = traversal->entered.count;
    graph->builder = (IrScopeBuilder){.ctx = graph->ctx, .module = outer.module};
    traversal->recorded = 0;
    traversal->depth++;

    const IrScope *scope = ir_as_scope(node);
    IR_EACH (IrBinding, binding, scope->bindings)
        rewrite_binding(rewriter, binding);
    const IrNode *result = ir_rewrite(rewriter, scope->result);
    if (result != scope->result ||
        !ir_list_same(ir_finish(graph->builder.bindings), scope->bindings))
        scope = ir_finish_scope(&graph->builder, result);

    leave(traversal, mark);
    graph->builder = outer;
    traversal->recorded = outer_recorded;
    traversal->depth--;
    return &scope->node;
}

static const IrNode *rewrite_function(IrRewriter *rewriter, const IrNode *node) {
    Traversal *traversal = rewriter->state;
    int mark = traversal->entered.count;
    IR_EACH (IrNode, parameter, ir_as_function(node)->parameters)
        enter(traversal, parameter, GRAPH_VALUE);
    IR_EACH (IrNode, parameter, ir_as_function(node)->parameters)
        enter_symbols(traversal, parameter);
    const IrNode *rewritten = ir_rewrite_children(rewriter, node);
    leave(traversal, mark);
    return rewritten;
}

const IrModule *graph_rewrite(const PassContext *pass, const IrModule *module, GraphRules rules) {
    IrContext *ctx = pass->ctx;
    PassContext current = *pass;
    current.module = module;
    IrModuleEditor editor = ir_edit_module(ctx, module);
    Map overwritten = graph_find_overwritten(ctx, module);
    const GraphJumps *jumps = NULL;
    IR_EACH (IrNode, node, module->functions) {
        const IrFunction *function = ir_as_function(node);
        if (!function)
            continue;
        Traversal traversal = {.rule = rules.rule,
                               .jumps = &jumps,
                               .graph = {.ctx = ctx,
                                         .pass = &current,
                                         .state = rules.state,
                                         .function = function,
                                         .builder = {.ctx = ctx, .module = &editor},
                                         .overwritten = overwritten,
                                         .uses = graph_count_uses(ctx, node),
                                         .ahead = graph_known_ahead(ctx, function, &overwritten)}};
        if (rules.prepare)
            rules.prepare(&traversal.graph);
        IrRewriter rewriter = {
            .ctx = ctx,
            .state = &traversal,
            .on = {[IR_SCOPE] = rewrite_scope, [IR_FUNCTION] = rewrite_function}};
        traversal.nodes = &rewriter;
        const IrFunction *rewritten = ir_as_function(ir_rewrite(&rewriter, node));
        overwritten = traversal.graph.overwritten;
        if (rewritten != function)
            ir_editor_put(&editor, IR_NODE(graph_remove_dead(ctx, module, &overwritten,
                                                             &traversal.unused, rewritten)));
    }
    return ir_editor_finish(&editor);
}
