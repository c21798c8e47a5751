/* Operators that read or write at indices held in a tensor, or that find such indices. */
#include "parser/onnx/ops/common.h"

/* `variant` scatters `updates` into x with the Relax reduction `how`. */
static const IrNode *scatter_with(OnnxNode *node, const char *how) {
    onnx_set(node, "how", ir_string(node->ctx, how));
    return ONNX(node, node->op->variant);
}

/* The mean of the old element and all of its updates. That of integers rounds down. */
static const IrNode *scatter_mean(OnnxNode *node) {
    DType dtype = ir_dtype(onnx_get(node, "x"));
    bool is_float = dtype_is_float(dtype);
    DType wide = is_float ? DTYPE_FLOAT64 : dtype.bits < 64 ? DTYPE_INT64 : dtype;
    ONNX(node, "x = R.astype(x, $); updates = R.astype(updates, x.dtype)", wide);
    const IrNode *sums = scatter_with(node, "add");
    ONNX(node, "x = R.ones_like(x); updates = R.ones_like(updates)");
    const IrNode *counts = scatter_with(node, "add");
    return onnx_cast(node, ONNX(node, is_float ? "$ / $" : "$ // $", sums, counts), dtype);
}

static const IrNode *scatter(OnnxNode *node) {
    enum { NONE, MEAN };
    int reduction = onnx_get(node, "reduction")
                        ? onnx_choice(node, "reduction", "none mean add mul min max")
                        : NONE;
    if (reduction == MEAN)
        return scatter_mean(node);
    return scatter_with(node, reduction == NONE ? "update" : onnx_string(node, "reduction"));
}

static const IrNode *scatter_sequences(OnnxNode *node) {
    int rank = onnx_shape(node, "cache").count, axis = onnx_axis(node, "axis", rank);
    if (axis == 0 || onnx_shape(node, "update").count != rank)
        onnx_fail(node, "the update must have the cache's rank, and 'axis' must not be the batch");
    ONNX(node, "at = $",
         onnx_along(node, ONNX(node, "R.arange(update.shape[$])", axis), axis, rank));
    if (onnx_get(node, "starts"))
        ONNX(node, "at = at + $", onnx_along(node, onnx_get(node, "starts"), 0, rank));
    if (onnx_choice(node, "mode", "linear circular"))
        ONNX(node, "at = at % R.full([], cache.shape[$])", axis);
    return ONNX(node, "R.scatter_elements(cache, R.broadcast_to(at, update.shape), update, axis)");
}

static const IrNode *one_hot(OnnxNode *node) {
    int rank = onnx_shape(node, "x").count + 1, axis = onnx_axis(node, "axis", rank);
    ONNX(node, "depth = $; x = R.expand_dims(R.astype(x, 'int64'), axis)",
         onnx_size(node, onnx_one_integer(node, "depth")));
    if (node->opset >= 11)
        ONNX(node, "x = R.where(x < 0, x + R.full([], depth), x)");
    return ONNX(node,
                "values = R.reshape(values, [2])\n"
                "R.where(x == $, R.take(values, R.const(1)), R.take(values, R.const(0)))",
                onnx_along(node, ONNX(node, "R.arange(depth)"), axis, rank));
}

static const IrNode *nonzero(OnnxNode *node) {
    return ONNX(node, onnx_shape(node, "x").count ? "R.nonzero(x)"
                                                  : "R.zeros([0, R.nonzero(x).shape[1]], 'int64')");
}

static const IrNode *compress(OnnxNode *node) {
    if (onnx_shape(node, "condition").count != 1)
        onnx_fail(node, "the condition must be a vector");
    return ONNX(node, "R.take(x, R.flatten(R.nonzero(condition)), axis)");
}

#define ELEMENTS .convert = scatter, .variant = "R.scatter_elements(x, indices, updates, axis, how)"

ONNX_FAMILY(index) = {
    {"GatherElements", "x, indices", "axis = 0", "R.gather_elements(x, indices, axis)"},
    {"GatherND", "x, indices", "batch_dims = 0", "R.gather_nd(x, indices, batch_dims)"},
    {"Scatter", "x, indices, updates", "axis = 0", ELEMENTS},
    {"ScatterElements", "x, indices, updates", "axis = 0, reduction = 'none'", ELEMENTS},
    {"ScatterND", "x, indices, updates", "reduction = 'none'", .convert = scatter,
     .variant = "R.scatter_nd(x, indices, updates, how)"},
    {"TensorScatter", "cache, update, starts = None", "axis = -2, mode = 'linear'",
     .convert = scatter_sequences},
    {"OneHot", "x, depth, values", "axis = -1", .convert = one_hot},
    {"NonZero", "x", "", .convert = nonzero},
    {"Compress", "x, condition", "axis = None", .convert = compress},
    {"Unique", "x", "axis = None, sorted = 1", "R.unique(x, sorted, 1, 1, 1, axis)"},
    {"ReverseSequence", "x, lengths", "batch_axis = 1, time_axis = 0",
     "R.reverse_sequence(x, lengths, time_axis, batch_axis)"},
    {0},
};
