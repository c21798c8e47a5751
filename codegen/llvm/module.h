/* One LLVM module, in a context of its own, from its opening to its machine code. */
#ifndef IRC_CODEGEN_LLVM_MODULE_H
#define IRC_CODEGEN_LLVM_MODULE_H

#include <llvm-c/TargetMachine.h>

#include "codegen/llvm/emitter.h"

typedef struct {
    Emitter emitter;
    LLVMTargetMachineRef machine;
    LLVMMemoryBufferRef output;
} EmittedModule;

LLVMTargetMachineRef module_machine(const char *triple, const char *cpu, const char *features,
                                    LLVMCodeGenOptLevel level);
/* Takes over the machine. The emitter has no module until `module_name`, unless it is given one. */
EmittedModule module_open(IrContext *ctx, Compilation *compilation, LLVMTargetMachineRef machine,
                          bool keeps_names);
/* Gives the module, which is created if need be, its name and its target. */
void module_name(EmittedModule *module);
/* Runs LLVM's passes and sets `output`. It leaves the IrContext alone, so any thread may call it.
 */
void module_finish(EmittedModule *module, const char *pipeline, CodegenFormat format);
CodegenBytes module_output(const EmittedModule *module);
void module_close(EmittedModule *module);

/* loop_bases.c. For optimised code, just before its instructions are chosen. */
void module_hide_loop_bases(const Emitter *emitter);

#endif
