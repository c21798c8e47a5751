#include "codegen/llvm/module.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <string.h>

LLVMTargetMachineRef module_machine(const char *triple, const char *cpu, const char *features,
                                    LLVMCodeGenOptLevel level) {
    LLVMTargetRef target;
    bool is_unknown = LLVMGetTargetFromTriple(triple, &target, NULL);
    IR_ASSERT(!is_unknown);
    return LLVMCreateTargetMachine(target, triple, cpu, features, level, LLVMRelocPIC,
                                   LLVMCodeModelDefault);
}

EmittedModule module_open(IrContext *ctx, Compilation *compilation, LLVMTargetMachineRef machine,
                          bool keeps_names) {
    LLVMContextRef llvm = LLVMContextCreate();
    LLVMContextSetDiscardValueNames(llvm, !keeps_names);
    Emitter emitter = {.ctx = ctx,
                       .compilation = compilation,
                       .options = compilation->options,
                       .llvm = llvm,
                       .builder = LLVMCreateBuilderInContext(llvm),
                       .int1 = LLVMInt1TypeInContext(llvm),
                       .int8 = LLVMInt8TypeInContext(llvm),
                       .int32 = LLVMInt32TypeInContext(llvm),
                       .int64 = LLVMInt64TypeInContext(llvm),
                       .pointer = LLVMPointerTypeInContext(llvm, 0),
                       .nothing = LLVMVoidTypeInContext(llvm)};
    return (EmittedModule){.emitter = emitter, .machine = machine};
}

void module_name(EmittedModule *module) {
    Emitter *emitter = &module->emitter;
    const char *prefix = emitter->options->prefix;
    if (!emitter->module)
        emitter->module = LLVMModuleCreateWithNameInContext(prefix, emitter->llvm);
    LLVMSetSourceFileName(emitter->module, prefix, strlen(prefix));
    char *triple = LLVMGetTargetMachineTriple(module->machine);
    LLVMSetTarget(emitter->module, triple);
    LLVMDisposeMessage(triple);
    LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(module->machine);
    LLVMSetModuleDataLayout(emitter->module, layout);
    LLVMDisposeTargetData(layout);
}

void module_finish(EmittedModule *module, const char *pipeline, CodegenFormat format) {
    LLVMModuleRef code = module->emitter.module;
    LLVMVerifyModule(code, LLVMAbortProcessAction, NULL);
    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
    LLVMErrorRef error = LLVMRunPasses(code, pipeline, module->machine, options);
    LLVMDisposePassBuilderOptions(options);
    IR_ASSERT(!error);
    if (!module->emitter.is_on_device)
        module_hide_loop_bases(&module->emitter);
    LLVMMemoryBufferRef output;
    char *text = NULL;
    if (format == CODEGEN_LLVM) {
        text = LLVMPrintModuleToString(code);
        output = LLVMCreateMemoryBufferWithMemoryRangeCopy(text, strlen(text), "");
    } else {
        bool has_failed = LLVMTargetMachineEmitToMemoryBuffer(
            module->machine, code, format == CODEGEN_OBJECT ? LLVMObjectFile : LLVMAssemblyFile,
            &text, &output);
        IR_ASSERT(!has_failed);
    }
    LLVMDisposeMessage(text);
    module_close(module);
    module->output = output;
}

CodegenBytes module_output(const EmittedModule *module) {
    return (CodegenBytes){LLVMGetBufferStart(module->output), LLVMGetBufferSize(module->output)};
}

void module_close(EmittedModule *module) {
    if (module->output)
        LLVMDisposeMemoryBuffer(module->output);
    module->output = NULL;
    if (!module->emitter.llvm)
        return;
    LLVMDisposeBuilder(module->emitter.builder);
    LLVMDisposeTargetMachine(module->machine);
    LLVMContextDispose(module->emitter.llvm);
    module->emitter.llvm = NULL;
}
