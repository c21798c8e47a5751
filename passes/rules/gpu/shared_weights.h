/* Keeps the rules from making a second copy of a weight that several kernels read. */
#ifndef IRC_PASSES_RULES_GPU_SHARED_WEIGHTS_H
#define IRC_PASSES_RULES_GPU_SHARED_WEIGHTS_H

#include "passes/rules/auto_schedule.h"

/* The set of the parameters of `kernel`, whose stages are `pipeline`, that the rules may pack. */
const Map *gpu_weights_to_pack(const AutoScheduler *automatic, const Target *target,
                               const IrPrimFunc *kernel, const Pipeline *pipeline);

#endif
