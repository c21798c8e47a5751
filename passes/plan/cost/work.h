/* The operations of loops that are already written, and whether they repay threads. */
#ifndef IRC_PASSES_PLAN_COST_WORK_H
#define IRC_PASSES_PLAN_COST_WORK_H

#include "ir/arith/arith.h"

/* An estimate of the operations that a statement runs. */
double work_of_statement(IrContext *ctx, const IrNode *statement);
/* The condition, in the symbolic sizes, under which a parallel loop does enough work to repay
 * starting threads. NULL if its work does not depend on those. */
const IrNode *work_repays_threads(IrContext *ctx, Arith *arith, const IrFor *loop);

#endif
