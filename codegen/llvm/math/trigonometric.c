/* Sines, cosines, tangents and their inverses. */
#include "codegen/llvm/math/functions.h"

#include <math.h>

#define PI 3.141592653589793
/* Up to this angle, float64 takes away the whole quarter turns without loss. */
#define LARGEST_ANGLE 0x1p22

/* (sin(r) / r - 1) / r^2 and (cos(r) - 1) / r^2 in r^2, for |r| <= pi / 4. */
static const Polynomial sin_tail = {3, {-0.166666552f, 0.0083321603f, -0.000195152825f}};
static const Polynomial cos_tail = {4, {-0.5f, 0.0416666195f, -0.0013886682f, 2.43835657e-05f}};
/* (atan(t) / t - 1) / t^2 in t^2, for |t| <= 1. */
static const Polynomial atan_tail = {8,
                                     {-0.333331525f, 0.199937731f, -0.142110556f, 0.106660031f,
                                      -0.0755221099f, 0.043211814f, -0.0163678974f,
                                      0.00292068371f}};
/* pi / 2 in two parts, the first so short that its product with a count of turns is exact. */
static const double quarter_high = 0x1.921fb54000000p+0, quarter_low = 0x1.10b4611a62633p-30;

/* An angle as a count of quarter turns, and the sine and cosine of the rest. */
typedef struct {
    LLVMValueRef quarters, sine, cosine;
} Angle;

static Angle reduced(const Emitter *emitter, LLVMValueRef x) {
    /* Adding 1.5 * 2^52 rounds to an integer, and leaves it in the low bits. */
    Emitter wide = widened(emitter);
    LLVMValueRef shifter = real(&wide, 0x1.8p52), rest = converted(&wide, x);
    LLVMValueRef shifted = multiply_add(&wide, rest, real(&wide, 2 / PI), shifter);
    LLVMValueRef count = difference(&wide, shifted, shifter);
    rest = multiply_add(&wide, count, real(&wide, -quarter_high), rest);
    rest = converted(emitter, multiply_add(&wide, count, real(&wide, -quarter_low), rest));
    LLVMValueRef square = product(emitter, rest, rest);
    return (Angle){
        LLVMBuildTrunc(emitter->builder, reinterpret(&wide, wide.integers, shifted),
                       emitter->integers, ""),
        odd_series(emitter, &sin_tail, rest),
        multiply_add(emitter, evaluate(emitter, &cos_tail, square), square, real(emitter, 1))};
}

/* The sine of the angle plus some quarter turns. */
static LLVMValueRef turned_sine(const Emitter *emitter, Angle angle, int turns) {
    LLVMValueRef quarters =
        apply(emitter, LLVMAdd, angle.quarters, integer(emitter, (uint64_t)turns));
    LLVMValueRef is_odd = LLVMBuildIsNotNull(
        emitter->builder, apply(emitter, LLVMAnd, quarters, integer(emitter, 1)), "");
    LLVMValueRef value = LLVMBuildSelect(emitter->builder, is_odd, angle.cosine, angle.sine, "");
    LLVMValueRef sign =
        apply(emitter, LLVMShl, apply(emitter, LLVMAnd, quarters, integer(emitter, 2)),
              integer(emitter, 30));
    return reinterpret(
        emitter, emitter->floats,
        apply(emitter, LLVMXor, reinterpret(emitter, emitter->integers, value), sign));
}

/* The weights also keep LLVM from running the first arm ahead of the test. */
static void mark_as_rare(LLVMContextRef llvm, LLVMValueRef branch) {
    LLVMTypeRef word = LLVMInt32TypeInContext(llvm);
    LLVMValueRef weights[] = {
        LLVMMDStringInContext(llvm, "branch_weights", strlen("branch_weights")),
        LLVMConstInt(word, 1, false), LLVMConstInt(word, 1 << 20, false)};
    LLVMSetMetadata(branch, LLVMGetMDKindIDInContext(llvm, "prof", strlen("prof")),
                    LLVMMDNodeInContext(llvm, weights, 3));
}

/* `value`, but with libm's function `name` for the lanes of `x` that are too large. A branch skips
 * the calls unless there is such a lane. */
static LLVMValueRef or_from_library(const Emitter *emitter, const char *name, LLVMValueRef x,
                                    LLVMValueRef value) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMContextRef llvm = LLVMGetModuleContext(emitter->module);
    LLVMValueRef is_large = LLVMBuildFCmp(builder, LLVMRealOGT, magnitude(emitter, x),
                                          real(emitter, LARGEST_ANGLE), "");
    LLVMValueRef has_large =
        element_of(emitter->floats) == emitter->floats
            ? is_large
            : call(emitter, "llvm.vector.reduce.or", LLVMTypeOf(is_large), &is_large);
    LLVMBasicBlockRef blocks[] = {LLVMGetInsertBlock(builder), NULL};
    LLVMValueRef function = LLVMGetBasicBlockParent(blocks[0]);
    blocks[1] = LLVMAppendBasicBlockInContext(llvm, function, "large_angle");
    LLVMBasicBlockRef rest = LLVMAppendBasicBlockInContext(llvm, function, "angle");
    mark_as_rare(llvm, LLVMBuildCondBr(builder, has_large, blocks[1], rest));
    LLVMPositionBuilderAtEnd(builder, blocks[1]);
    LLVMValueRef values[] = {
        value,
        LLVMBuildSelect(builder, is_large, call(emitter, name, emitter->floats, &x), value, "")};
    LLVMBuildBr(builder, rest);
    LLVMPositionBuilderAtEnd(builder, rest);
    LLVMValueRef result = LLVMBuildPhi(builder, emitter->floats, "");
    LLVMAddIncoming(result, values, blocks, 2);
    return result;
}

LLVMValueRef math_sin(const Emitter *emitter, LLVMValueRef x) {
    return or_from_library(emitter, "llvm.sin", x, turned_sine(emitter, reduced(emitter, x), 0));
}

LLVMValueRef math_cos(const Emitter *emitter, LLVMValueRef x) {
    return or_from_library(emitter, "llvm.cos", x, turned_sine(emitter, reduced(emitter, x), 1));
}

LLVMValueRef math_tan(const Emitter *emitter, LLVMValueRef x) {
    Angle angle = reduced(emitter, x);
    return or_from_library(
        emitter, "llvm.tan", x,
        quotient(emitter, turned_sine(emitter, angle, 0), turned_sine(emitter, angle, 1)));
}

/* The angle within the first eighth of a turn, mirrored into place. */
LLVMValueRef math_atan2(const Emitter *emitter, LLVMValueRef y, LLVMValueRef x) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef rise = magnitude(emitter, y), run = magnitude(emitter, x), one = real(emitter, 1);
    LLVMValueRef is_steep = LLVMBuildFCmp(builder, LLVMRealOGT, rise, run, "");
    LLVMValueRef slope = quotient(emitter, LLVMBuildSelect(builder, is_steep, run, rise, ""),
                                  LLVMBuildSelect(builder, is_steep, rise, run, ""));
    /* Two zeros and two infinities have no quotient. */
    slope = LLVMBuildSelect(builder, LLVMBuildFCmp(builder, LLVMRealOEQ, rise, run, ""),
                            choose(emitter, rise, LLVMRealOEQ, 0, rise, one), slope, "");
    LLVMValueRef angle = odd_series(emitter, &atan_tail, slope);
    angle = LLVMBuildSelect(builder, is_steep, difference(emitter, real(emitter, PI / 2), angle),
                            angle, "");
    angle = choose(emitter, with_sign_of(emitter, one, x), LLVMRealOLT, 0,
                   difference(emitter, real(emitter, PI), angle), angle);
    return with_sign_of(emitter, angle, y);
}

LLVMValueRef math_atan(const Emitter *emitter, LLVMValueRef x) {
    return math_atan2(emitter, x, real(emitter, 1));
}

/* The other leg of a right triangle whose hypotenuse is 1. */
static LLVMValueRef other_leg(const Emitter *emitter, LLVMValueRef x) {
    LLVMValueRef one = real(emitter, 1);
    return square_root(emitter,
                       product(emitter, difference(emitter, one, x), sum(emitter, one, x)));
}

LLVMValueRef math_asin(const Emitter *emitter, LLVMValueRef x) {
    return math_atan2(emitter, x, other_leg(emitter, x));
}

LLVMValueRef math_acos(const Emitter *emitter, LLVMValueRef x) {
    return math_atan2(emitter, other_leg(emitter, x), x);
}
