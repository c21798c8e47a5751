/* The general steps of a schedule, under TVM's names. See schedule.h for how they refuse. */
#ifndef IRC_PASSES_SCHEDULE_PRIMITIVES_H
#define IRC_PASSES_SCHEDULE_PRIMITIVES_H

#include "passes/schedule/schedule.h"

/* Returns the new loops, outermost first. One factor may be IrNone, to be inferred. Unless it
 * `may_guard`, the factors must be known to make the extent. */
IrList schedule_split(Schedule *schedule, const IrVar *loop, IrList factors, bool may_guard);
/* Merges directly nested loops, given outermost first. */
const IrVar *schedule_fuse(Schedule *schedule, IrList loops);
/* Puts loops of one chain in the given order, in the places that they occupy now. */
bool schedule_reorder(Schedule *schedule, IrList loops);
/* Cuts a loop into consecutive loops of the given extents; the last may be IrNone. */
IrList schedule_loop_partition(Schedule *schedule, const IrVar *loop, IrList extents);
/* Makes one loop of several that have one range and stand side by side. */
const IrVar *schedule_merge(Schedule *schedule, IrList loops);
/* Puts a loop that runs once around a loop, or the IrString of a block. */
const IrVar *schedule_add_unit_loop(Schedule *schedule, const IrNode *target);
/* Writes the start of each of these loops that runs once in place of its variable. */
void schedule_forget_unit_loops(Schedule *schedule, IrList loops);

/* Gives the block one axis, and one loop, for each index that `map` computes from its axes. */
bool schedule_transform_block_layout(Schedule *schedule, const char *block, const IrLambda *map);
/* Declares the block's axes in another order. No loop changes. */
bool schedule_reorder_axes(Schedule *schedule, const char *block, IrList order);

bool schedule_parallel(Schedule *schedule, const IrVar *loop);
/* The extent may be of any size, or symbolic: lowering cuts it into the target's vectors. */
bool schedule_vectorize(Schedule *schedule, const IrVar *loop);
/* Lets a loop whose only carried dependences are reductions run in vectors. Inits are first moved
 * out of it, as by `schedule_decompose_reduction` at the block's outermost reduction loop. */
bool schedule_vectorize_reduction(Schedule *schedule, const IrVar *loop);
bool schedule_unroll(Schedule *schedule, const IrVar *loop);

bool schedule_compute_inline(Schedule *schedule, const char *block);
bool schedule_reverse_compute_inline(Schedule *schedule, const char *block);
bool schedule_fuse_epilogue(Schedule *schedule, const char *reduction, const char *epilogue);

enum { SCHEDULE_EARLIEST = -2, SCHEDULE_LATEST = -1 };
typedef struct {
    bool keeps_unit_loops;
    int64_t index; /* Among the statements of the loop, or one of the above. */
} SchedulePlacement;
#define SCHEDULE_USUAL_PLACEMENT ((SchedulePlacement){false, SCHEDULE_LATEST})

/* Move a producer, or a consumer, under `loop`. The block gets one new loop for each of its axes
 * that covers more than one value there, in the order of its axes. A producer takes the allocations
 * of its results along, so they are private to an iteration; move consumers before producers. */
bool schedule_compute_at(Schedule *schedule, const char *block, const IrVar *loop,
                         SchedulePlacement placement);
bool schedule_reverse_compute_at(Schedule *schedule, const char *block, const IrVar *loop,
                                 SchedulePlacement placement);
/* `index` counts the buffers that the block writes. */
bool schedule_rolling_buffer(Schedule *schedule, const char *block, int64_t index);

/* Stage a buffer that the block reads or writes through a new one. They return the copying block.
 * `readers` lists the IrString of each block that is to read the copy; for cache_read, none stands
 * for `block` and every other reader that one copy can serve. */
const char *schedule_cache_read(Schedule *schedule, const char *block, const IrBuffer *buffer,
                                const char *scope, IrList readers);
const char *schedule_cache_write(Schedule *schedule, const char *block, const IrBuffer *buffer,
                                 const char *scope, IrList readers);
/* The same for `block` alone, with the copy made within `loop`. The copying block has no axes, and
 * holds its own loops. */
const char *schedule_read_at(Schedule *schedule, const IrVar *loop, const char *block,
                             const IrBuffer *buffer, const char *scope);
const char *schedule_write_at(Schedule *schedule, const IrVar *loop, const char *block,
                              const IrBuffer *buffer, const char *scope);
/* For a buffer that the block both reads and writes. Returns the IrString of both copying blocks.
 */
IrList schedule_cache_inplace(Schedule *schedule, const char *block, const IrBuffer *buffer,
                              const char *scope);
/* `schedule_reindex`, with a copy in `scope` whose index `map` computes from the block's axes. */
const char *schedule_reindex_cache(Schedule *schedule, const char *block, const IrBuffer *buffer,
                                   const char *scope, const IrLambda *map);
/* Tabulates the index expressions that occur at least `threshold` times. Returns an IrArray of the
 * blocks that fill the tables. */
const IrNode *schedule_cache_index(Schedule *schedule, const char *block, const char *scope,
                                   int64_t threshold);
/* Returns the block that stores the padding, which stands just before `loop`. */
const char *schedule_decompose_padding(Schedule *schedule, const char *block, const IrVar *loop);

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
/* The same for a temporary, whose padding gets `value`: a number, or a lambda that gives one. */
const IrBuffer *schedule_transform_padded_layout(Schedule *schedule, const IrBuffer *buffer,
                                                 const IrLambda *map, const IrNode *value);
/* Keeps a temporary in another dtype. Of all the steps, only this one may change results. */
bool schedule_set_dtype(Schedule *schedule, const char *block, int64_t index, const char *dtype);

/* Steps for GPUs. A block's buffers are counted in the order in which it first writes them. */

bool schedule_bind(Schedule *schedule, const IrVar *loop, const char *thread);
bool schedule_set_scope(Schedule *schedule, const char *block, int64_t index, const char *scope);
/* Whether all the threads that share values through this memory see one copy of it. */
bool schedule_check_reach(Schedule *schedule, const ScheduleDoubt *doubt);
/* Asks lowering for a stride along `axis` that leaves `offset` when divided by `factor`. */
bool schedule_storage_align(Schedule *schedule, const char *block, int64_t index, int64_t axis,
                            int64_t factor, int64_t offset);
/* Returns the block that fills the copy, or that writes it back. */
const char *schedule_reindex(Schedule *schedule, const char *block, const IrBuffer *buffer);
/* `multiples` has a literal for each axis. */
bool schedule_pad_einsum(Schedule *schedule, const char *block, IrList multiples);
/* Returns the outer block. */
const char *schedule_blockize(Schedule *schedule, const IrVar *loop);
/* Puts one block, which it returns, around the neighbouring nests of `blocks`, a list of IrString.
 */
const char *schedule_group_blocks(Schedule *schedule, IrList blocks);
/* `target` is a loop, or the IrString of a block that `schedule_blockize` gave. */
bool schedule_tensorize(Schedule *schedule, const IrNode *target, const char *intrinsic);
/* Ends a schedule: puts in the implementations that `schedule_tensorize` has left waiting. */
bool schedule_implement_intrinsics(Schedule *schedule);
/* Whether that would succeed. */
bool schedule_check_intrinsics(Schedule *schedule);

#endif
