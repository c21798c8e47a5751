/* Axes and loop nests, for the rules. */
#include "passes/rules/rules.h"

#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"

/* Outer axes are fused until a parallel loop has this many iterations. */
enum { ENOUGH_TASKS = 96 };

const IrAxis *rule_axis(Scheduler *scheduler, const char *name, const IrNode *extent) {
    return stage_axis(scheduler->ctx, scheduler->arith, name, extent);
}

const IrAxis *rule_fixed_axis(Scheduler *scheduler, const char *name, int64_t extent) {
    return rule_axis(scheduler, name, ir_int64(scheduler->ctx, extent));
}

Pieces rule_cut(Scheduler *scheduler, const IrNode *extent, int64_t size, const char *outer_name,
                const char *inner_name) {
    IrContext *ctx = scheduler->ctx;
    const IrAxis *outer =
        rule_axis(scheduler, outer_name, ir_ceil_div(ctx, extent, ir_int64(ctx, size)));
    const IrNode *start = ir_mul_int(ctx, axis_var(outer), size);
    const IrAxis *inner = rule_axis(scheduler, inner_name,
                                    ir_binary_int(ctx, IR_MIN, ir_sub(ctx, extent, start), size));
    return (Pieces){outer, inner, ir_add(ctx, start, axis_var(inner))};
}

const IrBuffer *rule_buffer(Scheduler *scheduler, const char *name, DType dtype,
                            const int64_t *extents) {
    IrVector shape = {0};
    for (; *extents; extents++)
        ir_push(scheduler->ctx, &shape, ir_int64(scheduler->ctx, *extents));
    return ir_buffer(scheduler->ctx, name, dtype, ir_finish(shape), "local");
}

const IrNode *rule_count(Scheduler *scheduler, IrList axes) {
    const IrNode *count = ir_int64(scheduler->ctx, 1);
    IR_EACH (IrAxis, axis, axes)
        count = ir_mul(scheduler->ctx, count, axis->extent);
    return count;
}

IrList rule_digits(Scheduler *scheduler, IrList axes, const IrNode *position) {
    IrContext *ctx = scheduler->ctx;
    IrList digits = IR_EMPTY;
    for (int i = axes.count - 1; i >= 0; i--) {
        const IrNode *extent = ir_as_axis(axes.items[i])->extent;
        digits = ir_list_insert(ctx, digits, 0, i ? ir_floor_mod(ctx, position, extent) : position);
        position = ir_floor_div(ctx, position, extent);
    }
    return digits;
}

const IrNode *rule_position(Scheduler *scheduler, IrList axes) {
    IrContext *ctx = scheduler->ctx;
    const IrNode *position = ir_int64(ctx, 0);
    IR_EACH (IrAxis, axis, axes)
        position = ir_add(ctx, ir_mul(ctx, position, axis->extent), axis_var(axis));
    return position;
}

const IrNode *rule_at(Scheduler *scheduler, const IrNode *node, IrList axes,
                      const IrNode *position) {
    return ir_substitute_all(scheduler->ctx, node, ir_axis_vars(scheduler->ctx, axes),
                             rule_digits(scheduler, axes, position));
}

IrList rule_guards(IrContext *ctx, const IrNode *node) {
    IrVector parts = {0};
    IR_EACH (IrSelect, select, ir_collect(ctx, node, IR_SELECT))
        if (!parts.count && select->is_lazy && ir_is_pure(select->condition))
            ir_split_conjunction(ctx, select->condition, &parts);
    return ir_finish(parts);
}

const IrNode *rule_unswitch(IrContext *ctx, const IrNode *loops, IrList guards, IrList axes) {
    const IrNode *all = NULL, *holding = loops;
    IR_EACH (IrNode, guard, guards) {
        bool is_outer = true;
        IR_EACH (IrAxis, axis, axes)
            is_outer = is_outer && !ir_contains(ctx, guard, axis_var(axis));
        if (is_outer) {
            all = ir_and(ctx, all, guard);
            holding = ir_substitute(ctx, holding, guard, ir_bool(ctx, true));
        }
    }
    return ir_if(ctx, all, holding, loops);
}

const IrNode *rule_loop(Scheduler *scheduler, IrLoopKind kind, const IrAxis *axis,
                        const IrNode *body) {
    IrContext *ctx = scheduler->ctx;
    if (ir_is_int(axis->extent, 1))
        return ir_substitute(ctx, body, axis_var(axis), axis->min);
    return ir_loop(ctx, kind, axis->var, axis->extent, body);
}

const IrNode *rule_nest(Scheduler *scheduler, IrLoopKind kind, IrList axes, const IrNode *body) {
    for (int i = axes.count - 1; i >= 0; i--)
        body = rule_loop(scheduler, kind, ir_as_axis(axes.items[i]), body);
    return body;
}

static int preferred_task_axes(const Scheduler *scheduler, IrList axes, double work) {
    if (!rule_is_worth_threads(scheduler, work))
        return 0;
    /* A symbolic extent may well be 1, so it does not count. */
    int count = 0;
    for (int64_t tasks = 1; count < axes.count && tasks < ENOUGH_TASKS; count++)
        tasks *= ir_int_or(ir_as_axis(axes.items[count])->extent, 1);
    return count;
}

/* A nest whose first `count` axes are fused into one parallel loop. */
static const IrNode *task_nest(Scheduler *scheduler, IrList axes, int count, const IrNode *body) {
    if (!count)
        return rule_nest(scheduler, IR_LOOP_SERIAL, axes, body);
    IrList shared = ir_list_slice(axes, 0, count);
    const IrAxis *task = rule_axis(scheduler, "task", rule_count(scheduler, shared));
    body = rule_nest(scheduler, IR_LOOP_SERIAL, ir_list_slice(axes, count, axes.count), body);
    return rule_loop(scheduler, IR_LOOP_PARALLEL, task,
                     rule_at(scheduler, body, shared, axis_var(task)));
}

const IrNode *rule_parallel_nest(Scheduler *scheduler, IrList axes, double work,
                                 const IrNode *body) {
    return task_nest(scheduler, axes, preferred_task_axes(scheduler, axes, work), body);
}

const IrNode *rule_task_nest(Scheduler *scheduler, const Stage *stage, IrList axes, double work,
                             const IrNode *body) {
    int64_t count = preferred_task_axes(scheduler, axes, work);
    if (rule_is_worth_threads(scheduler, 16 * work) && !ir_is_int(rule_count(scheduler, axes), 1))
        count = rule_choose(scheduler, stage, "use_threads.axes", count,
                            candidates_between(scheduler->ctx, 0, axes.count));
    return task_nest(scheduler, axes, (int)count, body);
}

const IrNode *rule_step_start(IrContext *ctx, const IrNode *index, int64_t width, int64_t extent) {
    const IrNode *start = ir_mul_int(ctx, index, width);
    return extent % width ? ir_binary_int(ctx, IR_MIN, start, extent - width) : start;
}

const IrNode *rule_fetch(IrContext *ctx, const IrNode *element) {
    return ir_evaluate(
        ctx, ir_typed_intrinsic(ctx, IR_INTRINSIC_PREFETCH, DTYPE_VOID, IR_LIST(ctx, element)));
}

const IrNode *rule_finish(Scheduler *scheduler, const Stage *stage, const IrNode *total) {
    IrContext *ctx = scheduler->ctx;
    return ir_store(ctx, stage->output, stage->indices,
                    ir_substitute(ctx, stage->finish, stage->total, total));
}
