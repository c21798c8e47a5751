/* Decides, when the program runs, which tiles Winograd's algorithm may compute. It mixes all the
 * pixels of a tile, so its error is relative to the largest of them, even for a result whose window
 * does not reach that pixel. A tile is computed directly if one of its windows is far smaller than
 * the rest, or if a transform could meet or make an infinity. */
#include "passes/rules/algorithms/winograd.h"

#include "ir/traversal/rewrite.h"
#include "passes/rules/algorithms/peaks.h"

/* A tile's peak may be this many times that of a window, whose error is then as much larger. */
enum { LARGEST_SPREAD = 16 };
/* With pixels and weights below this, no step of the algorithm overflows. */
#define LARGEST_VALUE 0x1p45

/* These stages are too plain to be worth tuning, so a schedule file does not see them. */
static const IrBuffer *emit_peaks(Scheduler scheduler, Stage stage) {
    scheduler.choices = NULL;
    return ir_as_load(rule_add_stage(&scheduler, stage))->buffer;
}

/* The contraction's rows, with each side as long as its tiles' windows reach. */
static IrList pixel_axes(const Winograd *winograd) {
    Scheduler *scheduler = winograd->scheduler;
    IrContext *ctx = scheduler->ctx;
    IrList rows = winograd->convolution.contraction.rows, pixels = rows;
    for (int i = 0; i < 2; i++) {
        const WindowSide *side = &winograd->convolution.sides[i];
        if (!side->axis)
            continue;
        int row = ir_list_find(rows, &side->axis->node);
        const IrNode *tiles = ir_as_axis(winograd->tile_axes.items[row])->extent,
                     *extent = ir_add_int(ctx, ir_mul_int(ctx, tiles, winograd->sides[i].results),
                                          (side->window - 1) * side->dilation);
        pixels =
            ir_list_with(ctx, pixels, row, &axis_create(scheduler->arith, "pixel", extent)->node);
    }
    return pixels;
}

void winograd_measure(Winograd *winograd) {
    Scheduler *scheduler = winograd->scheduler;
    IrContext *ctx = scheduler->ctx;
    const Convolution *convolution = &winograd->convolution;
    IrList pixels = pixel_axes(winograd), groups = convolution->contraction.batch;
    Stage image = peak_stage(ctx, "peaks", winograd_pixel(winograd, ir_axis_vars(ctx, pixels)),
                             ir_list_concat(ctx, groups, pixels),
                             ir_list_append(ctx, convolution->others, &convolution->channel->node));
    winograd->pixel_peaks = emit_peaks(*scheduler, image);
    Stage weights =
        peak_stage(ctx, "weight_peak", convolution->contraction.right, IR_EMPTY,
                   ir_list_concat(ctx, ir_list_append(ctx, groups, &convolution->filter->node),
                                  winograd->stage.reduce));
    winograd->weight_peak = emit_peaks(rule_ahead(scheduler), weights);
}

/* The largest of `element` over a side's window, which starts at the value of `axis`. */
static const IrNode *over_window(const Winograd *winograd, int side, const IrNode *element,
                                 const IrAxis *axis) {
    IrContext *ctx = winograd->scheduler->ctx;
    const IrNode *peak = element;
    for (int i = 1; i < winograd->convolution.sides[side].window; i++)
        peak =
            ir_max(ctx, peak,
                   ir_substitute(ctx, element, axis_var(axis), ir_add_int(ctx, axis_var(axis), i)));
    return peak;
}

/* The largest or the smallest element of a short buffer. */
static const IrNode *fold(IrContext *ctx, IrOperator op, const IrBuffer *buffer) {
    const IrNode *result = NULL;
    for (int64_t i = 0; i < ir_int_or(buffer->shape.items[0], 0); i++) {
        const IrNode *element = ir_load(ctx, buffer, IR_LIST(ctx, ir_int64(ctx, i)));
        result = result ? ir_binary(ctx, op, result, element) : element;
    }
    return result;
}

/* Finds, in each column of the tile's results, the `largest` and the `smallest` peak of a window.
 */
static const IrNode *find_extremes(const Winograd *winograd, const IrBuffer *largest,
                                   const IrBuffer *smallest) {
    Scheduler *scheduler = winograd->scheduler;
    IrContext *ctx = scheduler->ctx;
    const IrAxis *down = axis_fixed(scheduler->arith, "down", winograd->sides[0].results),
                 *across = axis_fixed(scheduler->arith, "across", winograd->sides[1].results);
    IrList position = winograd_position(winograd, axis_var(down), axis_var(across)),
           column = IR_LIST(ctx, axis_var(across));
    IrList group = ir_axis_vars(ctx, winograd->convolution.contraction.batch);
    const IrNode *pixel = ir_load(ctx, winograd->pixel_peaks, ir_list_concat(ctx, group, position));
    const IrVar *window = ir_scalar_var(ctx, "window", DTYPE_INT32);
    const IrNode *none = ir_highest(ctx, DTYPE_INT32);
    const IrNode *if_stored =
        ir_select(ctx, winograd_has_result(winograd, position), &window->node, none);
    IrList start = IR_LIST(ctx, ir_store(ctx, largest, column, ir_int(ctx, DTYPE_INT32, 0)),
                           ir_store(ctx, smallest, column, none));
    IrList update = IR_LIST(
        ctx,
        ir_store(ctx, largest, column, ir_max(ctx, ir_load(ctx, largest, column), &window->node)),
        ir_store(ctx, smallest, column, ir_min(ctx, ir_load(ctx, smallest, column), if_stored)));
    const IrNode *step =
        ir_let(ctx, window, over_window(winograd, 0, over_window(winograd, 1, pixel, across), down),
               ir_sequence(ctx, update));
    /* With a dilation, vectors would be gathered. */
    IrLoopKind kind = scheduler->target->gpu || winograd->convolution.sides[1].dilation > 1
                          ? IR_LOOP_UNROLLED
                          : IR_LOOP_VECTORIZED;
    return ir_sequence(ctx,
                       IR_LIST(ctx, rule_loop(scheduler, kind, across, ir_sequence(ctx, start)),
                               rule_loop(scheduler, IR_LOOP_UNROLLED, down,
                                         rule_loop(scheduler, kind, across, step))));
}

const IrNode *winograd_guard(const Winograd *winograd, const IrNode *transform,
                             const IrNode *direct) {
    Scheduler *scheduler = winograd->scheduler;
    IrContext *ctx = scheduler->ctx;
    const int64_t shape[] = {winograd->sides[1].results, 0};
    const IrBuffer *largest = rule_buffer(scheduler, "largest", DTYPE_INT32, shape),
                   *smallest = rule_buffer(scheduler, "smallest", DTYPE_INT32, shape);
    const IrNode *tile = fold(ctx, IR_MAX, largest),
                 *overall = ir_max(ctx, tile, ir_load(ctx, winograd->weight_peak, IR_EMPTY));
    const IrNode *allowed = ir_mul(ctx, peak_as_float(ctx, fold(ctx, IR_MIN, smallest)),
                                   ir_float(ctx, DTYPE_FLOAT32, LARGEST_SPREAD));
    const IrNode *is_accurate = ir_and(ctx, ir_le(ctx, peak_as_float(ctx, tile), allowed),
                                       peak_is_below(ctx, overall, LARGEST_VALUE));
    IrList steps = IR_LIST(ctx, find_extremes(winograd, largest, smallest),
                           ir_if(ctx, is_accurate, transform, direct));
    return ir_close_body(ctx, (IrKernelBody){IR_LIST(ctx, &largest->node, &smallest->node), steps});
}
