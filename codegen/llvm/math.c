#include "codegen/llvm/math.h"

#include "codegen/llvm/math/functions.h"
#include "support/vector.h"

static const struct {
    IrIntrinsicKind intrinsic;
    MathFunction *of_one;
    MathFunctionOfTwo *of_two;
} functions[] = {
    {IR_INTRINSIC_EXP, math_exp},
    {IR_INTRINSIC_EXP2, math_exp2},
    {IR_INTRINSIC_EXP10, math_exp10},
    {IR_INTRINSIC_LOG, math_log},
    {IR_INTRINSIC_LOG2, math_log2},
    {IR_INTRINSIC_LOG10, math_log10},
    {IR_INTRINSIC_LOG1P, math_log1p},
    {IR_INTRINSIC_ERF, math_erf},
    {IR_INTRINSIC_SIGMOID, math_sigmoid},
    {IR_INTRINSIC_SINH, math_sinh},
    {IR_INTRINSIC_COSH, math_cosh},
    {IR_INTRINSIC_TANH, math_tanh},
    {IR_INTRINSIC_ASINH, math_asinh},
    {IR_INTRINSIC_ACOSH, math_acosh},
    {IR_INTRINSIC_ATANH, math_atanh},
    {IR_INTRINSIC_SIN, math_sin},
    {IR_INTRINSIC_COS, math_cos},
    {IR_INTRINSIC_TAN, math_tan},
    {IR_INTRINSIC_ASIN, math_asin},
    {IR_INTRINSIC_ACOS, math_acos},
    {IR_INTRINSIC_ATAN, math_atan},
    {IR_INTRINSIC_POW, .of_two = math_pow},
    {IR_INTRINSIC_ATAN2, .of_two = math_atan2},
};

LLVMValueRef codegen_inline_math(LLVMBuilderRef builder, LLVMModuleRef module, bool has_avx512,
                                 IrIntrinsicKind intrinsic, const LLVMValueRef *arguments) {
    Emitter emitter = {builder, module, LLVMTypeOf(arguments[0]),
                       LLVMInt32TypeInContext(LLVMGetModuleContext(module)), has_avx512};
    if (element_of(emitter.floats) != emitter.floats)
        emitter.integers = LLVMVectorType(emitter.integers, LLVMGetVectorSize(emitter.floats));
    for (int i = 0; i < COUNT_OF(functions); i++)
        if (functions[i].intrinsic == intrinsic)
            return functions[i].of_one ? functions[i].of_one(&emitter, arguments[0])
                                       : functions[i].of_two(&emitter, arguments[0], arguments[1]);
    return NULL;
}
