/* Fourier transforms, windows and mel filters. A complex tensor has a last axis of 2. */
#include <math.h>

#include "ir/ops/stage.h"
#include "parser/onnx/ops/common.h"

/* ---- The transform of x, of shape (..., length, 1 or 2), into its first `bins` frequencies ----
 */

/* A matrix product runs near the processor's peak, so it beats the fast transform up to about this
 * length. Its matrix then has up to 16 MB. */
enum { LONGEST_PRODUCT = 1024 };

/* cos(2 pi * quarters / (4 * length)), with exact zeros. */
static double cosine(int64_t quarters, int64_t length) {
    quarters %= 4 * length;
    return quarters % (2 * length) == length ? 0
                                             : cos(OP_PI * (double)quarters / (double)(2 * length));
}

static const IrNode *transform_by_product(OnnxNode *node, int64_t length, int64_t parts,
                                          int64_t bins, bool is_inverse) {
    IrList shape = onnx_shape(node, "x"), lines = ir_list_slice(shape, 0, shape.count - 2);
    DType dtype = ir_dtype(onnx_get(node, "x"));
    Tensor *matrix =
        tensor_create(node->ctx->arena, dtype, 2, (int64_t[]){length * parts, bins * 2});
    for (int64_t row = 0, at = 0; row < length * parts; row++)
        for (int64_t column = 0; column < bins * 2; column++, at++) {
            /* An imaginary part of the input is a quarter turn ahead, and one of the result behind.
             */
            int64_t turned = 4 * (row / parts * (column / 2) % length);
            double value = cosine((is_inverse ? turned : 4 * length - turned) +
                                      (4 + row % parts - column % 2) * length,
                                  length);
            if (dtype.bits == 64)
                ((double *)matrix->data)[at] = value;
            else
                ((float *)matrix->data)[at] = (float)value;
        }
    return ONNX(node, "lines = $; R.reshape(R.reshape(x, lines + [$]) @ $, lines + [$, 2])", lines,
                length * parts, onnx_constant(node, matrix), bins);
}

static void fft(OnnxNode *node) { ONNX(node, "both = R.fft(re, im); re = both[0]; im = both[1]"); }

static void multiply_by(OnnxNode *node, const char *formula) {
    ONNX(node, "a, b = $; re, im = [re * a - im * b, re * b + im * a]", ONNX(node, formula));
}

static void set_length(OnnxNode *node, const IrNode *length) {
    static const char *const parts[] = {"re", "im"};
    for (int i = 0; i < COUNT_OF(parts); i++)
        onnx_set(node, parts[i],
                 onnx_pad(node, onnx_get(node, parts[i]),
                          IR_LIST(node->ctx, ir_int64(node->ctx, 0)), IR_LIST(node->ctx, length),
                          ONNX_PAD_CONSTANT, NULL));
}

/* Bluestein's algorithm: a transform of any length is a convolution with a chirp, which transforms
 * of a power of two compute. */
static void transform_any_length(OnnxNode *node, const IrNode *length) {
    const IrNode *room =
        ONNX(node,
             "n = R.full([], $); need = R.clip(R.astype(2 * n, 'float64') - 1.5, 1, 1e18)\n"
             "R.left_shift(R.const(1, 'int64'), R.astype(R.ceil(R.log(need) / $), 'int64'))",
             length, log(2));
    room = onnx_size(node, onnx_integers_of(node, room).items[0]);
    ONNX(node,
         "room = $; k = R.arange(room); k = R.minimum(k, R.full([], room) - k)\n"
         "angle = R.astype(k * k % (2 * n), 'float64') * $ / R.astype(n, 'float64')\n"
         "cosines = R.cos(angle); sines = R.sin(angle); chirp = R.fft(cosines, sines)",
         room, OP_PI);
    set_length(node, room);
    multiply_by(node, "[cosines, -sines]");
    fft(node);
    multiply_by(node, "[chirp[0], chirp[1]]");
    /* Swapping the parts before and after a transform inverts it. */
    ONNX(node,
         "both = R.fft(im, re); re = both[1]; im = both[0]; size = R.full([], room, 'float64')");
    multiply_by(node, "[cosines / size, -sines / size]");
}

static const IrNode *transform(OnnxNode *node, const IrNode *bins, bool is_inverse) {
    IrList shape = onnx_shape(node, "x");
    const IrNode *length = shape.items[shape.count - 2];
    int64_t parts = ir_int_or(ir_list_last(shape), 0), literal = ir_int_or(length, 0);
    if (literal && literal <= LONGEST_PRODUCT && ir_as_int(bins))
        return transform_by_product(node, literal, parts, ir_int_or(bins, 0), is_inverse);
    ONNX(node,
         "wide = R.astype(x, 'float64'); re = R.take(wide, R.const(0), -1)\n"
         "im = R.take(wide, R.const(1), -1) if $ else R.zeros_like(re)",
         parts == 2);
    if (is_inverse)
        ONNX(node, "re, im = [im, re]");
    if (literal && !(literal & (literal - 1)))
        fft(node);
    else
        transform_any_length(node, length);
    set_length(node, bins);
    return ONNX(node, "R.astype(R.stack([im, re] if $ else [re, im], -1), x.dtype)", is_inverse);
}

/* ---- DFT and STFT ---- */

/* Returns how many parts each number of the signal has. */
static int64_t check_signal(OnnxNode *node) {
    IrList shape = onnx_shape(node, "x");
    int64_t parts = shape.count < 2 ? 0 : ir_int_or(ir_list_last(shape), 0);
    if ((parts != 1 && parts != 2) || !dtype_is_float(ir_dtype(onnx_get(node, "x"))))
        onnx_fail(node,
                  "the signal must hold floats, and have a last axis of the fixed extent 1 or 2");
    return parts;
}

static const IrNode *half_spectrum(OnnxNode *node, const IrNode *length) {
    return onnx_size(node,
                     ir_add_int(node->ctx, ir_binary_int(node->ctx, IR_FLOOR_DIV, length, 2), 1));
}

static void set_samples(OnnxNode *node, const IrNode *count) {
    IrContext *ctx = node->ctx;
    onnx_set(node, "x",
             onnx_pad(node, onnx_get(node, "x"), op_repeat(ctx, ir_int64(ctx, 0), 2),
                      IR_LIST(ctx, count, ir_list_last(onnx_shape(node, "x"))), ONNX_PAD_CONSTANT,
                      NULL));
}

/* Transforms the last axis of x but one. */
static const IrNode *transform_lines(OnnxNode *node, const IrNode *length) {
    bool is_inverse = onnx_int(node, "inverse"), is_half = onnx_int(node, "onesided");
    /* A frequency with a mirror image counts twice, and the real part of the sum is the signal. */
    if (is_inverse && is_half)
        set_samples(node, half_spectrum(node, length));
    set_samples(node, length);
    if (is_inverse && is_half)
        ONNX(node,
             "k = R.expand_dims(R.arange($), 1); x = R.where(2 * k % R.full([], $) == 0, x, x + x)",
             length, length);
    ONNX(
        node, "y = $",
        transform(node, is_half && !is_inverse ? half_spectrum(node, length) : length, is_inverse));
    if (is_inverse && is_half)
        ONNX(node, "y = R.strided_slice(y, [-1], [0], [1])");
    return ONNX(node, is_inverse ? "y / R.full([], $, y.dtype)" : "y", length);
}

static const IrNode *fourier(OnnxNode *node) {
    IrContext *ctx = node->ctx;
    int64_t parts = check_signal(node);
    bool is_inverse = onnx_int(node, "inverse"), is_half = onnx_int(node, "onesided");
    if (is_half && parts != 1 + is_inverse)
        onnx_fail(node, "with 'onesided', the input must be real, or complex for the inverse");
    if (!onnx_get(node, "axis"))
        ONNX(node, "axis = -2");
    IrList shape = onnx_shape(node, "x"), axes = onnx_axes(node, "axis", shape.count);
    shape.count--;
    onnx_require(node,
                 axes.count == 1 ? ir_binary_int(ctx, IR_LT, axes.items[0], shape.count)
                                 : ir_bool(ctx, false),
                 "'axis' must be one axis, and not the last");
    IrList around = onnx_around_axis(node, shape, axes.items[0]);
    const IrNode *length = is_inverse && is_half
                               ? ir_mul_int(ctx, ir_add_int(ctx, around.items[1], -1), 2)
                               : around.items[1];
    length = onnx_size(node, onnx_get(node, "length") ? onnx_one_integer(node, "length") : length);
    onnx_require(node, ir_binary_int(ctx, IR_GT, length, 0),
                 "the length of the transform must be positive");
    ONNX(node, "x = R.permute_dims($, [0, 2, 1, 3])",
         onnx_as_shape(node, onnx_get(node, "x"),
                       ir_list_append(ctx, around, ir_int64(ctx, parts))));
    const IrNode *result =
        ONNX(node, "R.permute_dims($, [0, 2, 1, 3])", transform_lines(node, length));
    for (int i = 0; i < shape.count; i++)
        shape =
            ir_list_with(ctx, shape, i,
                         onnx_size(node, ir_select(ctx, onnx_has_axis(node, axes, i),
                                                   result->type->shape.items[1], shape.items[i])));
    return onnx_as_shape(node, result,
                         ir_list_append(ctx, shape, ir_list_last(result->type->shape)));
}

static const IrNode *short_time_fourier(OnnxNode *node) {
    IrContext *ctx = node->ctx;
    /* PyTorch exports a real signal without its last axis. */
    if (onnx_shape(node, "x").count == 2)
        ONNX(node, "x = R.expand_dims(x, 2)");
    check_signal(node);
    if (onnx_shape(node, "x").count != 3 ||
        (onnx_get(node, "window") && onnx_shape(node, "window").count != 1))
        onnx_fail(node, "the signal must have rank 3, and the window rank 1");
    const IrNode *samples = onnx_shape(node, "x").items[1],
                 *step = onnx_size(node, onnx_one_integer(node, "step"));
    const IrNode *length =
        onnx_get(node, "length") ? onnx_size(node, onnx_one_integer(node, "length")) : samples;
    if (onnx_get(node, "window") && onnx_get(node, "length"))
        onnx_require(node, ir_eq(ctx, length, onnx_shape(node, "window").items[0]),
                     "the window must be as long as a frame");
    if (onnx_get(node, "window"))
        length = onnx_shape(node, "window").items[0];
    onnx_require(node, ir_binary_int(ctx, IR_GT, ir_min(ctx, step, length), 0),
                 "the step and the length of a frame must be positive");
    onnx_require(node, ir_le(ctx, length, samples), "the signal is shorter than a frame");
    const IrNode *frames =
        ir_add_int(ctx, ir_floor_div(ctx, ir_sub(ctx, samples, length), step), 1);
    ONNX(node,
         "x = R.take(x, R.expand_dims(R.arange($), 1) * R.full([], $) + R.arange($), 1, 'clip')\n"
         "x = x * R.expand_dims(window, 1) if has_window else x",
         onnx_size(node, frames), step, length);
    return transform(node, onnx_int(node, "onesided") ? half_spectrum(node, length) : length,
                     false);
}

/* ---- Windows and filters ---- */

/* `variant` is a formula of `angle`. It is in float32, as in ONNX's definitions, unless the result
 * is wider. */
static const IrNode *cosine_window(OnnxNode *node) {
    DType dtype = onnx_dtype(node, "output_datatype", DTYPE_FLOAT32);
    ONNX(node,
         "size = $; real = $; period = R.full([], size if periodic else size - 1, real)\n"
         "angle = R.astype(R.arange(size), real) * ($ / period)",
         onnx_size(node, onnx_one_integer(node, "size")),
         dtype_equal(dtype, DTYPE_FLOAT64) ? dtype : DTYPE_FLOAT32, 2 * OP_PI);
    return onnx_cast(node, ONNX(node, node->op->variant), dtype);
}

/* Each filter is a triangle over three of `bands + 2` bins, which are evenly spaced in mels. */
static const IrNode *mel_filters(OnnxNode *node) {
    const IrNode *length = onnx_size(node, onnx_one_integer(node, "length"));
    ONNX(node,
         "bands = $; bins = R.expand_dims(R.astype(R.arange($), 'float64'), 1)\n"
         "low = R.log1p(R.astype(low, 'float64') / 700)\n"
         "high = R.log1p(R.astype(high, 'float64') / 700)",
         onnx_size(node, onnx_one_integer(node, "bands")), half_spectrum(node, length));
    ONNX(node,
         "mels = R.astype(R.arange(bands + 2), 'float64') * ((high - low) / R.full([], bands + 2, "
         "'float64')) + low\n"
         "edges = R.floor(R.full([], $ + 1, 'float64') * (700 * R.expm1(mels)) / R.astype(rate, "
         "'float64'))",
         length);
    ONNX(node,
         "left = R.take(edges, R.arange(bands)); peak = R.take(edges, R.arange(1, bands + 1))\n"
         "right = R.take(edges, R.arange(2, bands + 2))");
    return ONNX(node,
                "slope = R.where(bins < peak, (bins - left) / (peak - left), (right - bins) / "
                "(right - peak))\n"
                "R.astype(R.where(bins == peak, R.const(1, 'float64'), R.nn.relu(slope)), $)",
                onnx_dtype(node, "output_datatype", DTYPE_FLOAT32));
}

#define FOURIER "inverse = 0, onesided = 0", .convert = fourier, .traits = ONNX_WIDENS
#define WINDOW "output_datatype = 1, periodic = 1", .convert = cosine_window

ONNX_FAMILY(signal) = {
    {"DFT", "x, length = None", "axis = 1, " FOURIER},
    {"DFT", "x, length = None, axis = None", FOURIER, .since = 20},
    {"STFT", "x, step, window = None, length = None", "onesided = 1", .convert = short_time_fourier,
     .traits = ONNX_WIDENS},
    {"HannWindow", "size", WINDOW, .variant = "0.5 - 0.5 * R.cos(angle)"},
    {"HammingWindow", "size", WINDOW, .variant = "25 / 46 - 21 / 46 * R.cos(angle)"},
    {"HammingWindow", "size", "alpha = 0.54, beta = 0.46, " WINDOW,
     .variant = "alpha - beta * R.cos(angle)", .since = 29},
    {"BlackmanWindow", "size", WINDOW,
     .variant = "0.42 - 0.5 * R.cos(angle) + 0.08 * R.cos(2 * angle)"},
    {"MelWeightMatrix", "bands, length, rate, low, high", "output_datatype = 1",
     .convert = mel_filters},
    {0},
};
