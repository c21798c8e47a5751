/* Winograd's convolution as three launches: the input's transform, a batch of matrix products, and
 * the output's transform with the epilogue. A thread transforms one tile of one channel, in its
 * registers. The two extra launches repay themselves only on a large convolution. */
#include "passes/autoschedule/winograd.h"

#include "passes/autoschedule/gpu/rules.h"

static bool choose_algorithm(Winograd *winograd) {
    Scheduler *scheduler = winograd->scheduler;
    double channels = (double)ir_int_or(winograd->channel->extent, 0),
           filters = (double)ir_int_or(winograd->filter->extent, 0);
    double best = gpu_tile_cycles(scheduler, 1, stage_estimate(winograd->contraction.rows), filters,
                                  WINDOW * WINDOW * channels);
    int64_t results = 0;
    for (int i = 0; i < WINOGRAD_ALGORITHMS; i++) {
        const Algorithm *algorithm = &winograd_algorithms[i];
        double tiles = stage_estimate(winograd_tile_axes(winograd, algorithm)),
               points = algorithm->points * algorithm->points;
        double bytes = 4 * points * (1.5 * tiles * (channels + filters) + channels * filters);
        double cycles = gpu_tile_cycles(scheduler, points, tiles, filters, channels) +
                        2 * GPU_LAUNCH_CYCLES + bytes / GPU_MEMORY_RATE / gpu_processors(scheduler);
        if (cycles < best) {
            best = cycles;
            results = algorithm->results;
        }
    }
    results = rule_choose(scheduler, &winograd->stage, "choose_algorithm.winograd", results,
                          CANDIDATES(0, 2, 4));
    for (int i = 0; i < WINOGRAD_ALGORITHMS; i++)
        if (winograd_algorithms[i].results == results)
            winograd->algorithm = &winograd_algorithms[i];
    return winograd->algorithm != NULL;
}

static const IrBuffer *add_points(Winograd *winograd, const char *name, const IrAxis *channel) {
    Scheduler *scheduler = winograd->scheduler;
    IrContext *ctx = scheduler->ctx;
    const IrNode *points = ir_int64(ctx, winograd->algorithm->points);
    const IrBuffer *buffer = ir_buffer(
        ctx, name, DTYPE_FLOAT32,
        IR_LIST(ctx, points, points, rule_count(scheduler, winograd->tile_axes), channel->extent),
        NULL);
    ir_push(ctx, &scheduler->section->buffers, &buffer->node);
    return buffer;
}

static void launch_transform(Winograd *winograd, WinogradSide side) {
    Scheduler *scheduler = winograd->scheduler;
    IrContext *ctx = scheduler->ctx;
    const Point *point = &side.point;
    const IrBuffer *halfway =
        rule_buffer(scheduler, "halfway", DTYPE_FLOAT32,
                    (int64_t[]){ir_int_or(point->down->extent, 0), winograd->algorithm->points, 0});
    IrList index = IR_LIST(ctx, axis_var(point->down), axis_var(point->across));
    const IrNode *down =
        winograd_transform(winograd, side.is_input,
                           (Pass){axis_var(point->down), point->result, side.source,
                                  ir_store(ctx, halfway, index, point->result)});
    const IrNode *across = winograd_transform(
        winograd, side.is_input,
        (Pass){axis_var(point->across), point->result, ir_load(ctx, halfway, index), side.store});
    IrList passes = IR_LIST(ctx, rule_loop(scheduler, IR_LOOP_UNROLLED, point->across, down),
                            rule_loop(scheduler, IR_LOOP_UNROLLED, point->down,
                                      ir_if(ctx, side.has_row, across, NULL)));
    const IrNode *body = ir_allocate(ctx, halfway, ir_sequence(ctx, passes));
    gpu_emit_each(scheduler, IR_LIST(ctx, &point->tile->node, &point->channel->node),
                  rule_at(scheduler, body, winograd->tile_axes, axis_var(point->tile)));
}

bool gpu_rule_winograd(Scheduler *scheduler, const Stage *stage) {
    IrContext *ctx = scheduler->ctx;
    Winograd winograd = {.scheduler = scheduler, .stage = *stage};
    Contraction contraction;
    if (scheduler->strict_float || !contraction_match(ctx, stage, &contraction))
        return false;
    /* The filters are the columns, even of an output that has them before its pixels. */
    if (contraction.rows.count == 1)
        winograd.stage.spatial = stage_move_last(
            ctx, stage->spatial, ir_list_find(stage->spatial, contraction.rows.items[0]));
    /* Tensor cores do the direct sum faster. */
    if (!winograd_match(&winograd) || ir_as_cast(winograd.contraction.left) ||
        !choose_algorithm(&winograd))
        return false;
    winograd.tile_axes = winograd_tile_axes(&winograd, winograd.algorithm);
    winograd.spread = add_points(&winograd, "spread", winograd.channel);
    winograd.products = add_points(&winograd, "products", winograd.filter);
    launch_transform(&winograd, winograd_input_side(&winograd));
    Stage products = winograd_products(&winograd, &contraction);
    gpu_rule_tile(scheduler, products, contraction);
    launch_transform(&winograd, winograd_output_side(&winograd));
    return true;
}
