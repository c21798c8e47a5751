/* Random numbers. A compiled model keeps no state, so they depend only on the seed and the shape.
 */
#include <string.h>

#include "parser/onnx/ops/common.h"

/* A node without a seed gets one from its place in the model, so that no two draw alike. */
static int64_t seed_of(OnnxNode *node) {
    if (!onnx_get(node, "seed"))
        return node->span.begin;
    double seed = onnx_float(node, "seed");
    int64_t bits;
    memcpy(&bits, &seed, sizeof bits);
    return bits;
}

/* Numbers in [0, 1), in a dtype that is wide enough to compute a result of `dtype`. */
static const IrNode *draw(OnnxNode *node, IrList shape, DType dtype) {
    return ONNX(node, "R.random_uniform($, $, $)", shape, seed_of(node),
                dtype.bits == 64 ? DTYPE_FLOAT64 : DTYPE_FLOAT32);
}

static DType result_dtype(OnnxNode *node) {
    return onnx_dtype(node, "dtype",
                      onnx_get(node, "x") ? ir_dtype(onnx_get(node, "x")) : DTYPE_FLOAT32);
}

static IrList result_shape(OnnxNode *node) {
    if (!dtype_is_float(result_dtype(node)))
        onnx_fail(node, "the result must hold floats");
    return onnx_get(node, "x") ? onnx_shape(node, "x")
                               : onnx_sizes(node, onnx_integers(node, "shape"));
}

static const IrNode *uniform(OnnxNode *node) {
    DType dtype = result_dtype(node);
    return onnx_cast(
        node, ONNX(node, "$ * (high - low) + low", draw(node, result_shape(node), dtype)), dtype);
}

/* The Box-Muller transform. */
static const IrNode *normal(OnnxNode *node) {
    DType dtype = result_dtype(node);
    IrList pairs = ir_list_insert(node->ctx, result_shape(node), 0, ir_int64(node->ctx, 2));
    return onnx_cast(
        node,
        ONNX(node,
             "pairs = $; radius = R.sqrt(-2 * R.log(1 - R.take(pairs, R.const(0), 0)))\n"
             "radius * R.cos(6.283185307179586 * R.take(pairs, R.const(1), 0)) * scale + mean",
             draw(node, pairs, dtype)),
        dtype);
}

static const IrNode *bernoulli(OnnxNode *node) {
    return ONNX(node, "chance = $; R.astype(chance < R.astype(x, chance.dtype), $)",
                draw(node, onnx_shape(node, "x"), ir_dtype(onnx_get(node, "x"))),
                result_dtype(node));
}

/* Counts the classes whose running total does not exceed the draw. */
static const IrNode *multinomial(OnnxNode *node) {
    if (onnx_shape(node, "x").count != 2)
        onnx_fail(node, "the input must be a matrix");
    IrList shape = IR_LIST(node->ctx, onnx_shape(node, "x").items[0],
                           ir_int64(node->ctx, onnx_int(node, "sample_size")));
    return ONNX(
        node,
        "x = R.astype(x, 'float64'); totals = R.cumsum(R.exp(x - R.max(x, 1, True)), 1)\n"
        "passed = R.expand_dims(totals, 1) <= R.expand_dims($ * R.max(totals, 1, True), 2)\n"
        "R.sum(R.astype(passed, $), 2)",
        draw(node, shape, DTYPE_FLOAT64), result_dtype(node));
}

#define UNIFORM "dtype = None, seed = None, low = 0.0, high = 1.0", .convert = uniform
#define NORMAL "dtype = None, seed = None, mean = 0.0, scale = 1.0", .convert = normal

ONNX_FAMILY(random) = {
    {"RandomUniform", "", "shape, " UNIFORM},
    {"RandomUniformLike", "x", UNIFORM},
    {"RandomNormal", "", "shape, " NORMAL},
    {"RandomNormalLike", "x", NORMAL},
    {"Bernoulli", "x", "dtype = None, seed = None", .convert = bernoulli},
    {"Multinomial", "x", "dtype = 6, sample_size = 1, seed = None", .convert = multinomial},
    {0},
};
