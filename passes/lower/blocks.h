/* Steps that several of the passes which take blocks apart have in common. */
#ifndef IRC_PASSES_LOWER_BLOCKS_H
#define IRC_PASSES_LOWER_BLOCKS_H

#include "ir/rewrite.h"

/* A draft of the block without its declared regions, which may name what a pass replaces. */
static inline IrBlock lower_without_regions(const IrBlock *block) {
    IrBlock draft = *block;
    draft.has_regions = false;
    draft.reads = draft.writes = IR_EMPTY;
    return draft;
}

/* The handler for blocks of a rewriter that changes the shapes of buffers. */
static inline const IrNode *lower_rewrite_without_regions(IrRewriter *rewriter,
                                                          const IrNode *node) {
    IrBlock draft = lower_without_regions(ir_as_block(node));
    return ir_rewrite_children(rewriter, ir_commit(rewriter->ctx, &draft.node));
}

/* Moves a draft's init to the front of its body, under the condition on which it runs. */
void lower_fold_init(IrContext *ctx, IrBlock *draft);

#endif
