/* Operators that cut tensors into parts, or join them. */
#include "ir/ops/stage.h"
#include "parser/onnx/ops/common.h"

/* A bound that may count from the end, held within [low, high]. */
static const IrNode *held_bound(OnnxNode *node, const IrNode *bound, const IrNode *extent,
                                const IrNode *low, const IrNode *high) {
    /* A literal this large means "to the end", whatever the extent. No axis is that long. */
    const int64_t far_away = INT64_MAX / 4;
    IrContext *ctx = node->ctx;
    int64_t literal = ir_int_or(bound, 0);
    if (literal >= far_away || literal <= -far_away)
        return literal > 0 ? high : low;
    const IrNode *position =
        ir_select(ctx, ir_binary_int(ctx, IR_LT, bound, 0), ir_add(ctx, bound, extent), bound);
    return onnx_simplify(node, ir_min(ctx, ir_max(ctx, position, low), high));
}

/* Takes `length` elements along an axis of x, which must have them. */
static const IrNode *take_run(OnnxNode *node, int axis, const IrNode *start, const IrNode *length,
                              const IrNode *step) {
    IrContext *ctx = node->ctx;
    if (ir_is_int(step, 1) && ir_is_int(start, 0) && length == onnx_shape(node, "x").items[axis])
        return onnx_get(node, "x");
    if (ir_int_or(step, 0) > 0 && ir_int_or(step, 0) < INT32_MAX)
        return ONNX(node, "R.strided_slice(x, [$], [$], [$], [$], assume_inbound=True)", axis,
                    start, onnx_simplify(node, ir_add(ctx, start, ir_mul(ctx, length, step))),
                    step);
    return ONNX(node, "R.take(x, R.arange($) * R.full([], $) + R.full([], $), $)", length, step,
                start, axis);
}

/* The bounds are clamped here, where it is known that no symbolic variable is negative. */
static const IrNode *slice_axis(OnnxNode *node, int axis, const IrNode *start, const IrNode *end,
                                const IrNode *step) {
    IrContext *ctx = node->ctx;
    const IrNode *extent = onnx_shape(node, "x").items[axis], *zero = ir_int64(ctx, 0);
    onnx_require(node, ir_ne(ctx, step, zero), "a step must not be zero");
    /* A step that is longer than any axis takes one element. */
    step = onnx_simplify(node,
                         ir_binary_int(ctx, IR_MAX, ir_binary_int(ctx, IR_MIN, step, INT64_MAX / 8),
                                       -INT64_MAX / 8));
    const IrNode *descends = ir_lt(ctx, step, zero);
    const IrNode *low = ir_select(ctx, descends, ir_int64(ctx, -1), zero),
                 *high = ir_add(ctx, extent, low);
    start = held_bound(node, start, extent, ir_min(ctx, zero, high), high);
    end = held_bound(node, end, extent, low, high);
    const IrNode *distance =
        ir_select(ctx, descends, ir_sub(ctx, start, end), ir_sub(ctx, end, start));
    const IrNode *stride =
        ir_binary_int(ctx, IR_MAX, ir_max(ctx, step, ir_mul_int(ctx, step, -1)), 1);
    const IrNode *length = onnx_size(node, ir_max(ctx, ir_ceil_div(ctx, distance, stride), zero));
    if (ir_is_int(step, -1) && length == extent)
        return ONNX(node, "R.flip(x, $)", axis);
    return take_run(node, axis, onnx_simplify(node, start), length, step);
}

static const IrNode *slice(OnnxNode *node) {
    IrContext *ctx = node->ctx;
    int rank = onnx_shape(node, "x").count;
    IrList starts = onnx_integers(node, "starts"), ends = onnx_integers(node, "ends");
    IrList steps = onnx_integers(node, "steps");
    if (!onnx_get(node, "axes"))
        ONNX(node, "axes = $", onnx_range(node, 0, starts.count));
    IrList axes = onnx_axes(node, "axes", rank);
    if (ends.count != starts.count || axes.count != starts.count ||
        (steps.count && steps.count != starts.count))
        onnx_fail(node, "'starts', 'ends', 'axes' and 'steps' must have one length");
    for (int axis = 0; axis < rank; axis++) {
        const IrNode *is_cut = onnx_has_axis(node, axes, axis);
        if (ir_is_int(is_cut, false))
            continue;
        const IrNode *end =
            ir_select(ctx, is_cut, onnx_item_for(node, axes, axis, ends, ir_int64(ctx, 0)),
                      onnx_shape(node, "x").items[axis]);
        onnx_set(node, "x",
                 slice_axis(node, axis, onnx_item_for(node, axes, axis, starts, ir_int64(ctx, 0)),
                            end, onnx_item_for(node, axes, axis, steps, ir_int64(ctx, 1))));
    }
    return onnx_get(node, "x");
}

/* Equal parts, of which the last may be shorter. */
static IrList even_lengths(OnnxNode *node, const IrNode *extent) {
    IrContext *ctx = node->ctx;
    int count = node->output_count;
    if (onnx_get(node, "num_outputs") && onnx_int(node, "num_outputs") != count)
        onnx_fail(node, "'num_outputs' is not the number of outputs");
    const IrNode *length = ir_ceil_div(ctx, extent, ir_int64(ctx, count));
    const IrNode *last = ir_sub(ctx, extent, ir_mul_int(ctx, length, count - 1));
    return ir_list_append(ctx, op_repeat(ctx, length, count - 1),
                          onnx_get(node, "num_outputs") ? last : length);
}

static IrList cut_into(OnnxNode *node, int axis, IrList lengths) {
    IrContext *ctx = node->ctx;
    lengths = onnx_sizes(node, lengths);
    IrVector starts = {0}, parts = {0};
    const IrNode *total = ir_int64(ctx, 0);
    IR_EACH (IrNode, length, lengths) {
        ir_push(ctx, &starts, total);
        total = onnx_simplify(node, ir_add(ctx, total, length));
    }
    onnx_require(node, ir_eq(ctx, total, onnx_shape(node, "x").items[axis]),
                 "the parts do not add up to the axis");
    for (int i = 0; i < lengths.count; i++)
        ir_push(ctx, &parts,
                take_run(node, axis, starts.items[i], lengths.items[i], ir_int64(ctx, 1)));
    return ir_finish(parts);
}

static const IrNode *split(OnnxNode *node) {
    IrList shape = onnx_shape(node, "x"), lengths = onnx_integers(node, "split");
    int axis = onnx_axis(node, "axis", shape.count);
    if (!lengths.count && node->output_count)
        lengths = even_lengths(node, shape.items[axis]);
    return ir_array(node->ctx, cut_into(node, axis, lengths));
}

/* Where a size is symbolic, PyTorch writes a split as SplitToSequence and a SequenceAt for each
 * part. The sequence only remembers how to cut, and each part is a slice. */
static const IrNode *split_to_sequence(OnnxNode *node) {
    int axis = onnx_axis(node, "axis", onnx_shape(node, "x").count);
    return ONNX(node, "[x, split, $, keepdims]", axis);
}

/* `split` is the length of each part, or one length for all but the last, or None for ones. */
static const IrNode *sequence_part(OnnxNode *node) {
    IrContext *ctx = node->ctx;
    ONNX(node, "x, split, axis, keepdims = sequence");
    int axis = (int)onnx_int(node, "axis");
    const IrNode *extent = onnx_shape(node, "x").items[axis], *split = onnx_get(node, "split");
    if (split && split->type->rank) {
        IrList parts = cut_into(node, axis, onnx_integers(node, "split"));
        return parts.items[onnx_axis(node, "position", parts.count)];
    }
    const IrNode *size = split ? onnx_one_integer(node, "split") : ir_int64(ctx, 1);
    onnx_require(node, ir_binary_int(ctx, IR_GT, size, 0), "the length of a part must be positive");
    size = onnx_size(node, size);
    const IrNode *count = ir_ceil_div(ctx, extent, size), *at = onnx_one_integer(node, "position");
    at = onnx_simplify(
        node, ir_select(ctx, ir_binary_int(ctx, IR_LT, at, 0), ir_add(ctx, at, count), at));
    const IrNode *start = ir_mul(ctx, at, size);
    onnx_require(node, op_is_within(ctx, start, extent), "the sequence has no such position");
    const IrNode *length = onnx_size(node, ir_min(ctx, size, ir_sub(ctx, extent, start)));
    const IrNode *part = take_run(node, axis, start, split ? length : size, ir_int64(ctx, 1));
    return split || onnx_int(node, "keepdims") ? part : ONNX(node, "R.squeeze($, [axis])", part);
}

ONNX_FAMILY(slice) = {
    {"SplitToSequence", "x, split = None", "axis = 0, keepdims = 1", .convert = split_to_sequence,
     .traits = ONNX_GIVES_SEQUENCE},
    {"SequenceAt", "sequence, position", "", .convert = sequence_part,
     .traits = ONNX_TAKES_SEQUENCE},
    {"Concat", "*tensors", "axis", "R.concat(tensors, axis)"},
    {"Split", "x, split = None", "axis = 0, split = None, num_outputs = None", .convert = split},
    {"Slice", "x, starts, ends, axes = None, steps = None", "starts, ends, axes = None",
     .convert = slice},
    {"Gather", "x, indices", "axis = 0", "R.take(x, indices, axis)"},
    {0},
};
