/* One factor of a product, as the rules that bring it into shared memory see it. */
#ifndef IRC_PASSES_RULES_GPU_OPERAND_H
#define IRC_PASSES_RULES_GPU_OPERAND_H

#include "passes/rules/gpu/launch.h"

/* Its value at a row or a column (its `side`) and a term (its `depth`). */
typedef struct {
    const IrNode *value;
    IrList side, depth;
    bool runs_deep; /* It is contiguous along the terms, and so read that way. */
    const IrBuffer *slab;
} Operand;

/* What a thread does to move its share of an operand. `keep` ends what `fetch` has started. */
typedef struct {
    const IrNode *fetch, *keep;
} Transfer;

/* A narrow operand stays narrow until it is stored, so that nothing waits for its load. */
Operand gpu_operand(Scheduler *scheduler, const IrNode *value, IrList side, IrList depth);
/* Packs a weight ahead of time, unless it can be read in vectors as it is. */
void gpu_pack_operand(Scheduler *scheduler, Operand *operand, IrList batch, bool for_tensor_cores);
/* The lanes of the widest vector in which it can be read. */
int gpu_operand_lanes(Scheduler *scheduler, const Operand *operand);
/* Whether asynchronous copies can bring it in, so that it never passes through registers. */
bool gpu_is_copied(Scheduler *scheduler, const Operand *operand);

/* encoded.c */
/* Packs the stored values of a formula of weights in the order of `axes`, and returns the formula.
 */
const IrNode *gpu_pack_stored(Scheduler *scheduler, const IrNode *weight, IrList axes);
/* Does that if the operand is a weight that should be decoded where it is used. */
bool gpu_pack_encoded(Scheduler *scheduler, const IrNode **operand, IrList axes);

#endif
