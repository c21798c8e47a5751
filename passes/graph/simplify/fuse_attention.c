/* Turns attention that is written out into the one operator, which runs head by head in the cache:
 *     R.matmul(R.nn.softmax(R.matmul(q, k) * scale + bias), v)
 *  => R.permute_dims(R.nn.attention_bias(q', k', v', bias, scale=scale))
 * where q', k' and v' are permuted, which usually undoes the permutations that made them.
 *
 * Any of the scores, q and k may be scaled. An R.where may mask the scores instead of the bias, and
 * another may zero the rows that are all masked, or NaN; those two need R.nn.masked_attention.
 * Reshapes of the batch axes may stand anywhere. Scaling and dividing at other places changes
 * roundings. */
#include <math.h>

#include "ir/attribute.h"
#include "passes/graph/operators.h"

enum { MATRIX_RANK = 2 };

typedef struct {
    GraphRewriter *rewriter;
    Map inner; /* The variables between the two products, which the operator makes needless. */
    const IrCall *product;
    double scale;
    const IrNode *bias;       /* Or the condition of the R.where that masks; or NULL. */
    const IrNode *fill;       /* The literal that replaces masked scores; NULL for a plain bias. */
    bool is_condition_hiding; /* The condition holds for the scores that are replaced. */
    bool zeroes_rows, zeroes_nan;
    IrList batch; /* The leading extents of the scores, where the bias meets them. */
} Attention;

static IrList batch_of(const IrNode *tensor) {
    return ir_list_slice(tensor->type->shape, 0, tensor->type->rank - MATRIX_RANK);
}

static IrList matrix_of(const IrNode *tensor) {
    return ir_list_slice(tensor->type->shape, tensor->type->rank - MATRIX_RANK, tensor->type->rank);
}

/* The producer of `value` if it calls `op`. The match is then taken to include it. */
static const IrCall *take(Attention *attention, const IrNode *value, const char *op) {
    const IrCall *call = graph_producer(attention->rewriter, value, op);
    if (call)
        map_add(attention->rewriter->ctx->arena, &attention->inner, value);
    return call;
}

/* The operand of a reshape that only regroups the batch axes of `tensor`; or NULL. */
static const IrNode *before_regrouping(GraphRewriter *rewriter, const IrNode *tensor) {
    IrContext *ctx = rewriter->ctx;
    const IrNode *source = graph_reshaped_operand(ctx, graph_producer(rewriter, tensor, NULL));
    if (!source || source->type->rank < MATRIX_RANK || tensor->type->rank < MATRIX_RANK ||
        !graph_shapes_agree(ctx, matrix_of(source), matrix_of(tensor)))
        return NULL;
    return graph_shapes_agree(ctx, IR_LIST(ctx, ir_product(ctx, batch_of(source))),
                              IR_LIST(ctx, ir_product(ctx, batch_of(tensor))))
               ? source
               : NULL;
}

static const IrNode *take_regroupings(Attention *attention, const IrNode *tensor) {
    for (const IrNode *source; (source = before_regrouping(attention->rewriter, tensor));
         tensor = source)
        take(attention, tensor, NULL);
    return tensor;
}

/* The literal that is every element of `value`, or NULL. */
static const IrFloat *uniform_value(GraphRewriter *rewriter, const IrNode *value) {
    IrContext *ctx = rewriter->ctx;
    const IrNode *call = IR_NODE(graph_producer(rewriter, value, NULL));
    if (!dtype_is_float(ir_dtype(value)))
        return NULL;
    if (OP_IS_ANY(call, "R.zeros", "R.zeros_like"))
        return ir_as_float(ir_float(ctx, ir_dtype(value), 0));
    if (OP_IS_ANY(call, "R.full", "R.full_like")) {
        const IrFloat *given = uniform_value(rewriter, ir_as_call(call)->arguments.items[1]);
        return given ? ir_as_float(ir_float(ctx, ir_dtype(value), given->value)) : NULL;
    }
    return ir_as_float(ir_is_scalar(value) ? value : ir_constant_literal(ctx, value));
}

static bool has_type_of(GraphRewriter *rewriter, const IrNode *operand, const IrCall *call) {
    return graph_types_agree(rewriter->ctx, operand->type, call->node.type);
}

/* If `tensor` is another one times a literal, returns that one and multiplies `scale`. */
static const IrNode *before_scaling(GraphRewriter *rewriter, const IrNode *tensor, double *scale) {
    const IrCall *product = graph_producer(rewriter, tensor, "R.multiply");
    const IrCall *call = product ? product : graph_producer(rewriter, tensor, "R.divide");
    for (int side = 0; call && side < (product ? 2 : 1); side++) {
        const IrFloat *literal = uniform_value(rewriter, call->arguments.items[1 - side]);
        if (literal && has_type_of(rewriter, call->arguments.items[side], call)) {
            *scale *= product ? literal->value : 1 / literal->value;
            return call->arguments.items[side];
        }
    }
    return NULL;
}

static const IrNode *without_scales(Attention *attention, const IrNode *tensor, bool is_inner) {
    for (;;) {
        const IrNode *source = before_regrouping(attention->rewriter, tensor);
        source = source ? source : before_scaling(attention->rewriter, tensor, &attention->scale);
        if (!source)
            return tensor;
        if (is_inner)
            take(attention, tensor, NULL);
        tensor = source;
    }
}

/* Whether both operands of a matrix product have all of its batch axes. */
static bool is_batched(IrContext *ctx, const IrCall *product) {
    IR_EACH (IrNode, operand, product->arguments)
        if (operand->type->rank < MATRIX_RANK || operand->type->rank != product->node.type->rank ||
            !dtype_equal(ir_dtype(operand), ir_dtype(&product->node)) ||
            !graph_shapes_agree(ctx, batch_of(operand), batch_of(&product->node)))
            return false;
    return true;
}

static bool match_product(Attention *attention, const IrNode *scores) {
    attention->scale = 1;
    attention->product = take(attention, without_scales(attention, scores, true), "R.matmul");
    return attention->product && is_batched(attention->rewriter->ctx, attention->product);
}

/* The operand of an R.where that is the whole result, where the other is uniform; or else 0. */
static int kept_operand(Attention *attention, const IrCall *where, const IrFloat **other) {
    GraphRewriter *rewriter = attention->rewriter;
    for (int kept = 1; where && kept <= 2; kept++) {
        const IrNode *rest = where->arguments.items[3 - kept];
        *other = uniform_value(rewriter, rest);
        if (*other && has_type_of(rewriter, where->arguments.items[kept], where)) {
            /* R.full_like uses the tensor whose shape it has. */
            if (graph_has_one_use(rewriter, rest))
                take(attention, rest, NULL);
            return kept;
        }
    }
    return 0;
}

static bool match_scores(Attention *attention, const IrNode *scores) {
    const IrFloat *fill;
    const IrCall *where = take(attention, scores, "R.where");
    int kept = kept_operand(attention, where, &fill);
    if (kept) {
        attention->bias = where->arguments.items[0];
        attention->fill = ir_float(attention->rewriter->ctx, DTYPE_FLOAT64, fill->value);
        attention->is_condition_hiding = kept == 2;
        return dtype_is_bool(ir_dtype(attention->bias)) &&
               match_product(attention, where->arguments.items[kept]);
    }
    const IrCall *sum = take(attention, scores, "R.add");
    for (int side = 0; sum && side < 2; side++) {
        const IrNode *term = sum->arguments.items[side];
        Attention trial = {.rewriter = attention->rewriter};
        if (has_type_of(attention->rewriter, term, sum) && match_product(&trial, term)) {
            attention->bias = sum->arguments.items[1 - side];
            return match_product(attention, term);
        }
    }
    return match_product(attention, scores);
}

static bool runs_along_rows(const IrCall *call) {
    const IrNode *axis = ir_attribute(call->attributes, "axis");
    if (ir_as_array(axis) && ir_as_array(axis)->items.count == 1)
        axis = ir_as_array(axis)->items.items[0];
    return ir_is_int(axis, -1) || ir_is_int(axis, call->arguments.items[0]->type->rank - 1);
}

/* Whether `test` says of each row that all its scores are -inf or, if negated, that not all are.
 * It is a comparison and one reduction, among casts and negations. */
static bool tests_rows(Attention *attention, const IrNode *test, bool is_negated,
                       const IrNode *scores) {
    for (int reductions = 0;;) {
        const IrCall *call = take(attention, test, NULL);
        const IrNode *value = IR_NODE(call);
        if (op_as_call(value, is_negated ? "R.not_equal" : "R.equal")) {
            const IrFloat *bound = uniform_value(attention->rewriter, call->arguments.items[1]);
            return reductions == 1 && bound && bound->value == -INFINITY &&
                   call->arguments.items[0] == scores &&
                   graph_shapes_agree(attention->rewriter->ctx, value->type->shape,
                                      scores->type->shape);
        }
        if (op_as_call(value, "R.logical_not"))
            is_negated = !is_negated;
        else if (op_as_call(value, is_negated ? "R.max" : "R.min") && runs_along_rows(call) &&
                 ir_int_attribute(call->attributes, "keepdims", 0))
            reductions++;
        else if (!op_as_call(value, "R.astype"))
            return false;
        test = call->arguments.items[0];
    }
}

static bool match_weights(Attention *attention, const IrNode *weights) {
    weights = take_regroupings(attention, weights);
    const IrFloat *zero;
    const IrCall *guard = take(attention, weights, "R.where");
    int kept = kept_operand(attention, guard, &zero);
    const IrCall *softmax =
        take(attention, kept ? guard->arguments.items[kept] : weights, "R.nn.softmax");
    if (!softmax || !runs_along_rows(softmax))
        return false;
    const IrNode *scores = softmax->arguments.items[0];
    const IrCall *test = kept == 2 ? take(attention, guard->arguments.items[0], "R.isnan") : NULL;
    attention->zeroes_nan = test && test->arguments.items[0] == guard->arguments.items[kept];
    attention->zeroes_rows = kept != 0;
    if (kept && (zero->value != 0 ||
                 !(attention->zeroes_nan ||
                   tests_rows(attention, guard->arguments.items[0], kept == 1, scores))))
        return false;
    const IrNode *biased = take_regroupings(attention, scores);
    if (!match_scores(attention, biased))
        return false;
    attention->batch = batch_of(attention->bias ? biased : scores);
    return true;
}

/* Whether nothing but `last` needs what the match computes. Otherwise it would be done twice. */
static bool is_closed(const Attention *attention, const IrCall *last) {
    GraphRewriter *rewriter = attention->rewriter;
    Map uses = graph_count_uses(rewriter->ctx, &last->node);
    for (int i = 0; i < attention->inner.count; i++)
        graph_add_uses(rewriter->ctx, &uses,
                       graph_resolve(rewriter, attention->inner.items[i].key));
    for (int i = 0; i < attention->inner.count; i++) {
        const IrNode *var = attention->inner.items[i].key;
        if (map_get_int(&rewriter->uses, var) > map_get_int(&uses, var))
            return false;
    }
    return true;
}

/* The operator has two batch axes, of which the second counts heads. Merges any more into the
 * first, which a bias allows only if it has all of those or none. */
static bool merge_batch_axes(Attention *attention) {
    IrContext *ctx = attention->rewriter->ctx;
    IrList batch = attention->batch;
    if (batch.count <= 2)
        return true;
    IrList outer = ir_list_slice(batch, 0, batch.count - 1);
    attention->batch = IR_LIST(ctx, ir_product(ctx, outer), ir_list_last(batch));
    IrList shape = attention->bias ? attention->bias->type->shape : IR_EMPTY;
    int merged = shape.count - MATRIX_RANK - 1;
    if (merged <= 0)
        return true;
    const IrNode *extent = ir_product(ctx, ir_list_slice(shape, 0, merged));
    if (!ir_is_int(extent, 1) && !graph_shapes_agree(ctx, ir_list_slice(shape, 0, merged), outer))
        return false;
    shape = ir_list_insert(ctx, ir_list_slice(shape, merged, shape.count), 0, extent);
    attention->bias = graph_atom(attention->rewriter, "bias",
                                 graph_reshape(attention->rewriter, attention->bias, shape));
    return true;
}

/* Exchanges `axis`, counted from the end, with the one before it. */
static const IrNode *swap_axes(GraphRewriter *rewriter, const char *name, const IrNode *tensor,
                               int axis) {
    IrVector axes = {0};
    int rank = tensor->type->rank, second = rank + axis;
    for (int i = 0; i < rank; i++)
        ir_push(rewriter->ctx, &axes,
                ir_int64(rewriter->ctx, i + (i == second - 1) - (i == second)));
    return graph_atom(rewriter, name, graph_permute(rewriter, tensor, ir_finish(axes)));
}

static const IrNode *reshaped(GraphRewriter *rewriter, const char *name, const IrNode *tensor,
                              IrList shape) {
    return graph_atom(rewriter, name, graph_reshape(rewriter, tensor, shape));
}

/* From (..., position, feature) to the operator's (batch, position, head, feature). */
static const IrNode *heads_inside(const Attention *attention, const char *name,
                                  const IrNode *tensor) {
    GraphRewriter *rewriter = attention->rewriter;
    IrContext *ctx = rewriter->ctx;
    tensor =
        reshaped(rewriter, name, tensor, ir_list_concat(ctx, attention->batch, matrix_of(tensor)));
    tensor = swap_axes(rewriter, name, tensor, -2);
    IrList shape = tensor->type->shape;
    if (shape.count == MATRIX_RANK + 1)
        shape = ir_list_insert(ctx, shape, 0, ir_int64(ctx, 1));
    return reshaped(rewriter, name, tensor, shape);
}

/* The reverse, to the shape of `like`. */
static const IrNode *heads_outside(const Attention *attention, const IrNode *tensor,
                                   const IrNode *like) {
    GraphRewriter *rewriter = attention->rewriter;
    if (attention->batch.count == 1)
        tensor = reshaped(rewriter, "attended", tensor, ir_list_slice(tensor->type->shape, 1, 4));
    tensor = swap_axes(rewriter, "attended", tensor, -2);
    return graph_reshape(rewriter, tensor, like->type->shape);
}

static const IrNode *call_operator(const Attention *attention, IrList operands) {
    GraphRewriter *rewriter = attention->rewriter;
    IrContext *ctx = rewriter->ctx;
    if (attention->bias)
        operands = ir_list_append(
            ctx, operands,
            attention->is_condition_hiding
                ? GRAPH_EMIT_CALL(rewriter, "visible", "R.logical_not", attention->bias)
                : attention->bias);
    IrList keywords =
        IR_LIST(ctx, ir_entry(ctx, "scale", ir_float(ctx, DTYPE_FLOAT64, attention->scale)));
    if (!attention->fill && !attention->zeroes_rows)
        return op_call(ctx, "R.nn.attention", operands, keywords);
    keywords = ir_with_attribute(ctx, keywords, "fill", attention->fill);
    keywords =
        ir_with_attribute(ctx, keywords, "zero_masked_rows", ir_bool(ctx, attention->zeroes_rows));
    keywords =
        ir_with_attribute(ctx, keywords, "zero_nan_rows", ir_bool(ctx, attention->zeroes_nan));
    return op_call(ctx, "R.nn.masked_attention", operands, keywords);
}

static bool is_empty(const IrNode *tensor) {
    IR_EACH (IrNode, extent, tensor->type->shape)
        if (ir_is_int(extent, 0))
            return true;
    return false;
}

/* The operator keeps its scores in float32. Only tensor cores make that worth a change to the
 * rounding of 16-bit floats. */
static bool gains(const GraphRewriter *rewriter, DType dtype) {
    const Target *target = rewriter->pass->target;
    return graph_is_wide_float(dtype) ||
           (target && target->gpu && target_gpu_multiply(target->gpu, dtype, dtype, DTYPE_FLOAT32));
}

static const IrNode *fuse(GraphRewriter *rewriter, const IrBinding *binding) {
    IrContext *ctx = rewriter->ctx;
    const IrCall *last = graph_match(rewriter, binding, "R.matmul");
    Attention attention = {.rewriter = rewriter};
    if (!last || !gains(rewriter, ir_dtype(&last->node)) || !is_batched(ctx, last) ||
        !match_weights(&attention, last->arguments.items[0]) || !is_closed(&attention, last) ||
        !graph_may_change_rounding(rewriter))
        return NULL;
    const IrNode *query = attention.product->arguments.items[0];
    const IrNode *key = attention.product->arguments.items[1];
    /* The operator scales the query by a factor below 1, and the scores by any other. Its terms
     * are then no larger than the written ones, unless the written scores are scaled up. */
    if (fabs(attention.scale) <= 1) {
        query = without_scales(&attention, query, false);
        key = without_scales(&attention, key, false);
    }
    const IrNode *value = last->arguments.items[1];
    /* A product with a weight is faster alone, where the weight is packed ahead of time. */
    if (graph_is_known_ahead(rewriter, key) || graph_is_known_ahead(rewriter, value) ||
        is_empty(query) || is_empty(key) || is_empty(value) ||
        (attention.bias && !ir_is_tensor(attention.bias)) || !isnormal((float)attention.scale) ||
        !merge_batch_axes(&attention))
        return NULL;
    /* Permutations cancel only at their own rank, and fuse only at the operator's. */
    int least_rank = graph_producer(rewriter, query, "R.permute_dims") ? 1 : 2;
    while (attention.batch.count < least_rank)
        attention.batch = ir_list_insert(ctx, attention.batch, 0, ir_int64(ctx, 1));
    query = heads_inside(&attention, "query", query);
    key = heads_inside(&attention, "key", swap_axes(rewriter, "key", key, -1));
    value = heads_inside(&attention, "value", value);
    const IrNode *call = call_operator(&attention, IR_LIST(ctx, query, key, value));
    return heads_outside(&attention, graph_emit(rewriter, "attention", call), &last->node);
}

static const IrModule *run(const PassContext *pass, const IrModule *module) {
    return graph_rewrite(pass, module, (GraphRules){.rule = fuse});
}

const PassInfo pass_fuse_attention = {
    .name = "FuseAttention",
    .summary = "Turns a softmax between two matrix products into one attention operator.",
    .on_module = run,
};
