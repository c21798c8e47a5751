/* Products of matrices. */
#include <string.h>

#include "parser/onnx/converter.h"
#include "support/text.h"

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

/* The subscripts of the product of the first two terms, which have `length` characters: those that
 * the rest of the equation needs. Without "->", that includes each letter that occurs once. */
static const char *kept_subscripts(Arena *arena, const char *equation, size_t length) {
    Text kept = {.arena = arena};
    text_append(&kept, memchr(equation, '.', length) ? "..." : "");
    for (const char *at = equation; at < equation + length; at++) {
        bool is_first = strchr(equation, *at) == at && !strchr(",. ", *at);
        bool is_free = !strstr(equation, "->") && !strchr(at + 1, *at);
        if (is_first && (is_free || strchr(equation + length, *at)))
            text_format(&kept, "%c", *at);
    }
    return text_string(&kept);
}

/* One sum over many operands could take far longer than products of two at a time. */
static const IrNode *einsum(OnnxNode *node) {
    Arena *arena = node->ctx->arena;
    IrList operands = onnx_list(node, "operands");
    const char *equation = onnx_string(node, "equation"), *comma;
    while (operands.count > 2 && (comma = strchr(equation, ',')) &&
           (comma = strchr(comma + 1, ','))) {
        int length = (int)(comma - equation);
        const char *kept = kept_subscripts(arena, equation, (size_t)length);
        const IrNode *product = ONNX(node, "R.einsum($, $)", ir_list_slice(operands, 0, 2),
                                     arena_format(arena, "%.*s->%s", length, equation, kept));
        operands = ir_list_with(node->ctx, ir_list_slice(operands, 1, operands.count), 0, product);
        equation = arena_format(arena, "%s%s", kept, comma);
    }
    return ONNX(node, "R.einsum($, $)", operands, equation);
}

ONNX_FAMILY(algebra) = {
    {"MatMul", "a, b", "", "a @ b"},
    {"Gemm", "a, b, c = None", "alpha = 1.0, beta = 1.0, transA = 0, transB = 0", .convert = gemm},
    {"Einsum", "*operands", "equation", .convert = einsum},
    {"GroupedMatMul", "x, weights, groups, bias = None", "transB = 0",
     "chosen = R.take(weights, groups, 0)\n"
     "y = R.sum(R.expand_dims(x, [1, 2 if transB else 3]) * chosen, 3 if transB else 2)\n"
     "y + R.take(bias, groups, 0) if has_bias else y",
     .traits = ONNX_WIDENS},
    {"Det", "x", "", "R.det(x)"},
    {0},
};
