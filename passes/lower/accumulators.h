/* Gives the reductions of a loop one partial result for each lane, so that it can run in vectors.
 */
#ifndef IRC_PASSES_LOWER_ACCUMULATORS_H
#define IRC_PASSES_LOWER_ACCUMULATORS_H

#include "ir/node.h"

typedef struct {
    const IrNode *body; /* The loop's body, updating element `slot` of each buffer. */
    const IrVar *slot;
    IrList buffers;       /* Each holds `vectors` vectors. */
    int vectors;          /* How many to keep in flight, to hide the latency of one update. */
    const IrNode *start;  /* Fills the buffers. */
    const IrNode *finish; /* Folds them into the destinations, if the loop ran at all. */
} LowerAccumulators;

/* Returns false if a store that the loop does not move is not a reduction, or if the loop uses a
 * partial result. With `strict_float`, also if reordering could change a float. */
bool lower_make_accumulators(IrContext *ctx, const IrFor *loop, int lanes, bool strict_float,
                             LowerAccumulators *out);

#endif
