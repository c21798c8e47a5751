/* Turns the scalar statement of one iteration into a statement that runs several, one in each lane.
 */
#ifndef IRC_PASSES_LOWER_WIDEN_H
#define IRC_PASSES_LOWER_WIDEN_H

#include "ir/arith/arith.h"

typedef struct {
    const IrVar *var; /* The number of the lane. */
    int count;
    const IrNode *active; /* How many lanes run, in [1, count); NULL for all. */
    /* Buffers that may be accessed in every lane. They are blended rather than masked, which lets
     * them live in registers. */
    IrList accumulators;
    bool prefers_masks; /* See IR_KEY_PREFERS_MASKS. */
} LowerLanes;

/* Each statement runs for all lanes before the next begins. An access may depend on the lane only
 * in its last index. Returns NULL if the statement has no vector form. */
const IrNode *lower_widen(IrContext *ctx, Arith *arith, const IrNode *statement, LowerLanes lanes);

#endif
