/* DequantizePacked, for those of GGUF's formats that have blocks of 32 numbers. */
#include <string.h>

#include "parser/onnx/converter.h"

enum { BLOCK = 32 };

/* A block starts with its scale. The offset of a part that it lacks is 0. */
typedef struct {
    const char *name;
    int bytes, minimum_at, fifth_bits_at, levels_at;
    const char *steps; /* What the scale multiplies, as a formula of `levels`. */
} Format;

#define TABLE(values) "R.take(R.const([" values "], 'float32'), levels)"

static const Format formats[] = {
    {"gguf:q4_0", 18, 0, 0, 2, "R.astype(levels, 'float32') - 8"},
    {"gguf:q4_1", 20, 2, 0, 4, "R.astype(levels, 'float32')"},
    {"gguf:q5_0", 22, 0, 2, 6, "R.astype(levels, 'float32') - 16"},
    {"gguf:q5_1", 24, 2, 4, 8, "R.astype(levels, 'float32')"},
    {"gguf:q8_0", 34, 0, 0, 2, "R.astype(R.reinterpret(levels, 'int8'), 'float32')"},
    {"gguf:q8_1", 36, 0, 0, 4, "R.astype(R.reinterpret(levels, 'int8'), 'float32')"},
    {"gguf:iq4_nl", 18, 0, 0, 2,
     TABLE("-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113")},
    {"gguf:mxfp4", 17, 0, 0, 1, TABLE("0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12")},
};

static const Format *find_format(OnnxNode *node) {
    const char *name = onnx_string(node, "format");
    for (int i = 0; i < COUNT_OF(formats); i++)
        if (strcmp(formats[i].name, name) == 0)
            return &formats[i];
    onnx_fail(node, "irc does not support the format '%s'", name);
}

static const IrNode *columns(OnnxNode *node, int begin, int count) {
    return ONNX(node, "R.strided_slice(x, [1], [$], [$])", begin, begin + count);
}

static const IrNode *half_at(OnnxNode *node, int offset) {
    return ONNX(node,
                "bits = R.astype($, 'uint16') | (R.astype($, 'uint16') << "
                "8)\nR.astype(R.reinterpret(bits, 'float16'), 'float32')",
                columns(node, offset, 1), columns(node, offset + 1, 1));
}

/* A scale of one byte stands for 2 ** (byte - 128), of which the two least are subnormal. */
static const IrNode *block_scale(OnnxNode *node, const Format *format) {
    if (format->levels_at > 1)
        return half_at(node, 0);
    return ONNX(node,
                "bits = R.astype($, 'int32')\nR.reinterpret(R.where(bits < 2, (bits + 1) << 21, "
                "(bits - 1) << 23), 'float32')",
                columns(node, 0, 1));
}

static const IrNode *dequantize_packed(OnnxNode *node) {
    IrContext *ctx = node->ctx;
    const Format *format = find_format(node);
    IrList shape = onnx_sizes(node, onnx_integers(node, "shape")), given = onnx_shape(node, "x");
    if (!shape.count || ir_int_or(ir_list_last(shape), 1) % BLOCK)
        onnx_fail(node, "the last dimension must be a multiple of %d", BLOCK);
    if (given.count != 1 || !dtype_equal(ir_dtype(onnx_get(node, "x")), DTYPE_UINT8))
        onnx_fail(node, "the input must be a vector of uint8");
    const IrNode *blocks = ir_binary_int(ctx, IR_FLOOR_DIV, ir_product(ctx, shape), BLOCK);
    onnx_require(node, ir_eq(ctx, given.items[0], ir_mul_int(ctx, blocks, format->bytes)),
                 "the input does not have the bytes that the shape needs");
    DType dtype = onnx_dtype(node, "output_dtype", DTYPE_FLOAT32);
    if (ir_is_int(blocks, 0))
        return ONNX(node, "R.zeros($, $)", shape, dtype);

    ONNX(node, "x = R.reshape(x, [$, $])", blocks, format->bytes);
    int level_bytes = format->bytes - format->levels_at;
    ONNX(node, "levels = $", columns(node, format->levels_at, level_bytes));
    if (level_bytes < BLOCK)
        ONNX(node, "levels = R.concat([levels & 15, levels >> 4], 1)");
    if (format->fifth_bits_at)
        ONNX(node, "levels = levels | (R.unpack_bits($, 1) << 4)",
             columns(node, format->fifth_bits_at, BLOCK / 8));
    const IrNode *steps = ONNX(node, format->steps);
    const IrNode *values = ONNX(node, "$ * $", steps, block_scale(node, format));
    if (format->minimum_at)
        values = ONNX(node, "$ + $", values, half_at(node, format->minimum_at));
    return onnx_cast(node, ONNX(node, "R.reshape($, $)", values, shape), dtype);
}

ONNX_FAMILY(packed) = {
    {"DequantizePacked", "x", "format, shape, output_dtype = None", .convert = dequantize_packed},
    {0},
};
