/* Checks that the CPU has the instructions that the kernels were compiled for. */
#include "codegen/runtime/runtime.h"

#if defined(__x86_64__)

/* The emitter defines this. */
extern const int64_t irc_needed_features[FEATURE_WORDS];

enum { HAS_XGETBV = 1 << 27, HAS_AVX = 1 << 28, HAS_AVX512 = 1 << 16 };
enum { AVX_STATE = 0x06, AVX512_STATE = 0xE6 };

typedef struct {
    uint32_t a, b, c, d;
} Registers;

static Registers identify(uint32_t leaf) {
    Registers out;
    __asm__("cpuid" : "=a"(out.a), "=b"(out.b), "=c"(out.c), "=d"(out.d) : "a"(leaf), "c"(0));
    return out;
}

static bool has_features(void) {
    Registers extended = identify(0).a >= 7 ? identify(7) : (Registers){0};
    const uint32_t present[FEATURE_WORDS] = {identify(1).c, extended.b, extended.c};
    for (int i = 0; i < FEATURE_WORDS; i++)
        if (irc_needed_features[i] & ~(int64_t)present[i])
            return false;
    /* The system must also save the wide registers. */
    uint32_t saved = 0, high;
    if (present[0] & HAS_XGETBV)
        __asm__ volatile("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
    uint32_t needed = irc_needed_features[1] & HAS_AVX512 ? AVX512_STATE
                      : irc_needed_features[0] & HAS_AVX  ? AVX_STATE
                                                          : 0;
    return (saved & needed) == needed;
}

/* Asked once, since CPUID takes many microseconds in a virtual machine. */
bool irc_cpu_is_sufficient(void) {
    static _Atomic bool is_sufficient;
    if (!is_sufficient)
        is_sufficient = has_features();
    return is_sufficient;
}

#else

/* Kernels use only NEON, which every 64-bit ARM has. */
bool irc_cpu_is_sufficient(void) { return true; }

#endif
