/* Writes the C header of a compiled module. */
#ifndef IRC_CODEGEN_HEADER_H
#define IRC_CODEGEN_HEADER_H

#include "codegen/codegen.h"

/* Declares the symbols of codegen/abi.h. The text needs no other file but <stdint.h>, and compiles
 * as C and as C++ whatever names the module uses. */
const char *header_write(IrContext *ctx, const IrModule *module, const CodegenOptions *options);

#endif
