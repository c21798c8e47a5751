/* Norms and losses. */
#include "parser/onnx/ops/common.h"

static void convert_inputs(OnnxNode *node, DType dtype, const char *const *names) {
    for (; *names; names++)
        if (onnx_get(node, *names))
            onnx_set(node, *names, onnx_cast(node, onnx_get(node, *names), dtype));
}
#define CONVERT_INPUTS(node, dtype, ...) \
    convert_inputs(node, dtype, (const char *const[]){__VA_ARGS__, NULL})

static DType dtype_of(OnnxNode *node, const char *name) { return ir_dtype(onnx_get(node, name)); }

/* Relax's norms compute in float32 at least, so only a wider "stash_type" changes anything. */
static void use_one_dtype(OnnxNode *node) {
    DType dtype = ir_promote(node->ctx, dtype_of(node, "x"), dtype_of(node, "scale"));
    if (onnx_dtype(node, "stash_type", dtype).bits == 64)
        dtype = DTYPE_FLOAT64;
    CONVERT_INPUTS(node, dtype, "x", "scale", "bias");
}

static const IrNode *batch_norm(OnnxNode *node) {
    IrContext *ctx = node->ctx;
    IrList shape = onnx_shape(node, "x");
    DType dtype = dtype_of(node, "x"), statistic = dtype_of(node, "mean");
    CONVERT_INPUTS(node,
                   ir_promote(ctx, ir_promote(ctx, dtype, statistic), dtype_of(node, "scale")), "x",
                   "scale", "bias", "mean", "variance");
    /* Unless the norm is "spatial", each element of an image is a channel of its own. */
    if (shape.count == 1 ||
        (shape.count && onnx_get(node, "spatial") && !onnx_int(node, "spatial")))
        ONNX(node,
             "x = R.reshape(x, [x.shape[0], $]); scale = R.flatten(scale); bias = R.flatten(bias)\n"
             "mean = R.flatten(mean); variance = R.flatten(variance)",
             ir_product(ctx, ir_list_slice(shape, 1, shape.count)));
    bool trains = node->opset < 14 ? node->output_count > 1 : onnx_int(node, "training_mode");
    ONNX(node,
         "all = R.nn.batch_norm(x, scale, bias, mean, variance, 1, epsilon, "
         "momentum=1 - momentum, training=$)",
         trains);
    const IrNode *result = onnx_cast(node, onnx_as_shape(node, ONNX(node, "all[0]"), shape), dtype);
    if (!trains)
        return result;
    return ONNX(node, "[$, R.astype(all[1], $), R.astype(all[2], $)]", result, statistic,
                statistic);
}

static const IrNode *instance_norm(OnnxNode *node) {
    return ONNX(node, "R.nn.instance_norm(x, scale, bias, 1, $, epsilon)",
                onnx_range(node, 2, onnx_shape(node, "x").count));
}

static const IrNode *group_norm(OnnxNode *node) {
    DType dtype = dtype_of(node, "x");
    int rank = onnx_shape(node, "x").count;
    if (rank < 2 || onnx_int(node, "num_groups") < 1)
        onnx_fail(node, "the input must have channels, and 'num_groups' must be positive");
    use_one_dtype(node);
    /* Before opset 21, there is a scale and a bias for each group. */
    if (node->opset < 21)
        ONNX(node, "members = [num_groups, x.shape[1] // num_groups]\n"
                   "scale = R.flatten(R.broadcast_to(R.expand_dims(scale, 1), members))\n"
                   "bias = R.flatten(R.broadcast_to(R.expand_dims(bias, 1), members))");
    return onnx_cast(node,
                     ONNX(node, "R.nn.group_norm(x, scale, bias, num_groups, 1, $, epsilon)",
                          onnx_range(node, 2, rank)),
                     dtype);
}

/* Sets `axes`, and `extents` to the input's along them. */
static IrList normalized_extents(OnnxNode *node) {
    IrList shape = onnx_shape(node, "x");
    int axis = onnx_axis(node, "axis", shape.count);
    ONNX(node, "axes = $; extents = $", onnx_range(node, axis, shape.count),
         ir_list_slice(shape, axis, shape.count));
    return onnx_list(node, "extents");
}

/* Whether the scale and the bias vary only along the normalised axes. They then get that shape. */
static bool fits_extents(OnnxNode *node, IrList extents) {
    static const char *const names[] = {"scale", "bias"};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (onnx_get(node, names[i]) && onnx_shape(node, names[i]).count > extents.count)
            return false;
    for (int i = 0; i < COUNT_OF(names); i++)
        if (onnx_get(node, names[i]))
            onnx_set(node, names[i], onnx_expand(node, onnx_get(node, names[i]), extents));
    return true;
}

static const IrNode *layer_norm(OnnxNode *node) {
    DType dtype = dtype_of(node, "x"), stash = onnx_dtype(node, "stash_type", dtype);
    use_one_dtype(node);
    const IrNode *result =
        fits_extents(node, normalized_extents(node))
            ? ONNX(
                  node,
                  "R.nn.layer_norm(x, scale, bias if has_bias else scale, axes, epsilon, has_bias)")
            : ONNX(node, "ones = R.ones(extents, x.dtype)\n"
                         "y = R.nn.layer_norm(x, ones, ones, axes, epsilon, False, False) * scale\n"
                         "y + bias if has_bias else y");
    result = onnx_cast(node, result, dtype);
    if (node->output_count < 2)
        return result;
    CONVERT_INPUTS(node, ir_promote(node->ctx, dtype_of(node, "x"), DTYPE_FLOAT32), "x");
    return ONNX(node,
                "stash = $\n[$, R.astype(R.mean(x, axes, True), stash), "
                "R.astype(R.rsqrt(R.variance(x, axes, True) + epsilon), stash)]",
                stash, result);
}

static const IrNode *rms_norm(OnnxNode *node) {
    DType dtype = dtype_of(node, "scale");
    use_one_dtype(node);
    return onnx_cast(
        node,
        ONNX(node, fits_extents(node, normalized_extents(node))
                       ? "R.nn.rms_norm(x, scale, axes, epsilon)"
                       : "R.nn.rms_norm(x, R.ones(extents, x.dtype), axes, epsilon) * scale"),
        dtype);
}

/* Dividing by the largest magnitude first keeps the sum from overflowing or vanishing. */
static const IrNode *vector_norm(OnnxNode *node) {
    if (onnx_int(node, "p") != 1 && onnx_int(node, "p") != 2)
        onnx_fail(node, "'p' must be 1 or 2");
    return ONNX(
        node, "one = R.const(1, x.dtype); peak = R.max_or_lowest(R.abs(x), axis, True)\n"
              "x = x / R.where(peak > 0 and R.isfinite(peak), peak, one)\n"
              "norm = R.sum(R.abs(x), axis, True) if p == 1 else R.sqrt(R.sum(x * x, axis, True))\n"
              "x / R.where(norm == 0, one, norm)");
}

static const IrNode *mean_variance_norm(OnnxNode *node) {
    if (!onnx_get(node, "axes"))
        ONNX(node, "axes = [0, 2, 3]");
    if (!onnx_list(node, "axes").count)
        onnx_set(node, "axes", NULL);
    return ONNX(node, "(x - R.mean(x, axes, True)) / (R.std(x, axes, True) + epsilon)");
}

static const IrNode *likelihood_loss(OnnxNode *node) {
    onnx_choice(node, "reduction", "none sum mean");
    /* No tensor has this many classes. */
    return ONNX(
        node,
        "R.nn.nll_loss(x, target, weight, reduction, ignore_index if has_ignore_index else $)",
        (int64_t)INT64_MAX);
}

static const IrNode *cross_entropy_loss(OnnxNode *node) {
    ONNX(node, "x = R.nn.log_softmax(x, 1)");
    return ONNX(node, "[$, x]", likelihood_loss(node));
}

#define EPSILON "epsilon = 9.999999747378752e-06"
#define BATCH "x, scale, bias, mean, variance", EPSILON ", momentum = 0.8999999761581421"
#define LOSS \
    "x, target, weight = None", "ignore_index = None, reduction = 'mean'", .traits = ONNX_WIDENS

ONNX_FAMILY(norm) = {
    {"BatchNormalization", BATCH ", spatial = 1", .convert = batch_norm},
    {"BatchNormalization", BATCH ", training_mode = 0", .convert = batch_norm, .since = 14},
    {"InstanceNormalization", "x, scale, bias", EPSILON, .convert = instance_norm},
    {"GroupNormalization", "x, scale, bias", "num_groups, " EPSILON ", stash_type = 1",
     .convert = group_norm},
    {"LayerNormalization", "x, scale, bias = None", "axis = -1, " EPSILON ", stash_type = 1",
     .convert = layer_norm},
    {"RMSNormalization", "x, scale", "axis = -1, " EPSILON ", stash_type = 1", .convert = rms_norm},
    {"LpNormalization", "x", "axis = -1, p = 2", .convert = vector_norm, .traits = ONNX_WIDENS},
    {"MeanVarianceNormalization", "x", "axes = None, epsilon = 1e-9", .convert = mean_variance_norm,
     .traits = ONNX_WIDENS},
    {"NegativeLogLikelihoodLoss", LOSS, .convert = likelihood_loss},
    {"SoftmaxCrossEntropyLoss", LOSS, .convert = cross_entropy_loss},
    {0},
};
