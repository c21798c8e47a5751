/* Each function is a minimax approximation on a small range, with exact steps that reach it. The
 * coefficients were fitted for relative error by Lawson's reweighted least squares.
 *
 * exp and log are within 2 ULP, sigmoid 4, and tanh and erf 7, with or without fused multiply-add.
 * NaN, infinities and subnormal numbers are treated as in libm, but sigmoid is 0 below -88.7. */
#include "codegen/llvm/math.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

typedef struct {
    LLVMBuilderRef builder;
    LLVMModuleRef module;
    LLVMTypeRef floats, integers;
    bool has_avx512;
} Emitter;

/* Coefficients from the constant term up. */
typedef struct {
    int count;
    float terms[8];
} Polynomial;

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

static LLVMTypeRef element_of(LLVMTypeRef type) {
    return LLVMGetTypeKind(type) == LLVMVectorTypeKind ? LLVMGetElementType(type) : type;
}

/* The builder folds these into a constant. */
static LLVMValueRef splat(const Emitter *emitter, LLVMTypeRef type, LLVMValueRef scalar) {
    if (element_of(type) == type)
        return scalar;
    LLVMValueRef zeros = LLVMConstNull(emitter->integers);
    LLVMValueRef first = LLVMBuildInsertElement(emitter->builder, LLVMGetPoison(type), scalar,
                                                LLVMConstNull(element_of(emitter->integers)), "");
    return LLVMBuildShuffleVector(emitter->builder, first, first, zeros, "");
}

static LLVMValueRef real(const Emitter *emitter, float value) {
    return splat(emitter, emitter->floats, LLVMConstReal(element_of(emitter->floats), value));
}

static LLVMValueRef integer(const Emitter *emitter, uint32_t value) {
    return splat(emitter, emitter->integers,
                 LLVMConstInt(element_of(emitter->integers), value, false));
}

static LLVMValueRef apply(const Emitter *emitter, LLVMOpcode op, LLVMValueRef a, LLVMValueRef b) {
    return LLVMBuildBinOp(emitter->builder, op, a, b, "");
}

static LLVMValueRef reinterpret(const Emitter *emitter, LLVMTypeRef type, LLVMValueRef value) {
    return LLVMBuildBitCast(emitter->builder, value, type, "");
}

static LLVMValueRef call(const Emitter *emitter, const char *name, LLVMTypeRef overload,
                         LLVMValueRef *arguments) {
    LLVMValueRef function = LLVMGetIntrinsicDeclaration(
        emitter->module, LLVMLookupIntrinsicID(name, strlen(name)), &overload, overload != NULL);
    return LLVMBuildCall2(emitter->builder, LLVMGlobalGetValueType(function), function, arguments,
                          LLVMCountParams(function), "");
}

static LLVMValueRef multiply_add(const Emitter *emitter, LLVMValueRef a, LLVMValueRef b,
                                 LLVMValueRef c) {
    return call(emitter, "llvm.fmuladd", emitter->floats, (LLVMValueRef[]){a, b, c});
}

/* `x` compared with `bound` ? then : otherwise. */
static LLVMValueRef choose(const Emitter *emitter, LLVMValueRef x, LLVMRealPredicate comparison,
                           float bound, LLVMValueRef then, LLVMValueRef otherwise) {
    LLVMValueRef holds = LLVMBuildFCmp(emitter->builder, comparison, x, real(emitter, bound), "");
    return LLVMBuildSelect(emitter->builder, holds, then, otherwise, "");
}

/* Keeps NaN. */
static LLVMValueRef clamp(const Emitter *emitter, LLVMValueRef x, float low, float high) {
    x = choose(emitter, x, LLVMRealOLT, low, real(emitter, low), x);
    return choose(emitter, x, LLVMRealOGT, high, real(emitter, high), x);
}

static LLVMValueRef evaluate(const Emitter *emitter, const Polynomial *polynomial, LLVMValueRef x) {
    LLVMValueRef sum = real(emitter, polynomial->terms[polynomial->count - 1]);
    for (int i = polynomial->count - 2; i >= 0; i--)
        sum = multiply_add(emitter, sum, x, real(emitter, polynomial->terms[i]));
    return sum;
}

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
static LLVMValueRef emit_exp(const Emitter *emitter, LLVMValueRef x) {
    x = clamp(emitter, x, -110, 89);
    /* Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits. */
    LLVMValueRef shifter = real(emitter, 0x1.8p23f + 2 * EXPONENT_BIAS);
    LLVMValueRef shifted = multiply_add(emitter, x, real(emitter, log2_e), shifter);
    LLVMValueRef n = apply(emitter, LLVMFSub, shifted, shifter);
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
    result = apply(emitter, LLVMFMul, result, power_of_two(emitter, half));
    return apply(emitter, LLVMFMul, result,
                 power_of_two(emitter, apply(emitter, LLVMSub, both, half)));
}

/* log(x) = n * ln(2) + log(1 + f), where x = 2^n * (1 + f). */
static LLVMValueRef emit_log(const Emitter *emitter, LLVMValueRef x) {
    LLVMValueRef magnified = apply(emitter, LLVMFMul, x, real(emitter, 0x1p23f));
    LLVMValueRef normal = choose(emitter, x, LLVMRealOLT, 0x1p-126f, magnified, x);
    LLVMValueRef excess =
        choose(emitter, x, LLVMRealOLT, 0x1p-126f, real(emitter, 23), real(emitter, 0));

    LLVMValueRef bits = reinterpret(emitter, emitter->integers, normal);
    LLVMValueRef above = apply(emitter, LLVMSub, bits, integer(emitter, SQRT_HALF_BITS));
    LLVMValueRef exponent = apply(emitter, LLVMAShr, above, integer(emitter, FRACTION_BITS));
    LLVMValueRef scale = apply(emitter, LLVMShl, exponent, integer(emitter, FRACTION_BITS));
    LLVMValueRef f = reinterpret(emitter, emitter->floats, apply(emitter, LLVMSub, bits, scale));
    f = apply(emitter, LLVMFSub, f, real(emitter, 1));
    LLVMValueRef n = LLVMBuildSIToFP(emitter->builder, exponent, emitter->floats, "");
    n = apply(emitter, LLVMFSub, n, excess);

    LLVMValueRef square = apply(emitter, LLVMFMul, f, f);
    LLVMValueRef result = multiply_add(emitter, evaluate(emitter, &log_tail, f), square, f);
    result = multiply_add(emitter, n, real(emitter, ln2_low), result);
    result = multiply_add(emitter, n, real(emitter, ln2_high), result);
    result = choose(emitter, x, LLVMRealOEQ, INFINITY, x, result);
    result = choose(emitter, x, LLVMRealOEQ, 0, real(emitter, -INFINITY), result);
    return choose(emitter, x, LLVMRealULT, 0, real(emitter, NAN), result);
}

static LLVMValueRef emit_saturating(const Emitter *emitter, const Saturating *form,
                                    LLVMValueRef x) {
    x = clamp(emitter, x, -form->limit, form->limit);
    LLVMValueRef square = apply(emitter, LLVMFMul, x, x);
    LLVMValueRef top = apply(emitter, LLVMFMul, x, evaluate(emitter, &form->numerator, square));
    LLVMValueRef bottom = evaluate(emitter, &form->denominator, square);
    return clamp(emitter, apply(emitter, LLVMFDiv, top, bottom), -1, 1);
}

static LLVMValueRef emit_sigmoid(const Emitter *emitter, LLVMValueRef x) {
    LLVMValueRef one = real(emitter, 1);
    LLVMValueRef decay = emit_exp(emitter, LLVMBuildFNeg(emitter->builder, x, ""));
    return apply(emitter, LLVMFDiv, one, apply(emitter, LLVMFAdd, one, decay));
}

LLVMValueRef codegen_inline_math(LLVMBuilderRef builder, LLVMModuleRef module, bool has_avx512,
                                 IrIntrinsicKind intrinsic, LLVMValueRef x) {
    Emitter emitter = {builder, module, LLVMTypeOf(x),
                       LLVMInt32TypeInContext(LLVMGetModuleContext(module)), has_avx512};
    if (element_of(emitter.floats) != emitter.floats)
        emitter.integers = LLVMVectorType(emitter.integers, LLVMGetVectorSize(emitter.floats));
    switch (intrinsic) {
    case IR_INTRINSIC_EXP:
        return emit_exp(&emitter, x);
    case IR_INTRINSIC_LOG:
        return emit_log(&emitter, x);
    case IR_INTRINSIC_TANH:
        return emit_saturating(&emitter, &tanh_form, x);
    case IR_INTRINSIC_ERF:
        return emit_saturating(&emitter, &erf_form, x);
    case IR_INTRINSIC_SIGMOID:
        return emit_sigmoid(&emitter, x);
    default:
        return NULL;
    }
}
