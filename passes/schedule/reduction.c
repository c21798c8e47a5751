#include "passes/schedule/reduction.h"

#include "ir/analysis/digit.h"
#include "ir/traversal/walk.h"

static bool sweep_reduce_axes(Schedule *schedule, Reduction *reduction) {
    IrContext *ctx = schedule->ctx;
    const IrBlock *block = reduction->block;
    IrVector values = {0}, starts = {0};
    IR_EACH (IrAxis, axis, block->axes)
        if (axis->axis_kind == IR_AXIS_REDUCE) {
            ir_push(ctx, &values, axis->value);
            ir_push(ctx, &starts, axis->min);
            ir_replace(&reduction->to_start, &axis->var->node, axis->min);
        }
    IrSweep sweep;
    bool is_whole = ir_sweep(ctx, reduction->arith, reduction->loops, ir_finish(values),
                             schedule_conjuncts(ctx, block->predicate), &sweep);
    for (int i = 0; is_whole && i < starts.count; i++)
        is_whole = arith_prove(reduction->arith,
                               ir_eq(ctx, ir_as_range(sweep.box.items[i])->min, starts.items[i]));
    if (!is_whole)
        return schedule_refuse(schedule,
                               "the reduce axes of '%s' do not have loops of their own "
                               "from '%s' inward",
                               block->name, ir_loop_at(reduction->loops, 0)->var->name);
    for (int i = 0; i < reduction->loops.count; i++)
        IR_EACH (IrNode, value, values)
            if (ir_contains(ctx, value, &ir_loop_at(reduction->loops, i)->var->node))
                reduction->reducing |= ir_only_loop(i);
    return true;
}

static void sort_loops(IrContext *ctx, Reduction *reduction) {
    IrList conditions = schedule_conjuncts(ctx, reduction->block->predicate);
    for (int i = 0; i < reduction->loops.count; i++) {
        const IrFor *loop = ir_loop_at(reduction->loops, i);
        if (!ir_has_loop(reduction->reducing, i)) {
            reduction->spatial_loops = ir_list_append(ctx, reduction->spatial_loops, &loop->node);
            continue;
        }
        map_add(ctx->arena, &reduction->reducing_vars, loop->var);
        ir_replace(&reduction->to_start, &loop->var->node, loop->min);
        conditions = ir_list_append(ctx, conditions, ir_lt(ctx, ir_int64(ctx, 0), loop->extent));
    }
    int mark = arith_mark(reduction->arith);
    IR_EACH (IrNode, condition, ir_rewrite_list(&reduction->to_start, conditions))
        if (!arith_prove(reduction->arith, condition)) {
            reduction->is_run = ir_and(ctx, reduction->is_run, condition);
            arith_assume(reduction->arith, condition);
        }
    arith_restore(reduction->arith, mark);
}

static bool check_separate(Schedule *schedule, const Reduction *reduction) {
    IrContext *ctx = schedule->ctx;
    const Map *vars = &reduction->reducing_vars;
    bool is_separate = !reduction->is_run || ir_is_pure(reduction->is_run);
    IR_EACH (IrFor, loop, reduction->spatial_loops)
        is_separate &= ir_is_pure(loop->min) && ir_is_pure(loop->extent) &&
                       !ir_uses_any(ctx, loop->min, vars) && !ir_uses_any(ctx, loop->extent, vars);
    IR_EACH (IrAxis, axis, reduction->block->axes)
        is_separate &= axis->axis_kind == IR_AXIS_REDUCE ||
                       (ir_is_pure(axis->value) && !ir_uses_any(ctx, axis->value, vars));
    return is_separate || schedule_refuse(schedule,
                                          "the spatial part of '%s' depends on memory or "
                                          "on its reduction loops",
                                          reduction->block->name);
}

bool schedule_analyse_reduction(Schedule *schedule, IrList path, Reduction *out) {
    IrContext *ctx = schedule->ctx;
    *out = (Reduction){.block = ir_as_block(ir_list_last(path)),
                       .to_start = {.ctx = ctx},
                       .arith = schedule_facts(schedule, path.items[0])};
    IR_EACH (IrNode, node, ir_list_slice(path, 0, path.count - 1)) {
        if (node->kind == IR_FOR)
            out->loops = ir_list_append(ctx, out->loops, node);
        else if (node->kind != IR_SEQUENCE && node->kind != IR_ALLOCATE)
            return schedule_refuse(schedule, "'%s' is within a block, a let or a branch",
                                   out->block->name);
    }
    if (!sweep_reduce_axes(schedule, out))
        return false;
    sort_loops(ctx, out);
    return check_separate(schedule, out);
}

IrBlock schedule_spatial_block(IrContext *ctx, const Reduction *reduction) {
    IrBlock block = {.node = reduction->block->node,
                     .name = reduction->block->name,
                     .predicate = reduction->is_run};
    IR_EACH (IrAxis, axis, reduction->block->axes)
        if (axis->axis_kind != IR_AXIS_REDUCE)
            block.axes = ir_list_append(ctx, block.axes, &axis->node);
    return block;
}
