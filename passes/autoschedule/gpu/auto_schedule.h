/* The automatic GPU schedule of one kernel. */
#ifndef IRC_PASSES_AUTOSCHEDULE_GPU_AUTO_SCHEDULE_H
#define IRC_PASSES_AUTOSCHEDULE_GPU_AUTO_SCHEDULE_H

#include "passes/autoschedule/choices.h"
#include "passes/pass.h"

/* `weights` is as weights.h finds it, `may_overlap` as overlap.h does, and `choices` may be NULL.
 * Returns the kernel itself if it has GPU threads already, or must run on the host. */
const IrNode *gpu_schedule_kernel(const PassContext *pass, const IrPrimFunc *kernel,
                                  const Map *weights, bool may_overlap, Choices *choices);

#endif
