/* Gathers from a small table, done in registers. */
#ifndef IRC_CODEGEN_LLVM_TABLE_H
#define IRC_CODEGEN_LLVM_TABLE_H

#include "codegen/llvm/emitter.h"

bool table_fits_registers(const Emitter *emitter, const IrBuffer *buffer, int lanes);
/* `table` is the address of such a buffer, and `indices` a vector of int64. */
LLVMValueRef table_emit_lookup(Emitter *emitter, LLVMValueRef table, LLVMValueRef indices);

#endif
