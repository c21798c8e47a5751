/* Compiles each inline function, as scalars and as vectors, and compares it with libm's doubles. */
#include "codegen/llvm/math.h"

#include <float.h>
#include <llvm-c/ExecutionEngine.h>
#include <llvm-c/Target.h>
#include <math.h>
#include <string.h>

#include "tests/test.h"

enum { MOST_LANES = 16 };

typedef void Kernel(float *values);

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }

static const struct {
    IrIntrinsicKind intrinsic;
    double (*exact)(double);
    double most_ulps;
    float lowest; /* Below this, sigmoid gives 0 for a subnormal number. */
} functions[] = {
    {IR_INTRINSIC_EXP, exp, 2, -INFINITY},   {IR_INTRINSIC_LOG, log, 2, -INFINITY},
    {IR_INTRINSIC_TANH, tanh, 7, -INFINITY}, {IR_INTRINSIC_ERF, erf, 7, -INFINITY},
    {IR_INTRINSIC_SIGMOID, sigmoid, 4, -88},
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
        module, "kernel", LLVMFunctionType(LLVMVoidTypeInContext(llvm), &pointer, 1, false));
    bool has_avx512 = lanes == MOST_LANES && use_host_features(llvm, function);

    LLVMBuilderRef builder = LLVMCreateBuilderInContext(llvm);
    LLVMPositionBuilderAtEnd(builder, LLVMAppendBasicBlockInContext(llvm, function, ""));
    LLVMValueRef values = LLVMGetParam(function, 0);
    LLVMValueRef x =
        LLVMBuildLoad2(builder, lanes > 1 ? LLVMVectorType(type, lanes) : type, values, "");
    LLVMValueRef result = codegen_inline_math(builder, module, has_avx512, intrinsic, x);
    LLVMBuildStore(builder, result ? result : x, values);
    LLVMBuildRetVoid(builder);
    LLVMDisposeBuilder(builder);

    LLVMExecutionEngineRef engine;
    char *error;
    ck_assert(!LLVMCreateMCJITCompilerForModule(&engine, module, NULL, 0, &error));
    arena_defer(ctx->arena, dispose_engine, engine);
    return result ? (Kernel *)LLVMGetFunctionAddress(engine, "kernel") : NULL;
}

static float call(Kernel *kernel, int lanes, float x) {
    _Alignas(64) float values[MOST_LANES] = {0};
    values[lanes - 1] = x;
    kernel(values);
    return values[lanes - 1];
}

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
    for (uint64_t pattern = 0; pattern <= UINT32_MAX; pattern += 8191) {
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
        ck_assert_msg(is_same, "function %d gives %g at %g", which, actual, extremes[i]);
    }
}
END_TEST

START_TEST(other_intrinsics_are_declined) { ck_assert(!compile(IR_INTRINSIC_SIN, 1)); }
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, error_is_bounded, 0, COUNT_OF(functions) * COUNT_OF(widths));
    tcase_add_loop_test(tests, extremes_are_exact, 0, COUNT_OF(functions) * COUNT_OF(widths));
    tcase_add_test(tests, other_intrinsics_are_declined);
}
