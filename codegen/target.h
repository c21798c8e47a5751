/* Describes the machine that a target string names. */
#ifndef IRC_CODEGEN_TARGET_H
#define IRC_CODEGEN_TARGET_H

#include "ir/context.h"
#include "passes/target/target.h"

/* Reads "llvm" (this machine), "llvm -mcpu=... -mtriple=... -mattr=...", "cuda -arch=...",
 * "cuda-sim" or TVM's JSON form, and fails for anything else. LLVM's back end for the result is
 * initialised. */
Target target_parse(IrContext *ctx, const char *text);

/* Whether the target has the architecture of this machine, whatever its CPU. */
bool target_has_host_architecture(IrContext *ctx, const Target *target);

#endif
