/* PlanAndUpdateBufferAllocationLocation, for the passes that depend on it. */
#ifndef IRC_PASSES_LOWER_PLACE_ALLOCATIONS_H
#define IRC_PASSES_LOWER_PLACE_ALLOCATIONS_H

#include "ir/node.h"

/* A temporary that only one parallel loop uses is private to its iterations. Copying such a loop,
 * or merging temporaries, would hide that, so a pass that does either places allocations first. */
const IrPrimFunc *lower_place_allocations(IrContext *ctx, const IrPrimFunc *function);
/* The same is true of a global temporary that the iterations of a loop over blocks or threads may
 * all write at the same indices. Moves only those, into the innermost such loop. */
const IrPrimFunc *lower_place_scratch(IrContext *ctx, const IrPrimFunc *function);
bool lower_has_parallel_loop(IrContext *ctx, const IrNode *statement);

#endif
