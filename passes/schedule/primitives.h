/* The general steps of a schedule, under TVM's names. See schedule.h for how they refuse. */
#ifndef IRC_PASSES_SCHEDULE_PRIMITIVES_H
#define IRC_PASSES_SCHEDULE_PRIMITIVES_H

#include "passes/schedule/schedule.h"

/* Returns the new loops, outermost first. One factor may be IrNone, to be inferred. */
IrList schedule_split(Schedule *schedule, const IrVar *loop, IrList factors);
/* Merges directly nested loops, given outermost first. */
const IrVar *schedule_fuse(Schedule *schedule, IrList loops);
/* Puts loops of one chain in the given order, in the places that they occupy now. */
bool schedule_reorder(Schedule *schedule, IrList loops);
/* Cuts a loop into consecutive loops of the given extents; the last may be IrNone. */
IrList schedule_loop_partition(Schedule *schedule, const IrVar *loop, IrList extents);

bool schedule_parallel(Schedule *schedule, const IrVar *loop);
/* The extent may be of any size, or symbolic: lowering cuts it into the target's vectors. */
bool schedule_vectorize(Schedule *schedule, const IrVar *loop);
/* Lets a loop whose only carried dependences are reductions run in vectors. Inits are first moved
 * out of it, as by `schedule_decompose_reduction` at the block's outermost reduction loop. */
bool schedule_vectorize_reduction(Schedule *schedule, const IrVar *loop);
bool schedule_unroll(Schedule *schedule, const IrVar *loop);

bool schedule_compute_inline(Schedule *schedule, const char *block);
bool schedule_reverse_compute_inline(Schedule *schedule, const char *block);
/* Move a producer, or a consumer, under `loop`. The block gets one new loop for each of its axes
 * that covers more than one value there, in the order of its axes. A producer takes the allocations
 * of its results along, so they are private to an iteration; move consumers before producers. */
bool schedule_compute_at(Schedule *schedule, const char *block, const IrVar *loop);
bool schedule_reverse_compute_at(Schedule *schedule, const char *block, const IrVar *loop);

/* Stage a buffer that the block reads or writes through a new one. They return the copying block.
 */
const char *schedule_cache_read(Schedule *schedule, const char *block, const IrBuffer *buffer,
                                const char *scope);
const char *schedule_cache_write(Schedule *schedule, const char *block, const IrBuffer *buffer,
                                 const char *scope);

/* Moves a reduction's init into a block of its own, just before `loop`, and returns that block.
 * The update keeps the name and the loops. */
const char *schedule_decompose_reduction(Schedule *schedule, const char *block, const IrVar *loop);
/* Makes a reduction loop spatial, through a buffer of partial results that has the loop's axis at
 * `factor_axis`. Returns the block that computes them. */
const char *schedule_rfactor(Schedule *schedule, const IrVar *loop, int factor_axis);

/* Moves each element of a buffer to the index that `map`, an IrLambda giving an IrArray, computes.
 * The map must be one-to-one; it may leave padding. Returns the new buffer. On a parameter this
 * changes the function's signature, and the caller must follow. */
const IrBuffer *schedule_transform_layout(Schedule *schedule, const IrBuffer *buffer,
                                          const IrLambda *map);

/* Steps for GPUs. A block's buffers are counted in the order in which it first writes them. */

bool schedule_bind(Schedule *schedule, const IrVar *loop, const char *thread);
bool schedule_set_scope(Schedule *schedule, const char *block, int64_t index, const char *scope);
/* Asks lowering for a stride along `axis` that leaves `offset` when divided by `factor`. */
bool schedule_storage_align(Schedule *schedule, const char *block, int64_t index, int64_t axis,
                            int64_t factor, int64_t offset);
/* Returns the block that fills the copy, or that writes it back. */
const char *schedule_reindex(Schedule *schedule, const char *block, const IrBuffer *buffer);
/* `multiples` has a literal for each axis. */
bool schedule_pad_einsum(Schedule *schedule, const char *block, IrList multiples);
/* Returns the outer block. */
const char *schedule_blockize(Schedule *schedule, const IrVar *loop);
/* `target` is a loop, or the IrString of a block that `schedule_blockize` gave. */
bool schedule_tensorize(Schedule *schedule, const IrNode *target, const char *intrinsic);

#endif
