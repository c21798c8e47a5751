/* Quantisation, and products of quantised operands. An integer product takes its operands less
 * their zero points, which 16 bits hold, and sums in int32, so it is exact. */
#include "parser/onnx/ops/common.h"

static bool has_one_element(OnnxNode *node, const IrNode *tensor) {
    return ir_is_int(ir_product(node->ctx, tensor->type->shape), 1);
}

/* A scale or a zero point in a dtype that has arithmetic. A lone one gets rank 0. */
static const IrNode *parameter(OnnxNode *node, const char *name) {
    const IrNode *tensor = onnx_widened(node, onnx_get(node, name));
    return tensor && tensor->type->rank && has_one_element(node, tensor)
               ? ONNX(node, "R.reshape($, [])", tensor)
               : tensor;
}

static DType stated_dtype(OnnxNode *node, const char *name, DType fallback) {
    return onnx_int(node, name) ? onnx_dtype(node, name, fallback) : fallback;
}

static bool is_all_zeros(const Tensor *tensor) {
    for (size_t i = 0; tensor && i < tensor_byte_count(tensor); i++)
        if (((const char *)tensor->data)[i])
            return false;
    return tensor;
}

/* Applies R.quantize or R.dequantize, or its form for blocks. A missing zero point is a 0 of
 * `level`. */
static const IrNode *rescaled(OnnxNode *node, const char *op, const IrNode *scale, DType level,
                              DType result) {
    const IrNode *zero = parameter(node, "zero");
    if (!zero ||
        (dtype_is_integer(level) && is_all_zeros(onnx_tensor(node, onnx_get(node, "zero")))))
        zero = ONNX(node, "R.const(0, $)", level);
    if (onnx_int(node, "block_size"))
        return ONNX(node, "$(x, $, $, block_size, axis, $)",
                    arena_format(node->ctx->arena, "%s_blocks", op), scale, zero, result);
    bool has_axis = scale->type->rank || zero->type->rank;
    return ONNX(node, "$(x, $, $, axis if $ else -1, $)", op, scale, zero, has_axis, result);
}

/* R.quantize divides in float32, or in float64 for such data. */
static const IrNode *with_precision(OnnxNode *node, const IrNode *scale) {
    DType given = ir_dtype(onnx_get(node, "x"));
    DType precision =
        stated_dtype(node, "precision", dtype_is_float(given) ? given : DTYPE_FLOAT32);
    onnx_set(node, "x", onnx_cast(node, onnx_get(node, "x"), precision));
    if (!onnx_int(node, "precision") || precision.bits > 16)
        return scale;
    const IrNode *divisor = onnx_cast(node, scale, precision);
    onnx_set(node, "x", rescaled(node, "R.quantize", divisor, precision, precision));
    return ONNX(node, "R.const(1, 'float32')");
}

static const IrNode *quantize(OnnxNode *node) {
    const IrNode *zero = onnx_get(node, "zero");
    DType dtype = stated_dtype(node, "output_dtype", zero ? ir_dtype(zero) : DTYPE_UINT8);
    if (zero && !dtype_equal(dtype, ir_dtype(zero)))
        onnx_fail(node, "'output_dtype' is not that of the zero point");
    onnx_set(node, "zero", NULL); /* It is added once, after the division. */
    const IrNode *scale = with_precision(node, parameter(node, "scale"));
    onnx_set(node, "zero", zero);
    DType level = !onnx_is_narrow(dtype)  ? dtype
                  : dtype_is_float(dtype) ? DTYPE_FLOAT32
                                          : DTYPE_INT8;
    const IrNode *levels = rescaled(node, "R.quantize", scale, level, level);
    if (dtype_is_integer(dtype) && onnx_is_narrow(dtype)) {
        int count = 1 << dtype.bits, lowest = dtype_is_signed(dtype) ? -count / 2 : 0;
        levels = ONNX(node, "R.clip($, $, $)", levels, lowest, lowest + count - 1);
    }
    return onnx_cast(node, levels, dtype);
}

static const IrNode *dequantize(OnnxNode *node) {
    const IrNode *x = onnx_widened(node, onnx_get(node, "x")), *scale = parameter(node, "scale");
    onnx_set(node, "x", x);
    return rescaled(node, "R.dequantize", scale, ir_dtype(x),
                    stated_dtype(node, "output_dtype", ir_dtype(scale)));
}

/* The range always holds 0, so that 0 is exact. If it holds nothing else, the scale is 1. */
#define QUANTIZE_DYNAMICALLY \
    "nil = R.const(0, x.dtype); one = R.const(1, x.dtype)\n" \
    "low = R.minimum(R.min(x), nil); high = R.maximum(R.max(x), nil)\n" \
    "x_scale = R.where(high == low, one, (high - low) / 255)\n" \
    "x_zero = R.quantize(-low, x_scale, R.const(0, 'uint8'), out_dtype='uint8')\n" \
    "x = R.quantize(x, x_scale, x_zero, out_dtype='uint8'); [x, x_scale, x_zero]"

/* ---- Products ---- */

/* The parameter `name`, to broadcast along the axis that has `after` others after it. One of higher
 * rank has that form already. */
static const IrNode *along(OnnxNode *node, const char *name, int after) {
    const IrNode *tensor = parameter(node, name);
    if (!tensor || tensor->type->rank != 1 || after <= 0)
        return tensor;
    return ONNX(node, "R.expand_dims($, $)", tensor, onnx_range(node, 1, after + 1));
}

static const IrNode *centered(OnnxNode *node, const char *name, const char *zero, int after) {
    const IrNode *tensor = onnx_get(node, name), *given = onnx_get(node, zero);
    if (!dtype_is_integer(ir_dtype(tensor)) || ir_dtype(tensor).bits != 8)
        onnx_fail(node, "'%s' must be int8 or uint8", name);
    if (!given || is_all_zeros(onnx_tensor(node, given)))
        return tensor;
    return ONNX(node, "R.astype($, 'int16') - R.astype($, 'int16')", tensor,
                along(node, zero, after));
}

static const IrNode *integer_matmul(OnnxNode *node) {
    const IrNode *left = centered(node, "x", "x_zero", 1),
                 *right = centered(node, "w", "w_zero", 0);
    return ONNX(node, "R.matmul($, $, out_dtype='int32')", left, right);
}

/* The real value of a step of the sums. */
static const IrNode *sum_scale(OnnxNode *node, int after_x, int after_w) {
    const IrNode *left = onnx_cast(node, along(node, "x_scale", after_x), DTYPE_FLOAT32);
    return ONNX(node, "$ * $", left,
                onnx_cast(node, along(node, "w_scale", after_w), DTYPE_FLOAT32));
}

static const IrNode *requantized(OnnxNode *node, const IrNode *sums, const IrNode *scale) {
    const IrNode *result_scale = onnx_cast(node, parameter(node, "y_scale"), DTYPE_FLOAT32);
    if (result_scale->type->rank || !onnx_get(node, "y_zero"))
        onnx_fail(node, "'y_scale' must be one number, and have a zero point");
    return ONNX(node,
                "steps = R.astype($, 'float32') * ($ / $)\n"
                "R.quantize(steps, R.const(1, 'float32'), $, out_dtype=y_zero.dtype)",
                sums, scale, result_scale, parameter(node, "y_zero"));
}

static const IrNode *quantized_matmul(OnnxNode *node) {
    const IrNode *sums = integer_matmul(node);
    return requantized(node, sums, sum_scale(node, 1, 0));
}

/* The padding is added after the zero point is taken off, so it stands for 0. */
static const IrNode *integer_convolution(OnnxNode *node) {
    int after_channels = onnx_shape(node, "x").count - 2;
    onnx_set(node, "x", centered(node, "x", "x_zero", after_channels));
    onnx_set(node, "w", centered(node, "w", "w_zero", after_channels + 1));
    return onnx_convolve(node, DTYPE_INT32);
}

static const IrNode *quantized_convolution(OnnxNode *node) {
    if (parameter(node, "x_scale")->type->rank)
        onnx_fail(node, "'x_scale' must be one number");
    const IrNode *sums = integer_convolution(node);
    return requantized(node, sums, sum_scale(node, 0, sums->type->rank - 2));
}

static const IrNode *matmul_to_float(OnnxNode *node) {
    ONNX(node, "y = R.astype($, 'float32')", integer_matmul(node));
    return ONNX(node, "y = R.astype(y * $, w_scale.dtype); y + bias if has_bias else y",
                sum_scale(node, 1, 0));
}

static const IrNode *quantized_gemm(OnnxNode *node) {
    if (onnx_shape(node, "x").count != 2 || onnx_shape(node, "w").count != 2)
        onnx_fail(node, "the operands must be matrices");
    ONNX(node, "x = R.permute_dims(x) if transA else x; w = R.permute_dims(w) if transB else w");
    const IrNode *sums =
        ONNX(node, "sums = $; sums + bias if has_bias else sums", integer_matmul(node));
    const IrNode *scale = ONNX(node, "$ * alpha", sum_scale(node, 1, 0));
    return onnx_get(node, "y_scale") ? requantized(node, sums, scale)
                                     : ONNX(node, "R.astype($, 'float32') * $", sums, scale);
}

static const IrNode *dynamic_matmul(OnnxNode *node) {
    ONNX(node, QUANTIZE_DYNAMICALLY);
    return matmul_to_float(node);
}

/* ---- Weights of a few bits ---- */

/* The first `length` fields of each row of bytes. */
static const IrNode *unpacked(OnnxNode *node, const IrNode *bytes, const IrNode *length) {
    const IrNode *fields =
        onnx_int(node, "bits") == 8 ? bytes : ONNX(node, "R.unpack_bits($, bits)", bytes);
    if (ir_list_last(fields->type->shape) == length)
        return fields;
    onnx_require(node, ir_le(node->ctx, length, ir_list_last(fields->type->shape)),
                 "the packed rows are too short");
    return ONNX(node, "R.strided_slice($, [-1], [0], [$])", fields, length);
}

/* The zero point of each block, which is by default the middle of the range. */
static const IrNode *packed_zero(OnnxNode *node, const IrNode *blocks) {
    const IrNode *zero = onnx_get(node, "zero");
    if (!zero)
        return ONNX(node, "R.const(1 << (bits - 1), 'uint8')");
    return dtype_is_float(ir_dtype(zero)) ? zero : unpacked(node, zero, blocks);
}

static void check_fields(OnnxNode *node) {
    int64_t bits = onnx_int(node, "bits");
    if ((bits != 2 && bits != 4 && bits != 8) || onnx_int(node, "block_size") < 1)
        onnx_fail(node, "'bits' must be 2, 4 or 8, and 'block_size' positive");
}

/* An `accuracy_level` of 4 lets the input be rounded to int8. The others allow less accuracy than
 * this has. */
static const IrNode *matmul_n_bits(OnnxNode *node) {
    check_fields(node);
    if (onnx_int(node, "weight_prepacked"))
        onnx_fail(node, "irc does not read weights that are packed for a GPU");
    if (onnx_int(node, "N") < 1 || onnx_int(node, "K") < 1)
        onnx_fail(node, "'N' and 'K' must be positive");
    const IrNode *blocks =
        ONNX(node, "scale = R.reshape(scale, [N, -1]); (K - 1) // block_size + 1");
    const IrNode *levels = unpacked(node, ONNX(node, "R.reshape(w, [N, -1])"), onnx_get(node, "K"));
    ONNX(node, "zero = R.reshape(zero, [N, -1]) if has_zero else None");
    const IrNode *zero = packed_zero(node, blocks);
    if (onnx_get(node, "groups")) {
        ONNX(node, "groups = R.strided_slice(groups, [0], [0], [K]); block_size = 1\n"
                   "scale = R.take(scale, groups, 1)");
        zero = zero->type->rank ? ONNX(node, "R.take($, groups, 1)", zero) : zero;
    }
    ONNX(node, "given = x.dtype");
    if (onnx_int(node, "accuracy_level") == 4 && !onnx_get(node, "groups"))
        ONNX(node, "nil = R.const(0, 'int8'); steps = R.block_scales(x, block_size)\n"
                   "x = R.quantize_blocks(x, steps, nil, block_size)\n"
                   "x = R.dequantize_blocks(x, steps, nil, block_size)");
    return ONNX(node,
                "w = R.dequantize_blocks($, scale, $, block_size, out_dtype=x.dtype)\n"
                "y = R.astype(x @ R.permute_dims(w), given); y + bias if has_bias else y",
                levels, zero);
}

/* Gathers the levels with their scales and zero points, so that only those are decoded. Returns the
 * place of the quantised axis among the result's. */
static int gather_rows(OnnxNode *node, int rank, int along, int axis) {
    static const char *const names[] = {"x", "scale", "zero"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        if (!onnx_get(node, names[i]))
            continue;
        IrList shape = onnx_shape(node, names[i]);
        if (shape.count != rank)
            onnx_fail(node, "'%s' must have the rank of the data", names[i]);
        bool is_shared = shape.items[along] != onnx_shape(node, "table").items[along] &&
                         ir_is_int(shape.items[along], 1);
        const IrNode *rows = ONNX(node, is_shared ? "R.zeros_like(indices)" : "indices");
        onnx_set(node, names[i],
                 ONNX(node, "R.take($, $, $)", onnx_get(node, names[i]), rows, along));
    }
    return along < axis ? axis + onnx_shape(node, "indices").count - 1 : axis;
}

/* Bytes hold several levels each, along the last axis. */
static const IrNode *gather_blocks(OnnxNode *node) {
    int rank = onnx_shape(node, "table").count, along = onnx_axis(node, "gather_axis", rank);
    int axis = onnx_axis(node, "quantize_axis", rank);
    bool is_one_axis = along == axis;
    ONNX(node, "x = table; output_dtype = 0");
    ONNX(node, "axis = $", is_one_axis ? axis : gather_rows(node, rank, along, axis));
    if (dtype_equal(ir_dtype(onnx_get(node, "x")), DTYPE_UINT8)) {
        check_fields(node);
        if (onnx_int(node, "bits") < 8 && axis != rank - 1)
            onnx_fail(node, "packed bytes must be quantised along the last axis");
        onnx_set(node, "x",
                 unpacked(node, onnx_get(node, "x"), ONNX(node, "x.shape[-1] * (8 // bits)")));
        onnx_set(node, "zero", packed_zero(node, ONNX(node, "scale.shape[-1]")));
    }
    ONNX(node, "block_size = block_size if block_size else x.shape[axis]");
    const IrNode *values = dequantize(node);
    return is_one_axis ? ONNX(node, "R.take($, indices, axis)", values) : values;
}

#define LINEAR "axis = 1, block_size = 0, output_dtype = 0"
#define QUANTIZED_OPERANDS "x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero"

ONNX_FAMILY(quantize) = {
    {"QuantizeLinear", "x, scale, zero = None", LINEAR ", saturate = 1, precision = 0",
     .convert = quantize},
    {"DequantizeLinear", "x, scale, zero = None", LINEAR, .convert = dequantize},
    {"DynamicQuantizeLinear", "x", "", QUANTIZE_DYNAMICALLY},
    {"MatMulInteger", "x, w, x_zero = None, w_zero = None", "", .convert = integer_matmul},
    {"QLinearMatMul", QUANTIZED_OPERANDS, "", .convert = quantized_matmul},
    {"ConvInteger", "x, w, x_zero = None, w_zero = None", ONNX_CONVOLUTION,
     .convert = integer_convolution},
    {"QLinearConv", QUANTIZED_OPERANDS ", bias = None", ONNX_CONVOLUTION,
     .convert = quantized_convolution},

    {"com.microsoft.QuantizeLinear", "x, scale, zero = None", LINEAR ", precision = 0",
     .convert = quantize},
    {"com.microsoft.DequantizeLinear", "x, scale, zero = None", LINEAR, .convert = dequantize},
    {"com.microsoft.MatMulIntegerToFloat",
     "x, w, x_scale, w_scale, x_zero = None, w_zero = None, bias = None", "",
     .convert = matmul_to_float},
    {"com.microsoft.DynamicQuantizeMatMul", "x, w, w_scale, w_zero = None, bias = None", "",
     .convert = dynamic_matmul},
    {"com.microsoft.MatMulNBits", "x, w, scale, zero = None, groups = None, bias = None",
     "K, N, block_size, bits = 4, accuracy_level = 0, weight_prepacked = 0",
     .convert = matmul_n_bits},
    {"com.microsoft.GatherBlockQuantized", "table, indices, scale, zero = None",
     "gather_axis = 0, quantize_axis = 1, block_size = 128, bits = 4", .convert = gather_blocks},
    {"com.microsoft.QGemm",
     "x, x_scale, x_zero, w, w_scale, w_zero, bias = None, y_scale = None, y_zero = None",
     "alpha = 1.0, transA = 0, transB = 0", .convert = quantized_gemm},
    {0},
};
