/* Simplify, for the passes that copy the body of a loop. */
#ifndef IRC_PASSES_LOWER_SIMPLIFY_H
#define IRC_PASSES_LOWER_SIMPLIFY_H

#include "ir/arith/arith.h"
#include "ir/rewrite.h"

/* A simplified copy of the loop's body in which its variable is the pure `value`, and whose
 * definitions are new. Small integer lets are replaced by their values, to expose the indices. */
const IrNode *lower_copy_iteration(IrContext *ctx, Arith *arith, const IrFor *loop,
                                   const IrNode *value);

/* Whether the loop's own body has a break or a continue, which means nothing outside the loop. */
bool lower_has_loop_jump(IrContext *ctx, const IrFor *loop);

/* Rewrites the children of a loop with its range among the facts. The bounds are rewritten under
 * them too, so this suits only a rewriter that leaves expressions alone. */
const IrNode *lower_rewrite_inside(IrRewriter *rewriter, Arith *arith, const IrNode *node);

#endif
