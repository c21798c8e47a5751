/* The operators that ONNX Runtime's quantiser writes between products. Each is another
 * operator, with its operands dequantised and its result quantised. */
#include "parser/onnx/ops/common.h"

/* Applies QuantizeLinear or DequantizeLinear, with one scale for the tensor. */
static const IrNode *rescaled(OnnxNode *node, const char *op, const IrNode *tensor,
                              const IrNode *scale, const IrNode *zero) {
    if (!ir_is_tensor(tensor) || !ir_is_tensor(scale))
        onnx_fail(node, "each operand needs a scale");
    if (!zero || ir_as_none(zero))
        zero = ONNX(node, "R.const(0, level)");
    ONNX(node, "x = $; scale = R.reshape($, []); zero = R.reshape($, [])", tensor, scale, zero);
    return onnx_apply(node, op, ONNX_NEWEST);
}

static const IrNode *real_operand(OnnxNode *node, const char *name) {
    Arena *arena = node->ctx->arena;
    return rescaled(node, "DequantizeLinear", onnx_get(node, name),
                    onnx_get(node, arena_format(arena, "%s_scale", name)),
                    onnx_get(node, arena_format(arena, "%s_zero", name)));
}

static const IrNode *quantized_result(OnnxNode *node, const IrNode *result) {
    return rescaled(node, "QuantizeLinear", result, onnx_get(node, "result_scale"),
                    onnx_get(node, "result_zero"));
}

/* `variant` is the standard operator. */
static const IrNode *between_levels(OnnxNode *node) {
    ONNX(node, "level = a.dtype");
    if (onnx_get(node, "b"))
        onnx_set(node, "y", real_operand(node, "b"));
    onnx_set(node, "x", real_operand(node, "a"));
    int rank = onnx_shape(node, "x").count;
    bool has_channels_last = onnx_get(node, "channels_last") && onnx_int(node, "channels_last");
    if (has_channels_last)
        ONNX(node, "x = R.permute_dims(x, [0, -1] + $)", onnx_range(node, 1, rank - 1));
    enum { AXIS_STANDS_ALONE = 13 };
    bool is_old = onnx_get(node, "opset") && onnx_int(node, "opset") < AXIS_STANDS_ALONE;
    const IrNode *result = onnx_apply(node, node->op->variant, is_old ? 1 : ONNX_NEWEST);
    if (has_channels_last)
        result = ONNX(node, "R.permute_dims($, [0] + $ + [1])", result, onnx_range(node, 2, rank));
    return quantized_result(node, result);
}

static const IrNode *concatenate(OnnxNode *node) {
    IrList given = onnx_list(node, "triples");
    if (!given.count || given.count % 3)
        onnx_fail(node, "each tensor needs a scale and a zero point");
    ONNX(node, "level = result_zero.dtype");
    IrVector tensors = {0};
    for (int i = 0; i < given.count; i += 3)
        ir_push(node->ctx, &tensors,
                rescaled(node, "DequantizeLinear", given.items[i], given.items[i + 1],
                         given.items[i + 2]));
    return quantized_result(node, ONNX(node, "R.concat($, axis)", ir_finish(tensors)));
}

/* Only its weights are quantised. */
static const IrNode *embed(OnnxNode *node) {
    static const char *const names[] = {"token_table", "position_table", "segment_table", "gamma",
                                        "beta"};
    ONNX(node, "level = token_table.dtype");
    for (int i = 0; i < COUNT_OF(names); i++)
        if (onnx_get(node, names[i]))
            onnx_set(node, names[i], real_operand(node, names[i]));
    return onnx_apply(node, "com.microsoft.EmbedLayerNormalization", ONNX_NEWEST);
}

#define OPERAND(name) name ", " name "_scale, " name "_zero = None, "
#define QLINEAR(op, operands, attributes) \
    {"com.microsoft.QLinear" op, operands "result_scale, result_zero = None", attributes, \
     .convert = between_levels, .variant = op}

ONNX_FAMILY(qlinear) = {
    QLINEAR("Add", OPERAND("a") OPERAND("b"), ""),
    QLINEAR("Mul", OPERAND("a") OPERAND("b"), ""),
    QLINEAR("Where", "condition, " OPERAND("a") OPERAND("b"), ""),
    QLINEAR("Sigmoid", OPERAND("a"), ""),
    QLINEAR("LeakyRelu", OPERAND("a"), "alpha = 0.01"),
    QLINEAR("Softmax", OPERAND("a"), "opset, axis = -1"),
    QLINEAR("GlobalAveragePool", OPERAND("a"), "channels_last = 0"),
    QLINEAR("AveragePool", OPERAND("a"),
            "kernel_shape, pads = None, strides = None, auto_pad = 'NOTSET', ceil_mode = 0, "
            "count_include_pad = 0, channels_last = 0"),
    {"com.microsoft.QLinearConcat", "result_scale, result_zero, *triples", "axis",
     .convert = concatenate},
    {"com.microsoft.QEmbedLayerNormalization",
     "tokens, segments = None, token_table, position_table, segment_table = None, gamma, beta, "
     "mask = None, token_table_scale, position_table_scale, segment_table_scale = None, "
     "gamma_scale, beta_scale, token_table_zero, position_table_zero, segment_table_zero = None, "
     "gamma_zero, beta_zero",
     "epsilon = 1e-12, mask_index_type = None", .convert = embed},
    {0},
};
