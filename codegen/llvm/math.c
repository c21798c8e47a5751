#include "codegen/llvm/math.h"

LLVMValueRef codegen_inline_math(LLVMBuilderRef builder, LLVMModuleRef module,
                                 IrIntrinsicKind intrinsic, LLVMValueRef x) {
    (void)builder, (void)module, (void)intrinsic, (void)x;
    return NULL;
}
