/* Exponentials, logarithms, and the functions that follow from them. */
#include "codegen/llvm/math/functions.h"

#include <math.h>
#include <stdint.h>

/* An odd function that levels off at 1, as x * P(x^2) / Q(x^2). The quotient passes 1 before x
 * reaches `limit`, so clamping both gives exactly 1 from there on. */
typedef struct {
    float limit;
    Polynomial numerator, denominator;
} Saturating;

/* (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2. */
static const Polynomial exp_tail = {
    5, {0.49999994f, 0.166665211f, 0.041668389f, 0.0083687352f, 0.00138145592f}};
/* (log(1 + f) - f) / f^2 for 1 + f in [sqrt(1/2), sqrt(2)]. */
static const Polynomial log_tail = {8,
                                    {-0.499999911f, 0.333339512f, -0.250017554f, 0.199620724f,
                                     -0.165705085f, 0.149179742f, -0.143075183f, 0.0873483643f}};
/* (sinh(x) / x - 1) / x^2 in x^2, for |x| <= 1. */
static const Polynomial sinh_tail = {4, {1. / 6, 1. / 120, 1. / 5040, 1. / 362880}};
static const Saturating tanh_form = {
    9.9f,
    {5, {1, 0.133810252f, 0.00349558704f, 2.06090644e-05f, 1.33546383e-08f}},
    {5, {1, 0.467143416f, 0.0258769784f, 0.000328563299f, 7.77654805e-07f}}};
static const Saturating erf_form = {
    4.3f,
    {6,
     {1.12837911f, 0.190405056f, 0.0527485572f, 0.00376556325f, 0.000284882612f, 2.05011111e-06f}},
    {6, {1, 0.502074838f, 0.114108548f, 0.0149691068f, 0.00116252457f, 3.80919591e-05f}}};

/* ln(2) in two parts, the first so short that its product with an exponent is exact. */
static const float ln2_high = 0.69140625f, ln2_low = 0.00174093056f;
static const float log2_e = 1.44269504f;

enum { FRACTION_BITS = 23, EXPONENT_BIAS = 127, SQRT_HALF_BITS = 0x3f3504f3 };
enum { AVX512_LANES = 16, MOST_SCALED_LANES = 64 };

/* The power of two whose biased exponent is in the low bits of `bits`. */
static LLVMValueRef power_of_two(const Emitter *emitter, LLVMValueRef bits) {
    return reinterpret(emitter, emitter->floats,
                       apply(emitter, LLVMShl, bits, integer(emitter, FRACTION_BITS)));
}

/* `count` lanes from the one numbered `first`, of `low` followed by `high`. */
static LLVMValueRef lanes_of(const Emitter *emitter, LLVMValueRef low, LLVMValueRef high,
                             unsigned first, unsigned count) {
    LLVMValueRef order[MOST_SCALED_LANES];
    for (unsigned i = 0; i < count; i++)
        order[i] = LLVMConstInt(element_of(emitter->integers), first + i, false);
    return LLVMBuildShuffleVector(emitter->builder, low, high, LLVMConstVector(order, count), "");
}

/* x * 2^n, by one instruction of AVX-512 for each register. */
static LLVMValueRef scale(const Emitter *emitter, LLVMValueRef x, LLVMValueRef n) {
    enum { CURRENT_ROUNDING = 4 };
    unsigned lanes = LLVMGetVectorSize(LLVMTypeOf(x)), half = lanes / 2;
    if (lanes > AVX512_LANES) {
        LLVMValueRef parts[2];
        for (unsigned i = 0; i < 2; i++)
            parts[i] = scale(emitter, lanes_of(emitter, x, x, i * half, half),
                             lanes_of(emitter, n, n, i * half, half));
        return lanes_of(emitter, parts[0], parts[1], 0, lanes);
    }
    LLVMContextRef llvm = LLVMGetModuleContext(emitter->module);
    return call(
        emitter, "llvm.x86.avx512.mask.scalef.ps.512", NULL,
        (LLVMValueRef[]){x, n, x, LLVMConstAllOnes(LLVMInt16TypeInContext(llvm)),
                         LLVMConstInt(LLVMInt32TypeInContext(llvm), CURRENT_ROUNDING, false)});
}

static bool can_scale(const Emitter *emitter) {
    unsigned lanes =
        element_of(emitter->floats) == emitter->floats ? 1 : LLVMGetVectorSize(emitter->floats);
    return emitter->has_avx512 && lanes >= AVX512_LANES && lanes <= MOST_SCALED_LANES &&
           (lanes & (lanes - 1)) == 0;
}

/* exp(x) = 2^n * exp(r), where x = n * ln(2) + r. */
LLVMValueRef math_exp(const Emitter *emitter, LLVMValueRef x) {
    x = clamp(emitter, x, -110, 89);
    /* Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits. */
    LLVMValueRef shifter = real(emitter, 0x1.8p23f + 2 * EXPONENT_BIAS);
    LLVMValueRef shifted = multiply_add(emitter, x, real(emitter, log2_e), shifter);
    LLVMValueRef n = difference(emitter, shifted, shifter);
    LLVMValueRef r = multiply_add(emitter, n, real(emitter, -ln2_high), x);
    r = multiply_add(emitter, n, real(emitter, -ln2_low), r);
    LLVMValueRef one = real(emitter, 1);
    LLVMValueRef result = multiply_add(emitter, evaluate(emitter, &exp_tail, r), r, one);
    result = multiply_add(emitter, result, r, one);
    if (can_scale(emitter))
        return scale(emitter, result, n);

    /* 2^n may not be a float, but its two halves are, and their products overflow or fade. */
    LLVMValueRef both = reinterpret(emitter, emitter->integers, shifted);
    LLVMValueRef half = apply(emitter, LLVMLShr, both, integer(emitter, 1));
    result = product(emitter, result, power_of_two(emitter, half));
    return product(emitter, result, power_of_two(emitter, apply(emitter, LLVMSub, both, half)));
}

/* The n for which x / 2^n lies between sqrt(1/2) and sqrt(2). */
static LLVMValueRef nearest_exponent(const Emitter *emitter, LLVMValueRef x) {
    LLVMValueRef above = apply(emitter, LLVMSub, reinterpret(emitter, emitter->integers, x),
                               integer(emitter, SQRT_HALF_BITS));
    return apply(emitter, LLVMAShr, above, integer(emitter, FRACTION_BITS));
}

/* x / 2^n, where both x and that are normal numbers, or n is 0. */
static LLVMValueRef scaled_down(const Emitter *emitter, LLVMValueRef x, LLVMValueRef n) {
    LLVMValueRef step = apply(emitter, LLVMShl, n, integer(emitter, FRACTION_BITS));
    return reinterpret(emitter, emitter->floats,
                       apply(emitter, LLVMSub, reinterpret(emitter, emitter->integers, x), step));
}

/* n * ln(2) + log(1 + f), which is the logarithm of x unless that is not a positive number. */
static LLVMValueRef log_of_parts(const Emitter *emitter, LLVMValueRef x, LLVMValueRef n,
                                 LLVMValueRef f) {
    LLVMValueRef square = product(emitter, f, f);
    LLVMValueRef result = multiply_add(emitter, evaluate(emitter, &log_tail, f), square, f);
    result = multiply_add(emitter, n, real(emitter, ln2_low), result);
    result = multiply_add(emitter, n, real(emitter, ln2_high), result);
    result = choose(emitter, x, LLVMRealOEQ, INFINITY, x, result);
    result = choose(emitter, x, LLVMRealOEQ, 0, real(emitter, -INFINITY), result);
    return choose(emitter, x, LLVMRealULT, 0, real(emitter, NAN), result);
}

LLVMValueRef math_log(const Emitter *emitter, LLVMValueRef x) {
    LLVMValueRef magnified = product(emitter, x, real(emitter, 0x1p23f));
    LLVMValueRef normal = choose(emitter, x, LLVMRealOLT, 0x1p-126f, magnified, x);
    LLVMValueRef excess =
        choose(emitter, x, LLVMRealOLT, 0x1p-126f, real(emitter, 23), real(emitter, 0));
    LLVMValueRef exponent = nearest_exponent(emitter, normal);
    LLVMValueRef f = difference(emitter, scaled_down(emitter, normal, exponent), real(emitter, 1));
    LLVMValueRef n = LLVMBuildSIToFP(emitter->builder, exponent, emitter->floats, "");
    return log_of_parts(emitter, x, difference(emitter, n, excess), f);
}

static LLVMValueRef emit_saturating(const Emitter *emitter, const Saturating *form,
                                    LLVMValueRef x) {
    x = clamp(emitter, x, -form->limit, form->limit);
    LLVMValueRef square = product(emitter, x, x);
    LLVMValueRef top = product(emitter, x, evaluate(emitter, &form->numerator, square));
    LLVMValueRef bottom = evaluate(emitter, &form->denominator, square);
    return clamp(emitter, quotient(emitter, top, bottom), -1, 1);
}

LLVMValueRef math_sigmoid(const Emitter *emitter, LLVMValueRef x) {
    LLVMValueRef one = real(emitter, 1);
    LLVMValueRef decay = math_exp(emitter, LLVMBuildFNeg(emitter->builder, x, ""));
    return quotient(emitter, one, sum(emitter, one, decay));
}

LLVMValueRef math_tanh(const Emitter *emitter, LLVMValueRef x) {
    return emit_saturating(emitter, &tanh_form, x);
}

LLVMValueRef math_erf(const Emitter *emitter, LLVMValueRef x) {
    return emit_saturating(emitter, &erf_form, x);
}

/* The rounded 1 + x only gives n. The fraction is x / 2^n + (1 / 2^n - 1), which keeps the digits
 * of x. There 1 / 2^n may be subnormal, but 4 / 2^n is not. */
LLVMValueRef math_log1p(const Emitter *emitter, LLVMValueRef x) {
    LLVMValueRef rounded = sum(emitter, x, real(emitter, 1));
    LLVMValueRef exponent = nearest_exponent(emitter, rounded);
    LLVMValueRef offset = multiply_add(emitter, scaled_down(emitter, real(emitter, 4), exponent),
                                       real(emitter, 0.25), real(emitter, -1));
    LLVMValueRef f = sum(emitter, scaled_down(emitter, x, exponent), offset);
    LLVMValueRef n = LLVMBuildSIToFP(emitter->builder, exponent, emitter->floats, "");
    return choose(emitter, rounded, LLVMRealOEQ, 1, x, log_of_parts(emitter, rounded, n, f));
}

/* (exp(x) + sign * exp(-x)) / 2. It is finite for a little longer than exp(x) is. */
static LLVMValueRef mean_of_exponentials(const Emitter *emitter, LLVMValueRef x, double sign) {
    LLVMValueRef half = real(emitter, 0.5), root = math_exp(emitter, product(emitter, x, half));
    LLVMValueRef rising = product(emitter, product(emitter, root, half), root);
    return sum(emitter, rising, quotient(emitter, real(emitter, sign / 4), rising));
}

LLVMValueRef math_cosh(const Emitter *emitter, LLVMValueRef x) {
    return mean_of_exponentials(emitter, magnitude(emitter, x), 1);
}

LLVMValueRef math_sinh(const Emitter *emitter, LLVMValueRef x) {
    LLVMValueRef size = magnitude(emitter, x);
    return choose(emitter, size, LLVMRealOLT, 1, odd_series(emitter, &sinh_tail, x),
                  with_sign_of(emitter, mean_of_exponentials(emitter, size, -1), x));
}

/* log(1 + excess), which tends to log(2 * x). That serves where the square of x might overflow. */
static LLVMValueRef log_of_nearly_twice(const Emitter *emitter, LLVMValueRef x,
                                        LLVMValueRef excess) {
    const double large = 0x1p30;
    return sum(emitter, math_log1p(emitter, choose(emitter, x, LLVMRealOGT, large, x, excess)),
               choose(emitter, x, LLVMRealOGT, large, real(emitter, log(2)), real(emitter, 0)));
}

LLVMValueRef math_asinh(const Emitter *emitter, LLVMValueRef x) {
    LLVMValueRef one = real(emitter, 1), size = magnitude(emitter, x),
                 square = product(emitter, x, x);
    LLVMValueRef root = square_root(emitter, sum(emitter, square, one));
    LLVMValueRef excess = sum(emitter, size, quotient(emitter, square, sum(emitter, root, one)));
    return with_sign_of(emitter, log_of_nearly_twice(emitter, size, excess), x);
}

LLVMValueRef math_acosh(const Emitter *emitter, LLVMValueRef x) {
    LLVMValueRef one = real(emitter, 1), above = difference(emitter, x, one);
    LLVMValueRef root = square_root(emitter, product(emitter, above, sum(emitter, x, one)));
    return choose(emitter, x, LLVMRealOLT, 1, real(emitter, NAN),
                  log_of_nearly_twice(emitter, x, sum(emitter, above, root)));
}

LLVMValueRef math_atanh(const Emitter *emitter, LLVMValueRef x) {
    LLVMValueRef size = magnitude(emitter, x);
    LLVMValueRef excess =
        quotient(emitter, sum(emitter, size, size), difference(emitter, real(emitter, 1), size));
    return with_sign_of(emitter, product(emitter, math_log1p(emitter, excess), real(emitter, 0.5)),
                        x);
}
