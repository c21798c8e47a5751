/* Compiles each inline function, as scalars and as vectors, and compares it with libm's doubles. */
#include "codegen/llvm/math.h"

#include <float.h>
#include <llvm-c/ExecutionEngine.h>
#include <llvm-c/Target.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/test.h"

enum { MOST_LANES = 16 };

typedef void Kernel(float *values, const float *others);

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }

static double power_of_ten(double x) { return pow(10, x); }

static const struct {
    IrIntrinsicKind intrinsic;
    double (*exact)(double);
    double most_ulps;
    float lowest; /* Below this, sigmoid gives 0 for a subnormal number. */
} functions[] = {
    {IR_INTRINSIC_EXP, exp, 2, -INFINITY},
    {IR_INTRINSIC_LOG, log, 2, -INFINITY},
    {IR_INTRINSIC_TANH, tanh, 7, -INFINITY},
    {IR_INTRINSIC_ERF, erf, 7, -INFINITY},
    {IR_INTRINSIC_SIGMOID, sigmoid, 4, -88},
    {IR_INTRINSIC_EXP2, exp2, 1, -INFINITY},
    {IR_INTRINSIC_EXP10, power_of_ten, 1, -INFINITY},
    {IR_INTRINSIC_LOG2, log2, 1, -INFINITY},
    {IR_INTRINSIC_LOG10, log10, 1, -INFINITY},
    {IR_INTRINSIC_LOG1P, log1p, 3, -INFINITY},
    {IR_INTRINSIC_SIN, sin, 3, -INFINITY},
    {IR_INTRINSIC_COS, cos, 3, -INFINITY},
    {IR_INTRINSIC_TAN, tan, 5, -INFINITY},
    {IR_INTRINSIC_ASIN, asin, 5, -INFINITY},
    {IR_INTRINSIC_ACOS, acos, 5, -INFINITY},
    {IR_INTRINSIC_ATAN, atan, 5, -INFINITY},
    {IR_INTRINSIC_SINH, sinh, 7, -INFINITY},
    {IR_INTRINSIC_COSH, cosh, 7, -INFINITY},
    {IR_INTRINSIC_ASINH, asinh, 5, -INFINITY},
    {IR_INTRINSIC_ACOSH, acosh, 5, -INFINITY},
    {IR_INTRINSIC_ATANH, atanh, 5, -INFINITY},
};

/* The widest form is compiled for this CPU, and so with fused multiply-add if it has that. */
static const int widths[] = {1, 3, MOST_LANES};

static void dispose_context(void *llvm) { LLVMContextDispose(llvm); }
static void dispose_engine(void *engine) { LLVMDisposeExecutionEngine(engine); }

/* Returns whether they include AVX-512. */
static bool use_host_features(LLVMContextRef llvm, LLVMValueRef function) {
    const char *key = "target-features";
    char *features = LLVMGetHostCPUFeatures();
    LLVMAddAttributeAtIndex(
        function, LLVMAttributeFunctionIndex,
        LLVMCreateStringAttribute(llvm, key, strlen(key), features, strlen(features)));
    bool has_avx512 = strstr(features, "+avx512f") != NULL;
    LLVMDisposeMessage(features);
    return has_avx512;
}

/* Returns NULL if the intrinsic has no inline form. */
static Kernel *compile(IrIntrinsicKind intrinsic, int lanes) {
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeAsmPrinter();
    LLVMContextRef llvm = LLVMContextCreate();
    arena_defer(ctx->arena, dispose_context, llvm);
    LLVMModuleRef module = LLVMModuleCreateWithNameInContext("math", llvm);
    LLVMTypeRef pointer = LLVMPointerTypeInContext(llvm, 0), type = LLVMFloatTypeInContext(llvm);
    LLVMValueRef function = LLVMAddFunction(
        module, "kernel",
        LLVMFunctionType(LLVMVoidTypeInContext(llvm), (LLVMTypeRef[]){pointer, pointer}, 2, false));
    bool has_avx512 = lanes == MOST_LANES && use_host_features(llvm, function);

    LLVMBuilderRef builder = LLVMCreateBuilderInContext(llvm);
    LLVMPositionBuilderAtEnd(builder, LLVMAppendBasicBlockInContext(llvm, function, ""));
    LLVMValueRef values = LLVMGetParam(function, 0);
    LLVMValueRef arguments[2];
    for (unsigned i = 0; i < 2; i++)
        arguments[i] = LLVMBuildLoad2(builder, lanes > 1 ? LLVMVectorType(type, lanes) : type,
                                      LLVMGetParam(function, i), "");
    LLVMValueRef result = codegen_inline_math(builder, module, has_avx512, intrinsic, arguments);
    LLVMBuildStore(builder, result ? result : arguments[0], values);
    LLVMBuildRetVoid(builder);
    LLVMDisposeBuilder(builder);

    LLVMExecutionEngineRef engine;
    char *error;
    ck_assert(!LLVMCreateMCJITCompilerForModule(&engine, module, NULL, 0, &error));
    arena_defer(ctx->arena, dispose_engine, engine);
    return result ? (Kernel *)LLVMGetFunctionAddress(engine, "kernel") : NULL;
}

static float call_with_two(Kernel *kernel, int lanes, float x, float y) {
    _Alignas(64) float values[MOST_LANES] = {0}, others[MOST_LANES] = {0};
    values[lanes - 1] = x;
    others[lanes - 1] = y;
    kernel(values, others);
    return values[lanes - 1];
}

static float call(Kernel *kernel, int lanes, float x) { return call_with_two(kernel, lanes, x, 0); }

static double ulps(float actual, double exact) {
    if (isnan(exact) || isnan(actual))
        return isnan(exact) && isnan(actual) ? 0 : INFINITY;
    if (isinf((float)exact))
        return actual == (float)exact ? 0 : INFINITY;
    return fabs(actual - exact) / ldexp(1, ilogb(fmax(fabs(exact), FLT_MIN)) - 23);
}

START_TEST(error_is_bounded) {
    int lanes = widths[_i % COUNT_OF(widths)], which = _i / COUNT_OF(widths);
    Kernel *kernel = compile(functions[which].intrinsic, lanes);
    for (uint64_t pattern = 0; pattern <= UINT32_MAX; pattern += 32749) {
        float x;
        memcpy(&x, &(uint32_t){(uint32_t)pattern}, sizeof x);
        double error = ulps(call(kernel, lanes, x), functions[which].exact(x));
        if (error > functions[which].most_ulps && !(x < functions[which].lowest))
            ck_abort_msg("function %d is off by %g ULP at %.9g", which, error, x);
    }
}
END_TEST

START_TEST(extremes_are_exact) {
    static const float extremes[] = {NAN, INFINITY, -INFINITY, 0.0f, -0.0f, -FLT_MAX, -200};
    int lanes = widths[_i % COUNT_OF(widths)], which = _i / COUNT_OF(widths);
    Kernel *kernel = compile(functions[which].intrinsic, lanes);
    for (int i = 0; i < COUNT_OF(extremes); i++) {
        float actual = call(kernel, lanes, extremes[i]);
        float exact = (float)functions[which].exact(extremes[i]);
        bool is_same =
            isnan(exact) ? isnan(actual) : actual == exact && !signbit(actual) == !signbit(exact);
        /* Only zeros, ones and infinities have no rounding. */
        is_same |= isnormal(exact) && fabsf(exact) != 1 &&
                   ulps(actual, exact) <= functions[which].most_ulps;
        ck_assert_msg(is_same, "function %d gives %g at %g", which, actual, extremes[i]);
    }
}
END_TEST

static void check_pair(Kernel *kernel, int lanes, double (*exact)(double, double), float x,
                       float y) {
    float actual = call_with_two(kernel, lanes, x, y);
    double wanted = exact(x, y), most = exact == atan2 ? 5 : (float)wanted == wanted ? 0 : 1;
    if (ulps(actual, wanted) > most || (!isnan(wanted) && !signbit(actual) != !signbit(wanted)))
        ck_abort_msg("%.9g and %.9g give %.9g, not %.9g", x, y, actual, wanted);
}

START_TEST(functions_of_two_are_accurate) {
    static const float special[] = {0, 1e-42f, 0.5f,     1,       2,        2.5f,
                                    3, 10,     16777215, FLT_MAX, INFINITY, NAN};
    int lanes = widths[_i / 2], count = COUNT_OF(special);
    Kernel *kernel = compile(_i % 2 ? IR_INTRINSIC_POW : IR_INTRINSIC_ATAN2, lanes);
    double (*exact)(double, double) = _i % 2 ? pow : atan2;
    for (int i = 0; i < 2 * count; i++)
        for (int j = 0; j < 2 * count; j++)
            check_pair(kernel, lanes, exact, special[i / 2] * (i % 2 ? -1.0f : 1.0f),
                       special[j / 2] * (j % 2 ? -1.0f : 1.0f));
    for (int i = -300; i < 300; i++)
        for (int j = -100; j < 100; j++)
            check_pair(kernel, lanes, exact, expf((float)(i * abs(i)) / 9000),
                       (float)(j * abs(j)) / 40);
}
END_TEST

START_TEST(other_intrinsics_are_declined) { ck_assert(!compile(IR_INTRINSIC_FMOD, 1)); }
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, error_is_bounded, 0, COUNT_OF(functions) * COUNT_OF(widths));
    tcase_add_loop_test(tests, extremes_are_exact, 0, COUNT_OF(functions) * COUNT_OF(widths));
    tcase_add_loop_test(tests, functions_of_two_are_accurate, 0, 2 * COUNT_OF(widths));
    tcase_add_test(tests, other_intrinsics_are_declined);
}
