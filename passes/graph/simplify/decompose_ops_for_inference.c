/* Spells out normalisations as arithmetic:
 *     R.nn.batch_norm(x, gamma, beta, mean, variance, training=False)
 *     =>    ((x - mean) * R.rsqrt(variance + epsilon) * gamma + beta, mean, variance)
 * These are the operator's own steps, in float32 for narrow floats, so no result changes. Norms
 * that take statistics of their input are faster as one operator, so `only_gains` leaves those. */
#include <string.h>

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

static DType working_dtype(const IrNode *data) {
    return graph_is_wide_float(ir_dtype(data)) ? ir_dtype(data) : DTYPE_FLOAT32;
}

static const IrNode *number(IrContext *ctx, const IrCall *call, const char *attribute) {
    DType dtype = working_dtype(call->arguments.items[DATA]);
    return ir_scalar_constant(ctx, ir_cast(ctx, dtype, ir_attribute(call->attributes, attribute)));
}

static const IrNode *inverse_deviation(GraphRewriter *rewriter, const IrCall *call,
                                       const IrNode *variance) {
    variance = convert(rewriter, variance, working_dtype(call->arguments.items[DATA]));
    variance = GRAPH_EMIT_CALL(rewriter, "variance", "R.add", variance,
                               number(rewriter->ctx, call, "epsilon"));
    return GRAPH_EMIT_CALL(rewriter, "inverse_deviation", "R.rsqrt", variance);
}

static const IrNode *statistic(GraphRewriter *rewriter, const char *op, const IrNode *data,
                               IrList axes, bool keeps_axes) {
    IrContext *ctx = rewriter->ctx;
    return GRAPH_EMIT_CALL(rewriter, op + strlen("R."), op, data, ir_array(ctx, axes),
                           ir_bool(ctx, keeps_axes));
}

static int channel_axis(const IrCall *call) {
    int axis = (int)ir_int_attribute(call->attributes, "axis", 1);
    return axis < 0 ? axis + call->arguments.items[DATA]->type->rank : axis;
}

/* Applies `op` to `data` and a vector that lies along the call's axis. */
static const IrNode *per_channel(GraphRewriter *rewriter, const IrCall *call, const char *op,
                                 const IrNode *data, const IrNode *vector) {
    vector = convert(rewriter, vector, ir_dtype(data));
    vector = graph_along_axis(rewriter, vector, channel_axis(call), data->type->rank);
    return GRAPH_EMIT_CALL(rewriter, "normal", op, data, graph_atom(rewriter, "channels", vector));
}

/* stored + momentum * (measured - stored) */
static const IrNode *moved(GraphRewriter *rewriter, const IrCall *call, const IrNode *stored,
                           const IrNode *measured) {
    const IrNode *old = convert(rewriter, stored, ir_dtype(measured));
    const IrNode *step = GRAPH_EMIT_CALL(rewriter, "step", "R.subtract", measured, old);
    step = GRAPH_EMIT_CALL(rewriter, "step", "R.multiply", step,
                           number(rewriter->ctx, call, "momentum"));
    return convert(rewriter, GRAPH_EMIT_CALL(rewriter, "moved", "R.add", old, step),
                   ir_dtype(stored));
}

static const IrNode *batch_norm(GraphRewriter *rewriter, const IrCall *call) {
    IrContext *ctx = rewriter->ctx;
    const IrNode *const *operands = call->arguments.items;
    const IrNode *mean = operands[MEAN], *variance = operands[VARIANCE];
    IrList stored = IR_LIST(ctx, mean, variance), others = IR_EMPTY;
    if (ir_int_attribute(call->attributes, "training", true)) {
        for (int i = 0; i < operands[DATA]->type->rank; i++)
            if (i != channel_axis(call))
                others = ir_list_append(ctx, others, ir_int64(ctx, i));
        const IrNode *data = convert(rewriter, operands[DATA], working_dtype(operands[DATA]));
        mean = statistic(rewriter, "R.mean", data, others, false);
        variance = statistic(rewriter, "R.variance", data, others, false);
        stored = ir_list_with(ctx, stored, 0, moved(rewriter, call, operands[MEAN], mean));
        stored = ir_list_with(ctx, stored, 1, moved(rewriter, call, operands[VARIANCE], variance));
    }
    const IrNode *inverse = inverse_deviation(rewriter, call, variance);
    const IrNode *normal = convert(rewriter, operands[DATA], working_dtype(operands[DATA]));
    normal = per_channel(rewriter, call, "R.subtract", normal, mean);
    normal = per_channel(rewriter, call, "R.multiply", normal, inverse);
    if (ir_int_attribute(call->attributes, "scale", true))
        normal = per_channel(rewriter, call, "R.multiply", normal, operands[GAMMA]);
    if (ir_int_attribute(call->attributes, "center", true))
        normal = per_channel(rewriter, call, "R.add", normal, operands[BETA]);
    return ir_tuple(
        ctx, ir_list_insert(ctx, stored, 0, convert(rewriter, normal, ir_dtype(operands[DATA]))));
}

/* NULL unless the axes are the last ones, so that the scale and the shift broadcast. */
static const IrNode *layer_norm(GraphRewriter *rewriter, const IrCall *call) {
    const IrNode *const *operands = call->arguments.items;
    IrList axes = ir_list_attribute(call->attributes, "axes");
    for (int i = 0; i < axes.count; i++)
        if (!ir_is_int(axes.items[i], i - axes.count) &&
            !ir_is_int(axes.items[i], i - axes.count + operands[DATA]->type->rank))
            return NULL;
    DType dtype = working_dtype(operands[DATA]);
    const IrNode *normal = convert(rewriter, operands[DATA], dtype);
    const IrNode *mean = statistic(rewriter, "R.mean", normal, axes, true);
    const IrNode *inverse =
        inverse_deviation(rewriter, call, statistic(rewriter, "R.variance", normal, axes, true));
    normal = GRAPH_EMIT_CALL(rewriter, "normal", "R.subtract", normal, mean);
    normal = GRAPH_EMIT_CALL(rewriter, "normal", "R.multiply", normal, inverse);
    if (ir_int_attribute(call->attributes, "scale", true))
        normal = GRAPH_EMIT_CALL(rewriter, "normal", "R.multiply", normal,
                                 convert(rewriter, operands[GAMMA], dtype));
    if (ir_int_attribute(call->attributes, "center", true))
        normal = GRAPH_EMIT_CALL(rewriter, "normal", "R.add", normal,
                                 convert(rewriter, operands[BETA], dtype));
    return convert(rewriter, normal, ir_dtype(operands[DATA]));
}

static const IrNode *decompose(GraphRewriter *rewriter, const IrBinding *binding) {
    const IrCall *batch = graph_match(rewriter, binding, "R.nn.batch_norm");
    const IrCall *call = batch ? batch : graph_match(rewriter, binding, "R.nn.layer_norm");
    if (!call || !dtype_is_float(ir_dtype(call->arguments.items[DATA])) ||
        graph_element_count(call->arguments.items[DATA]->type) == 0)
        return NULL;
    if (ir_int_attribute(call->attributes, "training", true) &&
        (ir_int_attribute(rewriter->pass->options, "only_gains", false) ||
         !graph_may_change_rounding(rewriter)))
        return NULL;
    return batch ? batch_norm(rewriter, call) : layer_norm(rewriter, call);
}

static const IrModule *decompose_for_inference(const PassContext *pass, const IrModule *module) {
    return graph_rewrite(pass, module, (GraphRules){.rule = decompose});
}

const PassInfo pass_decompose_ops_for_inference = {
    .name = "DecomposeOpsForInference",
    .summary = "Spells out batch and layer normalisation as arithmetic.",
    .options = "only_gains",
    .on_module = decompose_for_inference,
};
