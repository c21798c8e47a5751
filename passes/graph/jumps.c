/* Builds one graph of what flows into what, and walks it backward from the jumps.
 *
 * Its vertices are scalar expressions, the pointers of buffers, and functions, which stand for
 * their results. A Relax variable appears as a scalar that stands for any of its elements, so an
 * elementwise operator is a formula like those in kernels, and both are judged alike. */
#include "passes/graph/jumps.h"

#include "ir/analysis/reduction.h"
#include "ir/attribute.h"
#include "ir/ops/op.h"
#include "ir/traversal/walk.h"
#include "passes/graph/continuity.h"
#include "passes/graph/uses.h"

struct GraphJumps {
    IrContext *ctx;
    const IrModule *module;
    Map elements; /* A Relax variable to the scalar that stands for it. */
    Map formulas; /* Such a scalar to its value, if an elementwise operator computes it. */
    Map sources;  /* Each vertex that is in use to an IrVector of those that flow into it. */
    Map totals;   /* The pointer of each buffer that holds a sum, to the name of its kernel. */
    Map scales;   /* The set of the results of R.block_scales. */
    Map leading;  /* The set of the vertices, and of the kernels' names, that lead to a jump. */
    /* Stand for every jump, and for the result of every function that is called indirectly. */
    const IrNode *jump, *closures;
    const IrNode *function; /* The one that is being read. */
};

/* Puts `vertex` in use, and returns its sources. */
static IrVector *use(GraphJumps *jumps, const IrNode *vertex) {
    Arena *arena = jumps->ctx->arena;
    if (!map_has(&jumps->sources, vertex))
        map_put(arena, &jumps->sources, vertex, ARENA_NEW(arena, IrVector));
    return map_get(&jumps->sources, vertex);
}

static bool has_numbers(const IrNode *value) {
    return (ir_is_tensor(value) || ir_is_scalar(value)) && dtype_is_computable(ir_dtype(value)) &&
           !dtype_is_handle(ir_dtype(value)) && ir_dtype(value).lanes == 1;
}

static const IrNode *vertex_of(GraphJumps *jumps, const IrNode *value) {
    if (ir_as_buffer(value))
        return IR_NODE(ir_as_buffer(value)->data);
    if (!ir_as_var(value) || ir_is_scalar(value))
        return value;
    if (!map_has(&jumps->elements, value))
        map_put(jumps->ctx->arena, &jumps->elements, value,
                ir_scalar_var(jumps->ctx, "element",
                              has_numbers(value) ? ir_dtype(value) : DTYPE_FLOAT32));
    return map_get(&jumps->elements, value);
}

/* With a NULL `to`, the value is used, but its path ends. */
static void flow(GraphJumps *jumps, const IrNode *from, const IrNode *to) {
    from = vertex_of(jumps, from);
    use(jumps, from);
    if (to)
        ir_push(jumps->ctx, use(jumps, vertex_of(jumps, to)), from);
}

static void flow_operands(GraphJumps *jumps, const IrNode *value, const IrNode *to) {
    IR_EACH (IrNode, operand, graph_operands(jumps->ctx, value))
        flow(jumps, operand, to);
}

/* ---- Calls ---- */

static const IrNode *function_named_by(const GraphJumps *jumps, const IrNode *callee) {
    return ir_as_global(callee) ? ir_find_function(jumps->ctx, jumps->module, ir_name(callee))
                                : NULL;
}

static void read_unknown_call(GraphJumps *jumps, const IrNode *call, const IrNode *result) {
    flow_operands(jumps, call, jumps->jump);
    flow(jumps, jumps->closures, result);
}

static void read_function_call(GraphJumps *jumps, const IrCall *call, const IrNode *result) {
    const IrNode *callee = function_named_by(jumps, call->callee);
    const IrPrimFunc *kernel = ir_as_prim_func(callee);
    if (!kernel && !ir_as_function(callee)) {
        read_unknown_call(jumps, &call->node, result);
        return;
    }
    IrList parameters = kernel ? kernel->parameters : ir_as_function(callee)->parameters;
    for (int i = 0; i < call->arguments.count && i < parameters.count; i++) {
        flow_operands(jumps, call->arguments.items[i], parameters.items[i]);
        if (kernel) /* It may write to any argument. */
            flow(jumps, parameters.items[i], call->arguments.items[i]);
    }
    flow(jumps, callee, result);
}

static void read_kernel_call(GraphJumps *jumps, const IrKernelCall *call, const IrNode *result) {
    const IrPrimFunc *kernel = ir_as_prim_func(function_named_by(jumps, IR_NODE(call->kernel)));
    if (!kernel) {
        read_unknown_call(jumps, &call->node, result);
        return;
    }
    for (int i = 0; i < kernel->parameters.count; i++) {
        const IrNode *parameter = kernel->parameters.items[i];
        bool is_given = i < call->arguments.count;
        if (is_given)
            flow_operands(jumps, call->arguments.items[i], parameter);
        if (!is_given || ir_list_find(call->inplace, ir_int64(jumps->ctx, i)) >= 0)
            flow(jumps, parameter, result);
    }
}

/* ---- Relax ---- */

/* The operators that add or multiply many elements together, or read only a shape. */
static const char *const path_ends[] = {"R.matmul",
                                        "R.linear",
                                        "R.nn.conv1d",
                                        "R.nn.conv2d",
                                        "R.nn.conv3d",
                                        "R.nn.conv1d_transpose",
                                        "R.nn.conv2d_transpose",
                                        "R.nn.conv3d_transpose",
                                        "R.nn.attention",
                                        "R.nn.attention_bias",
                                        "R.nn.attention_var_len",
                                        "R.nn.masked_attention",
                                        "R.nn.avg_pool1d",
                                        "R.nn.avg_pool2d",
                                        "R.nn.avg_pool3d",
                                        "R.nn.adaptive_avg_pool1d",
                                        "R.nn.adaptive_avg_pool2d",
                                        "R.nn.adaptive_avg_pool3d",
                                        "R.sum",
                                        "R.prod",
                                        "R.mean",
                                        "R.variance",
                                        "R.std",
                                        "R.cumsum",
                                        "R.cumprod",
                                        "R.shape_of",
                                        "R.size",
                                        "R.zeros_like",
                                        "R.ones_like",
                                        NULL};

static bool holds_only_floats(const IrType *type) {
    IR_EACH (IrType, field, type->fields)
        if (!holds_only_floats(field))
            return false;
    return type->type_kind != IR_TYPE_TENSOR || dtype_is_float(type->dtype);
}

static bool takes_function(GraphJumps *jumps, const IrCall *call) {
    IR_EACH (IrNode, operand, graph_operands(jumps->ctx, &call->node))
        if (!operand->type || operand->type->type_kind == IR_TYPE_CALLABLE ||
            operand->type->type_kind == IR_TYPE_OBJECT)
            return true;
    return false;
}

/* One element of an elementwise call; NULL if the dtypes are not known. */
static const IrNode *formula_of(GraphJumps *jumps, const IrCall *call) {
    IrContext *ctx = jumps->ctx;
    IrVector elements = {0};
    IR_EACH (IrNode, operand, call->arguments) {
        if (!has_numbers(operand))
            return NULL;
        const IrNode *element =
            ir_as_constant(operand) ? ir_constant_literal(ctx, operand) : vertex_of(jumps, operand);
        ir_push(ctx, &elements,
                element ? element : IR_NODE(ir_scalar_var(ctx, "constant", ir_dtype(operand))));
    }
    return has_numbers(&call->node) ? op_formula(ctx, call, ir_finish(elements)) : NULL;
}

/* Levels with scales of their own only approximate a product's operand, so none of them is the one
 * right answer. */
static bool approximates(const GraphJumps *jumps, const IrCall *call) {
    return OP_IS_ANY(&call->node, "R.quantize_blocks") &&
           map_has(&jumps->scales, call->arguments.items[1]);
}

static void read_operator_call(GraphJumps *jumps, const IrCall *call, const IrNode *result) {
    const IrNode *value = &call->node;
    const IrNode *formula = op_is_elementwise(call->op) ? formula_of(jumps, call) : NULL;
    if (OP_IS_ANY(value, "R.block_scales"))
        map_add(jumps->ctx->arena, &jumps->scales, result);
    if (formula)
        map_put(jumps->ctx->arena, &jumps->formulas, vertex_of(jumps, result), formula);
    else if (op_is_any(value, path_ends) || approximates(jumps, call))
        flow_operands(jumps, value, NULL);
    else if (takes_function(jumps, call))
        read_unknown_call(jumps, value, result);
    else if (op_is_elementwise(call->op) || !holds_only_floats(value->type) ||
             OP_IS_ANY(value, "R.quantize", "R.quantize_blocks", "R.unique", "R.image.grid_sample"))
        flow_operands(jumps, value, jumps->jump);
    else
        flow_operands(jumps, value, result);
}

static void read_function(GraphJumps *jumps, const IrFunction *function);
static void read_scope(GraphJumps *jumps, const IrScope *scope, const IrNode *result);

static void read_binding(GraphJumps *jumps, const IrBinding *binding) {
    const IrNode *value = binding->value, *result = &binding->var->node;
    const IrCall *call = ir_as_call(value);
    const IrBranch *branch = ir_as_branch(value);
    if (call) {
        (call->op ? read_operator_call : read_function_call)(jumps, call, result);
    } else if (ir_as_kernel_call(value)) {
        read_kernel_call(jumps, ir_as_kernel_call(value), result);
    } else if (branch) {
        flow(jumps, branch->condition, jumps->jump);
        read_scope(jumps, branch->then, result);
        read_scope(jumps, branch->otherwise, result);
    } else if (ir_as_function(value)) {
        read_function(jumps, ir_as_function(value));
        flow(jumps, value, jumps->closures);
    } else {
        flow_operands(jumps, value, result);
    }
}

static void read_scope(GraphJumps *jumps, const IrScope *scope, const IrNode *result) {
    IR_EACH (IrBinding, binding, scope->bindings)
        read_binding(jumps, binding);
    flow_operands(jumps, scope->result, result);
}

static void read_function(GraphJumps *jumps, const IrFunction *function) {
    read_scope(jumps, function->body, &function->node);
}

/* ---- TensorIR ---- */

/* Whether the store gathers many terms into one element, unlike X[i] = X[i] + Y[i]. A minimum or a
 * maximum only picks one of them. */
static bool accumulates(IrContext *ctx, const IrStore *store) {
    IrReduction reduction;
    if (!ir_match_reduction(ctx, store, &reduction) ||
        (reduction.combiner != IR_ADD && reduction.combiner != IR_MUL))
        return false;
    IrList kept = ir_collect(ctx, ir_array(ctx, store->indices), IR_VAR);
    IR_EACH (IrLoad, load, ir_collect(ctx, reduction.term, IR_LOAD))
        if (!ir_uses_only(ctx, ir_array(ctx, load->indices), kept))
            return true;
    return false;
}

static void read_store(GraphJumps *jumps, const IrStore *store) {
    if (accumulates(jumps->ctx, store))
        map_put(jumps->ctx->arena, &jumps->totals, store->buffer->data, ir_name(jumps->function));
    else
        flow(jumps, store->value, &store->buffer->node);
}

static IrWalkStep read_statement(const IrNode *node, void *state) {
    GraphJumps *jumps = state;
    const IrMatch *match = ir_as_match(node);
    if (ir_is_scalar(node) || ir_as_call(node)) {
        use(jumps, node);
        return IR_WALK_SKIP;
    }
    if (ir_as_store(node))
        read_store(jumps, ir_as_store(node));
    if (ir_as_let(node))
        flow(jumps, ir_as_let(node)->value, IR_NODE(ir_as_let(node)->var));
    if (ir_as_jump(node) && ir_as_jump(node)->value)
        flow(jumps, ir_as_jump(node)->value, jumps->function);
    if (match) {
        flow(jumps, &match->buffer->node, &match->source->buffer->node);
        flow(jumps, &match->source->buffer->node, &match->buffer->node);
    }
    return IR_WALK_ENTER;
}

/* ---- Expressions ---- */

typedef struct {
    GraphJumps *jumps;
    const IrNode *expression;
} Parent;

static IrWalkStep flow_to_parent(const IrNode *child, void *state) {
    const Parent *parent = state;
    flow(parent->jumps, child, parent->expression);
    return IR_WALK_SKIP;
}

static void read_expression(GraphJumps *jumps, const IrNode *expression) {
    IrContext *ctx = jumps->ctx;
    const IrSelect *select = ir_as_select(expression);
    IR_EACH (IrNode, operand, continuity_jumping_operands(ctx, &jumps->formulas, expression))
        flow(jumps, operand, jumps->jump);
    IrVector inputs = {0};
    if (select && continuity_arms_meet(ctx, &jumps->formulas, select, &inputs)) {
        ir_push_all(ctx, &inputs, IR_LIST(ctx, select->if_true, select->if_false));
        IR_EACH (IrNode, input, inputs)
            flow(jumps, input, expression);
        return;
    }
    Parent parent = {jumps, continuity_ignores_rounding(expression) ? NULL : expression};
    ir_walk_children(ctx, expression, flow_to_parent, &parent);
}

/* An expression is read only once it is in use, so that a comparison is no jump if it only steers
 * continuous selects. A function is in use as a value if it is passed on or stored. */
static void read_vertex(GraphJumps *jumps, const IrNode *vertex) {
    const IrNode *formula = map_get(&jumps->formulas, vertex);
    if (formula)
        flow(jumps, formula, vertex);
    else if (function_named_by(jumps, vertex))
        flow(jumps, function_named_by(jumps, vertex), jumps->closures);
    else if (ir_as_call(vertex))
        read_function_call(jumps, ir_as_call(vertex), vertex);
    else if (ir_is_scalar(vertex) && !ir_as_var(vertex))
        read_expression(jumps, vertex);
}

static void spread_backward(GraphJumps *jumps) {
    Arena *arena = jumps->ctx->arena;
    map_add(arena, &jumps->leading, jumps->jump);
    for (int i = 0; i < jumps->leading.count; i++)
        IR_EACH (IrNode, source, ir_finish(*use(jumps, jumps->leading.items[i].key)))
            map_add(arena, &jumps->leading, source);
    VECTOR_EACH (const MapEntry, total, jumps->totals)
        if (map_has(&jumps->leading, total->key))
            map_add(arena, &jumps->leading, total->value);
}

const GraphJumps *graph_find_jumps(IrContext *ctx, const IrModule *module) {
    GraphJumps *jumps = ARENA_NEW(ctx->arena, GraphJumps);
    *jumps = (GraphJumps){.ctx = ctx,
                          .module = module,
                          .jump = IR_NODE(ir_scalar_var(ctx, "jump", DTYPE_BOOL)),
                          .closures = IR_NODE(ir_scalar_var(ctx, "closures", DTYPE_BOOL))};
    IR_EACH (IrNode, function, module->functions) {
        jumps->function = function;
        if (ir_as_function(function))
            read_function(jumps, ir_as_function(function));
        else if (ir_as_prim_func(function))
            ir_walk(ctx, ir_as_prim_func(function)->body, read_statement, jumps);
    }
    for (int i = 0; i < jumps->sources.count; i++)
        read_vertex(jumps, jumps->sources.items[i].key);
    spread_backward(jumps);
    return jumps;
}

bool graph_leads_to_jump(const GraphJumps *jumps, const IrVar *var) {
    const IrNode *element = map_get(&jumps->elements, var);
    return map_has(&jumps->leading, element ? element : &var->node);
}

bool graph_kernel_leads_to_jump(const GraphJumps *jumps, const char *kernel) {
    return map_has(&jumps->leading, ir_intern(jumps->ctx, kernel));
}
