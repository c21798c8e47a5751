/* PlanAndUpdateBufferAllocationLocation, for the passes that depend on it. */
#ifndef IRC_PASSES_LOWER_PLACE_ALLOCATIONS_H
#define IRC_PASSES_LOWER_PLACE_ALLOCATIONS_H

#include "ir/node.h"

/* A temporary that only one parallel loop uses is private to its iterations. A pass that copies
 * such a loop, or merges temporaries, would hide that, so it calls this first. Returns a function
 * with no parallel loop unchanged. */
const IrPrimFunc *lower_privatize_temporaries(IrContext *ctx, const IrPrimFunc *function);

#endif
