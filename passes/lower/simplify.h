/* Simplify, for the passes that copy the body of a loop. */
#ifndef IRC_PASSES_LOWER_SIMPLIFY_H
#define IRC_PASSES_LOWER_SIMPLIFY_H

#include "ir/arith/arith.h"

/* A simplified copy of the loop's body in which its variable is the pure `value`, and whose
 * definitions are new. Small integer lets are replaced by their values, to expose the indices. */
const IrNode *lower_copy_iteration(IrContext *ctx, Arith *arith, const IrFor *loop,
                                   const IrNode *value);

#endif
