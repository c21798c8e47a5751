/* Operators that add elements around a tensor, or cut them off. */
#include "ir/ops/define.h"
#include "parser/onnx/ops/common.h"

/* R.nn.pad takes the value as a float, which must hold it exactly. */
static bool is_plain_fill(OnnxNode *node, const IrNode *fill, double *value) {
    IrList literals;
    if (!onnx_literals(node, fill, &literals))
        return false;
    return !literals.count ||
           (op_get_number(literals.items[0], value) &&
            (ir_as_float(literals.items[0]) || (*value >= 0 && *value < 0x1p53)));
}

const IrNode *onnx_pad(OnnxNode *node, const IrNode *tensor, IrList before, IrList extents,
                       OnnxPadMode mode, const IrNode *fill) {
    static const char *const modes[] = {"constant", "reflect", "replicate", "circular"};
    IrContext *ctx = node->ctx;
    IrList old = tensor->type->shape, kept = ir_list_slice(old, 0, old.count - extents.count);
    IrList shape = ir_list_concat(ctx, kept, onnx_sizes(node, extents));
    before = ir_list_concat(ctx, op_repeat(ctx, ir_int64(ctx, 0), kept.count), before);
    IrVector widths = {0};
    for (int i = 0; i < old.count; i++) {
        const IrNode *added = ir_sub(ctx, shape.items[i], old.items[i]);
        ir_push(ctx, &widths, onnx_simplify(node, before.items[i]));
        ir_push(ctx, &widths, onnx_simplify(node, ir_sub(ctx, added, before.items[i])));
    }
    double value = 0;
    bool is_plain = is_plain_fill(node, fill, &value), changes = false;
    IR_EACH (IrNode, width, widths) {
        is_plain &= ir_int_or(width, -1) >= 0;
        changes |= !ir_is_int(width, 0);
    }
    if (!changes)
        return tensor;
    if (is_plain)
        return ONNX(node, "R.nn.pad($, $, $, $)", tensor, ir_finish(widths), modes[mode], value);
    return ONNX(node, "R.nn.pad_to($, $, $, $, $)", tensor, before, shape,
                fill ? fill : ir_int64(ctx, 0), modes[mode]);
}

static IrList named_axes(OnnxNode *node, int rank) {
    return onnx_get(node, "axes") ? onnx_axes(node, "axes", rank) : onnx_range(node, 0, rank);
}

static const IrNode *pad(OnnxNode *node) {
    IrContext *ctx = node->ctx;
    IrList shape = onnx_shape(node, "x"), pads = onnx_integers(node, "pads");
    IrList axes = named_axes(node, shape.count);
    if (pads.count != 2 * axes.count)
        onnx_fail(node, "'pads' must have %d items, not %d", 2 * axes.count, pads.count);
    IrVector before = {0}, extents = {0};
    for (int i = 0; i < shape.count; i++) {
        const IrNode *zero = ir_int64(ctx, 0);
        const IrNode *head = onnx_item_for(node, axes, i, ir_list_slice(pads, 0, axes.count), zero);
        const IrNode *tail =
            onnx_item_for(node, axes, i, ir_list_slice(pads, axes.count, pads.count), zero);
        ir_push(ctx, &before, head);
        ir_push(ctx, &extents, ir_add(ctx, shape.items[i], ir_add(ctx, head, tail)));
    }
    const IrNode *fill = onnx_get(node, "value");
    if (fill && ir_is_tensor(fill))
        fill = ir_is_int(ir_product(ctx, fill->type->shape), 0)
                   ? NULL
                   : onnx_as_shape(node, fill, IR_EMPTY);
    return onnx_pad(node, onnx_get(node, "x"), ir_finish(before), ir_finish(extents),
                    onnx_choice(node, "mode", "constant reflect edge wrap"), fill);
}

/* Where the difference is odd, the end gains or loses the extra element. */
static const IrNode *center_crop_pad(OnnxNode *node) {
    IrContext *ctx = node->ctx;
    IrList shape = onnx_shape(node, "x"), axes = named_axes(node, shape.count);
    IrList wanted = onnx_sizes(node, onnx_integers(node, "shape"));
    if (wanted.count != axes.count)
        onnx_fail(node, "'shape' must have %d items, not %d", axes.count, wanted.count);
    IrVector before = {0}, extents = {0};
    for (int i = 0; i < shape.count; i++) {
        const IrNode *extent = onnx_item_for(node, axes, i, wanted, shape.items[i]);
        ir_push(ctx, &extents, extent);
        ir_push(ctx, &before,
                onnx_simplify(node,
                              ir_binary_int(ctx, IR_DIV, ir_sub(ctx, extent, shape.items[i]), 2)));
    }
    return onnx_pad(node, onnx_get(node, "x"), ir_finish(before), ir_finish(extents),
                    ONNX_PAD_CONSTANT, NULL);
}

ONNX_FAMILY(pad) = {
    {"Pad", "x", "pads, mode = 'constant', value = 0.0", .convert = pad},
    {"Pad", "x, pads, value = None, axes = None", "mode = 'constant'", .convert = pad, .since = 11},
    {"CenterCropPad", "x, shape", "axes = None", .convert = center_crop_pad},
    {0},
};
