/* Writes a module's large constants as an ELF object, which is linked with its code. LLVM would
 * hold several copies of each. */
#ifndef IRC_CODEGEN_CONSTANTS_OBJECT_H
#define IRC_CODEGEN_CONSTANTS_OBJECT_H

#include "codegen/codegen.h"
#include "support/file.h"

/* A file to write at `path`, which defines the hidden `constants_symbol` of each constant. */
File constants_object(Arena *arena, const char *path, const CodegenOptions *options,
                      const ConstantPool *pool);

#endif
