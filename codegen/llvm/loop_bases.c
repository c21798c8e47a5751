/* LLVM's strength reduction tries every way to regroup the sum that gives an address, which for a
 * tile of a convolution takes longer than the rest of code generation. Only the part that changes
 * in an innermost loop is worth its attention, so the rest is hidden behind a `freeze`. */
#include "codegen/llvm/module.h"

static bool is_loop(LLVMBasicBlockRef block) {
    LLVMValueRef end = LLVMGetBasicBlockTerminator(block);
    for (unsigned i = 0; i < LLVMGetNumSuccessors(end); i++)
        if (LLVMGetSuccessor(end, i) == block)
            return true;
    return false;
}

/* Addresses that are a constant apart can share a register, so they keep one base. */
static LLVMValueRef base_of(LLVMValueRef address) {
    while (LLVMIsAGetElementPtrInst(address) && LLVMGetNumOperands(address) == 2 &&
           LLVMIsAConstantInt(LLVMGetOperand(address, 1)))
        address = LLVMGetOperand(address, 0);
    return address;
}

static void hide(LLVMBuilderRef builder, LLVMValueRef base) {
    LLVMPositionBuilderBefore(builder, LLVMGetNextInstruction(base));
    LLVMValueRef frozen = LLVMBuildFreeze(builder, base, "");
    LLVMReplaceAllUsesWith(base, frozen);
    LLVMSetOperand(frozen, 0, base);
}

static void hide_bases(LLVMBuilderRef builder, LLVMBasicBlockRef loop) {
    for (LLVMValueRef at = LLVMGetFirstInstruction(loop); at; at = LLVMGetNextInstruction(at)) {
        LLVMValueRef base = LLVMIsAGetElementPtrInst(at) ? base_of(LLVMGetOperand(at, 0)) : NULL;
        if (base && LLVMIsAGetElementPtrInst(base) && LLVMGetInstructionParent(base) != loop)
            hide(builder, base);
    }
}

void module_hide_loop_bases(const Emitter *emitter) {
    for (LLVMValueRef function = LLVMGetFirstFunction(emitter->module); function;
         function = LLVMGetNextFunction(function))
        for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(function); block;
             block = LLVMGetNextBasicBlock(block))
            if (is_loop(block))
                hide_bases(emitter->builder, block);
}
