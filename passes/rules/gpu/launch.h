/* How the GPU rules write a launch. The body of a block is a series of *phases*, each a loop over
 * all of its threads:
 *
 *     for block in blockIdx.x:
 *         tile = alloc(shared); next = alloc(local, [thread, ...])
 *         for thread in threadIdx.x: tile[...] = next[thread, ...]
 *         for thread in threadIdx.x: ... = tile[...]
 *
 * That means the same when it is run as serial loops. Lowering puts barriers between the phases
 * that need them. */
#ifndef IRC_PASSES_RULES_GPU_LAUNCH_H
#define IRC_PASSES_RULES_GPU_LAUNCH_H

#include "ir/intrinsics/gpu.h"
#include "passes/rules/rules.h"

typedef struct {
    Scheduler *scheduler;
    const IrAxis *thread;
    /* The stage at hand has the whole GPU, and not just one block of another's grid. */
    bool is_whole;
    IrVector buffers;
} Launch;

/* Work for a block: `body` is made of phases, and must run for each value of `axes`. */
typedef struct {
    IrList axes;
    const IrNode *body;
} BlockWork;

Launch gpu_launch(Scheduler *scheduler);
/* Appends the launch to the scheduler's section, with a block for each value of the work's axes.
 * Neighbouring launches of a single block become one. Within a block, those values come in turn. */
void gpu_emit(Launch *launch, BlockWork work);

/* Buffers of a block, whose literal extents end with a 0. Registers last from phase to phase, and
 * their indices go through `gpu_own`. */
const IrBuffer *gpu_shared(Launch *launch, const char *name, DType dtype, const int64_t *extents);
const IrBuffer *gpu_registers(Launch *launch, const char *name, DType dtype,
                              const int64_t *extents);
IrList gpu_own(const Launch *launch, IrList indices);

const IrNode *gpu_bind(IrContext *ctx, IrDimension dimension, const IrAxis *axis,
                       const IrNode *body);
const IrNode *gpu_phase(const Launch *launch, const IrNode *body);
/* Runs `statement` for each value of `axes` on a thread of its own. Neighbouring threads differ in
 * the last axis. */
BlockWork gpu_spread(Launch *launch, IrList axes, const IrNode *statement);
/* The same as one phase, in which each thread takes several values in turn. */
const IrNode *gpu_share(Launch *launch, IrList axes, const IrNode *statement);
/* The same as a launch. */
void gpu_emit_each(Scheduler *scheduler, IrList axes, const IrNode *statement);

/* The positions that cover `axes`. An extent that varies below a literal bound counts as that. */
const IrNode *gpu_count(Scheduler *scheduler, IrList axes);
double gpu_estimate(Scheduler *scheduler, IrList axes);
/* Runs `statement` with the axes at that position, unless it lies outside them. */
const IrNode *gpu_at(Scheduler *scheduler, const IrNode *statement, IrList axes,
                     const IrNode *position);
/* An axis over the pieces of `size` that cover `count`. */
const IrAxis *gpu_pieces(Scheduler *scheduler, const char *name, const IrNode *count, int64_t size);
/* piece * size + offset */
const IrNode *gpu_within(IrContext *ctx, const IrNode *piece, int64_t size, const IrNode *offset);

/* The widest vector, of at most `most` lanes, in which `node` can go along the last of `axes`. */
int gpu_lanes(Scheduler *scheduler, const IrNode *node, IrList axes, int most);
/* Makes the last of `axes` count vectors, and returns `node` in terms of it and of `lane`. */
const IrNode *gpu_in_vectors(Scheduler *scheduler, const IrNode *node, IrList *axes,
                             const IrAxis *lane);

/* Stores `value` in the element that `load` reads. */
const IrNode *gpu_assign(IrContext *ctx, const IrNode *load, const IrNode *value);
/* Runs `store` at a position of the axes `sides[0]`, and at the four of `sides[1]` that `quad` and
 * `lane` give, but not outside them. */
const IrNode *gpu_store_quad(Scheduler *scheduler, const IrNode *store, const IrList sides[2],
                             const IrNode *row, const IrNode *quad, const IrAxis *lane);

/* How many threads the stage at hand should keep busy. */
double gpu_capacity(const Launch *launch);

#endif
