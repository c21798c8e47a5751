/* Steps that the rewriters of several passes have in common. */
#ifndef IRC_PASSES_LOWER_REWRITING_H
#define IRC_PASSES_LOWER_REWRITING_H

#include "ir/arith/arith.h"
#include "ir/traversal/rewrite.h"

/* Rewrites a function's body, and leaves its signature alone. */
const IrNode *lower_rewrite_body(IrRewriter *rewriter, const IrPrimFunc *function);
/* Rewrites the children of a loop or a function with what holds inside it among the facts. A loop's
 * bounds are rewritten under them too, so this suits a rewriter that leaves expressions alone. */
const IrNode *lower_rewrite_inside(IrRewriter *rewriter, Arith *arith, const IrNode *node);
/* Rewrites a statement with `condition` among the facts. */
const IrNode *lower_rewrite_assuming(IrRewriter *rewriter, Arith *arith, const IrNode *condition,
                                     const IrNode *statement);

/* The body of a loop, a let, an allocation, a view, an annotation or a block; else NULL. */
const IrNode *lower_body_of(const IrNode *node);
/* Such a statement with another body. */
const IrNode *lower_with_body(IrContext *ctx, const IrNode *node, const IrNode *body);

/* A draft of the block without its declared regions, which may name what a pass replaces. */
IrBlock lower_without_regions(const IrBlock *block);
/* The handler for blocks of a rewriter that changes the shapes of buffers. */
const IrNode *lower_rewrite_without_regions(IrRewriter *rewriter, const IrNode *node);
/* Moves a draft's init to the front of its body, under the condition on which it runs. */
void lower_fold_init(IrContext *ctx, IrBlock *draft);

/* Whether the loop's own body has a break or a continue, which means nothing outside the loop. */
bool lower_has_loop_jump(IrContext *ctx, const IrFor *loop);

#endif
