/* Convolutions, and Col2Im, which adds up the windows that a convolution would read. */
#include "ir/ops/define.h"
#include "parser/onnx/ops/common.h"

static const IrNode *with_bias(OnnxNode *node, const IrNode *result) {
    if (!onnx_get(node, "bias"))
        return result;
    const IrNode *bias = onnx_along(node, onnx_get(node, "bias"), 0, result->type->rank - 1);
    onnx_require(node, ir_eq(node->ctx, bias->type->shape.items[0], result->type->shape.items[1]),
                 "the bias must have an element for each output channel");
    return ONNX(node, "$ + $", result, bias);
}

const IrNode *onnx_convolve(OnnxNode *node, DType result) {
    IrList image = onnx_spatial_shape(node, "x"), padding;
    OnnxWindow window = onnx_slide_window(node, image, onnx_kernel_shape(node));
    const IrNode *x = onnx_get(node, "x");
    if (!onnx_literal_padding(node, &window, &padding))
        x = onnx_pad_for_window(node, &window, x, NULL);
    return with_bias(node, ONNX(node, "$($, w, $, $, $, group, out_dtype=$)",
                                onnx_window_operator(node, &window, "conv", ""), x, window.strides,
                                padding, window.dilations, result));
}

static const IrNode *convolution(OnnxNode *node) { return onnx_convolve(node, DTYPE_VOID); }

/* The spatial shape that "output_shape" or "auto_pad" asks for; none if neither does. */
static IrList requested_extents(OnnxNode *node, const OnnxWindow *window) {
    int given = onnx_list(node, "output_shape").count;
    /* Some exporters include the batch and the channels. */
    int skipped = given == window->rank + 2 ? 2 : 0;
    if (given)
        return ir_list_slice(onnx_window_attribute(node, "output_shape", skipped + window->rank, 0),
                             skipped, given);
    IrVector extents = {0};
    for (int i = 0; i < window->rank && onnx_auto_pad(node) >= ONNX_SAME_UPPER; i++)
        ir_push(node->ctx, &extents,
                ir_mul(node->ctx, window->image.items[i], window->strides.items[i]));
    return ir_finish(extents);
}

/* Sets the padding that cuts the result down to `extent`. Returns the output padding, which grows
 * if the result is too short. */
static const IrNode *fit_result(OnnxNode *node, OnnxWindow *window, int axis, const IrNode *extent,
                                const IrNode *extra) {
    IrContext *ctx = node->ctx;
    const IrNode *last =
        ir_mul(ctx, ir_add_int(ctx, window->image.items[axis], -1), window->strides.items[axis]);
    const IrNode *full =
        ir_add(ctx, ir_add(ctx, last, onnx_window_span(node, window, axis)), extra);
    const IrNode *excess = onnx_simplify(node, ir_sub(ctx, full, extent));
    const IrNode *total = ir_binary_int(ctx, IR_MAX, excess, 0);
    const IrNode *before = ir_binary_int(
        ctx, IR_FLOOR_DIV, ir_add_int(ctx, total, onnx_auto_pad(node) != ONNX_SAME_UPPER), 2);
    window->before = ir_list_with(ctx, window->before, axis, before);
    window->after = ir_list_with(ctx, window->after, axis, ir_sub(ctx, total, before));
    return ir_as_int(excess) ? ir_add(ctx, extra, ir_sub(ctx, total, excess)) : extra;
}

static const IrNode *transposed_convolution(OnnxNode *node) {
    IrContext *ctx = node->ctx;
    IrList image = onnx_spatial_shape(node, "x"), padding;
    OnnxWindow window = onnx_read_window(node, image, onnx_kernel_shape(node));
    IrList extras = onnx_window_attribute(node, "output_padding", window.rank, 0);
    IrList extents = requested_extents(node, &window);
    for (int i = 0; i < extents.count; i++)
        extras = ir_list_with(ctx, extras, i,
                              fit_result(node, &window, i, extents.items[i], extras.items[i]));
    bool is_literal = onnx_literal_padding(node, &window, &padding);
    const IrNode *result = ONNX(node, "$(x, w, $, $, $, $, group)",
                                onnx_window_operator(node, &window, "conv", "_transpose"),
                                window.strides, padding, extras, window.dilations);
    if (is_literal)
        return with_bias(node, result);
    IrVector cuts = {0};
    IR_EACH (IrNode, width, window.before)
        ir_push(ctx, &cuts, onnx_simplify(node, ir_mul_int(ctx, width, -1)));
    return with_bias(node,
                     onnx_pad(node, result, ir_finish(cuts), extents, ONNX_PAD_CONSTANT, NULL));
}

/* Interpolates x along the axes from `axis` on. The axes before it have chosen a `position` and its
 * `share`. A pixel outside the image has no share. */
static const IrNode *sample_corners(OnnxNode *node, const OnnxWindow *window, int axis,
                                    const IrNode *position, const IrNode *share) {
    if (axis == window->rank)
        return ONNX(node,
                    "share = $; at = R.broadcast_to($, [images, x.shape[1], taps * places])\n"
                    "R.where(share == 0, share, R.gather_elements(x, at, 2) * share)",
                    share, position);
    const IrNode *point =
        ONNX(node, "R.reshape(R.take(offset, R.const($), 2) + R.astype($, x.dtype), row)", axis,
             onnx_tap_coordinates(node, window, axis));
    const IrNode *terms[2];
    for (int side = 0; side < 2; side++) {
        ONNX(node,
             "point = $; extent = $; pixel = R.floor(point) + $\n"
             "inside = pixel >= 0 and pixel < R.full([], extent, x.dtype)\n"
             "zero = R.const(0, x.dtype)",
             point, window->image.items[axis], side);
        const IrNode *next =
            ONNX(node, "$ * R.full([], extent) + R.astype(R.where(inside, pixel, zero), 'int64')",
                 position);
        terms[side] = sample_corners(
            node, window, axis + 1, next,
            ONNX(node, "$ * R.where(inside, 1 - R.abs(point - pixel), zero)", share));
    }
    return ONNX(node, "$ + $", terms[0], terms[1]);
}

/* Samples the image at each moved tap, and multiplies the weight with those columns. */
static const IrNode *deformable_convolution(OnnxNode *node) {
    IrContext *ctx = node->ctx;
    IrList image = onnx_spatial_shape(node, "x");
    OnnxWindow window = onnx_slide_window(node, image, onnx_kernel_shape(node));
    onnx_limit_rank(node, &window);
    if (onnx_int(node, "group") < 1 || onnx_int(node, "offset_group") < 1)
        onnx_fail(node, "'group' and 'offset_group' must be positive");
    ONNX(node,
         "n, c = $; m = w.shape[0]; taps = $; places = $; images = n * offset_group\n"
         "x = R.reshape(x, [images, c // offset_group, $])\n"
         "offset = R.reshape(offset, [images, taps, $, places]); row = [images, 1, taps * places]",
         ir_list_slice(onnx_shape(node, "x"), 0, 2), ir_product(ctx, window.kernel),
         ir_product(ctx, window.counts), ir_product(ctx, image), window.rank);
    const IrNode *share = ONNX(node, "R.reshape(mask, row) if has_mask else R.ones(row, x.dtype)");
    ONNX(node, "columns = $",
         sample_corners(node, &window, 0, ONNX(node, "R.const(0, 'int64')"), share));
    return with_bias(
        node, ONNX(node,
                   "depth = c // group * taps\n"
                   "w = R.reshape(w, [group, m // group, depth])\n"
                   "R.reshape(w @ R.reshape(columns, [n, group, depth, places]), [n, m] + $)",
                   window.counts));
}

/* The state is the end of the input, which the next call continues from. */
static const IrNode *causal_convolution(OnnxNode *node) {
    if (onnx_shape(node, "x").count != 3 || onnx_shape(node, "w").count != 3)
        onnx_fail(node, "the input and the weight must have rank 3");
    ONNX(node, "n, c, length = [*x.shape]; held = (w.shape[2] - 1) * dilation\n"
               "x = R.concat([state if has_state else R.zeros([n, c, held], x.dtype), x], 2)");
    const IrNode *result =
        with_bias(node, ONNX(node, "R.nn.conv1d(x, w, dilation=dilation, groups=w.shape[0])"));
    if (onnx_choice(node, "activation", "none silu swish"))
        result = ONNX(node, "R.nn.silu($)", result);
    return ONNX(node,
                "[$, R.strided_slice(x, [2], [length], [length + held], assume_inbound=True)]",
                result);
}

/* The taps in the padding go to one more element, which is then dropped. */
static const IrNode *columns_to_image(OnnxNode *node) {
    IrContext *ctx = node->ctx;
    IrList image = onnx_sizes(node, onnx_integers(node, "image_shape"));
    IrList kernel = onnx_sizes(node, onnx_integers(node, "block_shape")),
           shape = onnx_shape(node, "x");
    if (shape.count != 3 || !image.count)
        onnx_fail(node, "the input must have rank 3, and the image at least one axis");
    OnnxWindow window = onnx_slide_window(node, image, kernel);
    const IrNode *taps = ir_product(ctx, kernel);
    onnx_require(node, ir_binary_int(ctx, IR_GT, taps, 0), "a block must not be empty");
    onnx_require(node, ir_eq(ctx, shape.items[2], ir_product(ctx, window.counts)),
                 "the input must have a column for each block of the image");
    ONNX(node, "n = x.shape[0]; c = $; area = $",
         onnx_size(node, ir_floor_div(ctx, shape.items[1], taps)),
         onnx_size(node, ir_product(ctx, image)));
    return ONNX(
        node,
        "targets = R.flatten($); x = R.reshape(x, [n, c, targets.shape[0]])\n"
        "sums = R.zeros([n, c, area + 1], x.dtype)\n"
        "sums = R.scatter_elements(sums, R.broadcast_to(targets, x.shape), x, 2, 'add')\n"
        "R.reshape(R.strided_slice(sums, [2], [0], [area], assume_inbound=True), [n, c] + $)",
        onnx_tap_positions(node, &window), image);
}

ONNX_FAMILY(convolution) = {
    {"Conv", "x, w, bias = None", ONNX_CONVOLUTION, .convert = convolution},
    {"ConvTranspose", "x, w, bias = None",
     ONNX_CONVOLUTION ", output_padding = None, output_shape = None",
     .convert = transposed_convolution},
    {"DeformConv", "x, w, offset, bias = None, mask = None", ONNX_KERNEL ", offset_group = 1",
     .convert = deformable_convolution, .traits = ONNX_WIDENS},
    {"CausalConvWithState", "x, w, bias = None, state = None", "activation = 'none', dilation = 1",
     .convert = causal_convolution, .traits = ONNX_WIDENS},
    {"Col2Im", "x, image_shape, block_shape", ONNX_WINDOW, .convert = columns_to_image,
     .traits = ONNX_WIDENS},
    {0},
};
