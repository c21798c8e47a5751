/* The module of device kernels: links it with libdevice, and turns it into PTX. */
#include <llvm-c/Analysis.h>
#include <llvm-c/BitReader.h>
#include <llvm-c/BitWriter.h>
#include <llvm-c/Linker.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "codegen/cuda/device.h"
#include "codegen/llvm/module.h"
#include "support/file.h"
#include "support/integer.h"
#include "support/words.h"

static const char triple[] = "nvptx64-nvidia-cuda";
/* PTX 7.8 is the first version that knows sm_90, and every driver of CUDA 12 reads it. 8.1 needs
 * CUDA 12.1, and lets a kernel have more parameters, of which none has over 8 bytes. */
static const char usual_version[] = "+ptx78", roomy_version[] = "+ptx81";
enum { USUAL_PARAMETER_LIMIT = 4096 / 8, ROOMY_PARAMETER_LIMIT = 32764 / 8 };
/* Kernels use no instruction of a later GPU, whose driver compiles this PTX as it does any. */
enum { NEWEST_IN_PTX = 90 };

static LLVMTargetMachineRef create_machine(IrContext *ctx, const Target *target,
                                           const char *version) {
    const char *gpu =
        arena_format(ctx->arena, "sm_%ld", int_min(target->gpu->architecture, NEWEST_IN_PTX));
    return module_machine(triple, gpu, version, LLVMCodeGenLevelAggressive);
}

static void dispose_device(void *device) { module_close(&((Device *)device)->module); }

Device *cuda_create_device(IrContext *ctx, Compilation *compilation) {
    Device *device = ARENA_NEW(ctx->arena, Device);
    device->module = module_open(
        ctx, compilation, create_machine(ctx, compilation->options->target, usual_version), false);
    arena_defer(ctx->arena, dispose_device, device);
    device->module.emitter.is_on_device = true;
    module_name(&device->module);
    return device;
}

void cuda_admit_parameters(Device *device, const IrPrimFunc *function) {
    Emitter *emitter = &device->module.emitter;
    unsigned count = LLVMCountParams(emitter->frame.function);
    /* The first is the record of failures. */
    if (count > ROOMY_PARAMETER_LIMIT)
        ir_fail(emitter->ctx, function->node.span,
                "the GPU kernel '%s' takes %u buffers and scalars, but may take at most %d",
                function->name, count - 1, ROOMY_PARAMETER_LIMIT - 1);
    if (count <= USUAL_PARAMETER_LIMIT)
        return;
    LLVMDisposeTargetMachine(device->module.machine);
    device->module.machine = create_machine(emitter->ctx, emitter->options->target, roomy_version);
}

const char *cuda_math_symbol(IrContext *ctx, const char *name) {
    static const char names[] =
        "acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp10 "
        "exp2 expm1 fabs fdim floor fma fmax fmin fmod hypot ldexp lgamma log log10 log1p log2 "
        "logb nearbyint nextafter pow remainder rint round rsqrt sin sinh sqrt tan tanh tgamma "
        "trunc";
    bool is_single = words_has_suffix(name, "f") &&
                     words_contain(names, ir_intern_bytes(ctx, name, strlen(name) - 1));
    return is_single || words_contain(names, name) ? arena_format(ctx->arena, "__nv_%s", name)
                                                   : NULL;
}

static const char *find_libdevice(IrContext *ctx) {
    const char *const toolkits[] = {getenv("CUDA_HOME"), getenv("CUDA_PATH"), "/usr/local/cuda",
                                    "/usr/lib/cuda", "/opt/cuda"};
    for (int i = 0; i < COUNT_OF(toolkits); i++) {
        if (!toolkits[i])
            continue;
        const char *path =
            arena_format(ctx->arena, "%s/nvvm/libdevice/libdevice.10.bc", toolkits[i]);
        if (access(path, R_OK) == 0)
            return path;
        /* A toolkit that the user named is the only one. */
        if (i < 2)
            break;
    }
    ir_fail(ctx, IR_NO_SPAN,
            "the kernels' math functions need nvvm/libdevice/libdevice.10.bc of the CUDA toolkit; "
            "set CUDA_HOME to its folder");
}

static bool is_math(LLVMValueRef function) {
    size_t length;
    return strncmp(LLVMGetValueName2(function, &length), "__nv_", 5) == 0;
}

static bool needs_math(LLVMModuleRef module) {
    LLVMValueRef function = LLVMGetFirstFunction(module);
    while (function && !is_math(function))
        function = LLVMGetNextFunction(function);
    return function != NULL;
}

static void ignore_diagnostic(LLVMDiagnosticInfoRef diagnostic, void *state) {
    (void)diagnostic;
    (void)state;
}

static void link_libdevice(Emitter *emitter) {
    IrContext *ctx = emitter->ctx;
    File file = {.path = find_libdevice(ctx)};
    const char *error = file_read(ctx->arena, &file);
    if (error)
        ir_fail(ctx, IR_NO_SPAN, "%s", error);
    /* LLVM's own handler would end the process at a damaged file. */
    LLVMContextSetDiagnosticHandler(emitter->llvm, ignore_diagnostic, NULL);
    LLVMModuleRef library;
    LLVMMemoryBufferRef bitcode =
        LLVMCreateMemoryBufferWithMemoryRange(file.data, file.size, "", false);
    bool has_failed = LLVMGetBitcodeModuleInContext2(emitter->llvm, bitcode, &library);
    if (has_failed) {
        LLVMDisposeMemoryBuffer(bitcode); /* Only a module takes the buffer over. */
    } else {
        LLVMSetTarget(library, triple);
        LLVMSetModuleDataLayout(library, LLVMGetModuleDataLayout(emitter->module));
        /* The linker then reads only the functions that are used. */
        for (LLVMValueRef function = LLVMGetFirstFunction(library); function;
             function = LLVMGetNextFunction(function))
            if (!LLVMIsDeclaration(function) && LLVMGetLinkage(function) == LLVMExternalLinkage)
                LLVMSetLinkage(function, LLVMLinkOnceODRLinkage);
        has_failed = LLVMLinkModules2(emitter->module, library);
    }
    LLVMContextSetDiagnosticHandler(emitter->llvm, NULL, NULL);
    if (has_failed)
        ir_fail(ctx, IR_NO_SPAN, "LLVM cannot read '%s'", file.path);
    for (LLVMValueRef function = LLVMGetFirstFunction(emitter->module); function;
         function = LLVMGetNextFunction(function))
        if (LLVMGetLinkage(function) == LLVMLinkOnceODRLinkage)
            LLVMSetLinkage(function, LLVMInternalLinkage);
}

CodegenBytes cuda_finish_device(Device *device) {
    EmittedModule *module = &device->module;
    if (module->emitter.options->target->gpu->is_simulated) {
        LLVMVerifyModule(module->emitter.module, LLVMAbortProcessAction, NULL);
        module->output = LLVMWriteBitcodeToMemoryBuffer(module->emitter.module);
    } else {
        if (needs_math(module->emitter.module))
            link_libdevice(&module->emitter);
        module_finish(module, "default<O2>", CODEGEN_ASSEMBLY);
    }
    return module_output(module);
}
