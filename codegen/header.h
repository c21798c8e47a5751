/* Writes the C header of a compiled module. */
#ifndef IRC_CODEGEN_HEADER_H
#define IRC_CODEGEN_HEADER_H

#include "codegen/codegen.h"
#include "ir/types/signature.h"

/* Declares the symbols of codegen/abi.h. The text needs no other file but <stdint.h>, and compiles
 * as C and as C++ whatever names the module uses. */
const char *header_write(IrContext *ctx, const IrModule *module, const CodegenOptions *options);
/* The tensor that stands for a slot in C, as in "x: float32 (batch, 64)". */
const char *header_describe(IrContext *ctx, const IrEntryPoint *entry, const IrSlot *slot);

#endif
