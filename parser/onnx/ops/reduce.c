/* Reductions and scans along axes, and the largest elements. */
#include "parser/onnx/ops/common.h"

/* `variant` is a formula of x, `axes` and `keepdims`. ONNX gives the minimum and the maximum of no
 * elements a value, so `smallest` and `largest` are the operators that do, where that may happen.
 */
static const IrNode *reduce_literal_axes(OnnxNode *node, IrList axes) {
    IrList shape = onnx_shape(node, "x");
    bool has_terms = true;
    IR_EACH (IrInt, axis, axes)
        has_terms &= onnx_prove(node, ir_binary_int(node->ctx, IR_GT, shape.items[axis->value], 0));
    ONNX(node, "axes = $", axes);
    onnx_set(node, "smallest", ir_string(node->ctx, has_terms ? "R.min" : "R.min_or_highest"));
    onnx_set(node, "largest", ir_string(node->ctx, has_terms ? "R.max" : "R.max_or_lowest"));
    return ONNX(node, node->op->variant);
}

/* Each axis becomes a pair, of which the second is reduced. One of the two has the extent 1. */
static const IrNode *reduce_symbolic_axes(OnnxNode *node, IrList axes) {
    IrContext *ctx = node->ctx;
    IrList shape = onnx_shape(node, "x");
    IrVector pairs = {0}, kept = {0}, seconds = {0};
    for (int i = 0; i < shape.count; i++) {
        const IrNode *is_reduced = onnx_has_axis(node, axes, i), *one = ir_int64(ctx, 1);
        ir_push(ctx, &kept, onnx_size(node, ir_select(ctx, is_reduced, one, shape.items[i])));
        ir_push(ctx, &pairs, kept.items[i]);
        ir_push(ctx, &pairs, onnx_size(node, ir_select(ctx, is_reduced, shape.items[i], one)));
        ir_push(ctx, &seconds, ir_int64(ctx, 2 * i + 1));
    }
    bool keeps_axes = onnx_int(node, "keepdims");
    ONNX(node, "x = $; keepdims = False",
         onnx_as_shape(node, onnx_get(node, "x"), ir_finish(pairs)));
    const IrNode *result = reduce_literal_axes(node, ir_finish(seconds));
    return keeps_axes ? result : onnx_as_shape(node, result, onnx_without_axes(node, shape, axes));
}

static const IrNode *reduce(OnnxNode *node) {
    int rank = onnx_shape(node, "x").count;
    IrList axes = onnx_axes(node, "axes", rank), literals;
    if (!axes.count && !onnx_int(node, "noop_with_empty_axes"))
        axes = onnx_range(node, 0, rank);
    return onnx_literals(node, ir_array(node->ctx, axes), &literals)
               ? reduce_literal_axes(node, axes)
               : reduce_symbolic_axes(node, axes);
}

/* For formulas with roots or logarithms, which integers go through as float64. */
static const IrNode *reduce_as_floats(OnnxNode *node) {
    DType dtype = ir_dtype(onnx_get(node, "x"));
    if (!dtype_is_float(dtype))
        ONNX(node, "x = R.astype(x, 'float64')");
    return onnx_cast(node, reduce(node), dtype);
}

static const IrNode *position_of_extreme(OnnxNode *node) {
    IrList shape = onnx_shape(node, "x");
    int axis = onnx_axis(node, "axis", shape.count);
    if (!onnx_int(node, "select_last_index"))
        return ONNX(node, "$(x, axis, keepdims)", node->op->variant);
    return ONNX(node, "R.full([], $ - 1) - $(R.flip(x, axis), axis, keepdims)", shape.items[axis],
                node->op->variant);
}

static const IrNode *scan(OnnxNode *node) {
    IrList shape = onnx_shape(node, "x"), axes = onnx_axes(node, "axis", shape.count);
    if (axes.count != 1)
        onnx_fail(node, "'axis' must be one integer");
    ONNX(node, "axis = $", axes.items[0]);
    if (!ir_as_int(axes.items[0]))
        ONNX(
            node, "x = $; axis = 1",
            onnx_as_shape(node, onnx_get(node, "x"), onnx_around_axis(node, shape, axes.items[0])));
    return onnx_as_shape(
        node,
        ONNX(node,
             "y = $(R.flip(x, axis) if reverse else x, axis, exclusive=exclusive)\n"
             "R.flip(y, axis) if reverse else y",
             node->op->variant),
        shape);
}

/* Any order serves if "sorted" is 0. R.topk takes a literal count, where 0 stands for all. */
static const IrNode *top_k(OnnxNode *node) {
    IrList shape = onnx_shape(node, "x");
    int axis = onnx_axis(node, "axis", shape.count);
    const IrNode *count = onnx_size(node, onnx_one_integer(node, "k"));
    onnx_require(node, ir_le(node->ctx, count, shape.items[axis]), "'k' is larger than the axis");
    const IrNode *both = ONNX(node, "both = R.topk(x, $, axis, 'both', largest, 'int64'); both",
                              ir_int_or(count, 0));
    if (ir_int_or(count, 0))
        return both;
    return ONNX(node,
                "cut = [$]; end = [$]\n"
                "[R.strided_slice(both[0], cut, [0], end, assume_inbound=True), "
                "R.strided_slice(both[1], cut, [0], end, assume_inbound=True)]",
                axis, count);
}

#define REDUCE(name, rule, formula, row_traits) \
    {name, \
     "x, axes = None", \
     "axes = None, keepdims = 1, noop_with_empty_axes = 0", \
     .convert = rule, \
     .variant = formula, \
     .traits = row_traits}
#define POSITION \
    "x", "axis = 0, keepdims = 1, select_last_index = 0", .convert = position_of_extreme
#define SCAN "x, axis", "exclusive = 0, reverse = 0", .convert = scan

ONNX_FAMILY(reduce) = {
    REDUCE("ReduceSum", reduce, "R.sum(x, axes, keepdims)", 0),
    REDUCE("ReduceProd", reduce, "R.prod(x, axes, keepdims)", 0),
    REDUCE("ReduceMean", reduce, "R.mean(x, axes, keepdims)", 0),
    REDUCE("ReduceMin", reduce, "smallest(x, axes, keepdims)", 0),
    REDUCE("ReduceMax", reduce, "largest(x, axes, keepdims)", 0),
    REDUCE("ReduceL1", reduce, "R.sum(R.abs(x), axes, keepdims)", 0),
    REDUCE("ReduceSumSquare", reduce, "R.sum(x * x, axes, keepdims)", ONNX_WIDENS),
    REDUCE("ReduceL2", reduce_as_floats, "R.sqrt(R.sum(x * x, axes, keepdims))", ONNX_WIDENS),
    REDUCE("ReduceLogSum", reduce_as_floats, "R.log(R.sum(x, axes, keepdims))", ONNX_WIDENS),
    REDUCE("ReduceLogSumExp", reduce_as_floats,
           "peak = largest(x, axes, True)\n"
           "peak = R.where(R.isfinite(peak), peak, R.const(0, x.dtype))\n"
           "y = R.log(R.sum(R.exp(x - peak), axes, True)) + peak\n"
           "y if keepdims else R.squeeze(y, axes)",
           ONNX_WIDENS),
    {"ArgMin", POSITION, .variant = "R.argmin"},
    {"ArgMax", POSITION, .variant = "R.argmax"},
    {"CumSum", SCAN, .variant = "R.cumsum"},
    {"CumProd", SCAN, .variant = "R.cumprod"},
    {"LogCumSumExp", "x", "axis = 0", "R.logcumsumexp(x, axis)"},
    {"TopK", "x, k", "k, axis = -1, largest = 1, sorted = 1", .convert = top_k},
    {0},
};
