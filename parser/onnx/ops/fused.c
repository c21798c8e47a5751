/* Operators that ONNX Runtime's optimiser makes of several standard ones. */
#include "parser/onnx/ops/common.h"

static const IrNode *transposed(OnnxNode *node, const char *name, const char *matrix,
                                const char *batch) {
    const IrNode *x = onnx_get(node, name);
    int rank = x->type->rank;
    if (onnx_int(node, batch))
        x = ONNX(node, "R.permute_dims($, $ + [0, -1])", x, onnx_range(node, 1, rank - 1));
    if (onnx_int(node, matrix) && rank > 1)
        x = ONNX(node, "R.permute_dims($, $ + [-1, -2])", x, onnx_range(node, 0, rank - 2));
    return x;
}

static const IrNode *fused_matmul(OnnxNode *node) {
    const IrNode *left = transposed(node, "a", "transA", "transBatchA");
    return ONNX(node, "y = $ @ $; y if alpha == 1 else y * alpha", left,
                transposed(node, "b", "transB", "transBatchB"));
}

/* Applies the operator that "activation" names to x, with those of its attributes that are set. */
static const IrNode *activated(OnnxNode *node) {
    if (!onnx_get(node, "activation"))
        return onnx_get(node, "x");
    onnx_choice(node, "activation",
                "Relu LeakyRelu ThresholdedRelu Clip Sigmoid HardSigmoid HardSwish Tanh Elu Selu "
                "Softplus Softsign");
    return onnx_apply(node, onnx_string(node, "activation"), ONNX_NEWEST);
}

static const IrNode *fused_convolution(OnnxNode *node) {
    static const char *const names[][2] = {{"alpha", "min"}, {"beta", "max"}};
    ONNX(node, "x = $; x = x + addend if has_addend else x", onnx_apply(node, "Conv", ONNX_NEWEST));
    IrList given = onnx_list(node, "activation_params");
    for (int i = 0; i < given.count && i < COUNT_OF(names); i++) {
        onnx_set(node, names[i][0], given.items[i]);
        onnx_set(node, names[i][1], given.items[i]);
    }
    return activated(node);
}

static const IrNode *fused_gemm(OnnxNode *node) {
    ONNX(node, "x = $; alpha = activation_alpha; beta = activation_beta; gamma = activation_gamma",
         onnx_apply(node, "Gemm", ONNX_NEWEST));
    return activated(node);
}

/* The second output is the number of tokens in each sequence. */
#define EMBED \
    "at = positions if has_positions else R.arange(tokens.shape[1])\n" \
    "x = R.take(token_table, tokens, 0) + R.take(position_table, at, 0)\n" \
    "x = x + R.take(segment_table, segments, 0) if has_segments else x\n" \
    "counts = R.sum(R.astype(mask == 1, 'int32'), 1) if has_mask else " \
    "R.zeros([tokens.shape[0]], 'int32')\n" \
    "[R.nn.layer_norm(x, gamma, beta, -1, epsilon), counts, x]"

/* Statistics are float32, whatever the input is. */
#define WIDE "wide = R.astype(x, 'float32')\n"

static const IrNode *simplified_norm(OnnxNode *node) {
    int rank = onnx_shape(node, "x").count;
    IrList axes = onnx_range(node, onnx_axis(node, "axis", rank), rank);
    const IrNode *x = onnx_get(node, "x");
    DType result = ir_dtype(onnx_get(node, "gamma"));
    DType dtype = onnx_dtype(node, "stash_type", result).bits > 32 ? DTYPE_FLOAT64
                  : ir_dtype(x).bits > result.bits                 ? ir_dtype(x)
                                                                   : result;
    const IrNode *gamma = onnx_expand(node, onnx_cast(node, onnx_get(node, "gamma"), dtype),
                                      ir_list_slice(x->type->shape, rank - axes.count, rank));
    const IrNode *y =
        ONNX(node, "R.nn.rms_norm($, $, $, epsilon)", onnx_cast(node, x, dtype), gamma, axes);
    return ONNX(node, WIDE "[$, R.rsqrt(R.mean(wide * wide, $, True) + epsilon)]",
                onnx_cast(node, y, result), axes);
}

#define SKIP "x = x + skip; x = x + bias if has_bias else x; " WIDE

ONNX_FAMILY(fused) = {
    {"com.microsoft.Gelu", "x", "", "R.nn.gelu(x)"},
    {"com.microsoft.BiasGelu", "x, bias", "", "R.nn.gelu(x + bias)"},
    {"com.microsoft.FastGelu", "x, bias = None", "", "R.nn.gelu_tanh(x + bias if has_bias else x)"},
    {"com.microsoft.QuickGelu", "x", "alpha = 1.702",
     "R.nn.silu(x) if alpha == 1 else x * R.sigmoid(alpha * x)", .traits = ONNX_WIDENS},
    {"com.microsoft.FusedMatMul", "a, b",
     "alpha = 1.0, transA = 0, transB = 0, transBatchA = 0, transBatchB = 0",
     .convert = fused_matmul},
    {"com.microsoft.FusedConv", "x, w, bias = None, addend = None",
     ONNX_CONVOLUTION ", activation = None, activation_params = None",
     .convert = fused_convolution},
    {"com.microsoft.FusedGemm", "a, b, c = None",
     "alpha = 1.0, beta = 1.0, transA = 0, transB = 0, activation = None, "
     "activation_alpha = None, activation_beta = None, activation_gamma = None",
     .convert = fused_gemm},
    {"com.microsoft.EmbedLayerNormalization",
     "tokens, segments = None, token_table, position_table, segment_table = None, gamma, beta, "
     "mask = None, positions = None",
     "epsilon = 1e-12, mask_index_type = None", EMBED},

    /* ONNX Runtime has this one in the standard domain. */
    {"SimplifiedLayerNormalization", "x, gamma", "axis = -1, epsilon = 1e-5, stash_type = 1",
     .convert = simplified_norm},
    {"com.microsoft.SimplifiedLayerNormalization", "x, gamma",
     "axis = -1, epsilon = 1e-5, stash_type = 1", .convert = simplified_norm},
    {"com.microsoft.SkipLayerNormalization", "x, skip, gamma, beta = None, bias = None",
     "epsilon = 1e-12",
     SKIP "y = R.nn.layer_norm(x, gamma, beta if has_beta else R.zeros_like(gamma), -1, epsilon)\n"
          "[y, R.mean(wide, -1, True), R.rsqrt(R.variance(wide, -1, True) + epsilon), x]"},
    {"com.microsoft.SkipSimplifiedLayerNormalization", "x, skip, gamma, bias = None",
     "epsilon = 1e-12",
     SKIP "inverse = R.rsqrt(R.mean(wide * wide, -1, True) + epsilon)\n"
          "[R.nn.rms_norm(x, gamma, -1, epsilon), R.zeros_like(inverse), inverse, x]"},
    {0},
};
