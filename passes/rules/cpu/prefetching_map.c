/* A map over rows that prefetches a few cache lines at each step. See passes/plan/prefetching.c.
 */
#include "passes/rules/cpu/rules.h"
#include "support/cache_line.h"

enum { LINES_IN_STEP = 4 };

/* `statement` with `column` at start + step * i, for each i of `loop`. */
static const IrNode *stepping(Scheduler *scheduler, IrLoopKind kind, const IrAxis *loop,
                              const IrNode *statement, const IrAxis *column, const IrNode *start,
                              int64_t step) {
    IrContext *ctx = scheduler->ctx;
    const IrNode *position = ir_add(ctx, start, ir_mul_int(ctx, axis_var(loop), step));
    return rule_loop(scheduler, kind, loop,
                     ir_substitute(ctx, statement, axis_var(column), position));
}

/* Computes `width` elements of a row from `start`, and fetches as many. */
static const IrNode *part_of_row(Scheduler *scheduler, const Group *group, const IrNode *start,
                                 int64_t width) {
    IrContext *ctx = scheduler->ctx;
    const Stage *map = &group->stage;
    const IrAxis *column = axes_last(map->spatial);
    int64_t line = CACHE_LINE / dtype_bytes(map->output->dtype);
    IrVector fetches = {0};
    IR_EACH (IrNode, load, group->prefetches)
        ir_push(ctx, &fetches, rule_prefetch(ctx, load));
    const IrAxis *lines = axis_fixed(scheduler->arith, "line", int_ceil_div(width, line)),
                 *lane = axis_fixed(scheduler->arith, "lane", width);
    return ir_sequence(
        ctx,
        IR_LIST(ctx,
                stepping(scheduler, IR_LOOP_UNROLLED, lines, ir_sequence(ctx, ir_finish(fetches)),
                         column, start, line),
                stepping(scheduler, IR_LOOP_VECTORIZED, lane,
                         ir_store(ctx, map->output, map->indices, map->value), column, start, 1)));
}

void cpu_rule_prefetching_map(Scheduler *scheduler, const Group *group) {
    IrContext *ctx = scheduler->ctx;
    const Stage *map = &group->stage;
    int64_t width = LINES_IN_STEP * CACHE_LINE / dtype_bytes(map->output->dtype),
            extent = ir_int_or(axes_last(map->spatial)->extent, 0);
    const IrAxis *step = axis_fixed(scheduler->arith, "step", extent / width);
    const IrNode *row =
        rule_loop(scheduler, IR_LOOP_SERIAL, step,
                  part_of_row(scheduler, group, ir_mul_int(ctx, axis_var(step), width), width));
    /* The rest is whole vectors, of which the first may overlap what is done. */
    int64_t rest =
        int_round_up(extent % width, target_lanes(scheduler->target, map->output->dtype));
    if (rest)
        row = ir_sequence(
            ctx,
            IR_LIST(ctx, row, part_of_row(scheduler, group, ir_int64(ctx, extent - rest), rest)));
    rule_emit(scheduler, rule_nest(scheduler, IR_LOOP_SERIAL,
                                   ir_list_slice(map->spatial, 0, map->spatial.count - 1), row));
}
