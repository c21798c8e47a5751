/* Checks that the CPU has the instructions that the kernels were compiled for. */
#include "codegen/runtime/runtime.h"

/* The emitter defines this. */
extern const int64_t irc_needed_features[FEATURE_WORDS];

static bool lacks(FeatureWord word, uint64_t present) {
    return (uint64_t)irc_needed_features[word] & ~present;
}

#if defined(__x86_64__)

enum { HAS_XGETBV = 1 << 27, HAS_AVX = 1 << 28, HAS_AVX512 = 1 << 16 };
enum { AVX_STATE = 0x06, AVX512_STATE = 0xE6 };

typedef struct {
    uint32_t a, b, c, d;
} Registers;

static Registers identify(uint32_t leaf, uint32_t subleaf) {
    Registers out;
    __asm__("cpuid" : "=a"(out.a), "=b"(out.b), "=c"(out.c), "=d"(out.d) : "a"(leaf), "c"(subleaf));
    return out;
}

static bool has_features(void) {
    uint32_t first = identify(1, 0).c;
    Registers seventh = identify(0, 0).a >= 7 ? identify(7, 0) : (Registers){0};
    if (lacks(CPUID_1_ECX, first) || lacks(CPUID_7_EBX, seventh.b) ||
        lacks(CPUID_7_ECX, seventh.c) || lacks(CPUID_7_EDX, seventh.d) ||
        lacks(CPUID_7_1_EAX, seventh.a >= 1 ? identify(7, 1).a : 0) ||
        lacks(CPUID_EXTENDED_ECX, identify(0x80000001, 0).c))
        return false;
    /* The system must also save the wide registers. */
    uint32_t saved = 0, high;
    if (first & HAS_XGETBV)
        __asm__ volatile("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
    uint32_t needed = irc_needed_features[CPUID_7_EBX] & HAS_AVX512 ? AVX512_STATE
                      : irc_needed_features[CPUID_1_ECX] & HAS_AVX  ? AVX_STATE
                                                                    : 0;
    return (saved & needed) == needed;
}

#else

enum { AT_HWCAP = 16, AT_HWCAP2 = 26 };
unsigned long getauxval(unsigned long key);

static bool has_features(void) {
    return !lacks(ARM_HWCAP, getauxval(AT_HWCAP)) && !lacks(ARM_HWCAP2, getauxval(AT_HWCAP2));
}

#endif

/* Asked once, since CPUID takes many microseconds in a virtual machine. */
bool irc_cpu_is_sufficient(void) {
    static _Atomic bool is_sufficient;
    if (!is_sufficient)
        is_sufficient = has_features();
    return is_sufficient;
}
