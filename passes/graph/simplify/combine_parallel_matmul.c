/* Makes one matmul of those that share their left operand:
 *     q = R.matmul(x, wq)          all = R.matmul(x, R.concat((wq, wk), axis=1))
 *     k = R.matmul(x, wk)    =>    q = R.strided_slice(all, ...); k = R.strided_slice(all, ...)
 * The right operands must be matrices that can be computed by the first matmul.
 * Biases that are vectors are joined too. Whatever else follows stays with its own part. */
#include "ir/attribute.h"
#include "ir/traversal/walk.h"
#include "passes/graph/operators.h"
#include "passes/graph/weights/weights.h"

/* How many calls may be moved up, one behind another, to compute an operand. */
enum { FETCH_DEPTH = 4 };
/* More parts than this would each need kernels of their own, where equal matmuls share one. */
enum { MOST_GAINFUL_PARTS = 8 };

typedef struct {
    bool only_gains;
    Map siblings; /* The variable of a first matmul to an IrVector of the bindings like it. */
    Map written;  /* Variable to its binding, as the pass found it. */
    Map users;    /* Variable to the last binding that takes it. */
    Map parts;    /* Variable to the slice that replaces it. */
} Combining;

typedef struct {
    const IrVar *result;
    const IrNode *weight, *bias; /* The bias may be NULL. */
} Projection;
typedef VECTOR(Projection) Projections;

static const IrNode *right_operand(const IrBinding *matmul) {
    return ir_as_call(matmul->value)->arguments.items[1];
}

static const IrNode *width_of(const IrNode *weight) { return weight->type->shape.items[1]; }

/* An interned node that the matmuls which can be combined have in common; NULL for the rest. */
static const IrNode *sibling_key(GraphRewriter *rewriter, const IrBinding *binding) {
    IrContext *ctx = rewriter->ctx;
    const IrCall *call = graph_match(rewriter, binding, "R.matmul");
    const IrType *right = call ? right_operand(binding)->type : NULL;
    bool only_gains = ((const Combining *)rewriter->state)->only_gains;
    if (!call || right->rank != 2 || ir_int_or(right->shape.items[1], !only_gains) <= 0)
        return NULL;
    const IrType *column = ir_tensor_type(ctx, right->dtype, ir_list_slice(right->shape, 0, 1));
    return ir_array(ctx, IR_LIST(ctx, call->arguments.items[0], IR_NODE(column),
                                 IR_NODE(ir_scalar_type(ctx, ir_dtype(&call->node)))));
}

static void find_siblings(GraphRewriter *rewriter) {
    IrContext *ctx = rewriter->ctx;
    Combining *combining = rewriter->state;
    IR_EACH (IrScope, scope, ir_collect(ctx, &rewriter->function->node, IR_SCOPE)) {
        Map groups = {0};
        IR_EACH (IrBinding, binding, scope->bindings) {
            map_put(ctx->arena, &combining->written, binding->var, binding);
            IR_EACH (IrNode, operand, graph_operands(ctx, binding->value))
                map_put(ctx->arena, &combining->users, operand, binding);
            const IrNode *key = sibling_key(rewriter, binding);
            if (key && !map_has(&groups, key)) {
                map_put(ctx->arena, &groups, key, ARENA_NEW(ctx->arena, IrVector));
                map_put(ctx->arena, &combining->siblings, binding->var, map_get(&groups, key));
            }
            if (key)
                ir_push(ctx, map_get(&groups, key), &binding->node);
        }
    }
}

/* An operand of a later binding, computed now if need be; NULL if it cannot be yet. */
static const IrNode *fetch(GraphRewriter *rewriter, const IrNode *operand, int depth) {
    const Combining *combining = rewriter->state;
    if (graph_uses_only(rewriter->ctx, operand, &rewriter->visible))
        return operand;
    const IrBinding *source = map_get(&combining->written, operand);
    /* A matmul may be one of the siblings, which would then be computed twice. */
    if (!depth || !source || op_as_call(source->value, "R.matmul") ||
        !graph_match(rewriter, source, NULL) || source->value->type != operand->type)
        return NULL;
    const IrCall *call = ir_as_call(source->value);
    IrList arguments = call->arguments;
    for (int i = 0; i < arguments.count; i++) {
        const IrNode *argument = fetch(rewriter, arguments.items[i], depth - 1);
        if (!argument)
            return NULL;
        arguments = ir_list_with(rewriter->ctx, arguments, i, argument);
    }
    return graph_emit(rewriter, ir_name(operand), graph_call_again(rewriter->ctx, call, arguments));
}

/* Only work on weights may be repeated freely. */
static const IrNode *fetch_operand(GraphRewriter *rewriter, const IrNode *operand) {
    if (!((const Combining *)rewriter->state)->only_gains)
        return fetch(rewriter, operand, 1);
    operand = fetch(rewriter, operand, FETCH_DEPTH);
    return operand && graph_is_known_ahead(rewriter, operand) ? operand : NULL;
}

static const IrBinding *only_user(GraphRewriter *rewriter, const IrVar *var) {
    const Combining *combining = rewriter->state;
    return graph_has_one_use(rewriter, &var->node) ? map_get(&combining->users, var) : NULL;
}

static void take_bias(GraphRewriter *rewriter, Projection *projection) {
    const IrBinding *user = only_user(rewriter, projection->result);
    const IrCall *sum = user ? graph_match(rewriter, user, "R.add") : NULL;
    if (!sum || sum->node.type != projection->result->node.type)
        return;
    const IrNode *bias = sum->arguments.items[sum->arguments.items[0] == &projection->result->node];
    if (!ir_is_tensor(bias) || bias->type->rank != 1 ||
        bias->type->shape.items[0] != width_of(projection->weight))
        return;
    projection->bias = fetch_operand(rewriter, bias);
    projection->result = projection->bias ? user->var : projection->result;
}

/* Whether the matmul's kernel would do more work on its result while that is in registers. */
static bool has_epilogue(GraphRewriter *rewriter, const IrVar *result) {
    const Combining *combining = rewriter->state;
    const IrBinding *user = map_get(&combining->users, result);
    const IrCall *call = user ? ir_as_call(user->value) : NULL;
    return call && call->op && op_is_elementwise(call->op);
}

static Projections find_projections(GraphRewriter *rewriter, IrList siblings) {
    const Combining *combining = rewriter->state;
    Projections projections = {0};
    IR_EACH (IrBinding, sibling, siblings) {
        Projection projection = {.result = sibling->var,
                                 .weight = fetch_operand(rewriter, right_operand(sibling))};
        if (!projection.weight)
            continue;
        take_bias(rewriter, &projection);
        if (!combining->only_gains || !has_epilogue(rewriter, projection.result))
            VECTOR_PUSH(rewriter->ctx->arena, &projections, projection);
    }
    return projections;
}

static const IrNode *join(GraphRewriter *rewriter, IrVector tensors) {
    IrContext *ctx = rewriter->ctx;
    return graph_emit(rewriter, "joined",
                      op_call(ctx, "R.concat", IR_LIST(ctx, ir_tuple(ctx, ir_finish(tensors))),
                              IR_LIST(ctx, ir_entry(ctx, "axis", ir_int64(ctx, -1)))));
}

static const IrNode *add_biases(GraphRewriter *rewriter, const IrNode *product,
                                Projections projections) {
    IrContext *ctx = rewriter->ctx;
    bool has_bias = false;
    VECTOR_EACH (const Projection, projection, projections)
        has_bias |= projection->bias != NULL;
    if (!has_bias)
        return product;
    const IrNode *dtype = ir_string(ctx, dtype_name(ctx->arena, ir_dtype(product)));
    IrVector biases = {0};
    VECTOR_EACH (const Projection, projection, projections) {
        const IrNode *shape = ir_shape(ctx, IR_LIST(ctx, width_of(projection->weight)));
        ir_push(ctx, &biases,
                projection->bias ? projection->bias
                                 : GRAPH_EMIT_CALL(rewriter, "zeros", "R.zeros", shape, dtype));
    }
    return GRAPH_EMIT_CALL(rewriter, "biased", "R.add", product, join(rewriter, biases));
}

static const IrNode *last_axis_slice(IrContext *ctx, const IrNode *tensor, const IrNode *begin,
                                     const IrNode *end) {
    IrList arguments = IR_LIST(ctx, tensor);
    IR_EACH (IrNode, number, IR_LIST(ctx, ir_int64(ctx, tensor->type->rank - 1), begin, end))
        arguments = ir_list_append(ctx, arguments, ir_array(ctx, IR_LIST(ctx, number)));
    bool is_symbolic = !ir_as_int(begin) || !ir_as_int(ir_list_last(tensor->type->shape));
    return op_call(ctx, "R.strided_slice", arguments,
                   is_symbolic ? IR_LIST(ctx, ir_entry(ctx, "assume_inbound", ir_bool(ctx, true)))
                               : IR_EMPTY);
}

static void combine_siblings(GraphRewriter *rewriter, const IrCall *first, IrList siblings) {
    IrContext *ctx = rewriter->ctx;
    Combining *combining = rewriter->state;
    Projections projections = find_projections(rewriter, siblings);
    if (projections.count < 2 || (combining->only_gains && projections.count > MOST_GAINFUL_PARTS))
        return;
    IrVector weights = {0};
    VECTOR_EACH (const Projection, projection, projections)
        ir_push(ctx, &weights, projection->weight);
    IrList arguments = ir_list_with(ctx, first->arguments, 1, join(rewriter, weights));
    const IrNode *product =
        graph_emit(rewriter, "product", graph_call_again(ctx, first, arguments));
    product = add_biases(rewriter, product, projections);
    const IrNode *begin = ir_int64(ctx, 0);
    VECTOR_EACH (const Projection, projection, projections) {
        const IrNode *end = ir_add(ctx, begin, width_of(projection->weight));
        map_put(ctx->arena, &combining->parts, projection->result,
                last_axis_slice(ctx, product, begin, end));
        begin = end;
    }
}

static const IrNode *combine(GraphRewriter *rewriter, const IrBinding *binding) {
    const Combining *combining = rewriter->state;
    const IrVector *siblings = map_get(&combining->siblings, binding->var);
    if (siblings && siblings->count > 1)
        combine_siblings(rewriter, ir_as_call(binding->value), ir_finish(*siblings));
    return map_get(&combining->parts, binding->var);
}

static const IrModule *combine_parallel_matmuls(const PassContext *pass, const IrModule *module) {
    Combining combining = {.only_gains = ir_int_attribute(pass->options, "only_gains", false)};
    return graph_rewrite(
        pass, module, (GraphRules){.rule = combine, .prepare = find_siblings, .state = &combining});
}

const PassInfo pass_combine_parallel_matmul = {
    .name = "CombineParallelMatmul",
    .summary = "Makes one matmul of those that share their left operand.",
    .options = "only_gains",
    .on_module = combine_parallel_matmuls,
};
