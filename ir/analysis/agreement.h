/* The quick dependence test: if two accesses meet at one element, in which of their common loops
 * must they be in the same iteration? */
#ifndef IRC_IR_ANALYSIS_AGREEMENT_H
#define IRC_IR_ANALYSIS_AGREEMENT_H

#include "ir/analysis/access.h"

/* Returns a superset of `given`, the loops in which they are taken to agree. */
IrLoopSet ir_agreeing_loops(IrContext *ctx, Arith *arith, const IrAccess *a, const IrAccess *b,
                            IrLoopSet given);

#endif
