/* The part of work.c that code generation asks. The rules' part is in rules.h. */
#ifndef IRC_PASSES_PLAN_COST_WORK_H
#define IRC_PASSES_PLAN_COST_WORK_H

#include "ir/arith/arith.h"

/* The condition, in the symbolic sizes, under which a parallel loop does enough work to repay
 * starting threads. NULL if its work does not depend on those. */
const IrNode *work_repays_threads(IrContext *ctx, Arith *arith, const IrFor *loop);

#endif
