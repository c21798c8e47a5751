/* Maxima, averages and norms over windows. */
#include "ir/ops/stage.h"
#include "parser/onnx/ops/common.h"

static OnnxWindow pool_window(OnnxNode *node) {
    IrList image = onnx_spatial_shape(node, "x");
    return onnx_slide_window(node, image,
                             onnx_window_attribute(node, "kernel_shape", image.count, 1));
}

/* Pools a tensor that is padded already, so that all the elements of each window count. */
static const IrNode *pool_padded(OnnxNode *node, const OnnxWindow *window, const char *kind,
                                 const IrNode *tensor, const IrNode *fill) {
    return ONNX(node, "$($, $, $, 0, $)", onnx_window_operator(node, window, kind, ""),
                onnx_pad_for_window(node, window, tensor, fill), window->kernel, window->strides,
                window->dilations);
}

/* Returns NULL if the padding is symbolic. */
static const IrNode *pool_directly(OnnxNode *node, const OnnxWindow *window, const char *kind,
                                   bool counts_padding) {
    IrList padding;
    if (!onnx_literal_padding(node, window, &padding))
        return NULL;
    return ONNX(node, "$(x, $, $, $, $, $, $)", onnx_window_operator(node, window, kind, ""),
                window->kernel, window->strides, padding, window->dilations, window->rounds_up,
                counts_padding);
}

/* The first position in each window that holds its maximum, counted through the whole input. */
static const IrNode *peak_positions(OnnxNode *node, const OnnxWindow *window, const IrNode *peaks) {
    ONNX(node, "n = x.shape[0]; c = x.shape[1]; area = $; taps = $",
         ir_product(node->ctx, window->image), onnx_tap_positions(node, window));
    ONNX(node,
         "values = R.take(R.reshape(x, [n, c, area]), taps, 2, 'clip')\n"
         "is_peak = values == R.reshape($, [n, c, 1, taps.shape[1]]) or values != values\n"
         "found = R.min_or_highest(R.where(is_peak, taps, R.full([], area)), 2)",
         peaks);
    if (onnx_int(node, "storage_order")) {
        ONNX(node, "rest = found; found = R.const(0, 'int64')");
        for (int axis = window->rank - 1; axis >= 0; axis--)
            ONNX(node,
                 "extent = R.full([], $); found = found * extent + rest % extent\n"
                 "rest = rest // extent",
                 window->image.items[axis]);
    }
    return ONNX(node,
                "R.reshape(found + R.reshape(R.arange(n * c), [n, c, 1]) * R.full([], area), $)",
                peaks->type->shape);
}

static const IrNode *max_pool(OnnxNode *node) {
    OnnxWindow window = pool_window(node);
    const IrNode *x = onnx_get(node, "x"), *peaks = pool_directly(node, &window, "max_pool", false);
    if (!peaks)
        peaks =
            pool_padded(node, &window, "max_pool", x, op_identity(node->ctx, IR_MAX, ir_dtype(x)));
    return node->output_count < 2
               ? peaks
               : ONNX(node, "[$, $]", peaks, peak_positions(node, &window, peaks));
}

static const IrNode *average_pool(OnnxNode *node) {
    OnnxWindow window = pool_window(node);
    bool counts_padding = onnx_int(node, "count_include_pad");
    const IrNode *averages = pool_directly(node, &window, "avg_pool", counts_padding);
    if (averages)
        return averages;
    averages = pool_padded(node, &window, "avg_pool", onnx_get(node, "x"), NULL);
    if (counts_padding)
        return averages;
    const IrNode *ones = ONNX(node, "R.ones([1, 1] + $, x.dtype)", window.image);
    return ONNX(node, "$ / $", averages, pool_padded(node, &window, "avg_pool", ones, NULL));
}

#define POWERS "R.abs(x) if p == 1 else x * x if p == 2 else R.power(R.abs(x), R.const(p, x.dtype))"
#define ROOT \
    "total if p == 1 else R.sqrt(total) if p == 2 else R.power(total, R.const(1 / p, x.dtype))"

static const IrNode *powers(OnnxNode *node) {
    if (!(onnx_float(node, "p") > 0))
        onnx_fail(node, "'p' must be positive");
    return ONNX(node, POWERS);
}

static const IrNode *norm_pool(OnnxNode *node) {
    OnnxWindow window = pool_window(node);
    return ONNX(node, "total = $ * $\n" ROOT,
                pool_padded(node, &window, "avg_pool", powers(node), NULL),
                ir_product(node->ctx, window.kernel));
}

static IrList spatial_axes(OnnxNode *node) {
    return onnx_range(node, 2, onnx_shape(node, "x").count);
}

static const IrNode *global_pool(OnnxNode *node) {
    return ONNX(node, "$(x, $, True)", node->op->variant, spatial_axes(node));
}

static const IrNode *global_norm_pool(OnnxNode *node) {
    return ONNX(node, "total = R.sum($, $, True)\n" ROOT, powers(node), spatial_axes(node));
}

static IrList unpooled_shape(OnnxNode *node) {
    IrContext *ctx = node->ctx;
    IrList image = onnx_spatial_shape(node, "x"),
           shape = ir_list_slice(onnx_shape(node, "x"), 0, 2);
    OnnxWindow window =
        onnx_read_window(node, image, onnx_window_attribute(node, "kernel_shape", image.count, 1));
    for (int i = 0; i < window.rank; i++) {
        const IrNode *last =
            ir_mul(ctx, ir_add_int(ctx, image.items[i], -1), window.strides.items[i]);
        const IrNode *padding = ir_add(ctx, window.before.items[i], window.after.items[i]);
        shape = ir_list_append(ctx, shape,
                               ir_add(ctx, last, ir_sub(ctx, window.kernel.items[i], padding)));
    }
    return shape;
}

static const IrNode *unpool(OnnxNode *node) {
    IrList shape =
        onnx_sizes(node, onnx_get(node, "output_shape") ? onnx_integers(node, "output_shape")
                                                        : unpooled_shape(node));
    return onnx_as_shape(
        node,
        ONNX(node, "R.scatter_elements(R.zeros([$], x.dtype), R.flatten(indices), R.flatten(x))",
             ir_product(node->ctx, shape)),
        shape);
}

/* The sum of squares is a pool along the channels. */
static const IrNode *local_response_norm(OnnxNode *node) {
    IrList shape = onnx_shape(node, "x");
    if (shape.count < 2)
        onnx_fail(node, "the input must have a batch and channels");
    return ONNX(node,
                "squares = R.reshape(x * x, [x.shape[0], 1, x.shape[1], $])\n"
                "padding = [(size - 1) // 2, 0, size // 2, 0]\n"
                "means = R.nn.avg_pool2d(squares, [size, 1], 1, padding, count_include_pad=True)\n"
                "x / R.power(bias + alpha * R.reshape(means, x.shape), R.const(beta, x.dtype))",
                ir_product(node->ctx, ir_list_slice(shape, 2, shape.count)));
}

#define WINDOW "kernel_shape, pads = None, strides = None"
#define POOL WINDOW ", auto_pad = 'NOTSET', ceil_mode = 0, dilations = None"

ONNX_FAMILY(pool) = {
    {"MaxPool", "x", POOL ", storage_order = 0", .convert = max_pool},
    {"AveragePool", "x", POOL ", count_include_pad = 0", .convert = average_pool},
    {"LpPool", "x", POOL ", p = 2", .convert = norm_pool, .traits = ONNX_WIDENS},
    {"GlobalMaxPool", "x", "", .convert = global_pool, .variant = "R.max"},
    {"GlobalAveragePool", "x", "", .convert = global_pool, .variant = "R.mean"},
    {"GlobalLpPool", "x", "p = 2", .convert = global_norm_pool, .traits = ONNX_WIDENS},
    {"MaxUnpool", "x, indices, output_shape = None", WINDOW, .convert = unpool},
    {"LRN", "x", "size, alpha = 0.0001, beta = 0.75, bias = 1.0", .convert = local_response_norm,
     .traits = ONNX_WIDENS},
    {0},
};
