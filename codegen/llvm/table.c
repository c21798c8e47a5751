/* Looks a vector of indices up in a table of 256 bytes, which four of AVX-512's registers hold. */
#include "codegen/llvm/table.h"

enum { LANES = 16, VECTORS = 4 };

bool table_fits_registers(const Emitter *emitter, const IrBuffer *buffer, int lanes) {
    return !emitter->compilation->device && target_permutes_tables(emitter->options->target) &&
           lanes == LANES && buffer->shape.count == 1 && !buffer->strides.count &&
           ir_is_int(buffer->shape.items[0], 256) && dtype_is_integer(buffer->dtype) &&
           dtype_bytes(buffer->dtype) == 1 && (!buffer->offset || ir_is_int(buffer->offset, 0));
}

LLVMValueRef table_emit_lookup(Emitter *emitter, LLVMValueRef table, LLVMValueRef indices) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMTypeRef words = LLVMVectorType(emitter->int32, LANES);
    LLVMValueRef vectors[VECTORS], halves[2];
    for (int i = 0; i < VECTORS; i++) {
        LLVMValueRef number = emit_int64(emitter, i);
        vectors[i] = LLVMBuildLoad2(builder, words,
                                    LLVMBuildGEP2(builder, words, table, &number, 1, ""), "");
        LLVMSetAlignment(vectors[i], 1);
    }
    indices = LLVMBuildTrunc(builder, indices, words, "");
    LLVMValueRef word = LLVMBuildLShr(builder, indices, emit_integer_like(words, 2), "");
    for (int64_t half = 0; half < 2; half++)
        halves[half] =
            emit_llvm_intrinsic(emitter, "llvm.x86.avx512.vpermi2var.d.512", NULL, 0,
                                LLVM_VALUES(vectors[2 * half], word, vectors[2 * half + 1]));
    LLVMValueRef is_low =
        LLVMBuildICmp(builder, LLVMIntULT, indices, emit_integer_like(words, 128), "");
    LLVMValueRef found = LLVMBuildSelect(builder, is_low, halves[0], halves[1], "");
    /* A rotation counts modulo 32, so it needs no mask to bring the byte down. */
    LLVMValueRef bits = LLVMBuildShl(builder, indices, emit_integer_like(words, 3), "");
    found = emit_llvm_intrinsic(emitter, "llvm.fshr", &words, 1, LLVM_VALUES(found, found, bits));
    return LLVMBuildTrunc(builder, found,
                          LLVMVectorType(LLVMInt8TypeInContext(emitter->llvm), LANES), "");
}
