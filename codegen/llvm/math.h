/* Elementary functions as inline code, so that loops which call them run in vectors.
 */
#ifndef IRC_CODEGEN_LLVM_MATH_H
#define IRC_CODEGEN_LLVM_MATH_H

#include <llvm-c/Core.h>

#include "ir/intrinsics/intrinsic.h"

/* Applies `intrinsic` to float32 scalars or vectors of any width. Returns NULL, having emitted
 * nothing, if it has no inline form. */
LLVMValueRef codegen_inline_math(LLVMBuilderRef builder, LLVMModuleRef module, bool has_avx512,
                                 IrIntrinsicKind intrinsic, const LLVMValueRef *arguments);

#endif
