/* Loads the object parts of a module into this process. */
#ifndef IRC_CODEGEN_JIT_H
#define IRC_CODEGEN_JIT_H

#include "codegen/codegen.h"

typedef struct Jit Jit;
typedef struct Simulator Simulator;
typedef void JitFunction(void); /* Cast it to the real type. */

/* The code stays loaded as long as the context lives. Fails if it calls a function that neither the
 * C library nor anything else in the process defines. */
Jit *jit_load(IrContext *ctx, const CodegenOptions *options, CodegenOutput objects);
JitFunction *jit_find(Jit *jit, const char *symbol);
/* What stands in for the GPU, or NULL if the target is not cuda-sim. */
Simulator *jit_simulator(const Jit *jit);

#endif
