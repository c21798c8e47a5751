/* Proves that a stretch of code writes every element of a temporary before it reads it. */
#ifndef IRC_PASSES_LOWER_COVERAGE_H
#define IRC_PASSES_LOWER_COVERAGE_H

#include "passes/lower/temporaries.h"

/* Whether each run of `scope` reads only elements that the same run has already written. `scope`
 * holds every access, `arith` has its facts, and the function has no jumps. */
bool lower_writes_before_reading(IrContext *ctx, Arith *arith, const LowerTemporary *temporary,
                                 const IrAccessScope *scope);

#endif
