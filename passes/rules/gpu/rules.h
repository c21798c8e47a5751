/* The GPU's rules. Each appends launches to the scheduler's section, or within a shared loop the
 * phases of one block. */
#ifndef IRC_PASSES_RULES_GPU_RULES_H
#define IRC_PASSES_RULES_GPU_RULES_H

#include "passes/rules/gpu/launch.h"

Rule gpu_rule_map, gpu_rule_reduce, gpu_rule_tiles, gpu_rule_integer_tiles, gpu_rule_winograd,
    gpu_rule_shared_loop, gpu_rule_flash_attention, gpu_rule_stencil;

/* reduce.c. Makes `stage` store a total for each value of `part`, whose terms are the caller's to
 * select. Returns the group that combines those. */
Group gpu_split_reduction(Scheduler *scheduler, Stage *stage, const IrAxis *part);

#endif
