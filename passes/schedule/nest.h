/* What the steps share: finding their subjects, and taking loop nests apart and building them.
 * A function that takes a mutable schedule and returns false or NULL has refused. */
#ifndef IRC_PASSES_SCHEDULE_NEST_H
#define IRC_PASSES_SCHEDULE_NEST_H

#include "ir/analysis/footprint.h"
#include "ir/analysis/sweep.h"
#include "ir/traversal/rewrite.h"
#include "passes/schedule/schedule.h"

const IrFor *schedule_need_loop(Schedule *schedule, const IrVar *loop);
const IrBlock *schedule_need_block(Schedule *schedule, const char *name);
bool schedule_need_scope(Schedule *schedule, const char *scope);
/* Lists the accesses of `statement`, unless it does more than they show. */
bool schedule_need_accesses(Schedule *schedule, const IrNode *statement, IrAccesses *out);

/* `ir_sweep`, which also tries the values simplified. After transform_layout an index may be
 * (o * 4 + i) // 4, which is no digit of a tile's own loops until it is seen to be o. */
bool schedule_sweep(IrContext *ctx, Arith *arith, IrList loops, IrList values, IrList conditions,
                    IrSweep *out);

/* A block with the loops that hold nothing else. */
typedef struct {
    const IrBlock *block;
    const IrNode *top; /* The outermost of `loops`, or the block. */
    IrList loops;
    IrList path;     /* From the function's body down to the block. */
    IrList siblings; /* The statements of the sequence that holds `top`. */
    int position;    /* Of `top` among them. */
    IrFootprint footprint;
} ScheduleNest;

bool schedule_find_nest(Schedule *schedule, const char *block, ScheduleNest *out);
/* Finds the box of axis values that the nest runs, and checks that it may be run by other loops:
 * spatial axes in any order, the others in the order of their declaration. */
bool schedule_sweep_nest(Schedule *schedule, Arith *arith, const ScheduleNest *nest, IrSweep *out);
/* Checks that `buffer` is a temporary with no other view, whose values live for one run of the
 * nest and its siblings, and that only the nest writes. `outside` is the footprint of the rest of
 * the function. */
bool schedule_check_temporary(Schedule *schedule, const ScheduleNest *nest, const IrBuffer *buffer,
                              const IrFootprint *outside);
/* Checks that the nest can change places with statements whose footprint is `passed`. */
bool schedule_check_passing(Schedule *schedule, const ScheduleNest *nest,
                            const IrFootprint *passed);
/* The same for any statement, whose footprint is `own`. */
bool schedule_check_commuting(Schedule *schedule, const char *name, const IrFootprint *own,
                              const IrFootprint *passed);
/* The buffers from outside the nest that it writes. */
IrList schedule_nest_outputs(IrContext *ctx, const ScheduleNest *nest);
/* The block's body as one store, with any lets before it substituted. */
const IrStore *schedule_need_store(Schedule *schedule, const IrBlock *block);

/* The position in `statements` of the one that lies on `path`, or -1. */
int schedule_position_on_path(IrList statements, IrList path);
/* The conditions that make up a predicate, which may be NULL, and the reverse. */
IrList schedule_conjuncts(IrContext *ctx, const IrNode *predicate);
const IrNode *schedule_conjunction(IrContext *ctx, IrList conditions);
/* The analyses compute in int64. This restates an index in `dtype` if all its variables have that
 * dtype, and otherwise leaves it. */
const IrNode *schedule_narrow(IrContext *ctx, DType dtype, const IrNode *index);
/* The same for an index into a dimension, as far as the dtype of its extent is known to suffice. */
const IrNode *schedule_fit_index(IrContext *ctx, const IrNode *index, const IrNode *extent);
/* The same for the integers in an annotation's value, which TVMScript writes as int32. */
const IrNode *schedule_narrow_literals(IrContext *ctx, const IrNode *value);
/* A handler for loads and stores that simplifies their indices. The rewriter's state is an Arith.
 */
const IrNode *schedule_tidy_access(IrRewriter *rewriter, const IrNode *access);
/* Adds to `condition`, which may be NULL, whatever is not yet known of "`value` lies in `range`".
 */
const IrNode *schedule_clamp(IrContext *ctx, Arith *arith, const IrNode *condition,
                             const IrNode *value, const IrRange *range);
bool schedule_covers(IrContext *ctx, Arith *arith, const IrRange *outer, const IrRange *inner);
/* `body` within copies of the headers of `loops`. */
const IrNode *schedule_wrap(IrContext *ctx, IrList loops, const IrNode *body);

/* Replaces statements all at once, and drops the old allocations of `buffers`. */
void schedule_edit(Schedule *schedule, IrList from, IrList to, IrList buffers);
/* Replaces `statement`, and allocates `buffer` around the sequence that held it. */
void schedule_splice(Schedule *schedule, const IrNode *statement, const IrNode *replacement,
                     const IrBuffer *buffer);
void schedule_splice_all(Schedule *schedule, const IrNode *statement, IrKernelBody replacement);

#endif
