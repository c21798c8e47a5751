/* The automatic GPU schedule of one kernel. */
#ifndef IRC_PASSES_RULES_GPU_AUTO_SCHEDULE_H
#define IRC_PASSES_RULES_GPU_AUTO_SCHEDULE_H

#include "passes/rules/auto_schedule.h"

/* `may_overlap` is as overlap.h finds it, and `choices` may be NULL. Returns the kernel itself if
 * it has GPU threads already, or must run on the host. */
const IrNode *gpu_schedule_kernel(const AutoScheduler *automatic, const IrPrimFunc *kernel,
                                  bool may_overlap, Choices *choices);

#endif
