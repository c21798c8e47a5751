/* The CPUs that irc knows by name. LLVM's C API tells neither their features nor their caches. */
#ifndef IRC_PASSES_TARGET_CPUS_H
#define IRC_PASSES_TARGET_CPUS_H

#include "passes/target/target.h"

typedef struct {
    const char *architecture, *names;
    const char *features; /* All that kernels may use. */
    int level1_kib, level2_kib;
} CpuFamily;

/* A NULL `cpu` finds the architecture's baseline. Returns NULL for an unknown name. */
const CpuFamily *cpu_find_family(const char *architecture, const char *cpu);
/* All the names for an architecture, each after a space. */
const char *cpu_names(Arena *arena, const char *architecture);
/* The target with the vectors of a baseline, which its features may then widen. */
Target cpu_describe(const char *triple, const char *cpu, const CpuFamily *family);

#endif
