/* Brings the runtime of codegen/runtime into a module. */
#ifndef IRC_CODEGEN_LLVM_RUNTIME_H
#define IRC_CODEGEN_LLVM_RUNTIME_H

#include "codegen/llvm/emitter.h"

/* Makes the runtime the emitter's module, with the prefix in its symbols. Adds those that belong to
 * the C interface to `exports`. */
void emit_runtime(Emitter *emitter, Map *exports);
/* Gives a finished module its own copy of the float16 conversions that LLVM may call from it. */
void emit_half_conversions(Emitter *emitter);

#endif
