/* Regroups a product of three matrices where that takes fewer multiplications:
 *     R.matmul(R.matmul(a, b), c)    <=>    R.matmul(a, R.matmul(b, c))
 * A product of weights is free, since it can be computed ahead of the calls. No pipeline runs this
 * pass, since the product that it forms may overflow where the written one does not. */
#include "passes/graph/operators.h"
#include "passes/stage/sizes.h"

typedef struct {
    IrList shape;
    bool is_known_ahead;
    double cost;
} Factor;

static Factor factor(GraphRewriter *rewriter, const IrNode *matrix) {
    return (Factor){matrix->type->shape, graph_is_known_ahead(rewriter, matrix), 0};
}

static const IrNode *dimension_from_end(IrContext *ctx, IrList shape, int index) {
    return index < shape.count ? shape.items[shape.count - 1 - index] : ir_int64(ctx, 1);
}

/* The cost is negative if the batch dimensions are not sure to broadcast. */
static Factor multiply(IrContext *ctx, Factor left, Factor right) {
    Factor product = {.is_known_ahead = left.is_known_ahead && right.is_known_ahead};
    double work = size_estimate(ctx, IR_LIST(ctx, ir_list_last(left.shape)));
    bool is_valid = left.cost >= 0 && right.cost >= 0;
    for (int i = 0; i < left.shape.count || i < right.shape.count; i++) {
        const IrNode *a = dimension_from_end(ctx, left.shape, i);
        const IrNode *b = dimension_from_end(ctx, right.shape, i);
        is_valid &= i < 2 || a == b || ir_is_int(a, 1) || ir_is_int(b, 1);
        const IrNode *dimension = i == 0 || (i > 1 && ir_is_int(a, 1)) ? b : a;
        product.shape = ir_list_insert(ctx, product.shape, 0, dimension);
        work *= size_estimate(ctx, IR_LIST(ctx, dimension));
    }
    product.cost = !is_valid ? -1 : product.is_known_ahead ? 0 : left.cost + right.cost + work;
    return product;
}

static bool is_plain_product(const IrCall *call) {
    DType dtype = ir_dtype(&call->node);
    IR_EACH (IrNode, operand, call->arguments)
        if (operand->type->rank < 2 || !dtype_equal(ir_dtype(operand), dtype))
            return false;
    return graph_is_wide_float(dtype);
}

/* Tries the product whose operand on `side` is itself one. */
static const IrNode *regroup(GraphRewriter *rewriter, const IrCall *outer, int side) {
    IrContext *ctx = rewriter->ctx;
    const IrNode *nested = outer->arguments.items[side];
    const IrCall *inner = graph_producer(rewriter, nested, "R.matmul");
    if (!inner || !is_plain_product(inner) || !graph_has_one_use(rewriter, nested))
        return NULL;
    const IrNode *const *matrices =
        ir_list_insert(ctx, inner->arguments, side ? 0 : 2, outer->arguments.items[1 - side]).items;
    Factor a = factor(rewriter, matrices[0]), b = factor(rewriter, matrices[1]),
           c = factor(rewriter, matrices[2]);
    double costs[] = {multiply(ctx, multiply(ctx, a, b), c).cost,
                      multiply(ctx, a, multiply(ctx, b, c)).cost};
    if (costs[1 - side] < 0 || costs[1 - side] >= costs[side] ||
        !graph_may_change_rounding(rewriter))
        return NULL;
    IrList pair = ir_list(ctx, matrices + 1 - side, 2);
    const IrNode *product =
        graph_emit(rewriter, ir_name(nested), graph_call_again(ctx, inner, pair));
    return graph_call_again(
        ctx, outer, side ? IR_LIST(ctx, product, matrices[2]) : IR_LIST(ctx, matrices[0], product));
}

static const IrNode *adjust(GraphRewriter *rewriter, const IrBinding *binding) {
    const IrCall *outer = graph_match(rewriter, binding, "R.matmul");
    if (!outer || !is_plain_product(outer))
        return NULL;
    const IrNode *regrouped = regroup(rewriter, outer, 0);
    return regrouped ? regrouped : regroup(rewriter, outer, 1);
}

static const IrModule *adjust_matmul_order(const PassContext *pass, const IrModule *module) {
    return graph_rewrite(pass, module, (GraphRules){.rule = adjust});
}

const PassInfo pass_adjust_matmul_order = {
    .name = "AdjustMatmulOrder",
    .summary = "Regroups a product of three matrices where that takes less work.",
    .on_module = adjust_matmul_order,
};
