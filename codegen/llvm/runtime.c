#include "codegen/llvm/runtime.h"

#include <llvm-c/BitReader.h>
#include <llvm-c/Linker.h>
#include <string.h>

#include "codegen/abi.h"
#include "codegen/llvm/features.h"
#include "support/words.h"

#define EMBED(architecture) \
    __asm__(".pushsection .rodata\n.balign 16\n" #architecture "_begin:\n" \
            ".incbin \"" IRC_RUNTIME_FOLDER "/" #architecture ".bc\"\n" #architecture \
            "_end:\n.popsection"); \
    extern const char architecture##_begin[] __attribute__((visibility("hidden"))), \
        architecture##_end[] __attribute__((visibility("hidden")))
EMBED(x86_64);
EMBED(aarch64);
EMBED(x86_64_cuda);
EMBED(aarch64_cuda);
EMBED(x86_64_half);

static LLVMModuleRef read_bitcode(Emitter *emitter, const char *begin, const char *end) {
    LLVMMemoryBufferRef bitcode = LLVMCreateMemoryBufferWithMemoryRange(
        begin, (uintptr_t)end - (uintptr_t)begin, emitter->options->prefix, false);
    LLVMModuleRef module;
    bool has_failed = LLVMParseBitcodeInContext2(emitter->llvm, bitcode, &module);
    LLVMDisposeMemoryBuffer(bitcode);
    IR_ASSERT(!has_failed);
    return module;
}

static bool is_x86(const Emitter *emitter) {
    return words_has_prefix(emitter->options->target->triple, "x86_64");
}

void emit_half_conversions(Emitter *emitter) {
    if (!emitter->uses_half || !is_x86(emitter))
        return;
    LLVMModuleRef conversions = read_bitcode(emitter, x86_64_half_begin, x86_64_half_end);
    /* LLVM warns of any difference, even in the vendor. */
    LLVMSetTarget(conversions, LLVMGetTarget(emitter->module));
    bool has_failed = LLVMLinkModules2(emitter->module, conversions);
    IR_ASSERT(!has_failed);
}

void emit_runtime(Emitter *emitter, Map *exports) {
    IrContext *ctx = emitter->ctx;
    const char *const ends[2][2][2] = {
        {{aarch64_begin, aarch64_end}, {aarch64_cuda_begin, aarch64_cuda_end}},
        {{x86_64_begin, x86_64_end}, {x86_64_cuda_begin, x86_64_cuda_end}}};
    bool has_gpu = emitter->options->target->gpu != NULL;
    const char *const *chosen = ends[is_x86(emitter)][has_gpu];
    emitter->module = read_bitcode(emitter, chosen[0], chosen[1]);
    emit_needed_features(emitter);
    for (LLVMValueRef function = LLVMGetFirstFunction(emitter->module); function;
         function = LLVMGetNextFunction(function)) {
        if (LLVMIsDeclaration(function))
            continue;
        /* It was optimised when irc was built. */
        emit_skip_optimization(emitter, function);
        size_t length;
        const char *name = LLVMGetValueName2(function, &length);
        name += words_has_prefix(name, "irc_") ? 4 : 0;
        const char *symbol = emit_private_symbol(emitter, "runtime", name);
        if (LLVMGetLinkage(function) == LLVMExternalLinkage &&
            abi_is_module_symbol(emitter->compilation->module, name)) {
            symbol =
                ir_intern(ctx, arena_format(ctx->arena, "%s_%s", emitter->options->prefix, name));
            map_add(ctx->arena, exports, symbol);
        }
        LLVMSetValueName2(function, symbol, strlen(symbol));
    }
}
