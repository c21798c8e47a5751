/* Products of matrices. */
#include "parser/onnx/converter.h"

static const IrNode *scaled(OnnxNode *node, const IrNode *tensor, const char *name) {
    double factor = onnx_float(node, name);
    if (factor == 1)
        return tensor;
    if (dtype_is_float(ir_dtype(tensor)))
        return ONNX(node, "$ * $", tensor, factor);
    return ONNX(node, "R.astype(R.astype($, 'float64') * $, a.dtype)", tensor, factor);
}

static const IrNode *gemm(OnnxNode *node) {
    if (onnx_shape(node, "b").count != 2)
        onnx_fail(node, "the second input must be a matrix");
    if (onnx_int(node, "transA") && onnx_shape(node, "a").count > 1)
        ONNX(node, "a = R.permute_dims(a, $ + [-1, -2])",
             onnx_range(node, 0, onnx_shape(node, "a").count - 2));
    const IrNode *product =
        scaled(node, ONNX(node, "a @ (R.permute_dims(b) if transB else b)"), "alpha");
    if (!onnx_get(node, "c") || onnx_float(node, "beta") == 0)
        return product;
    return ONNX(node, "$ + $", product, scaled(node, onnx_get(node, "c"), "beta"));
}

ONNX_FAMILY(algebra) = {
    {"MatMul", "a, b", "", "a @ b"},
    {"Gemm", "a, b, c = None", "alpha = 1.0, beta = 1.0, transA = 0, transB = 0", .convert = gemm},
    {0},
};
