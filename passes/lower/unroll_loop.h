/* UnrollLoop, on one statement. */
#ifndef IRC_PASSES_LOWER_UNROLL_LOOP_H
#define IRC_PASSES_LOWER_UNROLL_LOOP_H

#include "ir/arith/arith.h"

/* `arith` holds the facts at the statement, which has no parallel loop. */
const IrNode *lower_unroll_loops(IrContext *ctx, Arith *arith, const IrNode *statement);
/* Gives the kind T.unroll to the serial loops that pragma_auto_unroll_max_step covers. */
const IrPrimFunc *lower_obey_unroll_pragmas(IrContext *ctx, const IrPrimFunc *function);

#endif
