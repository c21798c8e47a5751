/* Numbers that share bytes: Pack, Unpack and DequantizePacked. */
#include <string.h>

#include "parser/onnx/ops/common.h"

/* ---- Pack and Unpack ----
 * Both go between words, their bits, the numbers that groups of codes make, and the codes. Each
 * step takes numbers apart into digits or puts digits together, along the last axis of x. */

typedef struct {
    int64_t radix, count; /* A number has `count` digits, the least significant first. */
} Digits;

static const IrNode *place_values(OnnxNode *node, Digits digits) {
    IrVector values = {0};
    for (uint64_t value = 1; values.count < digits.count; value *= (uint64_t)digits.radix)
        ir_push(node->ctx, &values, ir_int64(node->ctx, (int64_t)value));
    return ONNX(node, "R.const($, 'int64')", ir_finish(values));
}

static const IrNode *last_extent(OnnxNode *node) { return ir_list_last(onnx_shape(node, "x")); }

static const IrNode *numbers_for(OnnxNode *node, const IrNode *length, Digits digits) {
    return onnx_size(node, ir_ceil_div(node->ctx, length, ir_int64(node->ctx, digits.count)));
}

/* Reshapes x so that `extents` stand for the axes from `axis` on. */
static void reshape_from(OnnxNode *node, int axis, IrList extents) {
    IrList shape =
        ir_list_concat(node->ctx, ir_list_slice(onnx_shape(node, "x"), 0, axis), extents);
    onnx_set(node, "x", onnx_as_shape(node, onnx_get(node, "x"), shape));
}

/* Cuts the last axis, or fills it up with zeros. */
static void set_length(OnnxNode *node, const IrNode *length) {
    IrContext *ctx = node->ctx;
    onnx_set(node, "x",
             onnx_pad(node, onnx_get(node, "x"), IR_LIST(ctx, ir_int64(ctx, 0)),
                      IR_LIST(ctx, length), ONNX_PAD_CONSTANT, NULL));
}

static void join_digits(OnnxNode *node, Digits digits, const IrNode *numbers) {
    IrContext *ctx = node->ctx;
    set_length(node, ir_mul_int(ctx, numbers, digits.count));
    reshape_from(node, onnx_shape(node, "x").count - 1,
                 IR_LIST(ctx, numbers, ir_int64(ctx, digits.count)));
    ONNX(node, "x = R.sum(x * $, -1)", place_values(node, digits));
}

static void split_digits(OnnxNode *node, Digits digits) {
    const IrNode *length = ir_mul_int(node->ctx, last_extent(node), digits.count);
    ONNX(node, "x = R.expand_dims(x, -1) // $ % $", place_values(node, digits), digits.radix);
    reshape_from(node, onnx_shape(node, "x").count - 2, IR_LIST(node->ctx, length));
}

/* Returns the codes of a group, and sets `bits` to the bits of the number that they make. */
static Digits read_group(OnnxNode *node, Digits *bits) {
    bool has_bits = onnx_get(node, "bits");
    if (has_bits == !!onnx_get(node, "radix") || has_bits == !!onnx_get(node, "group_size"))
        onnx_fail(node, "the node needs either 'bits', or both 'radix' and 'group_size'");
    if (has_bits && (onnx_int(node, "bits") < 1 || onnx_int(node, "bits") > 8))
        onnx_fail(node, "'bits' must be from 1 to 8");
    Digits codes = has_bits ? (Digits){1 << onnx_int(node, "bits"), 1}
                            : (Digits){onnx_int(node, "radix"), onnx_int(node, "group_size")};
    bool is_sound = codes.radix >= 2 && codes.radix <= 256 && codes.count >= 1;
    int64_t range = 1;
    for (int64_t i = 0; is_sound && i < codes.count; i++)
        is_sound = !__builtin_mul_overflow(range, codes.radix, &range);
    if (!is_sound)
        onnx_fail(node, "'radix' must be from 2 to 256, and a group must fit in 63 bits");
    *bits = (Digits){2, 64 - __builtin_clzll((uint64_t)range - 1)};
    return codes;
}

static Digits word_bits(OnnxNode *node, DType word) {
    if (word.code != DTYPE_CODE_UINT || (word.bits != 8 && word.bits != 32))
        onnx_fail(node, "a word must be uint8 or uint32");
    return (Digits){2, word.bits};
}

/* Exchanges `axis` with the last one, and converts the elements. */
static const IrNode *exchange_axes(OnnxNode *node, DType dtype) {
    int rank = onnx_shape(node, "x").count, axis = onnx_axis(node, "axis", rank);
    IrList order = onnx_range(node, 0, rank);
    order = ir_list_with(node->ctx, ir_list_with(node->ctx, order, axis, ir_list_last(order)),
                         rank - 1, order.items[axis]);
    return ONNX(node, "x = R.permute_dims(R.astype(x, $), $); x", dtype, order);
}

static const IrNode *pack(OnnxNode *node) {
    DType word = onnx_dtype(node, "output_type", DTYPE_VOID);
    Digits group, codes = read_group(node, &group), bits = word_bits(node, word);
    exchange_axes(node, DTYPE_INT64);
    join_digits(node, codes, numbers_for(node, last_extent(node), codes));
    split_digits(node, group);
    join_digits(node, bits, numbers_for(node, last_extent(node), bits));
    return exchange_axes(node, word);
}

static const IrNode *unpack(OnnxNode *node) {
    IrContext *ctx = node->ctx;
    Digits group, codes = read_group(node, &group);
    Digits bits = word_bits(node, ir_dtype(onnx_get(node, "x")));
    const IrNode *count = onnx_size(node, onnx_one_integer(node, "count"));
    const IrNode *groups = numbers_for(node, count, codes);
    const IrNode *words = numbers_for(node, ir_mul_int(ctx, groups, group.count), bits);
    exchange_axes(node, DTYPE_INT64);
    onnx_require(node, ir_eq(ctx, last_extent(node), words),
                 "the axis does not have the words that 'count' needs");
    split_digits(node, bits);
    join_digits(node, group, groups);
    split_digits(node, codes);
    set_length(node, count);
    return exchange_axes(node, DTYPE_UINT8);
}

/* ---- DequantizePacked, for those of GGUF's formats that have blocks of 32 numbers ---- */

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
                "bits = R.astype($, 'uint16') | (R.astype($, 'uint16') << 8)\n"
                "R.astype(R.reinterpret(bits, 'float16'), 'float32')",
                columns(node, offset, 1), columns(node, offset + 1, 1));
}

/* A scale of one byte stands for 2 ** (byte - 128), of which the two least are subnormal. */
static const IrNode *block_scale(OnnxNode *node, const Format *format) {
    if (format->levels_at > 1)
        return half_at(node, 0);
    return ONNX(node,
                "bits = R.astype($, 'int32')\n"
                "R.reinterpret(R.where(bits < 2, (bits + 1) << 21, (bits - 1) << 23), 'float32')",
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

#define GROUPS "axis = -1, bits = None, radix = None, group_size = None"

ONNX_FAMILY(packed) = {
    {"Pack", "x", GROUPS ", output_type = 2", .convert = pack},
    {"Unpack", "x, count", GROUPS, .convert = unpack},
    {"DequantizePacked", "x", "format, shape, output_dtype = None", .convert = dequantize_packed},
    {0},
};
