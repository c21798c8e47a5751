/* The automatic GPU rules, which turn stages into launches. Each takes any stage that it says it
 * does, at any size, and appends to the scheduler's section. */
#ifndef IRC_PASSES_RULES_GPU_RULES_H
#define IRC_PASSES_RULES_GPU_RULES_H

#include "passes/rules/gpu/launch.h"

/* pipeline.c */
/* Epilogues, paddings, and one launch for the stages that share their rows. */
void gpu_rule_pipeline(Scheduler *scheduler, Pipeline pipeline);
/* Chooses among the rules below. */
void gpu_rule_stage(Scheduler *scheduler, Stage stage);
/* The same within one block of `launch`, whose grid the stage's formulas and extents may use.
 * Returns the phases. */
const IrNode *gpu_stage_in_block(Launch *launch, Stage stage);

/* map.c: a vector for each thread, with transposed operands turned in shared memory. */
BlockWork gpu_map(Launch *launch, Stage stage);
/* Copies `value`, which reads only weights, to a buffer with the dimensions `axes`, ahead of time.
 * Returns the load that stands for it. */
const IrNode *gpu_pack(Scheduler *scheduler, const IrNode *value, IrList axes);

/* reduce.c: from one thread to many blocks for each result. */
void gpu_rule_reduce(Scheduler *scheduler, Stage stage);
BlockWork gpu_reduce_in_block(Launch *launch, Stage stage);
/* Makes `stage` store a total for each value of `part`, whose terms are the caller's to select.
 * Returns the stage that combines those. */
Stage gpu_split_reduction(Scheduler *scheduler, Stage *stage, const IrAxis *part);
/* Whether the stage's terms may be combined in any order. */
bool gpu_may_reorder(const Scheduler *scheduler, const Stage *stage);
/* Moves the init to the finish, so that partial totals can start from the identity. */
void gpu_defer_init(IrContext *ctx, Stage *stage);

/* tiler.c: contractions, through shared memory and registers or tensor cores. */
bool gpu_tile_applies(Scheduler *scheduler, const Stage *stage, Contraction *out);
void gpu_rule_tile(Scheduler *scheduler, Stage stage, Contraction contraction);
BlockWork gpu_tile_in_block(Launch *launch, Stage stage, Contraction contraction);
/* An estimate for float32 products of these sizes, on the whole GPU. */
double gpu_tile_cycles(Scheduler *scheduler, double batch, double rows, double columns,
                       double depth);

/* winograd.c. Returns false, doing nothing, unless the stage is a 3x3 convolution that gains from
 * it. */
bool gpu_rule_winograd(Scheduler *scheduler, const Stage *stage);

#endif
