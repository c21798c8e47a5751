/* Operators that keep the elements of a tensor, and change their shape, order or number. */
#include "parser/onnx/ops/common.h"

static const IrNode *reshaped(OnnxNode *node, IrList shape) {
    return onnx_as_shape(node, onnx_get(node, "x"), shape);
}

/* For a shape in which only running can tell which item is the -1. */
static IrList with_rest_worked_out(OnnxNode *node, IrList shape) {
    IrContext *ctx = node->ctx;
    const IrNode *one = ir_int64(ctx, 1), *others = one;
    IR_EACH (IrNode, extent, shape)
        others = ir_mul(
            ctx, others,
            onnx_size(node, ir_select(ctx, ir_binary_int(ctx, IR_EQ, extent, -1), one, extent)));
    const IrNode *rest =
        ir_floor_div(ctx, ir_product(ctx, onnx_shape(node, "x")), ir_max(ctx, others, one));
    IrVector sizes = {0};
    IR_EACH (IrNode, extent, shape)
        ir_push(
            ctx, &sizes,
            onnx_size(node, ir_select(ctx, ir_binary_int(ctx, IR_EQ, extent, -1), rest, extent)));
    return ir_finish(sizes);
}

/* A 0 copies the input's dimension, and a -1 takes what is left. A formula that is known to be a
 * size is taken as it is, even where it comes to 0. */
static const IrNode *reshape(OnnxNode *node) {
    IrContext *ctx = node->ctx;
    IrList old = onnx_shape(node, "x"), shape = onnx_integers(node, "shape");
    const IrNode *rest = ir_int64(ctx, -1);
    bool is_plain = true, zero_copies = !onnx_int(node, "allowzero");
    for (int i = 0; i < shape.count; i++) {
        const IrNode *extent = shape.items[i];
        bool is_size = onnx_prove(node, ir_binary_int(ctx, IR_GE, extent, 0));
        if (zero_copies && i < old.count && (ir_as_int(extent) || !is_size))
            extent = onnx_simplify(
                node, ir_select(ctx, ir_binary_int(ctx, IR_EQ, extent, 0), old.items[i], extent));
        is_plain &= is_size || extent == rest;
        shape = ir_list_with(ctx, shape, i, is_size ? onnx_size(node, extent) : extent);
    }
    if (!is_plain)
        return reshaped(node, with_rest_worked_out(node, shape));
    return ir_list_find(shape, rest) < 0 ? reshaped(node, shape)
                                         : ONNX(node, "R.reshape(x, $)", shape);
}

static const IrNode *flatten(OnnxNode *node) {
    IrContext *ctx = node->ctx;
    IrList shape = onnx_shape(node, "x");
    int axis =
        onnx_int(node, "axis") == shape.count ? shape.count : onnx_axis(node, "axis", shape.count);
    return reshaped(
        node, onnx_sizes(node, IR_LIST(ctx, ir_product(ctx, ir_list_slice(shape, 0, axis)),
                                       ir_product(ctx, ir_list_slice(shape, axis, shape.count)))));
}

/* Without axes, the rank must not depend on a symbolic dimension, so none may be 1. */
static IrList unit_axes(OnnxNode *node, IrList shape) {
    IrContext *ctx = node->ctx;
    IrVector axes = {0};
    for (int axis = 0; axis < shape.count; axis++)
        if (ir_is_int(shape.items[axis], 1))
            ir_push(ctx, &axes, ir_int64(ctx, axis));
        else
            onnx_require(
                node, ir_binary_int(ctx, IR_NE, shape.items[axis], 1),
                "without 'axes', a symbolic dimension must not be 1, since irc fixes the rank");
    return ir_finish(axes);
}

static const IrNode *squeeze(OnnxNode *node) {
    IrContext *ctx = node->ctx;
    IrList shape = onnx_shape(node, "x");
    IrList axes = onnx_axes(node, "axes", shape.count);
    if (!axes.count)
        axes = unit_axes(node, shape);
    /* The reshape checks a symbolic dimension. */
    for (int axis = 0; axis < shape.count; axis++)
        if (ir_int_or(shape.items[axis], 1) != 1)
            onnx_require(node, ir_not(ctx, onnx_has_axis(node, axes, axis)),
                         "only an axis of extent 1 can be removed");
    return reshaped(node, onnx_without_axes(node, shape, axes));
}

static const IrNode *unsqueeze(OnnxNode *node) {
    IrList old = onnx_shape(node, "x"), literals;
    if (onnx_literals(node, onnx_get(node, "axes"), &literals))
        return ONNX(node, "R.expand_dims(x, $)", literals);
    int rank = old.count + onnx_integers(node, "axes").count;
    IrList axes = onnx_axes(node, "axes", rank);
    return reshaped(node, onnx_with_axes(node, old, axes));
}

static const IrNode *expand(OnnxNode *node) {
    IrList wanted = onnx_sizes(node, onnx_integers(node, "shape")), old = onnx_shape(node, "x");
    IrList shape = onnx_broadcast_shapes(node, old, wanted);
    for (int i = 0, at = shape.count - wanted.count; i < wanted.count; i++, at++)
        onnx_require(node,
                     ir_or(node->ctx, ir_eq(node->ctx, wanted.items[i], shape.items[at]),
                           ir_binary_int(node->ctx, IR_EQ, wanted.items[i], 1)),
                     "the input does not broadcast with 'shape'");
    return onnx_expand(node, onnx_get(node, "x"), shape);
}

/* Symbolic counts make an axis of their own before each, which is broadcast and then merged. */
static const IrNode *tile(OnnxNode *node) {
    IrContext *ctx = node->ctx;
    IrList old = onnx_shape(node, "x"), counts = onnx_sizes(node, onnx_integers(node, "repeats"));
    if (counts.count != old.count)
        onnx_fail(node, "'repeats' must have a count for each of the %d axes", old.count);
    if (onnx_literals(node, onnx_get(node, "repeats"), &(IrList){0}))
        return ONNX(node, "R.tile(x, $)", counts);
    IrVector narrow = {0}, wide = {0}, shape = {0};
    for (int i = 0; i < old.count; i++) {
        if (!ir_is_int(counts.items[i], 1)) {
            ir_push(ctx, &narrow, ir_int64(ctx, 1));
            ir_push(ctx, &wide, counts.items[i]);
        }
        ir_push(ctx, &narrow, old.items[i]);
        ir_push(ctx, &wide, old.items[i]);
        ir_push(ctx, &shape, onnx_size(node, ir_mul(ctx, counts.items[i], old.items[i])));
    }
    ONNX(node, "x = R.broadcast_to($, $)", reshaped(node, ir_finish(narrow)), ir_finish(wide));
    return reshaped(node, ir_finish(shape));
}

static const IrNode *depth_to_space(OnnxNode *node) {
    ONNX(node, "n, c, h, w = [*x.shape]; b = blocksize; c = c // (b * b)");
    ONNX(node, onnx_choice(node, "mode", "DCR CRD")
                   ? "x = R.permute_dims(R.reshape(x, [n, c, b, b, h, w]), [0, 1, 4, 2, 5, 3])"
                   : "x = R.permute_dims(R.reshape(x, [n, b, b, c, h, w]), [0, 3, 4, 1, 5, 2])");
    return ONNX(node, "R.reshape(x, [n, c, h * b, w * b])");
}

static const IrNode *space_to_depth(OnnxNode *node) {
    ONNX(node, "n, c, h, w = [*x.shape]; b = blocksize\n"
               "x = R.reshape(x, [n, c, h // b, b, w // b, b])");
    ONNX(node, onnx_choice(node, "mode", "DCR CRD") ? "x = R.permute_dims(x, [0, 1, 3, 5, 2, 4])"
                                                    : "x = R.permute_dims(x, [0, 3, 5, 1, 2, 4])");
    return ONNX(node, "R.reshape(x, [n, c * b * b, h // b, w // b])");
}

static const IrNode *triangle(OnnxNode *node) {
    IrList offset = onnx_integers(node, "k");
    return ONNX(node, "(R.triu if upper else R.tril)(x, $)",
                offset.count ? offset.items[0] : ir_int64(node->ctx, 0));
}

ONNX_FAMILY(shape) = {
    {"Reshape", "x, shape", "allowzero = 0", .convert = reshape},
    {"Flatten", "x", "axis = 1", .convert = flatten},
    {"Squeeze", "x, axes = None", "axes = None", .convert = squeeze},
    {"Unsqueeze", "x, axes", "axes", .convert = unsqueeze},
    {"Transpose", "x", "perm = None", "R.permute_dims(x, perm)"},
    {"Expand", "x, shape", "", .convert = expand},
    {"Tile", "x, repeats", "", .convert = tile},
    {"DepthToSpace", "x", "blocksize, mode = 'DCR'", .convert = depth_to_space},
    {"SpaceToDepth", "x", "blocksize, mode = 'DCR'", .convert = space_to_depth},
    {"Trilu", "x, k = None", "upper = 1", .convert = triangle},
    {0},
};
