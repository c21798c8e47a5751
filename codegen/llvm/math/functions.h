/* The inline functions, on float32. Most are a minimax approximation on a small range, with exact
 * steps that reach it. The coefficients were fitted for relative error by Lawson's reweighted least
 * squares. docs/numbers.md gives the errors, which hold with or without fused multiply-add.
 *
 * NaN, infinities and subnormal numbers are treated as in libm, but sigmoid is 0 below -88.7. */
#ifndef IRC_CODEGEN_LLVM_MATH_FUNCTIONS_H
#define IRC_CODEGEN_LLVM_MATH_FUNCTIONS_H

#include "codegen/llvm/math/steps.h"

typedef LLVMValueRef MathFunction(const Emitter *emitter, LLVMValueRef x);
typedef LLVMValueRef MathFunctionOfTwo(const Emitter *emitter, LLVMValueRef a, LLVMValueRef b);

/* exponential.c */
MathFunction math_exp, math_log, math_log1p, math_erf, math_sigmoid;
MathFunction math_sinh, math_cosh, math_tanh, math_asinh, math_acosh, math_atanh;

/* power.c */
MathFunction math_exp2, math_exp10, math_log2, math_log10;
MathFunctionOfTwo math_pow;

/* trigonometric.c */
MathFunction math_sin, math_cos, math_tan, math_asin, math_acos, math_atan;
MathFunctionOfTwo math_atan2;

#endif
