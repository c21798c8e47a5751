/* The common form of an allreduce, for schedules. ir/analysis/allreduce.h has the general one. */
#ifndef IRC_PASSES_GPU_ALLREDUCE_H
#define IRC_PASSES_GPU_ALLREDUCE_H

#include "ir/analysis/reduction.h"

/* The statement that overwrites the load `element`, in each thread, with its combination over the
 * threads that differ only in `thread`: a thread's variable, or that modulo a literal. */
const IrNode *gpu_allreduce(IrContext *ctx, IrReduction reduction, const IrNode *element,
                            const IrNode *thread);

#endif
