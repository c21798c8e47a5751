/* The instructions that kernels may use, for the runtime to look for before it calls one. */
#ifndef IRC_CODEGEN_LLVM_FEATURES_H
#define IRC_CODEGEN_LLVM_FEATURES_H

#include "codegen/llvm/emitter.h"

/* Defines the runtime's `irc_needed_features` for the target. */
void emit_needed_features(Emitter *emitter);

#endif
