/* Makes the scales after a convolution or a matmul cheaper, where no value of a weight can make
 * that overflow:
 *     (matmul(x, w) + bias) * 0.125     =>    matmul(x, w * 0.125) + bias * 0.125
 *     (conv(x, w) - mean) / sqrt(v)     =>    (conv(x, w) - mean) * (1 / sqrt(v))
 * The new arithmetic is on values that are known ahead of the calls, so LiftTransformParams or
 * FoldConstant takes it away.
 *
 * Any other scale may be zero, tiny, huge or infinite, and would make NaN inside the sum. It stays
 * as written, as do all additions, and costs little in the contraction's epilogue. */
#include <math.h>

#include "passes/graph/operators.h"

/* A smaller factor could make weights subnormal that are far from it. */
static const double SMALLEST_FOLDED_SCALE = 0x1p-16;

/* The call that gives `value`, if it multiplies an input by weights and sums in their dtype. */
static const IrCall *as_contraction(GraphRewriter *rewriter, const IrNode *value) {
    const IrCall *call = graph_producer(rewriter, value, NULL);
    if (!OP_IS_ANY(IR_NODE(call), "R.matmul", "R.nn.conv1d", "R.nn.conv2d", "R.nn.conv3d",
                   "R.nn.conv1d_transpose", "R.nn.conv2d_transpose", "R.nn.conv3d_transpose"))
        return NULL;
    const IrNode *weight = call->arguments.items[1];
    bool applies = graph_is_wide_float(ir_dtype(weight)) &&
                   dtype_equal(ir_dtype(weight), ir_dtype(value)) &&
                   graph_is_known_ahead(rewriter, weight) &&
                   !graph_is_known_ahead(rewriter, call->arguments.items[0]);
    return applies ? call : NULL;
}

/* Which operand of `call` is not known ahead, if the other is a tensor that is; or else -1. */
static int varying_side(GraphRewriter *rewriter, const IrCall *call) {
    for (int side = 0; side < 2; side++) {
        const IrNode *other = call->arguments.items[1 - side];
        if (ir_is_tensor(other) && graph_is_known_ahead(rewriter, other) &&
            !graph_is_known_ahead(rewriter, call->arguments.items[side]))
            return side;
    }
    return -1;
}

/* The call with `factor` applied to one of its operands. */
static const IrNode *with_scaled(GraphRewriter *rewriter, const IrCall *call, IrList arguments,
                                 int position, const IrNode *factor) {
    IrContext *ctx = rewriter->ctx;
    const IrNode *operand = arguments.items[position];
    const char *name =
        arena_format(ctx->arena, "%s_scaled", ir_as_var(operand) ? ir_name(operand) : "weight");
    const IrNode *scaled = GRAPH_EMIT_CALL(rewriter, name, "R.multiply", operand, factor);
    return graph_call_again(ctx, call, ir_list_with(ctx, arguments, position, scaled));
}

static const IrNode *scale_weights(GraphRewriter *rewriter, const IrNode *value,
                                   const IrNode *factor) {
    const IrCall *call = as_contraction(rewriter, value);
    if (!call || !graph_has_one_use(rewriter, value))
        return NULL;
    return with_scaled(rewriter, call, call->arguments, 1, factor);
}

static const IrNode *scale_weights_and_shift(GraphRewriter *rewriter, const IrNode *value,
                                             const IrNode *factor) {
    const IrCall *sum = graph_producer(rewriter, value, NULL);
    if (!OP_IS_ANY(IR_NODE(sum), "R.add", "R.subtract"))
        return scale_weights(rewriter, value, factor);
    int side = varying_side(rewriter, sum);
    const IrNode *product = side >= 0 && graph_has_one_use(rewriter, value)
                                ? scale_weights(rewriter, sum->arguments.items[side], factor)
                                : NULL;
    if (!product)
        return NULL;
    product = graph_emit(rewriter, ir_name(sum->arguments.items[side]), product);
    return with_scaled(rewriter, sum, ir_list_with(rewriter->ctx, sum->arguments, side, product),
                       1 - side, factor);
}

/* A power of two changes no rounding, and one below 1 cannot overflow. */
static const IrNode *fold_product(GraphRewriter *rewriter, const IrCall *call) {
    int side = varying_side(rewriter, call);
    const IrNode *factor = side < 0 ? NULL : call->arguments.items[1 - side];
    const IrFloat *literal =
        factor ? ir_as_float(ir_constant_literal(rewriter->ctx, factor)) : NULL;
    if (!literal || !graph_is_power_of_two(literal->value) || literal->value > 1 ||
        literal->value < SMALLEST_FOLDED_SCALE)
        return NULL;
    return scale_weights_and_shift(rewriter, call->arguments.items[side], factor);
}

/* Whether `value` is a contraction after at most `steps` steps of arithmetic with weights. */
static bool follows_contraction(GraphRewriter *rewriter, const IrNode *value, int steps) {
    const IrCall *call = graph_producer(rewriter, value, NULL);
    if (!OP_IS_ANY(IR_NODE(call), "R.add", "R.subtract", "R.multiply"))
        return as_contraction(rewriter, value) != NULL;
    int side = varying_side(rewriter, call);
    return steps && side >= 0 &&
           follows_contraction(rewriter, call->arguments.items[side], steps - 1);
}

/* A square root has half of its operand's exponent, so its reciprocal is a normal number unless it
 * is zero or infinite. The product then gives what the quotient gives, but for a rounding. */
static const IrNode *fold_quotient(GraphRewriter *rewriter, const IrCall *call) {
    enum { MOST_STEPS = 3 }; /* A bias, a mean and a scale. */
    IrContext *ctx = rewriter->ctx;
    const IrNode *dividend = call->arguments.items[0], *divisor = call->arguments.items[1];
    const IrNode *root = graph_reshaped_operand(ctx, graph_producer(rewriter, divisor, NULL));
    if (!graph_producer(rewriter, root ? root : divisor, "R.sqrt") ||
        varying_side(rewriter, call) != 0 || !follows_contraction(rewriter, dividend, MOST_STEPS) ||
        !graph_may_change_rounding(rewriter))
        return NULL;
    const IrNode *reciprocal = GRAPH_EMIT_CALL(rewriter, "reciprocal", "R.divide",
                                               graph_number(ctx, ir_dtype(divisor), 1), divisor);
    return op_call(ctx, "R.multiply", IR_LIST(ctx, dividend, reciprocal), IR_EMPTY);
}

static const IrNode *fold(GraphRewriter *rewriter, const IrBinding *binding) {
    const IrCall *product = graph_match(rewriter, binding, "R.multiply");
    const IrCall *quotient = graph_match(rewriter, binding, "R.divide");
    if (product)
        return fold_product(rewriter, product);
    return quotient ? fold_quotient(rewriter, quotient) : NULL;
}

static const IrModule *fold_scale_and_shift(const PassContext *pass, const IrModule *module) {
    return pass->strict_float ? module : graph_rewrite(pass, module, (GraphRules){.rule = fold});
}

const PassInfo pass_fold_scale_and_shift = {
    .name = "FoldScaleAndShift",
    .aliases = "FoldBatchnormToConv2D",
    .summary =
        "Moves the work of scaling a convolution or matmul to its weights, where that is safe.",
    .on_module = fold_scale_and_shift,
};
