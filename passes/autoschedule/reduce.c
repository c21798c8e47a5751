/* Schedules a reduction that is not a packed contraction. Vectors run along whichever axis its
 * largest operand is contiguous in:
 *   a reduce axis   for norms, softmax and dot products: partial sums, added up at the end
 *   the last axis   for pooling, depthwise convolution and column sums: a small tile of results */
#include <math.h>

#include "ir/attribute.h"
#include "ir/rewrite.h"
#include "ir/walk.h"
#include "passes/autoschedule/rules.h"

/* Enough independent sums to hide the latency of an addition. */
enum {
    TILE_VECTORS = 8,
    MOST_VECTORS = 16,
    UNROLLED_WINDOW = 7,
    MASKED_WINDOW = 9,
    FEWEST_COLUMNS = 4
};
enum { PIECE = 16384, FEW_RESULTS = 4 };
enum { SWEPT_ROWS = 4, SWEEP_UNIT = 64, LONGEST_SWEEP = 2048 };

/* The load that moves with most of the stage's steps, and of several the largest. */
static const IrLoad *main_operand(IrContext *ctx, const Stage *stage) {
    IrVector busiest = {0};
    double most = 0;
    IR_EACH (IrNode, load, ir_collect(ctx, stage->value, IR_LOAD)) {
        double steps = 1;
        IR_EACH (IrAxis, axis, ir_list_concat(ctx, stage->spatial, stage->reduce))
            if (ir_contains(ctx, load, axis_var(axis)))
                steps *= stage_estimate(IR_LIST(ctx, axis->extent));
        if (steps > most)
            busiest = (IrVector){0};
        most = fmax(most, steps);
        if (steps == most)
            ir_push(ctx, &busiest, load);
    }
    return rule_largest_load(ctx, ir_array(ctx, ir_finish(busiest)));
}

static void reduce_along(Scheduler *scheduler, const Stage *stage, bool in_vectors, double work) {
    IrContext *ctx = scheduler->ctx;
    const IrBuffer *buffer =
        rule_buffer(scheduler, "total", ir_dtype(stage->total), (int64_t[]){1, 0});
    IrList index = IR_LIST(ctx, ir_int64(ctx, 0));
    const IrNode *total = ir_load(ctx, buffer, index);
    const IrAxis *inner = stage_last(stage->reduce);
    IrFor loop = {.min = inner->min,
                  .extent = inner->extent,
                  .var = inner->var,
                  .body = ir_store(ctx, buffer, index,
                                   ir_combine(ctx, stage->reduction, total, stage->value))};
    if (in_vectors)
        loop.attributes = IR_LIST(ctx, ir_entry(ctx, IR_KEY_VECTOR_REDUCTION, ir_bool(ctx, true)));
    const IrNode *update = rule_nest(scheduler, IR_LOOP_SERIAL,
                                     ir_list_slice(stage->reduce, 0, stage->reduce.count - 1),
                                     ir_new_for(ctx, ctx->span, loop));
    const IrNode *body = ir_sequence(ctx, IR_LIST(ctx, ir_store(ctx, buffer, index, stage->init),
                                                  update, rule_finish(scheduler, stage, total)));
    rule_emit(scheduler, rule_task_nest(scheduler, stage, stage->spatial, work,
                                        ir_allocate(ctx, buffer, body)));
}

/* A tile of results: `rows` along the stage's second last axis, by vectors along its last. */
typedef struct {
    Scheduler *scheduler;
    const Stage *stage;
    const IrAxis *row_axis, *column_axis; /* The first may be NULL. */
    int lanes, vectors;
    bool has_masks; /* Its vectors reach into padding. */
} Window;

/* Whether padding, which the stage reads through, depends on `axis`. */
static bool is_padded_along(IrContext *ctx, const Stage *stage, const IrAxis *axis) {
    IR_EACH (IrSelect, select, ir_collect(ctx, stage->value, IR_SELECT))
        if (ir_contains(ctx, select->condition, axis_var(axis)))
            return true;
    return false;
}

/* Runs `update` for a whole small window, with no loop left, so that every mask is a constant. */
static const IrNode *unrolled_window(Scheduler *scheduler, const Stage *stage, IrList tile,
                                     const IrNode *update) {
    IrContext *ctx = scheduler->ctx;
    IrList reduce = stage->reduce;
    IrList axes = ir_list_concat(ctx, ir_list_slice(reduce, 0, reduce.count - 1), tile);
    return rule_nest(scheduler, IR_LOOP_UNROLLED, ir_list_append(ctx, axes, ir_list_last(reduce)),
                     update);
}

/* The same with only the last reduce axis unrolled. */
static const IrNode *looped_window(Scheduler *scheduler, const Stage *stage, IrList tile,
                                   const IrAxis *lane, const IrNode *update) {
    IrContext *ctx = scheduler->ctx;
    const IrAxis *inner = stage_last(stage->reduce);
    bool is_short = ir_int_or(inner->extent, INT32_MAX) <= UNROLLED_WINDOW;
    update = rule_loop(scheduler, is_short ? IR_LOOP_UNROLLED : IR_LOOP_SERIAL, inner,
                       rule_nest(scheduler, IR_LOOP_UNROLLED, tile, update));
    update = rule_unswitch(ctx, update, rule_guards(ctx, stage->value),
                           ir_list_concat(ctx, tile, IR_LIST(ctx, &lane->node, &inner->node)));
    return rule_nest(scheduler, IR_LOOP_SERIAL,
                     ir_list_slice(stage->reduce, 0, stage->reduce.count - 1), update);
}

/* `term`, or zero where it does not exist. A product stays one, so that it can be fused. */
static const IrNode *or_zero(IrContext *ctx, const IrNode *exists, const IrNode *term,
                             const IrAxis *lane) {
    const IrBinary *product = ir_as_operation(term, IR_MUL);
    if (product)
        return ir_mul(ctx, or_zero(ctx, exists, product->left, lane),
                      or_zero(ctx, exists, product->right, lane));
    return ir_contains(ctx, term, axis_var(lane))
               ? ir_if_then_else(ctx, exists, term, ir_int(ctx, ir_dtype(term), 0))
               : term;
}

/* The narrowest vector that holds `width` columns. */
static int vector_lanes(const Window *window, const IrNode *width) {
    int lanes = window->lanes;
    while (lanes > 1 && ir_int_or(width, lanes) <= lanes / 2)
        lanes /= 2;
    return lanes;
}

/* One tile, of `rows` from `first_row`, whose `width` columns start at `first_column`. */
static const IrNode *window_tile(const Window *window, const IrNode *first_row, int64_t rows,
                                 const IrNode *first_column, const IrNode *width) {
    Scheduler *scheduler = window->scheduler;
    IrContext *ctx = scheduler->ctx;
    Stage stage = *window->stage;
    const IrAxis *row = rule_fixed_axis(scheduler, "row", rows),
                 *lane = rule_fixed_axis(scheduler, "lane", vector_lanes(window, width));
    const IrAxis *vector = rule_fixed_axis(scheduler, "vector", window->vectors);
    const IrNode *column =
        ir_add(ctx, ir_mul_int(ctx, axis_var(vector), window->lanes), axis_var(lane));
    stage_substitute(ctx, &stage, IR_LIST(ctx, axis_var(window->column_axis)),
                     IR_LIST(ctx, ir_add(ctx, first_column, column)));
    if (window->row_axis)
        stage_substitute(ctx, &stage, IR_LIST(ctx, axis_var(window->row_axis)),
                         IR_LIST(ctx, ir_add(ctx, first_row, axis_var(row))));
    const IrBuffer *totals =
        rule_buffer(scheduler, "totals", ir_dtype(stage.total),
                    (int64_t[]){rows, (int64_t)window->vectors * window->lanes, 0});
    IrList index = IR_LIST(ctx, axis_var(row), column),
           tile = IR_LIST(ctx, &row->node, &vector->node);
    const IrNode *total = ir_load(ctx, totals, index);
    /* The lanes past the edge compute on zeros, since a mask would keep the totals in memory. */
    const IrNode *exists = arith_simplify(scheduler->arith, ir_lt(ctx, axis_var(lane), width));
    const IrNode *parts[] = {
        ir_store(ctx, totals, index, or_zero(ctx, exists, stage.init, lane)),
        ir_store(ctx, totals, index,
                 ir_combine(ctx, stage.reduction, total, or_zero(ctx, exists, stage.value, lane))),
        ir_if(ctx, exists, rule_finish(scheduler, &stage, total), NULL)};
    for (int i = 0; i < COUNT_OF(parts); i++) {
        parts[i] = rule_loop(scheduler, IR_LOOP_VECTORIZED, lane, parts[i]);
        parts[i] = i != 1              ? rule_nest(scheduler, IR_LOOP_UNROLLED, tile, parts[i])
                   : window->has_masks ? unrolled_window(scheduler, &stage, tile, parts[i])
                                       : looped_window(scheduler, &stage, tile, lane, parts[i]);
    }
    return ir_allocate(ctx, totals, ir_sequence(ctx, (IrList){parts, COUNT_OF(parts)}));
}

/* The tile of some rows at the column step `step`. */
static const IrNode *window_step(const Window *window, const IrNode *first_row, int64_t rows,
                                 const IrNode *step) {
    IrContext *ctx = window->scheduler->ctx;
    int64_t width = (int64_t)window->vectors * window->lanes,
            extent = ir_int_or(window->column_axis->extent, 0);
    if (extent >= width)
        return window_tile(window, first_row, rows, rule_step_start(ctx, step, width, extent),
                           ir_int64(ctx, window->lanes));
    const IrNode *start = ir_mul_int(ctx, step, width);
    return window_tile(
        window, first_row, rows, start,
        ir_binary_int(ctx, IR_MIN, ir_sub(ctx, window->column_axis->extent, start), width));
}

/* All the tiles of some rows. Only the first and the last need masks, so they stand apart. */
static const IrNode *window_band(const Window *window, const IrNode *first_row, int64_t rows,
                                 const IrAxis *step) {
    Scheduler *scheduler = window->scheduler;
    IrContext *ctx = scheduler->ctx;
    int64_t last = ir_int_or(step->extent, 0) - 1;
    if (!window->has_masks || last < 1)
        return rule_loop(scheduler, IR_LOOP_SERIAL, step,
                         window_step(window, first_row, rows, axis_var(step)));
    const IrNode *middle = ir_nothing(ctx);
    if (last > 1) {
        const IrAxis *inner = rule_fixed_axis(scheduler, "step", last - 1);
        middle =
            rule_loop(scheduler, IR_LOOP_SERIAL, inner,
                      window_step(window, first_row, rows, ir_add_int(ctx, axis_var(inner), 1)));
    }
    return ir_sequence(ctx, IR_LIST(ctx, window_step(window, first_row, rows, step->min), middle,
                                    window_step(window, first_row, rows, ir_int64(ctx, last))));
}

/* The first and last tiles stand apart, so that the simplifier settles the padding of all of them.
 */
static const IrNode *window_row(const Window *window, const IrAxis *step, int64_t most_rows) {
    Scheduler *scheduler = window->scheduler;
    IrContext *ctx = scheduler->ctx;
    int64_t extent = ir_int_or(window->row_axis->extent, 0), count = ceil_div(extent, most_rows),
            rows = ceil_div(extent, count);
    bool peels = count > 1 && ir_contains_kind(ctx, window->stage->value, IR_SELECT);
    int64_t first = peels, end = peels || extent % rows ? count - 1 : count;
    IrVector parts = {0};
    if (first)
        ir_push(ctx, &parts, window_band(window, ir_int64(ctx, 0), rows, step));
    if (first < end) {
        const IrAxis *tile = rule_fixed_axis(scheduler, "tile", end - first);
        const IrNode *start = ir_mul_int(ctx, ir_add_int(ctx, axis_var(tile), first), rows);
        ir_push(ctx, &parts,
                rule_loop(scheduler, IR_LOOP_SERIAL, tile, window_band(window, start, rows, step)));
    }
    if (end < count)
        ir_push(ctx, &parts,
                window_band(window, ir_int64(ctx, end * rows), extent - end * rows, step));
    return ir_sequence(ctx, ir_finish(parts));
}

/* Copies, ahead of time, each weight that is a plain factor and does not run along the last axis.
 */
static void turn_weights(Scheduler *scheduler, Stage *stage) {
    IrContext *ctx = scheduler->ctx;
    const IrBinary *product = ir_as_operation(stage->value, IR_MUL);
    IR_EACH (IrNode, factor, product ? IR_LIST(ctx, product->left, product->right) : IR_EMPTY) {
        const IrLoad *load = ir_as_load(ir_as_cast(factor) ? ir_as_cast(factor)->value : factor);
        const IrNode *stride =
            load ? rule_stride(scheduler, load, stage_last(stage->spatial)) : NULL;
        if (load && !ir_is_int(stride, 0) && !ir_is_int(stride, 1) &&
            rule_reads_only_weights(scheduler, factor))
            rule_copy_ahead(scheduler, stage, &load->node,
                            ir_list_concat(ctx, stage->reduce, stage->spatial));
    }
}

/* Makes the reduce axis that slides along the tile's rows the last. Once that is unrolled,
 * neighbouring rows share most of their loads. */
static void slide_along(Scheduler *scheduler, Stage *stage, const IrAxis *row) {
    IrContext *ctx = scheduler->ctx;
    const IrLoad *operand = main_operand(ctx, stage);
    IR_EACH (IrNode, index, operand && !scheduler->strict_float ? operand->indices : IR_EMPTY)
        for (int i = 0; i < stage->reduce.count; i++)
            if (ir_contains(ctx, index, axis_var(row)) &&
                ir_contains(ctx, index, axis_var(ir_as_axis(stage->reduce.items[i])))) {
                stage->reduce = stage_move_last(ctx, stage->reduce, i);
                return;
            }
}

static bool has_masks(IrContext *ctx, const Stage *stage) {
    const IrAxis *column = stage_last(stage->spatial);
    IR_EACH (IrAxis, axis, stage->reduce)
        if (!ir_as_int(axis->extent))
            return false;
    return stage_estimate(stage->reduce) <= MASKED_WINDOW && ir_as_int(column->extent) &&
           is_padded_along(ctx, stage, column);
}

static void reduce_across(Scheduler *scheduler, Stage *stage) {
    IrContext *ctx = scheduler->ctx;
    turn_weights(scheduler, stage);
    Window window = {scheduler,
                     stage,
                     NULL,
                     stage_last(stage->spatial),
                     target_lanes(scheduler->target, ir_dtype(stage->total)),
                     1,
                     has_masks(ctx, stage)};
    IrList outer = ir_list_slice(stage->spatial, 0, stage->spatial.count - 1);
    int64_t columns = ir_int_or(window.column_axis->extent, 0);
    double work = rule_work(ctx, stage);
    /* A tile takes rows unless they are all that threads could share. */
    int64_t rows = 1;
    if (outer.count && ir_int_or(stage_last(outer)->extent, 0) > 0)
        rows = rule_choose(scheduler, stage, "reduce_across.rows",
                           outer.count > rule_is_worth_threads(scheduler, work) ? TILE_VECTORS : 1,
                           candidates_spread(ctx, 1, MOST_VECTORS));
    if (rows > 1) {
        window.row_axis = stage_last(outer);
        outer.count--;
        slide_along(scheduler, stage, window.row_axis);
    }
    /* A tile of several vectors must fit into the columns. */
    int64_t most =
        columns / window.lanes < MOST_VECTORS / rows ? columns / window.lanes : MOST_VECTORS / rows;
    while (rows == 1 && window.vectors < TILE_VECTORS && 2 * (int64_t)window.vectors <= most)
        window.vectors *= 2;
    window.vectors = (int)rule_choose(scheduler, stage, "reduce_across.vectors", window.vectors,
                                      candidates_spread(ctx, 1, most));
    int64_t width = (int64_t)window.vectors * window.lanes;
    const IrAxis *step = rule_axis(
        scheduler, "step", ir_ceil_div(ctx, window.column_axis->extent, ir_int64(ctx, width)));
    const IrNode *body;
    if (window.row_axis)
        body = window_row(&window, step, rows);
    else if (window.has_masks || (columns % width && columns > width))
        /* Tiles that overlap must be written by one thread. */
        body = window_band(&window, NULL, 1, step);
    else {
        body = window_step(&window, NULL, 1, axis_var(step));
        outer = ir_list_append(ctx, outer, &step->node);
    }
    rule_emit(scheduler, rule_task_nest(scheduler, stage, outer, work, body));
}

/* Sums the rows of a matrix that is too large for the cache into totals in memory, a few long rows
 * at a time, since the CPU fetches those ahead far better than the short rows of a tile. */
static void reduce_in_sweeps(Scheduler *scheduler, const Stage *stage) {
    IrContext *ctx = scheduler->ctx;
    const IrAxis *whole = stage_last(stage->spatial), *depth = stage_last(stage->reduce);
    int64_t columns = ir_int_or(whole->extent, 0), threads = rule_threads(scheduler),
            count = ceil_div(ceil_div(columns, LONGEST_SWEEP), threads) * threads,
            size = ceil_div(ceil_div(columns, count), SWEEP_UNIT) * SWEEP_UNIT;
    const IrAxis *band = rule_fixed_axis(scheduler, "band", ceil_div(columns, size));
    const IrNode *start = ir_mul_int(ctx, axis_var(band), size);
    const IrAxis *column =
                     rule_axis(scheduler, "column",
                               ir_binary_int(ctx, IR_MIN, ir_sub(ctx, whole->extent, start), size)),
                 *group = rule_axis(scheduler, "group",
                                    ir_binary_int(ctx, IR_FLOOR_DIV, depth->extent, SWEPT_ROWS)),
                 *rest = rule_axis(scheduler, "rest",
                                   ir_binary_int(ctx, IR_FLOOR_MOD, depth->extent, SWEPT_ROWS));
    const IrBuffer *totals =
        rule_buffer(scheduler, "totals", ir_dtype(stage->total), (int64_t[]){size, 0});
    IrList index = IR_LIST(ctx, axis_var(column));
    const IrNode *total = ir_load(ctx, totals, index), *several = total;
    for (int i = 0; i < SWEPT_ROWS; i++)
        several = ir_combine(
            ctx, stage->reduction, several,
            ir_substitute(ctx, stage->value, axis_var(depth),
                          ir_add_int(ctx, ir_mul_int(ctx, axis_var(group), SWEPT_ROWS), i)));
    const IrNode *one =
        ir_substitute(ctx, stage->value, axis_var(depth),
                      ir_add(ctx, ir_mul_int(ctx, group->extent, SWEPT_ROWS), axis_var(rest)));
    const IrNode *parts[] = {
        ir_store(ctx, totals, index, stage->init), ir_store(ctx, totals, index, several),
        ir_store(ctx, totals, index, ir_combine(ctx, stage->reduction, total, one)),
        rule_finish(scheduler, stage, total)};
    for (int i = 0; i < COUNT_OF(parts); i++)
        parts[i] = rule_loop(
            scheduler, IR_LOOP_VECTORIZED, column,
            ir_substitute(ctx, parts[i], axis_var(whole), ir_add(ctx, start, axis_var(column))));
    parts[1] = rule_loop(scheduler, IR_LOOP_SERIAL, group, parts[1]);
    parts[2] = rule_loop(scheduler, IR_LOOP_SERIAL, rest, parts[2]);
    rule_emit(scheduler,
              rule_task_nest(
                  scheduler, stage, IR_LIST(ctx, &band->node), rule_work(ctx, stage),
                  ir_allocate(ctx, totals, ir_sequence(ctx, (IrList){parts, COUNT_OF(parts)}))));
}

static bool wants_sweeps(Scheduler *scheduler, const Stage *stage) {
    double columns = (double)ir_int_or(stage_last(stage->spatial)->extent, 0);
    return stage->spatial.count == 1 && stage->reduce.count == 1 && columns >= 8 * SWEEP_UNIT &&
           !stage->reduction.keeps_nan &&
           rule_choose_flag(scheduler, stage, "choose_algorithm.sweeps",
                            columns * stage_estimate(stage->reduce) *
                                    dtype_bytes(ir_dtype(stage->total)) >
                                scheduler->target->level2_bytes);
}

bool rule_reduce_absorbs(Scheduler *scheduler, const Stage *stage, const Stage *padding) {
    IrContext *ctx = scheduler->ctx;
    Stage trial = *stage;
    stage_inline(ctx, &trial, padding);
    const IrAxis *column = stage_last(stage->spatial);
    const IrLoad *load = rule_largest_load(ctx, ir_as_select(padding->value)->if_true);
    if (!column || !load)
        return false;
    if (!is_padded_along(ctx, &trial, column)) {
        /* A padding that also transposes must do so first. */
        const IrAxis *last = stage_last(padding->spatial);
        return !last || !ir_contains(ctx, &load->node, axis_var(last)) ||
               rule_runs_along(scheduler, load, last);
    }
    /* Only vectors that are loaded whole, or as every other element, take masks cheaply. */
    IR_EACH (IrLoad, use, stage_loads(ctx, &trial, load->buffer)) {
        const IrNode *stride = rule_stride(scheduler, use, column);
        if (!ir_is_int(stride, 1) && !ir_is_int(stride, 2))
            return false;
    }
    return has_masks(ctx, &trial) && ir_int_or(column->extent, 0) >= FEWEST_COLUMNS;
}

/* Gives threads pieces of a long reduction that has too few results to share, and leaves `stage` to
 * combine those. The pieces do not depend on the number of threads, so neither does the result. */
static void reduce_pieces(Scheduler *scheduler, Stage *stage) {
    IrContext *ctx = scheduler->ctx;
    const IrAxis *whole = stage_last(stage->reduce);
    const IrAxis *piece =
        rule_axis(scheduler, "piece", ir_ceil_div(ctx, whole->extent, ir_int64(ctx, PIECE)));
    const IrNode *start = ir_mul_int(ctx, axis_var(piece), PIECE);
    const IrAxis *rest =
        rule_axis(scheduler, whole->var->name,
                  ir_binary_int(ctx, IR_MIN, ir_sub(ctx, whole->extent, start), PIECE));
    Stage pieces = *stage;
    pieces.name = "pieces";
    pieces.spatial = ir_list_append(ctx, stage->spatial, &piece->node);
    pieces.reduce = IR_LIST(ctx, &rest->node);
    pieces.value =
        ir_substitute(ctx, stage->value, axis_var(whole), ir_add(ctx, start, axis_var(rest)));
    pieces.init = ir_reduction_identity(ctx, stage->reduction, ir_dtype(stage->total));
    pieces.finish = pieces.total;
    stage_add_output(ctx, &pieces);
    ir_push(ctx, &scheduler->section->buffers, &pieces.output->node);
    reduce_along(scheduler, &pieces, true, INFINITY);
    stage->reduce = IR_LIST(ctx, &piece->node);
    stage->value = ir_load(ctx, pieces.output, pieces.indices);
}

static bool wants_pieces(Scheduler *scheduler, const Stage *stage) {
    return !scheduler->is_in_parallel && stage->reduce.count == 1 &&
           !dtype_is_bool(ir_dtype(stage->total)) && stage_estimate(stage->spatial) < FEW_RESULTS &&
           ir_int_or(stage_last(stage->reduce)->extent, INT64_MAX) >= 4 * PIECE &&
           rule_choose_flag(scheduler, stage, "reduce_along.in_pieces", true);
}

void rule_reduce(Scheduler *scheduler, Stage stage) {
    stage.reduce = rule_order_axes(scheduler, stage.reduce, main_operand(scheduler->ctx, &stage));
    stage.reduce = rule_merge_axes(scheduler, &stage, stage.reduce);
    stage.spatial = rule_merge_axes(scheduler, &stage, stage.spatial);
    const IrLoad *operand = main_operand(scheduler->ctx, &stage);
    const IrAxis *inner = stage_last(stage.reduce), *last = stage_last(stage.spatial);
    int lanes = target_lanes(scheduler->target, ir_dtype(stage.total));
    bool may_reorder = !scheduler->strict_float || !dtype_is_float(ir_dtype(stage.total));
    bool is_long = may_reorder && ir_int_or(inner->extent, lanes) >= lanes;
    bool runs_along = operand && ir_is_int(rule_stride(scheduler, operand, inner), 1);
    bool runs_across = last && operand && ir_is_int(rule_stride(scheduler, operand, last), 1);
    if (may_reorder && runs_along && wants_pieces(scheduler, &stage))
        reduce_pieces(scheduler, &stage);
    if (!last ||
        rule_choose_flag(scheduler, &stage, "choose_algorithm.reduce_along",
                         ir_int_or(last->extent, lanes) < (is_long ? lanes / 2 : FEWEST_COLUMNS) ||
                             (is_long && runs_along && !runs_across)))
        reduce_along(scheduler, &stage,
                     rule_choose(scheduler, &stage, "reduce_along.in_vectors", is_long,
                                 candidates_between(scheduler->ctx, 0, may_reorder)),
                     rule_work(scheduler->ctx, &stage));
    else if (runs_across && wants_sweeps(scheduler, &stage))
        reduce_in_sweeps(scheduler, &stage);
    else
        reduce_across(scheduler, &stage);
}
