/* Makes pairs of a function's parameters and results a state, which the library keeps between
 * calls. */
#ifndef IRC_PASSES_GRAPH_FUNCTIONS_STATE_H
#define IRC_PASSES_GRAPH_FUNCTIONS_STATE_H

#include "ir/graph.h"

/* Positions among the function's inputs, and among the fields of its result. */
typedef struct {
    int parameter, result;
} StatePair;
typedef VECTOR(StatePair) StatePairs;

/* Moves the pairs to the ends of the inputs and of the result, and sets IR_KEY_STATE. With
 * `in_half`, a float32 state that grows is kept as float16. Fails for a pair that cannot be a
 * state. */
const IrModule *graph_keep_state(IrContext *ctx, const IrModule *module, const IrFunction *function,
                                 StatePairs pairs, bool in_half);

#endif
