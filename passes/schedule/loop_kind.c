/* Steps that say how a loop is run: parallel, vectorize, vectorize_reduction and unroll. */
#include "passes/schedule/loop_kind.h"

#include "ir/attribute.h"
#include "ir/traversal/walk.h"
#include "passes/schedule/lookup.h"
#include "passes/schedule/nest.h"
#include "passes/schedule/primitives.h"

bool schedule_may_commute(const Schedule *schedule, IrPair pair) {
    return ir_updates_commute(pair) &&
           !(schedule->strict_float && dtype_is_float(pair.a->buffer->dtype));
}

/* Whether the pair is one update, of an element that stays put while `loop` runs. */
static bool accumulates_over(const Schedule *schedule, IrPair pair, const IrFor *loop) {
    IR_EACH (IrNode, index, pair.a->indices)
        if (!ir_is_pure(index) || ir_contains(schedule->ctx, index, &loop->var->node))
            return false;
    return pair.a == pair.b && schedule_may_commute(schedule, pair);
}

bool schedule_check_loop_kind(Schedule *schedule, const IrFor *loop) {
    IrContext *ctx = schedule->ctx;
    bool is_ordered = loop->loop_kind == IR_LOOP_SERIAL || loop->loop_kind == IR_LOOP_UNROLLED;
    if (is_ordered && !ir_attribute(loop->attributes, IR_KEY_VECTOR_REDUCTION))
        return true;
    IrAccesses accesses;
    if (!schedule_need_accesses(schedule, &loop->node, &accesses))
        return false;
    Arith *arith = schedule_facts(schedule, &loop->node);
    IrPairs pairs = ir_conflicting_pairs(ctx, arith, &accesses);
    VECTOR_EACH (IrPair, pair, pairs) {
        /* With no loop in common, one of them is in the bounds, which are evaluated first. */
        if (pair->depth == 0 || (is_ordered && accumulates_over(schedule, *pair, loop)))
            continue;
        if (ir_may_differ(ctx, arith, *pair, 0, 0))
            return schedule_refuse(schedule, "loop '%s' may carry a dependence between %s",
                                   loop->var->name, ir_show_pair(ctx, *pair));
    }
    return true;
}

static const IrFor *need_unbound_loop(Schedule *schedule, const IrVar *var) {
    const IrFor *loop = schedule_need_loop(schedule, var);
    if (!loop || !loop->thread)
        return loop;
    schedule_refuse(schedule, "loop '%s' is bound to %s", var->name, loop->thread);
    return NULL;
}

/* Returns the schedule to `original` if the loop cannot be of that kind. */
static bool set_kind(Schedule *schedule, Schedule original, const IrVar *var, IrLoopKind kind,
                     bool is_vector_reduction) {
    IrContext *ctx = schedule->ctx;
    const IrFor *loop = need_unbound_loop(schedule, var);
    if (!loop)
        return false;
    IrFor changed = *loop;
    changed.loop_kind = kind;
    changed.attributes = ir_with_attribute(ctx, loop->attributes, IR_KEY_VECTOR_REDUCTION,
                                           is_vector_reduction ? ir_bool(ctx, true) : NULL);
    const IrNode *replacement = ir_commit(ctx, &changed.node);
    schedule_replace(schedule, &loop->node, replacement);
    if (!schedule_check_loop_kind(schedule, ir_as_for(replacement))) {
        schedule->function = original.function;
        return false;
    }
    return true;
}

bool schedule_parallel(Schedule *schedule, const IrVar *loop) {
    return set_kind(schedule, *schedule, loop, IR_LOOP_PARALLEL, false);
}

bool schedule_vectorize(Schedule *schedule, const IrVar *loop) {
    return set_kind(schedule, *schedule, loop, IR_LOOP_VECTORIZED, false);
}

bool schedule_unroll(Schedule *schedule, const IrVar *var) {
    const IrFor *loop = schedule_loop(schedule, var);
    if (loop && loop->extent->kind != IR_INT)
        return schedule_refuse(schedule, "the extent of loop '%s' is not a constant", var->name);
    return set_kind(schedule, *schedule, var, IR_LOOP_UNROLLED, false);
}

/* An init that cannot be moved stays, and is then reported as a dependence. */
static void move_init_out(Schedule *schedule, const IrBlock *block) {
    IR_EACH (IrVar, loop, schedule_loops(schedule, block->name))
        if (schedule_drives(schedule->ctx, loop, block, IR_AXIS_REDUCE)) {
            schedule_decompose_reduction(schedule, block->name, loop);
            return;
        }
}

bool schedule_vectorize_reduction(Schedule *schedule, const IrVar *var) {
    const IrFor *loop = need_unbound_loop(schedule, var);
    if (!loop)
        return false;
    Schedule original = *schedule;
    IR_EACH (IrBlock, block, ir_collect(schedule->ctx, loop->body, IR_BLOCK))
        if (block->init && schedule_drives(schedule->ctx, var, block, IR_AXIS_REDUCE))
            move_init_out(schedule, block);
    return set_kind(schedule, original, var, IR_LOOP_SERIAL, true);
}
