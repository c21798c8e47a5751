/* The GPU schedule of any statement at all. */
#ifndef IRC_PASSES_RULES_GPU_LOOPS_H
#define IRC_PASSES_RULES_GPU_LOOPS_H

#include "passes/rules/gpu/launch.h"

/* loops.c */
/* Schedules stages that were read from `original`. */
void gpu_schedule_stages(Scheduler *scheduler, Pipeline pipeline, const IrNode *original);
/* Schedules a kernel's body as it is written. Returns false if a thread would need memory whose
 * size is not known at the launch. */
bool gpu_schedule_loops(Scheduler *scheduler, const IrNode *body, bool may_overlap);

/* scratch.c */
/* Gives every temporary the global scope. Outside threads, no other scope means anything. */
const IrPrimFunc *gpu_with_global_temporaries(IrContext *ctx, const IrPrimFunc *kernel);
/* Launches `statement` for each value of `axes`. Its temporaries are private: small ones are local,
 * and the others parts of a global buffer. Returns false, as above, for one of unknown size. */
bool gpu_emit_with_scratch(Scheduler *scheduler, IrList axes, const IrNode *statement);

#endif
