/* Spells out batch normalisation that uses its stored statistics:
 *     R.nn.batch_norm(x, gamma, beta, mean, variance, training=False)
 *     =>    ((x - mean) * R.rsqrt(variance + epsilon) * gamma + beta, mean, variance)
 * These are the operator's own steps, in float32 for narrow floats, so no result changes. */
#include "ir/attribute.h"
#include "passes/graph/operators.h"

enum { DATA, GAMMA, BETA, MEAN, VARIANCE };

static const IrNode *convert(GraphRewriter *rewriter, const IrNode *tensor, DType dtype) {
    IrContext *ctx = rewriter->ctx;
    if (dtype_equal(ir_dtype(tensor), dtype))
        return tensor;
    return GRAPH_EMIT_CALL(rewriter, "converted", "R.astype", tensor,
                           ir_string(ctx, dtype_name(ctx->arena, dtype)));
}

/* Applies `op` to `data` and a vector that lies along the call's axis. */
static const IrNode *per_channel(GraphRewriter *rewriter, const IrCall *call, const char *op,
                                 const IrNode *data, const IrNode *vector) {
    int rank = data->type->rank, axis = (int)ir_int_attribute(call->attributes, "axis", 1);
    vector = convert(rewriter, vector, ir_dtype(data));
    vector = graph_along_axis(rewriter, vector, axis < 0 ? axis + rank : axis, rank);
    return GRAPH_EMIT_CALL(rewriter, "normal", op, data, graph_atom(rewriter, "channels", vector));
}

static const IrNode *decompose(GraphRewriter *rewriter, const IrBinding *binding) {
    IrContext *ctx = rewriter->ctx;
    const IrCall *call = graph_match(rewriter, binding, "R.nn.batch_norm");
    if (!call || ir_int_attribute(call->attributes, "training", true))
        return NULL;
    const IrNode *const *operands = call->arguments.items;
    DType given = ir_dtype(operands[DATA]);
    if (!dtype_is_float(given) || graph_element_count(operands[DATA]->type) == 0)
        return NULL;
    DType dtype = graph_is_wide_float(given) ? given : DTYPE_FLOAT32;
    const IrNode *epsilon =
        ir_scalar_constant(ctx, ir_cast(ctx, dtype, ir_attribute(call->attributes, "epsilon")));

    const IrNode *variance = convert(rewriter, operands[VARIANCE], dtype);
    variance = GRAPH_EMIT_CALL(rewriter, "variance", "R.add", variance, epsilon);
    const IrNode *inverse = GRAPH_EMIT_CALL(rewriter, "inverse_deviation", "R.rsqrt", variance);

    const IrNode *normal = convert(rewriter, operands[DATA], dtype);
    normal = per_channel(rewriter, call, "R.subtract", normal, operands[MEAN]);
    normal = per_channel(rewriter, call, "R.multiply", normal, inverse);
    if (ir_int_attribute(call->attributes, "scale", true))
        normal = per_channel(rewriter, call, "R.multiply", normal, operands[GAMMA]);
    if (ir_int_attribute(call->attributes, "center", true))
        normal = per_channel(rewriter, call, "R.add", normal, operands[BETA]);
    return ir_tuple(
        ctx, IR_LIST(ctx, convert(rewriter, normal, given), operands[MEAN], operands[VARIANCE]));
}

static const IrModule *decompose_for_inference(const PassContext *pass, const IrModule *module) {
    return graph_rewrite(pass, module, (GraphRules){.rule = decompose});
}

const PassInfo pass_decompose_ops_for_inference = {
    .name = "DecomposeOpsForInference",
    .summary = "Spells out batch normalisation as arithmetic on its stored statistics.",
    .on_module = decompose_for_inference,
};
