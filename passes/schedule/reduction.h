/* What decompose_reduction and rfactor share. An init does not run when its reduction is empty, so
 * what stands in for it is guarded likewise. */
#ifndef IRC_PASSES_SCHEDULE_REDUCTION_H
#define IRC_PASSES_SCHEDULE_REDUCTION_H

#include "passes/schedule/nest.h"

/* The loops from some loop down to a reduction, told apart by the axes that they feed. */
typedef struct {
    const IrBlock *block;
    IrList loops, spatial_loops;
    IrLoopSet reducing;
    Map reducing_vars;
    IrRewriter to_start;  /* Puts the reducing loops and the reduce axes at their starts. */
    const IrNode *is_run; /* The condition under which the first instance runs, or NULL. */
    Arith *arith;
} Reduction;

/* `path` leads from the outermost loop of interest down to the block. */
bool schedule_analyse_reduction(Schedule *schedule, IrList path, Reduction *out);
/* The block without its reduce axes, under the condition of its first instance. */
IrBlock schedule_spatial_block(IrContext *ctx, const Reduction *reduction);

#endif
