/* Elementary functions as inline, branch-free code, so that loops which call them run in vectors.
 */
#ifndef IRC_CODEGEN_LLVM_MATH_H
#define IRC_CODEGEN_LLVM_MATH_H

#include <llvm-c/Core.h>

#include "ir/intrinsics/intrinsic.h"

/* Applies `intrinsic` to `x`, a float32 scalar or vector of any width. Returns NULL, having emitted
 * nothing, for an intrinsic other than exp, log, tanh, erf and sigmoid. */
LLVMValueRef codegen_inline_math(LLVMBuilderRef builder, LLVMModuleRef module, bool has_avx512,
                                 IrIntrinsicKind intrinsic, LLVMValueRef x);

#endif
