/* What the tiler fetches into the cache ahead of its use, while the multipliers are busy. */
#include "ir/traversal/walk.h"
#include "passes/rules/cpu/tiler.h"
#include "support/cache_line.h"

/* While the tiles of a block use one panel, each fetches its share of the next. No fetch may leave
 * the buffer: one of an unmapped page walks the page tables every time. */
const IrNode *tiler_fetch_panel(const Tiler *tiler, int64_t steps) {
    Scheduler *scheduler = tiler->scheduler;
    IrContext *ctx = scheduler->ctx;
    IrList reduce = tiler->stage.reduce,
           panels = ir_list_append(ctx, tiler->contraction.batch, &tiler->panel->node);
    double bytes = size_estimate(ctx, tiler->packed->shape) * dtype_bytes(tiler->packed->dtype);
    int64_t depth = ir_int_or(rule_count(scheduler, reduce), 0),
            share = ceil_div(tiler->width, tiler->block_tiles);
    if (!tiler->panel_index.count || tiler->block_tiles == 1 || !depth ||
        !rule_choose_flag(scheduler, &tiler->stage, "tile_contraction.prefetch",
                          bytes > 0.5 * scheduler->target->level2_bytes))
        return ir_nothing(ctx);
    const IrNode *next = ir_floor_mod(ctx, ir_add_int(ctx, rule_position(scheduler, panels), 1),
                                      rule_count(scheduler, panels));
    const IrNode *start =
        ir_binary_int(ctx, IR_MIN, ir_mul_int(ctx, axis_var(tiler->tile), depth * share),
                      depth * (tiler->width - share));
    const IrNode *offset =
        ir_add(ctx, ir_add(ctx, ir_mul_int(ctx, next, depth * tiler->width), start),
               ir_mul_int(ctx, rule_position(scheduler, reduce), share));
    IrVector index = {0}, fetches = {0};
    while (index.count < tiler->packed->shape.count - 1)
        ir_push(ctx, &index, ir_int64(ctx, 0));
    for (int64_t done = 0; done < steps * share;
         done += CACHE_LINE / dtype_bytes(tiler->packed->dtype)) {
        const IrNode *element =
            ir_load(ctx, tiler->packed,
                    ir_list_append(ctx, ir_finish(index), ir_add_int(ctx, offset, done)));
        ir_push(ctx, &fetches, rule_fetch(ctx, element));
    }
    return ir_sequence(ctx, ir_finish(fetches));
}

/* Fetches the lines of large tensors that the tile's epilogue will write or read. The rows of a
 * tile are too short, and too far apart, for the CPU to foresee them. */
const IrNode *tiler_fetch_results(const Tiler *tiler, const IrNode *row) {
    Scheduler *scheduler = tiler->scheduler;
    IrContext *ctx = scheduler->ctx;
    const Stage *stage = &tiler->stage;
    const Contraction *contraction = &tiler->contraction;
    int size = dtype_bytes(stage->output->dtype);
    if (!contraction->rows.count ||
        !rule_choose_flag(scheduler, stage, "tile_contraction.prefetch_results",
                          size_estimate(ctx, stage->output->shape) * size >
                              0.25 * scheduler->target->level2_bytes))
        return ir_nothing(ctx);
    IrVector fetches = {0};
    IR_EACH (IrLoad, load,
             ir_list_append(ctx, ir_collect(ctx, stage->finish, IR_LOAD),
                            ir_load(ctx, stage->output, stage->indices)))
        if (ir_is_int(rule_stride(scheduler, load, stage_last(contraction->columns)), 1) &&
            ir_contains(ctx, &load->node, axis_var(stage_last(contraction->rows))) &&
            ir_is_pure(ir_buffer_offset(ctx, load->buffer, load->indices)))
            ir_push(ctx, &fetches, rule_fetch(ctx, &load->node));
    const IrAxis *line =
        rule_fixed_axis(scheduler, "line", ceil_div(tiler->width * size, CACHE_LINE));
    const IrNode *column = ir_min(
        ctx,
        ir_add(ctx, tiler_panel_start(tiler), ir_mul_int(ctx, axis_var(line), CACHE_LINE / size)),
        ir_add_int(ctx, tiler->column_count, -1));
    const IrNode *body =
        rule_at(scheduler, ir_sequence(ctx, ir_finish(fetches)), contraction->rows, row);
    body = rule_at(scheduler, body, contraction->columns, column);
    return rule_loop(scheduler, IR_LOOP_SERIAL, tiler->row,
                     rule_loop(scheduler, IR_LOOP_UNROLLED, line, body));
}

/* The totals that the next tile resumes from. */
const IrNode *tiler_fetch_partial(const Tiler *tiler) {
    Scheduler *scheduler = tiler->scheduler;
    IrContext *ctx = scheduler->ctx;
    int64_t step = CACHE_LINE / dtype_bytes(tiler->partial->dtype);
    const IrAxis *line =
        rule_fixed_axis(scheduler, "line", int_ceil_div(tiler->height * tiler->width, step));
    const IrNode *next = ir_min(ctx, ir_add_int(ctx, tiler->tile_number, 1),
                                ir_add_int(ctx, tiler->partial->shape.items[2], -1));
    IrList place =
        IR_LIST(ctx, rule_position(scheduler, tiler_batch(tiler)), axis_var(tiler->panel), next,
                line->min, ir_mul_int(ctx, axis_var(line), step));
    return rule_loop(scheduler, IR_LOOP_SERIAL, line,
                     rule_fetch(ctx, ir_load(ctx, tiler->partial, place)));
}
