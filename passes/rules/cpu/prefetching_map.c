/* A map over one row that prefetches a few cache lines at each step. See passes/plan/prefetching.c.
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

void cpu_rule_prefetching_map(Scheduler *scheduler, const Group *group) {
    IrContext *ctx = scheduler->ctx;
    const Stage *map = &group->stage;
    const IrAxis *column = axes_last(map->spatial);
    int64_t line = CACHE_LINE / dtype_bytes(map->output->dtype), width = LINES_IN_STEP * line,
            extent = ir_int_or(column->extent, 0);
    IrVector fetches = {0};
    IR_EACH (IrNode, load, group->prefetches)
        ir_push(ctx, &fetches, rule_prefetch(ctx, load));
    const IrAxis *step = axis_fixed(scheduler->arith, "step", extent / width);
    const IrNode *start = ir_mul_int(ctx, axis_var(step), width),
                 *store = ir_store(ctx, map->output, map->indices, map->value);
    IrList parts = IR_LIST(
        ctx,
        stepping(scheduler, IR_LOOP_UNROLLED, axis_fixed(scheduler->arith, "line", LINES_IN_STEP),
                 ir_sequence(ctx, ir_finish(fetches)), column, start, line),
        stepping(scheduler, IR_LOOP_VECTORIZED, axis_fixed(scheduler->arith, "lane", width), store,
                 column, start, 1));
    rule_emit(scheduler, rule_loop(scheduler, IR_LOOP_SERIAL, step, ir_sequence(ctx, parts)));
    /* The rest is whole vectors, of which the first may overlap what is done. */
    int64_t rest =
        int_round_up(extent % width, target_lanes(scheduler->target, map->output->dtype));
    if (rest)
        rule_emit(scheduler, stepping(scheduler, IR_LOOP_VECTORIZED,
                                      axis_fixed(scheduler->arith, "lane", rest), store, column,
                                      ir_int64(ctx, extent - rest), 1));
}
