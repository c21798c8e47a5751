/* Arithmetic, comparisons and conversions, element by element. */
#include "parser/onnx/converter.h"

/* `variant` combines two. */
static const IrNode *combine_all(OnnxNode *node) {
    const IrNode *total = onnx_get(node, "first");
    IR_EACH (IrNode, operand, onnx_list(node, "rest"))
        total = ONNX(node, "$($, $)", node->op->variant, total, operand);
    return total;
}

static const IrNode *mean(OnnxNode *node) {
    return ONNX(node, "$ / (1 + len(rest))", combine_all(node));
}

static const IrNode *cast(OnnxNode *node) {
    const IrNode *like = onnx_get(node, "like");
    return onnx_cast(node, onnx_get(node, "x"),
                     like ? ir_dtype(like) : onnx_dtype(node, "to", DTYPE_VOID));
}

static const IrNode *reinterpret(OnnxNode *node) {
    return ONNX(node, "R.reinterpret(x, $)", onnx_dtype(node, "to", DTYPE_VOID));
}

/* The exponent may have another dtype. A float64 holds the powers of an integer well enough. */
static const IrNode *power(OnnxNode *node) {
    DType base = ir_dtype(onnx_get(node, "x")), exponent = ir_dtype(onnx_get(node, "y"));
    DType common = dtype_is_float(exponent) && !dtype_is_float(base) ? DTYPE_FLOAT64 : base;
    if (dtype_is_float(exponent) && exponent.bits > common.bits)
        common = exponent;
    const IrNode *x = onnx_cast(node, onnx_get(node, "x"), common);
    const IrNode *y = onnx_cast(node, onnx_get(node, "y"), common);
    return onnx_cast(node, ONNX(node, "R.power($, $)", x, y), base);
}

static const IrNode *shift(OnnxNode *node) {
    return ONNX(node, onnx_choice(node, "direction", "LEFT RIGHT") ? "x >> y" : "x << y");
}

/* A bound is one number: an attribute, or a tensor that may depend on data. */
static const IrNode *clip(OnnxNode *node) {
    IrList low, high;
    if (onnx_literals(node, onnx_get(node, "min"), &low) && low.count == 1 &&
        onnx_literals(node, onnx_get(node, "max"), &high) && high.count == 1)
        return ONNX(node, "R.clip(x, $, $)", low.items[0], high.items[0]);
    static const char *const names[] = {"min", "max"}, *const limits[] = {"R.maximum", "R.minimum"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        const IrNode *bound = onnx_get(node, names[i]);
        if (bound && !ir_is_tensor(bound))
            bound = ONNX(node, "R.const($, x.dtype)", bound);
        if (bound)
            ONNX(node, "x = $(x, $)", limits[i],
                 bound->type->rank ? ONNX(node, "R.reshape($, [])", bound) : bound);
    }
    return onnx_get(node, "x");
}

static const IrNode *is_infinite(OnnxNode *node) {
    bool negative = onnx_int(node, "detect_negative"), positive = onnx_int(node, "detect_positive");
    if (negative == positive)
        return ONNX(node, negative ? "R.isinf(x)" : "R.zeros_like(x, 'bool')");
    return ONNX(node, negative ? "x == -float('inf')" : "x == float('inf')");
}

#define UNARY(name, formula) {name, "x", "", formula}
#define BINARY(name, formula) {name, "x, y", "", formula}
#define VARIADIC(name, function, op) {name, "first, *rest", "", .convert = function, .variant = op}
/* These say how a float8 is rounded. */
#define NARROWING "saturate = 1, round_mode = 'up'"

ONNX_FAMILY(elementwise) = {
    UNARY("Identity", "x"),
    UNARY("Abs", "R.abs(x)"),
    UNARY("Neg", "-x"),
    UNARY("Sign", "R.sign(x)"),
    UNARY("Reciprocal", "1 / x"),
    UNARY("Sqrt", "R.sqrt(x)"),
    UNARY("Exp", "R.exp(x)"),
    UNARY("Expm1", "R.expm1(x)"),
    UNARY("Log", "R.log(x)"),
    UNARY("Log1p", "R.log1p(x)"),
    UNARY("Erf", "R.erf(x)"),
    UNARY("Ceil", "R.ceil(x)"),
    UNARY("Floor", "R.floor(x)"),
    UNARY("Round", "R.round(x)"),
    UNARY("Sin", "R.sin(x)"),
    UNARY("Cos", "R.cos(x)"),
    UNARY("Tan", "R.tan(x)"),
    UNARY("Asin", "R.asin(x)"),
    UNARY("Acos", "R.acos(x)"),
    UNARY("Atan", "R.atan(x)"),
    UNARY("Sinh", "R.sinh(x)"),
    UNARY("Cosh", "R.cosh(x)"),
    UNARY("Tanh", "R.tanh(x)"),
    UNARY("Asinh", "R.asinh(x)"),
    UNARY("Acosh", "R.acosh(x)"),
    UNARY("Atanh", "R.atanh(x)"),
    UNARY("IsNaN", "R.isnan(x)"),
    {"IsInf", "x", "detect_negative = 1, detect_positive = 1", .convert = is_infinite},
    UNARY("Not", "not x"),
    UNARY("BitwiseNot", "~x"),

    BINARY("Add", "x + y"),
    BINARY("Sub", "x - y"),
    BINARY("Mul", "x * y"),
    BINARY("Div", "x / y"),
    {"Mod", "x, y", "fmod = 0", "R.mod(x, y) if fmod else R.floor_mod(x, y)"},
    {"Pow", "x, y", "", .convert = power},
    BINARY("Equal", "x == y"),
    BINARY("Less", "x < y"),
    BINARY("LessOrEqual", "x <= y"),
    BINARY("Greater", "x > y"),
    BINARY("GreaterOrEqual", "x >= y"),
    BINARY("And", "x and y"),
    BINARY("Or", "x or y"),
    BINARY("Xor", "R.logical_xor(x, y)"),
    BINARY("BitwiseAnd", "x & y"),
    BINARY("BitwiseOr", "x | y"),
    BINARY("BitwiseXor", "x ^ y"),
    {"BitShift", "x, y", "direction", .convert = shift},

    VARIADIC("Sum", combine_all, "R.add"),
    VARIADIC("Mean", mean, "R.add"),
    VARIADIC("Min", combine_all, "R.minimum"),
    VARIADIC("Max", combine_all, "R.maximum"),
    {"Where", "condition, x, y", "", "R.where(condition, x, y)"},
    {"Clip", "x, min = None, max = None", "min = None, max = None", .convert = clip},

    {"Cast", "x", "to, " NARROWING, .convert = cast},
    {"CastLike", "x, like", NARROWING, .convert = cast},
    {"BitCast", "x", "to", .convert = reinterpret},
    {0},
};
