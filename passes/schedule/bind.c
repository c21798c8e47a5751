/* Binds a loop to an axis of a GPU's grid.
 *     for i in range(64): ...    =>    for i in T.thread_binding(64, thread="threadIdx.x"): ...
 * A loop within another of the same axis is shared out among the threads that already run: each
 * does one iteration of it. That is how a block fills its shared memory. */
#include "passes/schedule/bind.h"

#include <string.h>

#include "ir/analysis/axes.h"
#include "ir/attribute.h"
#include "ir/intrinsics/gpu.h"
#include "ir/print.h"
#include "ir/traversal/walk.h"
#include "passes/schedule/lookup.h"
#include "passes/schedule/loop_kind.h"
#include "passes/schedule/nest.h"
#include "passes/schedule/primitives.h"
#include "support/words.h"

static const char thread_axes[] = "blockIdx.x blockIdx.y blockIdx.z threadIdx.x threadIdx.y "
                                  "threadIdx.z vthread.x vthread.y vthread.z";

bool schedule_is_within_block(const IrFor *loop) {
    return loop && loop->thread && !strstr(loop->thread, "blockIdx");
}

IrList schedule_thread_loops(const Schedule *schedule, const IrNode *statement) {
    IrVector loops = {0};
    IR_EACH (IrNode, node, schedule_path(schedule, statement))
        if (schedule_is_within_block(ir_as_for(node)))
            ir_push(schedule->ctx, &loops, node);
    return ir_finish(loops);
}

/* Whether the write stores the same, in the same places, in every iteration of `loop`. `within` is
 * the loop's footprint. */
static bool is_uniform(IrContext *ctx, const IrAccess *write, const IrFor *loop,
                       const IrFootprint *within) {
    IrList parts = ir_list_concat(ctx, write->indices, write->conditions);
    parts = ir_list_append(ctx, parts, write->value);
    IR_EACH (IrFor, inner, write->loops)
        parts = ir_list_concat(ctx, parts, IR_LIST(ctx, inner->min, inner->extent));
    const IrNode *all = ir_array(ctx, parts);
    IR_EACH (IrLoad, load, ir_collect(ctx, all, IR_LOAD))
        if (load->buffer == write->buffer ||
            (map_has(&within->writes, load->buffer->data) && !ir_is_shared(load->buffer)))
            return false;
    return write->is_certain && !ir_contains(ctx, all, &loop->var->node);
}

/* Checks that the threads around each shared allocation all fill it alike, since they get one. */
static bool check_sharing(Schedule *schedule, const IrFor *loop) {
    IrContext *ctx = schedule->ctx;
    IrList outside = ir_free_variables(ctx, loop->body);
    IrFootprint within = ir_footprint(ctx, loop->body);
    IrAccesses accesses = ir_accesses(ctx, loop->body);
    VECTOR_EACH (const IrAccess, write, accesses)
        if (write->is_write && ir_is_shared(write->buffer) &&
            ir_list_find(outside, &write->buffer->node) < 0 &&
            !is_uniform(ctx, write, loop, &within))
            return schedule_refuse(schedule,
                                   "the threads of loop '%s' would share '%s', but may each fill "
                                   "it in their own way",
                                   loop->var->name, write->buffer->name);
    return true;
}

/* Checks that the threads of `outer` may share out `inner`, which has the same axis. */
static bool check_cooperation(Schedule *schedule, const IrFor *outer, const IrFor *inner) {
    IrContext *ctx = schedule->ctx;
    if (!strstr(outer->thread, "threadIdx"))
        return schedule_refuse(schedule, "loop '%s' is within loop '%s', and both would be %s",
                               inner->var->name, outer->var->name, outer->thread);
    if (!arith_prove_equal(schedule_facts(schedule, &outer->node), outer->extent, inner->extent))
        return schedule_refuse(schedule, "%s would have the extents %s and %s", outer->thread,
                               ir_show(ctx, outer->extent), ir_show(ctx, inner->extent));
    IrFootprint within = ir_footprint(ctx, outer->body);
    IrAccesses accesses = ir_accesses(ctx, outer->body);
    VECTOR_EACH (const IrAccess, write, accesses)
        if (write->is_write &&
            ir_list_find(ir_loop_vars(ctx, write->loops), IR_NODE(inner->var)) >= 0 &&
            (!ir_is_shared(write->buffer) || !is_uniform(ctx, write, outer, &within)))
            return schedule_refuse(schedule,
                                   "the threads of loop '%s' cannot share out loop '%s': %s does "
                                   "not fill shared memory alike for all of them",
                                   outer->var->name, inner->var->name, ir_show_access(ctx, write));
    return true;
}

/* Whether the nest runs each of its block's reductions whole, in loops that do nothing else. */
static bool runs_whole_reductions(Schedule *schedule, const ScheduleNest *nest) {
    IrContext *ctx = schedule->ctx;
    const IrBlock *block = nest->block;
    IR_EACH (IrFor, loop, nest->loops)
        if (schedule_drives(ctx, loop->var, block, IR_AXIS_REDUCE) &&
            (schedule_drives(ctx, loop->var, block, IR_AXIS_SPATIAL) ||
             ir_contains(ctx, block->body, &loop->var->node)))
            return false;
    IrVector values = {0}, domains = {0};
    IR_EACH (IrAxis, axis, block->axes)
        if (axis->axis_kind == IR_AXIS_REDUCE) {
            ir_push(ctx, &values, axis->value);
            ir_push(ctx, &domains, &ir_range(ctx, axis->min, axis->extent)->node);
        }
    Arith *arith = schedule_facts(schedule, nest->top);
    IrSweep sweep;
    bool is_whole = ir_sweep(ctx, arith, nest->loops, ir_finish(values),
                             schedule_conjuncts(ctx, block->predicate), &sweep);
    for (int i = 0; is_whole && i < domains.count; i++)
        is_whole = schedule_covers(ctx, arith, ir_as_range(sweep.box.items[i]),
                                   ir_as_range(domains.items[i]));
    return is_whole;
}

/* Checks that lowering can combine the parts of a reduction that the threads of `loop` hold. */
static bool check_reduction(Schedule *schedule, const IrFor *loop, const IrBlock *block) {
    ScheduleNest nest;
    IrList starts = block->init ? ir_read_stores(schedule->ctx, block->init) : IR_EMPTY;
    bool may_reorder = starts.count > 0;
    IR_EACH (IrStore, start, starts)
        may_reorder &= !(schedule->strict_float && dtype_is_float(start->buffer->dtype));
    if (strstr(loop->thread, "threadIdx") && may_reorder &&
        schedule_find_nest(schedule, block->name, &nest) &&
        ir_list_find(nest.loops, &loop->node) >= 0 && runs_whole_reductions(schedule, &nest) &&
        ir_axis_kinds_hold(schedule->ctx, block))
        return true;
    return schedule_refuse(schedule,
                           "loop '%s' runs terms of '%s' at once, which needs threadIdx, and a "
                           "whole reduction with its init that may be reordered",
                           loop->var->name, block->name);
}

static bool check_bound_loop(Schedule *schedule, const IrFor *loop) {
    const IrBlock *reduced = schedule_driven_block(schedule->ctx, loop, IR_AXIS_REDUCE);
    if (reduced && !ir_is_int(loop->extent, 1) && !check_reduction(schedule, loop, reduced))
        return false;
    IR_EACH (IrFor, inner, ir_collect(schedule->ctx, loop->body, IR_FOR))
        if (inner->thread == loop->thread && !check_cooperation(schedule, loop, inner))
            return false;
    return !schedule_is_within_block(loop) || check_sharing(schedule, loop);
}

bool schedule_check_threads(Schedule *schedule) {
    IR_EACH (IrFor, loop, ir_collect(schedule->ctx, schedule->function->body, IR_FOR))
        if (loop->thread && !check_bound_loop(schedule, loop))
            return false;
    return true;
}

bool schedule_bind(Schedule *schedule, const IrVar *var, const char *thread) {
    IrContext *ctx = schedule->ctx;
    const IrFor *loop = schedule_need_loop(schedule, var);
    if (!loop)
        return false;
    if (!words_contain(thread_axes, thread))
        return schedule_refuse(schedule, "'%s' is not one of %s", thread, thread_axes);
    if (loop->thread)
        return schedule_refuse(schedule, "loop '%s' is bound to %s", var->name, loop->thread);
    if (!ir_is_int(loop->min, 0) || !ir_is_pure(loop->extent))
        return schedule_refuse(schedule, "loop '%s' does not run from 0 to a size", var->name);
    IrFor draft = *loop;
    draft.loop_kind = IR_LOOP_THREAD_BINDING;
    draft.thread = thread;
    draft.attributes = ir_with_attribute(ctx, loop->attributes, IR_KEY_VECTOR_REDUCTION, NULL);
    const IrFor *bound = ir_as_for(ir_commit(ctx, &draft.node));
    const IrPrimFunc *original = schedule->function;
    schedule_replace(schedule, &loop->node, &bound->node);
    if ((schedule_driven_block(ctx, bound, IR_AXIS_REDUCE) ||
         schedule_check_loop_kind(schedule, bound)) &&
        schedule_check_threads(schedule))
        return true;
    schedule->function = original;
    return false;
}
