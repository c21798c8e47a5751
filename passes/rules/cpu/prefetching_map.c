/* Stages that go through a tensor row by row would wait for memory, compute, and wait again. So the
 * costly one among them fetches the next row of its operands, and this row of the result:
 *     for i: max(x[i]); e = exp(x[i]), fetching x[i + 1] and out[i]; sum(e); out[i] = e / sum */
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/rules/rules.h"
#include "support/cache_line.h"

enum { COSTLY = 10, LINES_IN_STEP = 4 };

/* Whether `load` runs along a row of a tensor that the cache is unlikely to hold. */
static bool is_far_row(Scheduler *scheduler, const IrLoad *load, const IrAxis *row,
                       const IrAxis *column) {
    IrContext *ctx = scheduler->ctx;
    return size_estimate(ctx, load->buffer->shape) * dtype_bytes(load->buffer->dtype) >
               0.25 * scheduler->target->level2_bytes &&
           ir_is_pure(ir_buffer_offset(ctx, load->buffer, load->indices)) &&
           ir_contains(ctx, &load->node, axis_var(row)) &&
           ir_is_int(rule_stride(scheduler, load, column), 1);
}

/* The elements to fetch, in terms of the axis of `map`. */
static IrList find_fetches(Scheduler *scheduler, const Stage *map, const Stage *last,
                           const IrAxis *row) {
    IrContext *ctx = scheduler->ctx;
    const IrAxis *column = stage_last(map->spatial), *stored = stage_last(last->spatial);
    const IrNode *next =
        ir_min(ctx, ir_add_int(ctx, axis_var(row), 1), ir_add_int(ctx, row->extent, -1));
    IrVector fetches = {0};
    IR_EACH (IrLoad, load, stage_loads(ctx, map, NULL))
        if (is_far_row(scheduler, load, row, column))
            ir_push(ctx, &fetches,
                    rule_fetch(ctx, ir_substitute(ctx, &load->node, axis_var(row), next)));
    const IrNode *result = ir_load(ctx, last->output, last->indices);
    if (last->spatial.count == 1 && stored->extent == column->extent &&
        is_far_row(scheduler, ir_as_load(result), row, stored))
        ir_push(ctx, &fetches,
                rule_fetch(ctx, ir_substitute(ctx, result, axis_var(stored), axis_var(column))));
    return ir_finish(fetches);
}

/* `statement` with `column` at start + step * i, for each i of `loop`. */
static const IrNode *stepping(Scheduler *scheduler, IrLoopKind kind, const IrAxis *loop,
                              const IrNode *statement, const IrAxis *column, const IrNode *start,
                              int64_t step) {
    IrContext *ctx = scheduler->ctx;
    const IrNode *position = ir_add(ctx, start, ir_mul_int(ctx, axis_var(loop), step));
    return rule_loop(scheduler, kind, loop,
                     ir_substitute(ctx, statement, axis_var(column), position));
}

bool rule_look_ahead(Scheduler *scheduler, const Stage *map, const Stage *last, const IrAxis *row) {
    IrContext *ctx = scheduler->ctx;
    if (!row || map == last || map->init || map->spatial.count != 1 ||
        rule_cost(ctx, map->value) < COSTLY || rule_guards(ctx, map->value).count)
        return false;
    const IrAxis *column = stage_last(map->spatial);
    int64_t line = CACHE_LINE / dtype_bytes(map->output->dtype), width = LINES_IN_STEP * line,
            extent = ir_int_or(column->extent, 0);
    IrList fetches = find_fetches(scheduler, map, last, row);
    if (!fetches.count || extent < 2 * width ||
        extent / line * CACHE_LINE > scheduler->target->level2_bytes / 8 ||
        !rule_choose_flag(scheduler, map, "choose_algorithm.look_ahead", true))
        return false;
    const IrAxis *step = rule_fixed_axis(scheduler, "step", extent / width);
    const IrNode *start = ir_mul_int(ctx, axis_var(step), width),
                 *store = ir_store(ctx, map->output, map->indices, map->value);
    IrList parts = IR_LIST(
        ctx,
        stepping(scheduler, IR_LOOP_UNROLLED, rule_fixed_axis(scheduler, "line", LINES_IN_STEP),
                 ir_sequence(ctx, fetches), column, start, line),
        stepping(scheduler, IR_LOOP_VECTORIZED, rule_fixed_axis(scheduler, "lane", width), store,
                 column, start, 1));
    rule_emit(scheduler, rule_loop(scheduler, IR_LOOP_SERIAL, step, ir_sequence(ctx, parts)));
    /* The rest is whole vectors, of which the first may overlap what is done. */
    int64_t rest =
        int_round_up(extent % width, target_lanes(scheduler->target, map->output->dtype));
    if (rest)
        rule_emit(scheduler,
                  stepping(scheduler, IR_LOOP_VECTORIZED, rule_fixed_axis(scheduler, "lane", rest),
                           store, column, ir_int64(ctx, extent - rest), 1));
    return true;
}
