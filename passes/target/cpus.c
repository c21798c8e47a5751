#include "passes/target/cpus.h"

#include <string.h>

#include "support/text.h"

#define SSE4 "+sse4.2,+popcnt"
#define AVX2 SSE4 ",+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+lzcnt,+movbe"
#define AVX512 AVX2 ",+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"
#define VNNI AVX512 ",+avx512vnni"
#define ARMV8_2 "+neon,+fullfp16,+dotprod"

/* The first row of each architecture is its baseline. */
static const CpuFamily cpu_families[] = {
    {"x86_64", "x86-64 generic", "", 32, 256},
    {"x86_64", "core2 penryn", "+ssse3", 32, 256},
    {"x86_64", "x86-64-v2 nehalem corei7 westmere", SSE4, 32, 256},
    {"x86_64", "silvermont goldmont goldmont-plus tremont", SSE4, 24, 512},
    {"x86_64", "sandybridge ivybridge corei7-avx core-avx-i btver2", SSE4 ",+avx", 32, 256},
    {"x86_64", "x86-64-v3 haswell core-avx2 broadwell skylake", AVX2, 32, 256},
    {"x86_64", "znver1 znver2 znver3", AVX2, 32, 512},
    {"x86_64", "gracemont sierraforest", AVX2 ",+avxvnni", 32, 512},
    {"x86_64", "alderlake raptorlake meteorlake arrowlake lunarlake", AVX2 ",+avxvnni", 48, 1280},
    {"x86_64", "x86-64-v4 skylake-avx512", AVX512, 32, 1024},
    {"x86_64", "cascadelake cooperlake znver4", VNNI, 32, 1024},
    {"x86_64", "cannonlake icelake-client rocketlake", AVX512, 48, 512},
    {"x86_64", "icelake-server tigerlake znver5", VNNI, 48, 1024},
    {"x86_64", "sapphirerapids emeraldrapids graniterapids", VNNI ",+avx512fp16", 48, 2048},
    {"aarch64", "generic cortex-a53 cortex-a55 cortex-a57 cortex-a72 cortex-a73", "+neon", 32, 256},
    {"aarch64", "cortex-a75 cortex-a76 cortex-a77 cortex-a78 cortex-a710", ARMV8_2, 64, 512},
    {"aarch64", "neoverse-n1 cortex-x1 cortex-x2", ARMV8_2, 64, 1024},
    {"aarch64", "neoverse-n2 neoverse-v1 neoverse-v2 ampere1", ARMV8_2 ",+i8mm", 64, 1024},
    {"aarch64", "apple-m1 apple-m2 apple-m3 apple-m4", ARMV8_2, 128, 2048},
};

/* These run a vector in two halves, or have no fused multiply-add. */
static const char narrow_cpus[] =
    "znver1 znver4 btver2 gracemont sierraforest silvermont goldmont goldmont-plus tremont core2 "
    "penryn nehalem corei7 westmere sandybridge ivybridge corei7-avx core-avx-i cortex-a53 "
    "cortex-a55 "
    "cortex-a57 cortex-a72 cortex-a73 cortex-a75";

/* These have adders apart from their multipliers, and registers that can feed all four at once. */
static const char cpus_with_adders[] = "znver5";

/* Measured on Zen 3. Other recent server cores are within a factor of two. */
const CpuRates cpu_rates = {
    .multiply_latency = 5,
    .address_registers = 8,
    .level2_rate = 32,
    .level3_rate = 14,
    .level3_bytes = 4 << 20,
    .memory_rate = 4,
    .thread_start_work = 6e4,
};

const CpuFamily *cpu_find_family(const char *architecture, const char *cpu) {
    for (const CpuFamily *family = cpu_families; family < cpu_families + COUNT_OF(cpu_families);
         family++)
        if (strcmp(family->architecture, architecture) == 0 &&
            (!cpu || words_contain(family->names, cpu)))
            return family;
    return NULL;
}

Target cpu_describe(const char *triple, const char *cpu, const CpuFamily *family) {
    return (Target){.triple = triple,
                    .cpu = cpu,
                    .features = family->features,
                    .vector_bytes = 16,
                    .vector_registers = 32,
                    .has_one_multiplier = words_contain(narrow_cpus, cpu),
                    .has_spare_adders = words_contain(cpus_with_adders, cpu),
                    .level1_bytes = family->level1_kib * 1024,
                    .level2_bytes = family->level2_kib * 1024};
}

const char *cpu_names(Arena *arena, const char *architecture) {
    Text names = {.arena = arena};
    for (int i = 0; i < COUNT_OF(cpu_families); i++)
        if (strcmp(cpu_families[i].architecture, architecture) == 0)
            text_format(&names, " %s", cpu_families[i].names);
    return text_string(&names);
}
