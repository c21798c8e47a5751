/* Activations, and the softmax with its relatives. */
#include "ir/ops/define.h"
#include "parser/onnx/converter.h"

static const IrNode *gelu(OnnxNode *node) {
    return ONNX(node, onnx_choice(node, "approximate", "none tanh") ? "R.nn.gelu_tanh(x)"
                                                                    : "R.nn.gelu(x)");
}

static const IrNode *gated_gelu(OnnxNode *node) { return ONNX(node, "$ * y", gelu(node)); }

/* `variant` is the operator, or NULL for the hard maximum. */
static const IrNode *along_axis(OnnxNode *node) {
    IrList shape = onnx_shape(node, "x");
    int axis = onnx_axis(node, "axis", shape.count);
    if (node->op->variant)
        return ONNX(node, "$(x, axis=$)", node->op->variant, axis);
    IrList column =
        ir_list_with(node->ctx, op_repeat(node->ctx, ir_int64(node->ctx, 1), shape.count), axis,
                     shape.items[axis]);
    return ONNX(node, "R.astype(R.reshape(R.arange($), $) == R.argmax(x, $, True), x.dtype)",
                shape.items[axis], column, axis);
}

/* Before opset 13, these work on all the axes from `axis` on, as if they were one. */
static const IrNode *along_last_axes(OnnxNode *node) {
    IrContext *ctx = node->ctx;
    IrList shape = onnx_shape(node, "x");
    int axis = onnx_axis(node, "axis", shape.count);
    if (axis == shape.count - 1)
        return along_axis(node);
    ONNX(node, "x = R.reshape(x, $ + [$]); axis = -1", ir_list_slice(shape, 0, axis),
         ir_product(ctx, ir_list_slice(shape, axis, shape.count)));
    return ONNX(node, "R.reshape($, $)", along_axis(node), shape);
}

/* Inference drops nothing, and neither does training with a ratio of zero. */
static const IrNode *dropout(OnnxNode *node) {
    IrContext *ctx = node->ctx;
    const IrNode *mode = onnx_get(node, "training_mode");
    if (mode && onnx_get(node, "ratio"))
        mode = ONNX(node, "training_mode and ratio != 0");
    IR_EACH (IrNode, drops, onnx_integers_of(node, mode))
        onnx_require(node, ir_binary_int(ctx, IR_EQ, drops, 0), "irc has no Dropout for training");
    return ONNX(node, "[x, R.ones(x.shape, 'bool' if $ >= 10 else x.dtype)]", node->opset);
}

#define WIDE(name, attributes, formula) {name, "x", attributes, formula, .traits = ONNX_WIDENS}
#define SWISH "(R.nn.silu(x) if alpha == 1 else x * R.sigmoid(alpha * x))"
#define SOFTMAX(name, op) \
    {name, "x", "axis = 1", .convert = along_last_axes, .variant = op}, { \
        name, "x", "axis = -1", .convert = along_axis, .since = 13, .variant = op \
    }

ONNX_FAMILY(activation) = {
    {"Relu", "x", "", "R.nn.relu(x)"},
    {"LeakyRelu", "x", "alpha = 0.01", "R.nn.leakyrelu(x, alpha)"},
    {"PRelu", "x, slope", "", "R.where(x < 0, x * slope, x)", .since = 7},
    {"ThresholdedRelu", "x", "alpha = 1.0", "R.where(x > alpha, x, R.const(0, x.dtype))"},
    {"Sigmoid", "x", "", "R.sigmoid(x)"},
    {"Softplus", "x", "", "R.nn.softplus(x, threshold=40)"},
    WIDE("Elu", "alpha = 1.0", "R.where(x < 0, alpha * R.expm1(x), x)"),
    WIDE("Celu", "alpha = 1.0", "R.where(x > 0, x, alpha * R.expm1(x / alpha))"),
    WIDE("Selu", "alpha = 1.6732631921768188, gamma = 1.0507010221481323",
         "gamma * R.where(x > 0, x, alpha * R.expm1(x))"),
    WIDE("HardSigmoid", "alpha = 0.2, beta = 0.5", "R.clip(alpha * x + beta, 0, 1)"),
    WIDE("HardSwish", "", "x * R.clip(x * (1 / 6) + 0.5, 0, 1)"),
    WIDE("Softsign", "", "x / (1 + R.abs(x))"),
    /* tanh(log(1 + e)) is n / (n + 2), for n = e * (e + 2). */
    WIDE("Mish", "", "e = R.exp(R.clip(x, float('-inf'), 20)); n = e * (e + 2); x * (n / (n + 2))"),
    WIDE("Swish", "alpha = 1.0", SWISH),
    WIDE("Shrink", "bias = 0.0, lambd = 0.5",
         "R.where(x < -lambd, x + bias, R.where(x > lambd, x - bias, R.const(0, x.dtype)))"),
    {"Gelu", "x", "approximate = 'none'", .convert = gelu},
    {"SwiGLU", "x, y", "alpha = 1.0", SWISH " * y", .traits = ONNX_WIDENS},
    {"GeGLU", "x, y", "approximate = 'none'", .convert = gated_gelu, .traits = ONNX_WIDENS},
    SOFTMAX("Softmax", "R.nn.softmax"),
    SOFTMAX("LogSoftmax", "R.nn.log_softmax"),
    SOFTMAX("Hardmax", NULL),
    {"Dropout", "x, ratio = None, training_mode = None", "ratio = None, seed = None",
     .convert = dropout},
    {0},
};
