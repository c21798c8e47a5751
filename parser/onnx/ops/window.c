/* The geometry of a sliding window, which convolutions and pools share. */
#include "ir/ops/define.h"
#include "ir/traversal/rewrite.h"
#include "parser/onnx/ops/common.h"

OnnxAutoPad onnx_auto_pad(OnnxNode *node) {
    if (!onnx_get(node, "auto_pad") || !*onnx_string(node, "auto_pad"))
        return ONNX_NOTSET;
    return onnx_choice(node, "auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER");
}

IrList onnx_spatial_shape(OnnxNode *node, const char *name) {
    IrList shape = onnx_shape(node, name);
    if (shape.count < 3)
        onnx_fail(node, "'%s' must have two leading axes and at least one spatial axis", name);
    return ir_list_slice(shape, 2, shape.count);
}

IrList onnx_window_attribute(OnnxNode *node, const char *name, int count, int least) {
    IrList items = onnx_list(node, name);
    if (!items.count)
        return op_repeat(node->ctx, ir_int64(node->ctx, least), count);
    if (items.count != count)
        onnx_fail(node, "'%s' must have %d items, not %d", name, count, items.count);
    IR_EACH (IrNode, item, items)
        if (ir_int_or(item, -1) < least || ir_int_or(item, -1) > INT32_MAX)
            onnx_fail(node, "'%s' must hold integers from %d to %d", name, least, INT32_MAX);
    return items;
}

IrList onnx_kernel_shape(OnnxNode *node) {
    IrList kernel = onnx_spatial_shape(node, "w");
    if (!onnx_list(node, "kernel_shape").count)
        return kernel;
    IrList stated = onnx_window_attribute(node, "kernel_shape", kernel.count, 1);
    for (int i = 0; i < kernel.count; i++)
        onnx_require(node, ir_eq(node->ctx, stated.items[i], kernel.items[i]),
                     "'kernel_shape' is not that of the weight");
    return stated;
}

OnnxWindow onnx_read_window(OnnxNode *node, IrList image, IrList kernel) {
    int rank = image.count;
    if (kernel.count != rank)
        onnx_fail(node, "the kernel has %d axes, but the image has %d", kernel.count, rank);
    IrList pads = onnx_window_attribute(node, "pads", 2 * rank, 0);
    IR_EACH (IrNode, width, pads)
        if (!ir_is_int(width, 0) && onnx_auto_pad(node) != ONNX_NOTSET)
            onnx_fail(node, "'pads' cannot be used with 'auto_pad'");
    return (OnnxWindow){.rank = rank,
                        .image = image,
                        .kernel = kernel,
                        .strides = onnx_window_attribute(node, "strides", rank, 1),
                        .dilations = onnx_window_attribute(node, "dilations", rank, 1),
                        .before = ir_list_slice(pads, 0, rank),
                        .after = ir_list_slice(pads, rank, 2 * rank)};
}

const IrNode *onnx_window_span(OnnxNode *node, const OnnxWindow *window, int axis) {
    IrContext *ctx = node->ctx;
    const IrNode *gaps = ir_add_int(ctx, window->kernel.items[axis], -1);
    return ir_add_int(ctx, ir_mul(ctx, gaps, window->dilations.items[axis]), 1);
}

/* The length that `count` places of the window cover. */
static const IrNode *covered(OnnxNode *node, const OnnxWindow *window, int axis,
                             const IrNode *count) {
    IrContext *ctx = node->ctx;
    return ir_add(ctx, ir_mul(ctx, ir_add_int(ctx, count, -1), window->strides.items[axis]),
                  onnx_window_span(node, window, axis));
}

/* Pads so that a window starts at each stride, and returns how many do. */
static const IrNode *pad_to_same(OnnxNode *node, OnnxWindow *window, int axis) {
    IrContext *ctx = node->ctx;
    const IrNode *extent = window->image.items[axis];
    const IrNode *count = ir_ceil_div(ctx, extent, window->strides.items[axis]);
    const IrNode *total = onnx_simplify(
        node,
        ir_binary_int(ctx, IR_MAX, ir_sub(ctx, covered(node, window, axis, count), extent), 0));
    const IrNode *less = onnx_simplify(node, ir_binary_int(ctx, IR_FLOOR_DIV, total, 2));
    const IrNode *more = onnx_simplify(node, ir_sub(ctx, total, less));
    bool is_upper = onnx_auto_pad(node) == ONNX_SAME_UPPER;
    window->before = ir_list_with(ctx, window->before, axis, is_upper ? less : more);
    window->after = ir_list_with(ctx, window->after, axis, is_upper ? more : less);
    return count;
}

/* The last window may hang over the end if the count rounds up, but never starts in the padding. */
static const IrNode *count_places(OnnxNode *node, const OnnxWindow *window, int axis) {
    IrContext *ctx = node->ctx;
    const IrNode *stride = window->strides.items[axis];
    const IrNode *slack =
        ir_sub(ctx, window->after.items[axis], onnx_window_span(node, window, axis));
    if (window->rounds_up)
        slack =
            ir_max(ctx, slack,
                   ir_add_int(ctx, ir_binary_int(ctx, IR_MIN, ir_add(ctx, slack, stride), 0), -1));
    const IrNode *end = ir_add(ctx, window->image.items[axis], window->before.items[axis]);
    return ir_add_int(ctx, ir_floor_div(ctx, ir_add(ctx, end, slack), stride), 1);
}

OnnxWindow onnx_slide_window(OnnxNode *node, IrList image, IrList kernel) {
    OnnxWindow window = onnx_read_window(node, image, kernel);
    OnnxAutoPad mode = onnx_auto_pad(node);
    /* With "auto_pad", ONNX's formulas give the same count whichever way it rounds. */
    window.rounds_up =
        mode == ONNX_NOTSET && onnx_get(node, "ceil_mode") && onnx_int(node, "ceil_mode");
    for (int axis = 0; axis < window.rank; axis++) {
        const IrNode *count = mode >= ONNX_SAME_UPPER ? pad_to_same(node, &window, axis)
                                                      : count_places(node, &window, axis);
        window.counts = ir_list_append(node->ctx, window.counts, onnx_size(node, count));
        /* Exporters write the count as (h - 1) / 2 + 1, which is that only if h is not 0. */
        const IrNode *extent = image.items[axis];
        if (ir_as_var(extent) &&
            ir_int_or(ir_substitute(node->ctx, count, extent, ir_int64(node->ctx, 0)), 1) < 1)
            onnx_require(node, ir_binary_int(node->ctx, IR_GT, extent, 0),
                         "the image must not be empty");
    }
    return window;
}

bool onnx_literal_padding(OnnxNode *node, const OnnxWindow *window, IrList *padding) {
    IrList widths = ir_list_concat(node->ctx, window->before, window->after);
    bool is_literal = onnx_literals(node, ir_array(node->ctx, widths), padding);
    if (!is_literal)
        *padding = IR_LIST(node->ctx, ir_int64(node->ctx, 0));
    return is_literal;
}

const IrNode *onnx_pad_for_window(OnnxNode *node, const OnnxWindow *window, const IrNode *tensor,
                                  const IrNode *fill) {
    IrVector extents = {0};
    for (int axis = 0; axis < window->rank; axis++)
        ir_push(node->ctx, &extents, covered(node, window, axis, window->counts.items[axis]));
    return onnx_pad(node, tensor, window->before, ir_finish(extents), ONNX_PAD_CONSTANT, fill);
}

const IrNode *onnx_tap_coordinates(OnnxNode *node, const OnnxWindow *window, int axis) {
    IrContext *ctx = node->ctx;
    int rank = window->rank;
    const IrNode *taps = ONNX(node, "R.arange($) * $ - R.full([], $)", window->kernel.items[axis],
                              window->dilations.items[axis], window->before.items[axis]);
    const IrNode *places =
        ONNX(node, "R.arange($) * $", window->counts.items[axis], window->strides.items[axis]);
    taps = onnx_along(node, taps, axis, 2 * rank);
    places = onnx_along(node, places, rank + axis, 2 * rank);
    const IrNode *grid =
        ONNX(node, "R.broadcast_to($ + $, $ + $)", taps, places, window->kernel, window->counts);
    return onnx_as_shape(node, grid,
                         onnx_sizes(node, IR_LIST(ctx, ir_product(ctx, window->kernel),
                                                  ir_product(ctx, window->counts))));
}

const IrNode *onnx_tap_positions(OnnxNode *node, const OnnxWindow *window) {
    ONNX(node, "_flat = R.const(0, 'int64'); _inside = R.const(True)");
    for (int axis = 0; axis < window->rank; axis++)
        ONNX(node,
             "_at = $; _extent = R.full([], $)\n"
             "_flat = _flat * _extent + _at; _inside = _inside and _at >= 0 and _at < _extent",
             onnx_tap_coordinates(node, window, axis), window->image.items[axis]);
    return ONNX(node, "R.where(_inside, _flat, R.full([], $))",
                ir_product(node->ctx, window->image));
}

void onnx_limit_rank(OnnxNode *node, const OnnxWindow *window) {
    enum { MOST_SPATIAL_AXES = 3 };
    if (window->rank > MOST_SPATIAL_AXES)
        onnx_fail(node, "irc takes at most %d spatial axes here", MOST_SPATIAL_AXES);
}

const char *onnx_window_operator(OnnxNode *node, const OnnxWindow *window, const char *stem,
                                 const char *suffix) {
    onnx_limit_rank(node, window);
    return arena_format(node->ctx->arena, "R.nn.%s%dd%s", stem, window->rank, suffix);
}
