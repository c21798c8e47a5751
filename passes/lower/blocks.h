/* Steps that several of the passes which take blocks apart have in common. */
#ifndef IRC_PASSES_LOWER_BLOCKS_H
#define IRC_PASSES_LOWER_BLOCKS_H

#include "ir/node.h"

/* A draft of the block without its declared regions, which may name what a pass replaces. */
static inline IrBlock lower_without_regions(const IrBlock *block) {
    IrBlock draft = *block;
    draft.has_regions = false;
    draft.reads = draft.writes = IR_EMPTY;
    return draft;
}

/* Moves a draft's init to the front of its body, under the condition on which it runs. */
void lower_fold_init(IrContext *ctx, IrBlock *draft);

#endif
