#include "codegen/llvm/features.h"

#include <string.h>

#include "codegen/runtime/interface.h"
#include "support/words.h"

/* The features whose instructions LLVM may choose by itself. No name is of both architectures. */
static const struct {
    const char *name;
    FeatureWord word;
    int bit;
    const char *base; /* Taking that one away takes this one too. */
} features[] = {
    {"sse3", CPUID_1_ECX, 0},
    {"ssse3", CPUID_1_ECX, 9, "sse3"},
    {"sse4.1", CPUID_1_ECX, 19, "ssse3"},
    {"sse4.2", CPUID_1_ECX, 20, "sse4.1"},
    {"movbe", CPUID_1_ECX, 22},
    {"popcnt", CPUID_1_ECX, 23},
    {"avx", CPUID_1_ECX, 28, "sse4.2"},
    {"fma", CPUID_1_ECX, 12, "avx"},
    {"f16c", CPUID_1_ECX, 29, "avx"},
    {"bmi", CPUID_7_EBX, 3},
    {"bmi2", CPUID_7_EBX, 8},
    {"avx2", CPUID_7_EBX, 5, "avx"},
    {"avx512f", CPUID_7_EBX, 16, "avx2"},
    {"avx512dq", CPUID_7_EBX, 17, "avx512f"},
    {"avx512ifma", CPUID_7_EBX, 21, "avx512f"},
    {"avx512cd", CPUID_7_EBX, 28, "avx512f"},
    {"avx512bw", CPUID_7_EBX, 30, "avx512f"},
    {"avx512vl", CPUID_7_EBX, 31, "avx512f"},
    {"avx512vbmi", CPUID_7_ECX, 1, "avx512bw"},
    {"avx512vbmi2", CPUID_7_ECX, 6, "avx512bw"},
    {"gfni", CPUID_7_ECX, 8},
    {"avx512vnni", CPUID_7_ECX, 11, "avx512f"},
    {"avx512bitalg", CPUID_7_ECX, 12, "avx512bw"},
    {"avx512vpopcntdq", CPUID_7_ECX, 14, "avx512f"},
    {"avx512fp16", CPUID_7_EDX, 23, "avx512bw"},
    {"avxvnni", CPUID_7_1_EAX, 4, "avx2"},
    {"avx512bf16", CPUID_7_1_EAX, 5, "avx512bw"},
    {"avxifma", CPUID_7_1_EAX, 23, "avx2"},
    {"lzcnt", CPUID_EXTENDED_ECX, 5},
    {"sse4a", CPUID_EXTENDED_ECX, 6, "sse3"},

    {"lse", ARM_HWCAP, 8},
    {"fullfp16", ARM_HWCAP, 10},
    {"sha3", ARM_HWCAP, 17},
    {"dotprod", ARM_HWCAP, 20},
    {"sve", ARM_HWCAP, 22, "fullfp16"},
    {"sve2", ARM_HWCAP2, 1, "sve"},
    {"i8mm", ARM_HWCAP2, 13},
    {"bf16", ARM_HWCAP2, 14},
};

static void set_feature(int64_t *words, const char *name, bool is_used) {
    for (int i = 0; i < COUNT_OF(features); i++) {
        int64_t *word = &words[features[i].word], bit = (int64_t)1 << features[i].bit;
        if (strcmp(features[i].name, name) == 0)
            *word = is_used ? *word | bit : *word & ~bit;
        else if (!is_used && features[i].base && strcmp(features[i].base, name) == 0)
            set_feature(words, features[i].name, false);
    }
}

void emit_needed_features(Emitter *emitter) {
    int64_t words[FEATURE_WORDS] = {0};
    Words list = words_split(emitter->ctx->arena, emitter->options->target->features, ",");
    VECTOR_EACH (const char *, feature, list)
        set_feature(words, *feature + 1, **feature == '+');
    LLVMValueRef values[FEATURE_WORDS];
    for (int i = 0; i < FEATURE_WORDS; i++)
        values[i] = emit_int64(emitter, words[i]);
    LLVMValueRef global = LLVMGetNamedGlobal(emitter->module, "irc_needed_features");
    LLVMSetInitializer(global, LLVMConstArray2(emitter->int64, values, FEATURE_WORDS));
    LLVMSetLinkage(global, LLVMPrivateLinkage);
}
