#include "codegen/llvm/runtime.h"

#include <llvm-c/BitReader.h>
#include <string.h>

#include "codegen/runtime/interface.h"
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

/* The x86 features that generated code may use, with their places in the runtime's words. */
static const struct {
    const char *name;
    int word, bit;
} x86_features[] = {
    {"sse3", 0, 0},
    {"ssse3", 0, 9},
    {"fma", 0, 12},
    {"sse4.1", 0, 19},
    {"sse4.2", 0, 20},
    {"movbe", 0, 22},
    {"popcnt", 0, 23},
    {"avx", 0, 28},
    {"f16c", 0, 29},
    {"bmi", 1, 3},
    {"avx2", 1, 5},
    {"bmi2", 1, 8},
    {"avx512f", 1, 16},
    {"avx512dq", 1, 17},
    {"avx512cd", 1, 28},
    {"avx512bw", 1, 30},
    {"avx512vl", 1, 31},
    {"avx512vbmi", 2, 1},
    {"avx512vbmi2", 2, 6},
    {"gfni", 2, 8},
    {"avx512vnni", 2, 11},
    {"avx512bitalg", 2, 12},
    {"avx512vpopcntdq", 2, 14},
};

static void define_needed_features(Emitter *emitter) {
    int64_t words[FEATURE_WORDS] = {0};
    Words features = words_split(emitter->ctx->arena, emitter->options->target->features, ",");
    VECTOR_EACH (const char *, feature, features)
        for (int i = 0; i < COUNT_OF(x86_features); i++)
            if (strcmp(*feature + 1, x86_features[i].name) == 0) {
                int64_t *word = &words[x86_features[i].word],
                        bit = (int64_t)1 << x86_features[i].bit;
                *word = **feature == '+' ? *word | bit : *word & ~bit;
            }
    LLVMValueRef values[FEATURE_WORDS];
    for (int i = 0; i < FEATURE_WORDS; i++)
        values[i] = emit_int64(emitter, words[i]);
    LLVMValueRef global = LLVMGetNamedGlobal(emitter->module, "irc_needed_features");
    LLVMSetInitializer(global, LLVMConstArray2(emitter->int64, values, FEATURE_WORDS));
    LLVMSetLinkage(global, LLVMPrivateLinkage);
}

void emit_runtime(Emitter *emitter, Map *exports) {
    IrContext *ctx = emitter->ctx;
    bool is_x86 = strncmp(emitter->options->target->triple, "x86_64", 6) == 0;
    const char *const ends[2][2][2] = {
        {{aarch64_begin, aarch64_end}, {aarch64_cuda_begin, aarch64_cuda_end}},
        {{x86_64_begin, x86_64_end}, {x86_64_cuda_begin, x86_64_cuda_end}}};
    bool has_gpu = emitter->options->target->gpu != NULL;
    const char *begin = ends[is_x86][has_gpu][0], *end = ends[is_x86][has_gpu][1];
    LLVMMemoryBufferRef bitcode = LLVMCreateMemoryBufferWithMemoryRange(
        begin, (uintptr_t)end - (uintptr_t)begin, emitter->options->prefix, false);
    bool has_failed = LLVMParseBitcodeInContext2(emitter->llvm, bitcode, &emitter->module);
    LLVMDisposeMemoryBuffer(bitcode);
    IR_ASSERT(!has_failed);
    if (is_x86)
        define_needed_features(emitter);
    for (LLVMValueRef function = LLVMGetFirstFunction(emitter->module); function;
         function = LLVMGetNextFunction(function)) {
        if (LLVMIsDeclaration(function))
            continue;
        /* It was optimised when irc was built. */
        emit_skip_optimization(emitter, function);
        size_t length;
        const char *name = LLVMGetValueName2(function, &length);
        name += strncmp(name, "irc_", 4) == 0 ? 4 : 0;
        const char *symbol = emit_private_symbol(emitter, "runtime", name);
        if (LLVMGetLinkage(function) == LLVMExternalLinkage &&
            words_contain("last_error free free_weights free_workspace set_stream", name)) {
            symbol =
                ir_intern(ctx, arena_format(ctx->arena, "%s_%s", emitter->options->prefix, name));
            map_add(ctx->arena, exports, symbol);
        }
        LLVMSetValueName2(function, symbol, strlen(symbol));
    }
}
