/* Makes one matmul of those that share their left operand:
 *     q = R.matmul(x, wq)          all = R.split(R.matmul(x, R.concat((wq, wk), axis=1)), ...)
 *     k = R.matmul(x, wk)    =>    q = all[0]; k = all[1]
 * The right operands must be matrices of constant width that are at hand by the first matmul, or
 * one call away. Whatever follows, such as a bias, stays with its own part. */
#include "ir/attribute.h"
#include "ir/walk.h"
#include "passes/graph/operators.h"
#include "passes/graph/weights.h"

typedef struct {
    Map siblings; /* The variable of a first matmul to an IrVector of the bindings like it. */
    Map written;  /* Variable to its binding, as the pass found it. */
    Map parts;    /* The variable of a matmul to the field that replaces it. */
} Combining;

static const IrNode *right_operand(const IrBinding *matmul) {
    return ir_as_call(matmul->value)->arguments.items[1];
}

/* An interned node that the matmuls which can be combined have in common; NULL for the rest. */
static const IrNode *sibling_key(GraphRewriter *rewriter, const IrBinding *binding) {
    IrContext *ctx = rewriter->ctx;
    const IrCall *call = graph_match(rewriter, binding, "R.matmul");
    const IrType *right = call ? right_operand(binding)->type : NULL;
    if (!call || right->rank != 2 || ir_int_or(right->shape.items[1], 0) <= 0)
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

/* The right operand of a later matmul, computed now if need be; NULL if it cannot be yet. */
static const IrNode *fetch_right_operand(GraphRewriter *rewriter, const IrBinding *matmul) {
    const Combining *combining = rewriter->state;
    const IrNode *operand = right_operand(matmul);
    if (graph_uses_only(rewriter->ctx, operand, &rewriter->visible))
        return operand;
    const IrBinding *source = map_get(&combining->written, operand);
    /* A matmul may be one of the siblings, which would then be computed twice. */
    if (!source || op_as_call(source->value, "R.matmul") || !graph_match(rewriter, source, NULL) ||
        source->value->type != operand->type ||
        !graph_uses_only(rewriter->ctx, source->value, &rewriter->visible))
        return NULL;
    const IrCall *call = ir_as_call(source->value);
    return graph_emit(rewriter, ir_name(operand),
                      graph_call_again(rewriter->ctx, call, call->arguments));
}

static const IrNode *along_last_axis(IrContext *ctx, const char *op, IrList arguments) {
    return op_call(ctx, op, arguments, IR_LIST(ctx, ir_entry(ctx, "axis", ir_int64(ctx, -1))));
}

static void combine_siblings(GraphRewriter *rewriter, const IrCall *first, IrList siblings) {
    IrContext *ctx = rewriter->ctx;
    IrVector vars = {0}, operands = {0}, starts = {0};
    int64_t width = 0;
    IR_EACH (IrBinding, sibling, siblings) {
        const IrNode *operand = fetch_right_operand(rewriter, sibling);
        if (!operand)
            continue;
        if (width)
            ir_push(ctx, &starts, ir_int64(ctx, width));
        width += ir_as_int(operand->type->shape.items[1])->value;
        ir_push(ctx, &vars, &sibling->var->node);
        ir_push(ctx, &operands, operand);
    }
    if (vars.count < 2)
        return;
    const IrNode *joined = graph_emit(
        rewriter, "joined",
        along_last_axis(ctx, "R.concat", IR_LIST(ctx, ir_tuple(ctx, ir_finish(operands)))));
    const IrNode *product =
        graph_emit(rewriter, "product",
                   graph_call_again(ctx, first, ir_list_with(ctx, first->arguments, 1, joined)));
    const IrNode *parts = graph_emit(
        rewriter, "parts",
        along_last_axis(ctx, "R.split", IR_LIST(ctx, product, ir_array(ctx, ir_finish(starts)))));
    Combining *combining = rewriter->state;
    for (int i = 0; i < vars.count; i++)
        map_put(ctx->arena, &combining->parts, vars.items[i], ir_field(ctx, parts, i));
}

static const IrNode *combine(GraphRewriter *rewriter, const IrBinding *binding) {
    const Combining *combining = rewriter->state;
    const IrVector *siblings = map_get(&combining->siblings, binding->var);
    if (siblings && siblings->count > 1)
        combine_siblings(rewriter, ir_as_call(binding->value), ir_finish(*siblings));
    return map_get(&combining->parts, binding->var);
}

static const IrModule *combine_parallel_matmuls(const PassContext *pass, const IrModule *module) {
    return graph_rewrite(pass, module,
                         (GraphRules){.rule = combine,
                                      .prepare = find_siblings,
                                      .state = ARENA_NEW(pass->ctx->arena, Combining)});
}

const PassInfo pass_combine_parallel_matmul = {
    .name = "CombineParallelMatmul",
    .summary = "Makes one matmul of those that share their left operand.",
    .on_module = combine_parallel_matmuls,
};
