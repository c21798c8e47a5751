/* Powers and logarithms to other bases than e. They are worked out in float64, so that a result
 * that float32 can hold, such as 10^2, is exact. */
#include "codegen/llvm/math/functions.h"

#include <math.h>

enum { FRACTION_BITS = 52, EXPONENT_BIAS = 1023 };
#define SQRT_HALF_BITS UINT64_C(0x3fe6a09e667f3bcd)
#define LN2 0.6931471805599453

/* Taylor's series: of exp(r), and of (atanh(s) / s - 1) / s^2 in s^2. */
static const Polynomial exp_series = {
    10, {1, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880}};
static const Polynomial atanh_tail = {6, {1. / 3, 1. / 5, 1. / 7, 1. / 9, 1. / 11, 1. / 13}};

/* 2^x = 2^n * exp((x - n) * ln(2)), for the nearest integer n. */
static LLVMValueRef wide_exp2(const Emitter *wide, LLVMValueRef x) {
    x = clamp(wide, x, -160, 130);
    /* Adding 1.5 * 2^52 rounds to an integer, and leaves it in the low bits. */
    LLVMValueRef shifter = real(wide, 0x1.8p52 + EXPONENT_BIAS), shifted = sum(wide, x, shifter);
    LLVMValueRef rest = difference(wide, x, difference(wide, shifted, shifter));
    LLVMValueRef bits = apply(wide, LLVMShl, reinterpret(wide, wide->integers, shifted),
                              integer(wide, FRACTION_BITS));
    return product(wide, evaluate(wide, &exp_series, product(wide, rest, real(wide, LN2))),
                   reinterpret(wide, wide->floats, bits));
}

/* log2(x) = n + 2 * atanh((m - 1) / (m + 1)) / ln(2), where x = 2^n * m and m is near 1. */
static LLVMValueRef wide_log2(const Emitter *emitter, const Emitter *wide, LLVMValueRef narrow) {
    LLVMValueRef x = converted(wide, narrow), one = real(wide, 1);
    LLVMValueRef bits = reinterpret(wide, wide->integers, x), shift = integer(wide, FRACTION_BITS);
    LLVMValueRef n =
        apply(wide, LLVMAShr, apply(wide, LLVMSub, bits, integer(wide, SQRT_HALF_BITS)), shift);
    LLVMValueRef m =
        reinterpret(wide, wide->floats, apply(wide, LLVMSub, bits, apply(wide, LLVMShl, n, shift)));
    LLVMValueRef s = quotient(wide, difference(wide, m, one), sum(wide, m, one));
    n = LLVMBuildSIToFP(wide->builder, LLVMBuildTrunc(wide->builder, n, emitter->integers, ""),
                        wide->floats, "");
    LLVMValueRef result =
        multiply_add(wide, odd_series(wide, &atanh_tail, s), real(wide, 2 / LN2), n);
    result = choose(wide, x, LLVMRealOEQ, INFINITY, x, result);
    result = choose(wide, x, LLVMRealOEQ, 0, real(wide, -INFINITY), result);
    return choose(wide, x, LLVMRealULT, 0, real(wide, NAN), result);
}

static LLVMValueRef power_of(const Emitter *emitter, double base, LLVMValueRef x) {
    Emitter wide = widened(emitter);
    return converted(
        emitter, wide_exp2(&wide, product(&wide, converted(&wide, x), real(&wide, log2(base)))));
}

static LLVMValueRef logarithm_to(const Emitter *emitter, double base, LLVMValueRef x) {
    Emitter wide = widened(emitter);
    return converted(emitter,
                     product(&wide, wide_log2(emitter, &wide, x), real(&wide, 1 / log2(base))));
}

LLVMValueRef math_exp2(const Emitter *emitter, LLVMValueRef x) { return power_of(emitter, 2, x); }
LLVMValueRef math_exp10(const Emitter *emitter, LLVMValueRef x) { return power_of(emitter, 10, x); }
LLVMValueRef math_log2(const Emitter *emitter, LLVMValueRef x) {
    return logarithm_to(emitter, 2, x);
}
LLVMValueRef math_log10(const Emitter *emitter, LLVMValueRef x) {
    return logarithm_to(emitter, 10, x);
}

/* 0 for an integer or an infinity. */
static LLVMValueRef fraction(const Emitter *emitter, LLVMValueRef x) {
    x = clamp(emitter, x, -0x1p30, 0x1p30);
    return difference(emitter, x, call(emitter, "llvm.trunc", emitter->floats, &x));
}

LLVMValueRef math_pow(const Emitter *emitter, LLVMValueRef base, LLVMValueRef exponent) {
    Emitter wide = widened(emitter);
    LLVMValueRef size = magnitude(emitter, base), one = real(emitter, 1);
    LLVMValueRef scaled =
        product(&wide, wide_log2(emitter, &wide, size), converted(&wide, exponent));
    LLVMValueRef power = converted(emitter, wide_exp2(&wide, scaled));
    power = choose(emitter, size, LLVMRealOEQ, 1, one,
                   choose(emitter, exponent, LLVMRealOEQ, 0, one, power));
    /* An odd exponent keeps the sign, and a finite negative base has no other but an even one. */
    LLVMValueRef parity =
        magnitude(emitter, fraction(emitter, product(emitter, exponent, real(emitter, 0.5))));
    power = choose(emitter, parity, LLVMRealOEQ, 0.5, with_sign_of(emitter, power, base), power);
    LLVMValueRef finite = choose(emitter, base, LLVMRealOEQ, -INFINITY, one, base);
    return choose(emitter, fraction(emitter, exponent), LLVMRealOEQ, 0, power,
                  choose(emitter, finite, LLVMRealOLT, 0, real(emitter, NAN), power));
}
