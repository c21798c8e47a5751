#include "passes/target/dots.h"

#include <string.h>

static const DotInstruction instructions[] = {
    {"avx512vnni", 64, {"uint8", "int8"}, "int32", "llvm.x86.avx512.vpdpbusd.512", true},
    {"avxvnni", 32, {"uint8", "int8"}, "int32", "llvm.x86.avx512.vpdpbusd.256", true},
    {"dotprod", 16, {"int8", "int8"}, "int32", "llvm.aarch64.neon.sdot", true},
    {"i8mm", 16, {"uint8", "int8"}, "int32", "llvm.aarch64.neon.usdot", true},
    {"avx512bw", 64, {"uint8", "int8"}, "int16", "llvm.x86.avx512.pmaddubs.w.512"},
    {"avx2", 32, {"uint8", "int8"}, "int16", "llvm.x86.avx2.pmadd.ub.sw"},
    {"avx512bw", 64, {"int16", "int16"}, "int32", "llvm.x86.avx512.pmaddw.d.512"},
    {"avx2", 32, {"int16", "int16"}, "int32", "llvm.x86.avx2.pmadd.wd"},
    {NULL, 0, {"int16", "int16"}, "int32"},
};

/* The last mention of a feature counts, as it does for LLVM. */
static bool has_feature(const Target *target, const char *name) {
    bool is_present = false;
    size_t length = strlen(name);
    for (const char *at = target->features; (at = strstr(at, name)); at += length)
        if (strchr("+-", at[-1]) && (at[length] == ',' || !at[length]))
            is_present = at[-1] == '+';
    return is_present;
}

const DotInstruction *target_next_dot(const Target *target, const DotInstruction *previous) {
    for (const DotInstruction *row = previous ? previous + 1 : instructions;
         row < instructions + COUNT_OF(instructions); row++)
        if (!row->feature || (!target->gpu && row->vector_bytes == target->vector_bytes &&
                              has_feature(target, row->feature)))
            return row;
    return NULL;
}

static DType named_dtype(const char *name) {
    DType dtype;
    dtype_parse(name, &dtype);
    return dtype;
}

DType dot_operand(const DotInstruction *instruction, int index) {
    return named_dtype(instruction->operands[index]);
}

DType dot_total(const DotInstruction *instruction) { return named_dtype(instruction->total); }
