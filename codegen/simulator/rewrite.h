/* Turns the kernels of an NVPTX module into functions for this machine.
 *
 *   rewrite.c  entries, shared memory and sites;  intrinsic.c  NVVM's intrinsics and libdevice
 *   instrument.c  the calls and the taints of a checked kernel */
#ifndef IRC_CODEGEN_SIMULATOR_REWRITE_H
#define IRC_CODEGEN_SIMULATOR_REWRITE_H

#include <llvm-c/Target.h>

#include "codegen/llvm/emitter.h"
#include "codegen/simulator/kernel.h"

/* Replaces each kernel of the emitter's module with a KernelFunction, and adds those to
 * `functions`. Fails for anything that the simulator does not know. */
Kernels rewrite_kernels(Emitter *emitter, LlvmValues *functions);
/* Calls a function of this process. */
LLVMValueRef rewrite_call(Emitter *emitter, void (*function)(void), LLVMTypeRef result,
                          LlvmValues arguments);
LLVMValueRef rewrite_pointer(Emitter *emitter, const void *pointer);

/* The state of rewriting one kernel. */
typedef struct {
    Emitter *emitter;
    Kernel *kernel;
    LLVMTargetDataRef layout;
    LLVMValueRef thread, position, arguments, shared; /* The parameters of a KernelFunction. */
    LLVMValueRef status;                              /* The kernel's own first parameter. */
    const char *place;                                /* Of the last instruction that had one. */
} Rewriter;

/* Those that there are now, in order. */
LlvmValues rewrite_instructions(const Rewriter *rewriter);
/* What a pointer is an offset from. */
LLVMValueRef rewrite_root(LLVMValueRef pointer);
/* The address of a load or a store, or else NULL. */
LLVMValueRef rewrite_accessed_pointer(LLVMValueRef instruction);
LLVMTypeRef rewrite_accessed_type(LLVMValueRef access);
int rewrite_bytes(const Rewriter *rewriter, LLVMTypeRef type);
/* Call it for each instruction in turn: one with no tag takes the place of the last that had one.
 */
void rewrite_follow_place(Rewriter *rewriter, LLVMValueRef instruction);
Site *rewrite_add_site(Rewriter *rewriter, SiteKind kind, LLVMValueRef instruction);
/* Gives the site elements of this size to access, and a taint for those that are uninitialised. */
void rewrite_describe_elements(Rewriter *rewriter, Site *site, int bytes);

/* intrinsic.c */
void rewrite_intrinsics(Rewriter *rewriter);
/* Replaces libdevice's functions with the C library's, and fails if others remain. */
void rewrite_library_calls(Emitter *emitter);

/* instrument.c */
void rewrite_add_checks(Rewriter *rewriter);

#endif
