/* Takes the condition out of a block that pads its input:
 *     for i in range(12): P[i] = A[i - 2] if 2 <= i < 10 else 0
 * =>  for i in range(12): P[i] = 0
 *     for i in range(8): P[i + 2] = A[i] */
#include "passes/schedule/primitives.h"

#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/schedule/nest.h"

/* The least and the greatest value of `var`, in [0, extent), for which `condition` may hold. */
static ArithBounds bounds_where(IrContext *ctx, const IrNode *condition, const IrVar *var,
                                const IrNode *extent) {
    Arith *arith = arith_create(ctx);
    arith_bind_range(arith, var, ir_int(ctx, ir_dtype(extent), 0), extent);
    arith_assume(arith, condition);
    return arith_bounds(arith, &var->node);
}

/* Cuts each loop down to where the block's predicate may hold, and simplifies that. */
static const IrNode *tightened(IrContext *ctx, Arith *arith, IrList loops, const IrNode *block) {
    IrVector headers = {0};
    IR_EACH (IrFor, loop, loops) {
        IrFor header = *loop;
        const IrNode *predicate = ir_as_block(block)->predicate;
        if (predicate && ir_is_int(loop->min, 0) && ir_as_int(loop->extent) && !loop->thread) {
            ArithBounds bounds = bounds_where(ctx, predicate, loop->var, loop->extent);
            if (bounds.min >= 0 && bounds.min <= bounds.max &&
                bounds.max < ir_int_or(loop->extent, 0)) {
                header.extent = ir_int(ctx, ir_dtype(loop->extent), bounds.max - bounds.min + 1);
                block = ir_substitute(ctx, block, &loop->var->node,
                                      ir_add_int(ctx, &loop->var->node, bounds.min));
            }
        }
        ir_push(ctx, &headers, ir_commit(ctx, &header.node));
        arith_enter(arith, headers.items[headers.count - 1]);
    }
    IrBlock draft = *ir_as_block(block);
    IrVector open = {0};
    IR_EACH (IrNode, condition, schedule_conjuncts(ctx, draft.predicate))
        if (!arith_prove(arith, condition))
            ir_push(ctx, &open, condition);
    draft.predicate = schedule_conjunction(ctx, ir_finish(open));
    return schedule_wrap(ctx, ir_finish(headers), ir_commit(ctx, &draft.node));
}

static const IrSelect *need_padding(Schedule *schedule, const ScheduleNest *nest,
                                    const IrStore *store) {
    const IrSelect *select = ir_as_select(store->value);
    bool is_padding = select && ir_is_pure(select->condition) && ir_is_pure(select->if_false) &&
                      !nest->block->init && !nest->block->matches.count &&
                      !map_has(&nest->footprint.reads, store->buffer->data);
    IR_EACH (IrAxis, axis, nest->block->axes)
        is_padding &= axis->axis_kind == IR_AXIS_SPATIAL;
    IR_EACH (IrFor, loop, nest->loops)
        is_padding &= ir_as_int(loop->min) && ir_as_int(loop->extent);
    if (is_padding)
        return select;
    schedule_refuse(schedule,
                    "'%s' does not store T.if_then_else(condition on its axes, value, constant) in "
                    "loops of constant size",
                    nest->block->name);
    return NULL;
}

static IrBlock storing(IrContext *ctx, IrBlock block, const IrStore *store, const IrNode *value) {
    block.body = ir_store(ctx, store->buffer, store->indices, value);
    block.has_regions = false;
    block.reads = block.writes = IR_EMPTY;
    return block;
}

const char *schedule_decompose_padding(Schedule *schedule, const char *name, const IrVar *var) {
    IrContext *ctx = schedule->ctx;
    ScheduleNest nest;
    IrSweep sweep;
    const IrFor *loop = schedule_need_loop(schedule, var);
    const IrStore *store = loop && schedule_find_nest(schedule, name, &nest)
                               ? schedule_need_store(schedule, nest.block)
                               : NULL;
    const IrSelect *select = store ? need_padding(schedule, &nest, store) : NULL;
    if (!select ||
        !schedule_sweep_nest(schedule, schedule_facts(schedule, nest.top), &nest, &sweep))
        return NULL;
    int start = ir_list_find(nest.loops, &loop->node);
    if (start < 0) {
        schedule_refuse(schedule, "loop '%s' does not hold just '%s'", var->name, name);
        return NULL;
    }
    IrList loops = ir_list_slice(nest.loops, start, nest.loops.count);
    IrBlock fill = storing(ctx, *nest.block, store, select->if_false),
            copy = storing(ctx, *nest.block, store, select->if_true);
    fill.name = schedule_fresh_name(schedule, arena_format(ctx->arena, "%s_pad_const", name));
    const IrNode *is_inside = select->condition;
    IR_EACH (IrAxis, axis, copy.axes)
        is_inside = ir_substitute(ctx, is_inside, &axis->var->node, axis->value);
    copy.predicate = ir_and(ctx, copy.predicate, is_inside);
    IrList nests = IR_LIST(
        ctx, ir_clone(ctx, schedule_wrap(ctx, loops, ir_commit(ctx, &fill.node))),
        tightened(ctx, schedule_facts(schedule, &loop->node), loops, ir_commit(ctx, &copy.node)));
    schedule_replace(schedule, &loop->node, ir_sequence(ctx, nests));
    return fill.name;
}
