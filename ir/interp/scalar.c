#include "ir/interp/scalar.h"

#include <math.h>

static Scalar with_flaws(Scalar value, uint8_t flaws) {
    value.flaws |= flaws;
    return value;
}

static Scalar rounded(DType dtype, double value) { return scalar_real(dtype_round(dtype, value)); }

#define COMPARISONS(left, right) \
    case IR_EQ: \
        return scalar_integer((left) == (right)); \
    case IR_NE: \
        return scalar_integer((left) != (right)); \
    case IR_LT: \
        return scalar_integer((left) < (right)); \
    case IR_LE: \
        return scalar_integer((left) <= (right)); \
    case IR_GT: \
        return scalar_integer((left) > (right)); \
    case IR_GE: \
        return scalar_integer((left) >= (right))

static Scalar real_binary(IrOperator op, DType dtype, double left, double right) {
    switch (op) {
        COMPARISONS(left, right);
    case IR_ADD:
        return rounded(dtype, left + right);
    case IR_SUB:
        return rounded(dtype, left - right);
    case IR_MUL:
        return rounded(dtype, left * right);
    case IR_DIV:
        return rounded(dtype, left / right);
    case IR_MOD:
        return rounded(dtype, fmod(left, right));
    case IR_MIN:
        return scalar_real(left < right ? left : right);
    case IR_MAX:
        return scalar_real(left > right ? left : right);
    default:
        IR_UNREACHABLE();
    }
}

static Scalar divide(IrOperator op, DType dtype, int64_t left, int64_t right) {
    bool wants_quotient = op == IR_DIV || op == IR_FLOOR_DIV;
    if (right == 0)
        return (Scalar){.flaws = FLAW_DIVIDED_BY_ZERO};
    if (!dtype_is_signed(dtype))
        return scalar_integer((int64_t)(wants_quotient ? (uint64_t)left / (uint64_t)right
                                                       : (uint64_t)left % (uint64_t)right));
    if (right == -1)
        return scalar_integer(wants_quotient ? dtype_wrap(dtype, (int64_t)-(uint64_t)left) : 0);
    int64_t quotient = left / right, remainder = left % right;
    if (op >= IR_FLOOR_DIV && remainder && (remainder < 0) != (right < 0)) {
        quotient--;
        remainder += right;
    }
    return scalar_integer(wants_quotient ? quotient : remainder);
}

static Scalar wrapped(DType dtype, uint64_t bits) {
    return scalar_integer(dtype.bits == 64 ? (int64_t)bits : dtype_wrap(dtype, (int64_t)bits));
}

/* A shift by the whole width or more moves every bit out. */
static Scalar shift(IrOperator op, DType dtype, int64_t value, uint64_t count) {
    if (op == IR_SHIFT_RIGHT && dtype_is_signed(dtype))
        return scalar_integer(value >> (count < 63 ? count : 63));
    if (count >= dtype.bits)
        return scalar_integer(0);
    return wrapped(dtype,
                   op == IR_SHIFT_LEFT ? (uint64_t)value << count : (uint64_t)value >> count);
}

static Scalar integer_binary(IrOperator op, DType dtype, int64_t left, int64_t right) {
    /* Flipping the top bit orders unsigned values as signed ones. */
    int64_t flip = dtype_is_unsigned(dtype) ? INT64_MIN : 0;
    switch (op) {
        COMPARISONS(left ^ flip, right ^ flip);
    case IR_ADD:
        return wrapped(dtype, (uint64_t)left + (uint64_t)right);
    case IR_SUB:
        return wrapped(dtype, (uint64_t)left - (uint64_t)right);
    case IR_MUL:
        return wrapped(dtype, (uint64_t)left * (uint64_t)right);
    case IR_DIV:
    case IR_MOD:
    case IR_FLOOR_DIV:
    case IR_FLOOR_MOD:
        return divide(op, dtype, left, right);
    case IR_MIN:
        return scalar_integer((left ^ flip) < (right ^ flip) ? left : right);
    case IR_MAX:
        return scalar_integer((left ^ flip) > (right ^ flip) ? left : right);
    case IR_AND:
    case IR_BIT_AND:
        return scalar_integer(left & right);
    case IR_OR:
    case IR_BIT_OR:
        return scalar_integer(left | right);
    case IR_BIT_XOR:
        return scalar_integer(left ^ right);
    case IR_SHIFT_LEFT:
    case IR_SHIFT_RIGHT:
        return shift(op, dtype, left, (uint64_t)right);
    }
    IR_UNREACHABLE();
}

/* Whether a sound operand of `and` or `or` gives the result whatever the other is. */
static bool settles(IrOperator op, Scalar operand) {
    return (op == IR_AND || op == IR_OR) && !operand.flaws && operand.integer == (op == IR_OR);
}

Scalar scalar_binary(IrOperator op, DType dtype, Scalar left, Scalar right) {
    uint8_t flaws = left.flaws | right.flaws;
    if (flaws && (settles(op, left) || settles(op, right)))
        return scalar_integer(op == IR_OR);
    return with_flaws(dtype_is_float(dtype)
                          ? real_binary(op, dtype, left.real, right.real)
                          : integer_binary(op, dtype, left.integer, right.integer),
                      flaws);
}

/* Going through a double would round twice on the way to a float32. */
static double integer_to_real(DType to, DType from, int64_t value) {
    if (to.bits == 32)
        return dtype_is_unsigned(from) ? (float)(uint64_t)value : (float)value;
    return dtype_round(to, dtype_is_unsigned(from) ? (double)(uint64_t)value : (double)value);
}

Scalar scalar_cast(DType to, DType from, Scalar value) {
    Scalar result;
    if (dtype_is_float(to))
        result = dtype_is_float(from) ? rounded(to, value.real)
                                      : scalar_real(integer_to_real(to, from, value.integer));
    else if (!dtype_is_float(from))
        result = wrapped(to, (uint64_t)value.integer);
    else
        result = wrapped(to, (uint64_t)dtype_truncate(to, value.real));
    return with_flaws(result, value.flaws);
}

static double power_of_ten(double x) { return pow(10, x); }
static double reciprocal_root(double x) { return 1 / sqrt(x); }
static double sigmoid(double x) { return 1 / (1 + exp(-x)); }

// clang-format off
static double (*const unary_functions[IR_INTRINSIC_OTHER])(double) = {
    [IR_INTRINSIC_EXP] = exp, [IR_INTRINSIC_EXP2] = exp2, [IR_INTRINSIC_EXP10] = power_of_ten,
    [IR_INTRINSIC_LOG] = log, [IR_INTRINSIC_LOG2] = log2, [IR_INTRINSIC_LOG10] = log10,
    [IR_INTRINSIC_LOG1P] = log1p, [IR_INTRINSIC_SQRT] = sqrt,
    [IR_INTRINSIC_RSQRT] = reciprocal_root, [IR_INTRINSIC_ERF] = erf,
    [IR_INTRINSIC_SIGMOID] = sigmoid, [IR_INTRINSIC_FABS] = fabs,
    [IR_INTRINSIC_SIN] = sin, [IR_INTRINSIC_COS] = cos, [IR_INTRINSIC_TAN] = tan,
    [IR_INTRINSIC_ASIN] = asin, [IR_INTRINSIC_ACOS] = acos, [IR_INTRINSIC_ATAN] = atan,
    [IR_INTRINSIC_SINH] = sinh, [IR_INTRINSIC_COSH] = cosh, [IR_INTRINSIC_TANH] = tanh,
    [IR_INTRINSIC_ASINH] = asinh, [IR_INTRINSIC_ACOSH] = acosh, [IR_INTRINSIC_ATANH] = atanh,
    [IR_INTRINSIC_FLOOR] = floor, [IR_INTRINSIC_CEIL] = ceil, [IR_INTRINSIC_TRUNC] = trunc,
    [IR_INTRINSIC_ROUND] = nearbyint, [IR_INTRINSIC_NEARBYINT] = nearbyint,
};
static double (*const binary_functions[IR_INTRINSIC_OTHER])(double, double) = {
    [IR_INTRINSIC_POW] = pow, [IR_INTRINSIC_ATAN2] = atan2, [IR_INTRINSIC_HYPOT] = hypot,
    [IR_INTRINSIC_FMOD] = fmod, [IR_INTRINSIC_COPYSIGN] = copysign,
};
// clang-format on

/* Neighbouring floats have neighbouring bits, in a format of any width. */
static Scalar next_after(DType dtype, double from, double toward) {
    if (isnan(from) || isnan(toward) || from == toward)
        return scalar_real(from == toward ? toward : from + toward);
    DType bits = {DTYPE_CODE_UINT, dtype.bits, 1};
    uint64_t storage;
    dtype_store_float(dtype, &storage, from ? from : copysign(0, toward));
    bool grows = from == 0 || (from < toward) == (from > 0);
    dtype_store_int(bits, &storage, dtype_load_int(bits, &storage) + (grows ? 1 : -1));
    return scalar_load(dtype, &storage);
}

static Scalar apply_intrinsic(IrIntrinsicKind intrinsic, DType dtype, Scalar first, Scalar second) {
    uint64_t bits = (uint64_t)first.integer & (UINT64_MAX >> (64 - dtype.bits));
    switch (intrinsic) {
    case IR_INTRINSIC_NEXTAFTER:
        return next_after(dtype, first.real, second.real);
    case IR_INTRINSIC_ISNAN:
        return scalar_integer(isnan(first.real) != 0);
    case IR_INTRINSIC_ISINF:
        return scalar_integer(isinf(first.real) != 0);
    case IR_INTRINSIC_ISFINITE:
        return scalar_integer(isfinite(first.real) != 0);
    case IR_INTRINSIC_BITWISE_NOT:
        return wrapped(dtype, dtype_is_bool(dtype) ? !bits : ~bits);
    case IR_INTRINSIC_POPCOUNT:
        return scalar_integer(__builtin_popcountll(bits));
    case IR_INTRINSIC_CLZ:
        return scalar_integer(bits ? __builtin_clzll(bits) - (64 - dtype.bits) : dtype.bits);
    case IR_INTRINSIC_LIKELY:
    case IR_INTRINSIC_THREAD_INVARIANT:
        return first;
    default:
        return rounded(dtype, unary_functions[intrinsic]
                                  ? unary_functions[intrinsic](first.real)
                                  : binary_functions[intrinsic](first.real, second.real));
    }
}

Scalar scalar_intrinsic(IrIntrinsicKind intrinsic, DType dtype, Scalar first, Scalar second) {
    return with_flaws(apply_intrinsic(intrinsic, dtype, first, second), first.flaws | second.flaws);
}

/* Rounding a double's result again could miss a float's by one bit. */
Scalar scalar_multiply_add(DType dtype, Scalar left, Scalar right, Scalar addend) {
    double result = dtype.bits == 64
                        ? fma(left.real, right.real, addend.real)
                        : fmaf((float)left.real, (float)right.real, (float)addend.real);
    return with_flaws(rounded(dtype, result), left.flaws | right.flaws | addend.flaws);
}

Scalar scalar_reduce(IrIntrinsicKind intrinsic, DType dtype, Scalar total, Scalar lane) {
    IrOperator op = intrinsic == IR_INTRINSIC_REDUCE_ADD   ? IR_ADD
                    : intrinsic == IR_INTRINSIC_REDUCE_MUL ? IR_MUL
                    : intrinsic == IR_INTRINSIC_REDUCE_MIN ? IR_MIN
                                                           : IR_MAX;
    if (dtype_is_float(dtype) && isnan(total.real))
        return with_flaws(total, lane.flaws);
    return scalar_binary(op, dtype, total, lane);
}

Scalar scalar_from_literal(const IrNode *literal) {
    return ir_as_float(literal) ? scalar_real(ir_as_float(literal)->value)
                                : scalar_integer(ir_as_int(literal)->value);
}

const IrNode *scalar_to_literal(IrContext *ctx, DType dtype, Scalar value) {
    return dtype_is_float(dtype) ? ir_float(ctx, dtype, value.real)
                                 : ir_int(ctx, dtype, value.integer);
}
