/* The contraction tiler, for matrix products and convolutions alike:
 *
 *     packed[panel, k, column] = right             ahead of time, if it is a weight
 *     parallel for batch, block of rows, panel:    a block of `left` stays in the cache
 *         for tile in block:
 *             totals[rows, columns] = init         in registers
 *             for k: totals += left[row, k] * packed[panel, k, column]
 *             output = finish(totals)
 *
 * A reduction whose panels would not fit in the cache runs all this once for each of its slices,
 * and keeps the totals in memory between them.
 *
 * Edges run the same inner loop. The last panel and the last tile repeat some columns and rows, and
 * only the stores leave the excess out. `left` is read a number at a time, so it needs no packing
 * and may have any layout. */
#include "passes/rules/cpu/tiler.h"

#include <math.h>

#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/plan/cost/cpu_tile.h"
#include "support/cache_line.h"

enum {
    MOST_BLOCK_ROWS = 4096,
    UNROLLED_STEPS = 4,
    SHORT_LOOP = 8,
    CHEAP_EPILOGUE = 10,
    CHEAP_OPERAND = 4,
    FEWEST_PACKED_ROWS = 4,
    FEWEST_BLOCK_ROWS = 48,
    MOST_SLICES = 64,
    MANY_COLUMNS = 1024, /* So many that the last panel does not matter. */
};

static TileShape choose_shape(const Tiler *tiler) {
    Scheduler *scheduler = tiler->scheduler;
    const Target *target = scheduler->target;
    DType dtype = ir_dtype(tiler->stage.total);
    double rows = size_estimate(scheduler->ctx, tiler->contraction.rows),
           columns = (double)size_likely(scheduler->ctx, tiler->column_count, MANY_COLUMNS);
    int vectors = (int)rule_choose(
        scheduler, &tiler->stage, "tile_contraction.vectors",
        tile_best_shape(target, dtype, rows, columns, 1, TILE_MOST_VECTORS).vectors,
        candidates_between(scheduler->ctx, 1,
                           (int64_t)fmin(TILE_MOST_VECTORS, ceil(columns / tiler->lanes))));
    TileShape shape = tile_best_shape(target, dtype, rows, columns, vectors, vectors);
    /* One row too many spills little, and can still gain by dividing the rows evenly. */
    shape.rows = (int)rule_choose(
        scheduler, &tiler->stage, "tile_contraction.rows", shape.rows,
        candidates_between(scheduler->ctx, 1,
                           (int64_t)fmin(tile_most_rows(target, vectors) + 1, rows)));
    return shape;
}

/* Enough slices that the cache holds a panel, the next one, and a fair block of rows. */
static int64_t choose_slices(const Tiler *tiler) {
    Scheduler *scheduler = tiler->scheduler;
    const Stage *stage = &tiler->stage;
    double depth = (double)ir_int_or(rule_count(scheduler, stage->reduce), 0),
           width = fmax((double)tiler->width, FEWEST_BLOCK_ROWS);
    double share = depth * width *
                   dtype_bytes(ir_dtype(rule_narrow_value(tiler->contraction.right))) /
                   (0.25 * scheduler->target->level2_bytes);
    if (share < 0.5 ||
        size_estimate(scheduler->ctx, tiler->contraction.rows) <= (double)tiler->height)
        return 1;
    double most =
        fmin(MOST_SLICES, (double)ir_int_or(ir_as_axis(stage->reduce.items[0])->extent, 1));
    return rule_choose(scheduler, stage, "tile_contraction.slices",
                       share > 1.5 ? (int64_t)fmin(ceil(share), most) : 1,
                       candidates_spread(scheduler->ctx, 1, (int64_t)fmin(ceil(4 * share), most)));
}

/* Splits the first reduce axis. `packed` has room for a whole last slice, so little may be over. */
static void cut_into_slices(Tiler *tiler, int64_t count) {
    Scheduler *scheduler = tiler->scheduler;
    IrContext *ctx = scheduler->ctx;
    Contraction *contraction = &tiler->contraction;
    const IrAxis *whole = ir_as_axis(tiler->stage.reduce.items[0]);
    int64_t extent = ir_int_or(whole->extent, 0), size = int_ceil_div(extent, count);
    if (size > 16 * UNROLLED_STEPS)
        size = int_round_up(size, UNROLLED_STEPS);
    while (int_round_up(extent, size) - extent > extent / 16)
        size--;
    const IrAxis *part = rule_fixed_axis(scheduler, "part", size);
    tiler->slice = rule_fixed_axis(scheduler, "slice", int_ceil_div(extent, size));
    const IrNode *start = ir_mul_int(ctx, axis_var(tiler->slice), size),
                 *position = ir_add(ctx, start, axis_var(part));
    contraction->left = ir_substitute(ctx, contraction->left, axis_var(whole), position);
    contraction->right = ir_substitute(ctx, contraction->right, axis_var(whole), position);
    contraction->batch = ir_list_insert(ctx, contraction->batch, 0, &tiler->slice->node);
    tiler->stage.reduce = ir_list_with(ctx, tiler->stage.reduce, 0, &part->node);
    if (extent % size)
        tiler->slice_extent = ir_binary_int(ctx, IR_MIN, ir_sub(ctx, whole->extent, start), size);
}

static void choose_blocks(Tiler *tiler) {
    Scheduler *scheduler = tiler->scheduler;
    IrContext *ctx = scheduler->ctx;
    const Target *target = scheduler->target;
    const Contraction *contraction = &tiler->contraction;
    const IrBuffer *left = rule_largest_load(ctx, contraction->left)->buffer;
    double size = dtype_bytes(left->dtype), depth = size_estimate(ctx, tiler->stage.reduce),
           columns = size_estimate(ctx, contraction->columns);
    /* The windows of a convolution overlap, so a row adds less than its depth to the footprint. */
    double row_bytes = size * fmin(depth, 2 * size_estimate(ctx, left->shape) /
                                              size_estimate(ctx, contraction->rows));
    if (!ir_as_int(rule_count(scheduler, tiler->stage.reduce)))
        row_bytes *= 8;
    /* Two panels share the cache with the block. */
    double panels = 2 * size * depth * (double)tiler->width / target->level2_bytes;
    double room = fmin(0.4, fmax(0.25, 0.65 - panels)) * target->level2_bytes;
    double rows = fmax(room / row_bytes, 4.0 * (double)tiler->height);
    /* If all the panels stay in the cache, short blocks finish their lines of the output sooner. */
    if (ir_as_int(tiler->column_count) && size * depth * columns <= 0.25 * target->level2_bytes)
        rows = fmax(0.5 * target->level1_bytes / (row_bytes + size * columns),
                    4.0 * (double)tiler->height);
    tiler->block_tiles = (int64_t)fmin(rows, MOST_BLOCK_ROWS) / tiler->height;
    const IrNode *tiles = ir_ceil_div(ctx, tiler->row_count, ir_int64(ctx, tiler->height));
    int64_t known;
    if (ir_get_int(tiles, &known)) {
        double others = size_estimate(ctx, tiler_batch(tiler)) *
                        size_estimate(ctx, IR_LIST(ctx, tiler->panel->extent));
        int64_t threads = rule_threads(scheduler), blocks = ceil_div(known, tiler->block_tiles);
        if (threads > 1 && others * (double)blocks < 8.0 * (double)threads)
            blocks = ceil_div((int64_t)(8.0 * (double)threads / others), threads) * threads;
        tiler->block_tiles = ceil_div(known, blocks);
    } else {
        int64_t most = arith_bounds(scheduler->arith, tiles).max;
        tiler->block_tiles = most > 0 && most < tiler->block_tiles ? most : tiler->block_tiles;
    }
    tiler->block_tiles =
        rule_choose(scheduler, &tiler->stage, "tile_contraction.block_tiles", tiler->block_tiles,
                    candidates_spread(ctx, 1, ir_int_or(tiles, MOST_BLOCK_ROWS / tiler->height)));
    tiler->block =
        rule_axis(scheduler, "block", ir_ceil_div(ctx, tiles, ir_int64(ctx, tiler->block_tiles)));
    const IrNode *start = ir_mul_int(ctx, axis_var(tiler->block), tiler->block_tiles);
    tiler->tile =
        rule_axis(scheduler, "tile",
                  ir_binary_int(ctx, IR_MIN, ir_sub(ctx, tiles, start), tiler->block_tiles));
    tiler->tile_number = ir_add(ctx, start, axis_var(tiler->tile));
}

static const IrNode *column_in_tile(const Tiler *tiler) {
    IrContext *ctx = tiler->scheduler->ctx;
    return ir_add(ctx, ir_mul_int(ctx, axis_var(tiler->vector), tiler->lanes),
                  axis_var(tiler->lane));
}

/* The first column that the panel stores. */
static const IrNode *own_column(const Tiler *tiler) {
    return ir_mul_int(tiler->scheduler->ctx, axis_var(tiler->panel), tiler->width);
}

const IrNode *tiler_panel_start(const Tiler *tiler) {
    int64_t columns = ir_int_or(tiler->column_count, 0);
    return columns < tiler->width ? own_column(tiler)
                                  : rule_step_start(tiler->scheduler->ctx, axis_var(tiler->panel),
                                                    tiler->width, columns);
}

/* The stage that fills `packed`: all of it, or with `is_local` just the panel at hand. */
static Stage packing(Tiler *tiler, const IrNode *right, bool is_local) {
    Scheduler *scheduler = tiler->scheduler;
    IrContext *ctx = scheduler->ctx;
    int64_t strip_width = (int64_t)tiler->strip_vectors * tiler->lanes;
    const IrAxis *strip = rule_fixed_axis(scheduler, "strip", tiler->width / strip_width),
                 *column = rule_fixed_axis(scheduler, "column", strip_width);
    const IrNode *position = ir_add(
        ctx, ir_add(ctx, tiler_panel_start(tiler), ir_mul_int(ctx, axis_var(strip), strip_width)),
        axis_var(column));
    const IrNode *is_inside =
        arith_simplify(scheduler->arith, ir_lt(ctx, position, tiler->column_count));
    if (tiler->slice_extent)
        is_inside = ir_and(
            ctx, is_inside,
            ir_lt(ctx, axis_var(ir_as_axis(tiler->stage.reduce.items[0])), tiler->slice_extent));
    Stage stage = {
        .name = "packed",
        .span = tiler->stage.span,
        .value = ir_if_then_else(ctx, is_inside,
                                 rule_at(scheduler, right, tiler->contraction.columns, position),
                                 ir_int(ctx, ir_dtype(right), 0))};
    if (!is_local)
        stage.spatial = ir_list_append(ctx, tiler->contraction.batch, &tiler->panel->node);
    tiler->panel_index = ir_axis_vars(ctx, stage.spatial);
    if (strip_width < tiler->width) {
        stage.spatial = ir_list_append(ctx, stage.spatial, &strip->node);
        tiler->panel_index = ir_list_append(
            ctx, tiler->panel_index,
            ir_binary_int(ctx, IR_FLOOR_DIV, axis_var(tiler->vector), tiler->strip_vectors));
    } else {
        stage.value = ir_substitute(ctx, stage.value, axis_var(strip), strip->min);
    }
    stage.spatial =
        ir_list_append(ctx, ir_list_concat(ctx, stage.spatial, tiler->stage.reduce), &column->node);
    stage_add_output(ctx, &stage);
    tiler->packed = stage.output;
    return stage;
}

/* Packs `right` where it is best done, and returns the element as the inner loop reads it. */
static const IrNode *pack(Tiler *tiler, Section *task) {
    Scheduler *scheduler = tiler->scheduler;
    IrContext *ctx = scheduler->ctx;
    const IrNode *right = tiler->contraction.right;
    bool is_weight = rule_reads_only_weights(scheduler, right),
         is_local = !is_weight &&
                    rule_choose_flag(scheduler, &tiler->stage, "tile_contraction.pack_in_task",
                                     ir_is_int(tiler->block->extent, 1));
    Section *section = is_weight ? scheduler->ahead : is_local ? task : scheduler->section;
    Scheduler packer =
        rule_enter(scheduler, section,
                   is_local || (is_weight ? section->is_in_parallel : scheduler->is_in_parallel));
    rule_map(&packer, packing(tiler, rule_narrow_value(right), is_local));
    ir_push(ctx, &section->buffers, &tiler->packed->node);
    IrList index = ir_list_concat(ctx, tiler->panel_index, ir_axis_vars(ctx, tiler->stage.reduce));
    const IrNode *column = ir_binary_int(ctx, IR_FLOOR_MOD, column_in_tile(tiler),
                                         (int64_t)tiler->strip_vectors * tiler->lanes);
    return ir_cast(ctx, ir_dtype(right),
                   ir_load(ctx, tiler->packed,
                           ir_list_append(ctx, index, arith_simplify(scheduler->arith, column))));
}

/* `statement` for each of the tile's vectors. */
static const IrNode *over_row(const Tiler *tiler, const IrNode *statement) {
    Scheduler *scheduler = tiler->scheduler;
    IrContext *ctx = scheduler->ctx;
    const IrAxis *vector = rule_axis(
        scheduler, "vector", ir_add_int(ctx, tiler->vector->extent, -tiler->skipped_vectors));
    statement = ir_substitute(ctx, statement, axis_var(tiler->vector),
                              ir_add_int(ctx, axis_var(vector), tiler->skipped_vectors));
    return rule_loop(scheduler, IR_LOOP_UNROLLED, vector,
                     rule_loop(scheduler, IR_LOOP_VECTORIZED, tiler->lane, statement));
}

static const IrNode *over_tile(const Tiler *tiler, const IrNode *statement) {
    return rule_loop(tiler->scheduler, IR_LOOP_UNROLLED, tiler->row, over_row(tiler, statement));
}

static IrList tile_index(const Tiler *tiler) {
    return IR_LIST(tiler->scheduler->ctx, axis_var(tiler->row), column_in_tile(tiler));
}

/* The values of the first reduce axis that count, in the slice at hand. */
static const IrNode *first_terms(const Tiler *tiler) {
    IrContext *ctx = tiler->scheduler->ctx;
    const Stage *stage = &tiler->stage;
    const IrNode *whole = ir_as_axis(stage->reduce.items[0])->extent;
    if (!stage->bounded || stage->bounded == stage_last(stage->spatial))
        return tiler->slice_extent ? tiler->slice_extent : whole;
    if (!tiler->slice)
        return stage->bound;
    const IrNode *left = ir_sub(ctx, stage->bound, ir_mul(ctx, axis_var(tiler->slice), whole));
    return ir_min(ctx, ir_binary_int(ctx, IR_MAX, left, 0), whole);
}

static const IrNode *reduction_loops(const Tiler *tiler, const IrNode *update) {
    Scheduler *scheduler = tiler->scheduler;
    IrContext *ctx = scheduler->ctx;
    IrList reduce = tiler->stage.reduce;
    int64_t extent = ir_int_or(stage_last(reduce)->extent, INT32_MAX);
    IrAxis first = *ir_as_axis(reduce.items[0]);
    first.extent = first_terms(tiler);
    reduce = ir_list_with(ctx, reduce, 0, ir_commit(ctx, &first.node));
    const IrAxis *inner = stage_last(reduce);
    int64_t steps = rule_choose(scheduler, &tiler->stage, "tile_contraction.unroll",
                                extent < SHORT_LOOP ? extent : UNROLLED_STEPS,
                                candidates_spread(ctx, 1, extent < 16 ? extent : 16));
    const IrAxis *group =
        rule_axis(scheduler, "group", ir_binary_int(ctx, IR_FLOOR_DIV, inner->extent, steps));
    const IrAxis *step = rule_fixed_axis(scheduler, "step", steps),
                 *rest = rule_axis(scheduler, "rest",
                                   ir_binary_int(ctx, IR_FLOOR_MOD, inner->extent, steps));
    const IrNode *start = ir_mul_int(ctx, axis_var(group), steps);
    const IrNode *whole =
        rule_loop(scheduler, IR_LOOP_UNROLLED, step,
                  ir_substitute(ctx, update, axis_var(inner), ir_add(ctx, start, axis_var(step))));
    whole = ir_sequence(
        ctx,
        IR_LIST(ctx, ir_substitute(ctx, tiler_fetch_panel(tiler, steps), axis_var(inner), start),
                whole));
    const IrNode *body = rule_loop(scheduler, IR_LOOP_SERIAL, group, whole);
    if (!ir_is_int(rest->extent, 0)) {
        const IrNode *position = ir_add(ctx, ir_mul_int(ctx, group->extent, steps), axis_var(rest));
        body = ir_sequence(
            ctx, IR_LIST(ctx, body,
                         rule_loop(scheduler, IR_LOOP_SERIAL, rest,
                                   ir_substitute(ctx, update, axis_var(inner), position))));
    }
    return rule_nest(scheduler, IR_LOOP_SERIAL, ir_list_slice(reduce, 0, reduce.count - 1), body);
}

/* Stores the element of the tile's row and of `column`. */
static const IrNode *store_element(const Tiler *tiler, const IrBuffer *totals,
                                   const IrNode *column) {
    Scheduler *scheduler = tiler->scheduler;
    IrContext *ctx = scheduler->ctx;
    const IrNode *store = rule_finish(
        scheduler, &tiler->stage, ir_load(ctx, totals, IR_LIST(ctx, axis_var(tiler->row), column)));
    store = rule_at(scheduler, store, tiler->contraction.rows,
                    ir_add(ctx, tiler->first_row, axis_var(tiler->row)));
    return rule_at(scheduler, store, tiler->contraction.columns,
                   ir_add(ctx, tiler_panel_start(tiler), column));
}

/* A cheap epilogue runs straight from the registers. Any other, and one at the edge of the columns,
 * loops over a copy of the tile. */
static const IrNode *epilogue(const Tiler *tiler, const IrNode *is_own_row) {
    Scheduler *scheduler = tiler->scheduler;
    IrContext *ctx = scheduler->ctx;
    const IrAxis *column =
        rule_axis(scheduler, "column",
                  ir_binary_int(ctx, IR_MIN, ir_sub(ctx, tiler->column_count, own_column(tiler)),
                                tiler->width));
    const IrBuffer *copy = rule_buffer(scheduler, "finished", tiler->totals->dtype,
                                       (int64_t[]){tiler->height, tiler->width, 0});
    const IrNode *save = over_tile(tiler, ir_store(ctx, copy, tile_index(tiler),
                                                   ir_load(ctx, tiler->totals, tile_index(tiler))));
    const IrNode *skipped =
        arith_simplify(scheduler->arith, ir_sub(ctx, own_column(tiler), tiler_panel_start(tiler)));
    const IrNode *row =
        rule_loop(scheduler, IR_LOOP_VECTORIZED, column,
                  store_element(tiler, copy, ir_add(ctx, skipped, axis_var(column))));
    const IrNode *looped =
        ir_allocate(ctx, copy,
                    ir_sequence(ctx, IR_LIST(ctx, save,
                                             rule_loop(scheduler, IR_LOOP_SERIAL, tiler->row,
                                                       ir_if(ctx, is_own_row, row, NULL)))));
    if (!rule_choose_flag(scheduler, &tiler->stage, "tile_contraction.unroll_epilogue",
                          rule_cost(ctx, tiler->stage.finish) <= CHEAP_EPILOGUE))
        return looped;
    row = over_row(tiler, store_element(tiler, tiler->totals, column_in_tile(tiler)));
    const IrNode *is_whole = arith_simplify(
        scheduler->arith,
        ir_le(ctx, ir_add_int(ctx, own_column(tiler), tiler->width), tiler->column_count));
    return ir_if(
        ctx, is_whole,
        rule_loop(scheduler, IR_LOOP_UNROLLED, tiler->row, ir_if(ctx, is_own_row, row, NULL)),
        looped);
}

/* Each tile has lines of its own, so tiles that overlap at an edge never meet here. */
static void add_partial_totals(Tiler *tiler) {
    IrContext *ctx = tiler->scheduler->ctx;
    const IrNode *height = ir_int64(ctx, tiler->height);
    IrList shape =
        IR_LIST(ctx, rule_count(tiler->scheduler, tiler_batch(tiler)), tiler->panel->extent,
                ir_ceil_div(ctx, tiler->row_count, height), height, ir_int64(ctx, tiler->width));
    tiler->partial = ir_buffer(ctx, "partial", ir_dtype(tiler->stage.total), shape, NULL);
    ir_push(ctx, &tiler->scheduler->section->buffers, &tiler->partial->node);
}

static IrList partial_index(const Tiler *tiler) {
    IrContext *ctx = tiler->scheduler->ctx;
    return ir_list_concat(ctx,
                          IR_LIST(ctx, rule_position(tiler->scheduler, tiler_batch(tiler)),
                                  axis_var(tiler->panel), tiler->tile_number),
                          tile_index(tiler));
}

/* `statement` in the slice of that `number`, and `otherwise` for each element in the others. */
static const IrNode *in_slice(const Tiler *tiler, int64_t number, const IrNode *statement,
                              const IrNode *otherwise) {
    IrContext *ctx = tiler->scheduler->ctx;
    return ir_if(ctx, ir_binary_int(ctx, IR_EQ, axis_var(tiler->slice), number), statement,
                 otherwise ? over_tile(tiler, otherwise) : NULL);
}

/* The left operand in that row of the result. As a whole term, it may also read the column. */
static const IrNode *left_at(const Tiler *tiler, const IrNode *row) {
    Scheduler *scheduler = tiler->scheduler;
    IrContext *ctx = scheduler->ctx;
    const Contraction *contraction = &tiler->contraction;
    const IrNode *column = ir_min(ctx, ir_add(ctx, tiler_panel_start(tiler), column_in_tile(tiler)),
                                  ir_add_int(ctx, tiler->column_count, -1));
    return rule_at(scheduler, rule_at(scheduler, contraction->left, contraction->rows, row),
                   contraction->columns, column);
}

static const IrNode *tile_body(Tiler *tiler, const IrNode *right) {
    Scheduler *scheduler = tiler->scheduler;
    IrContext *ctx = scheduler->ctx;
    const Stage *stage = &tiler->stage;
    /* With enough rows the last tile moves back, which keeps them evenly spaced. Otherwise the rows
     * past the end repeat the last one. */
    const IrNode *nominal = ir_mul_int(ctx, tiler->tile_number, tiler->height);
    bool moves_back = ir_int_or(tiler->row_count, 0) >= tiler->height;
    const IrNode *first =
        moves_back ? ir_min(ctx, nominal, ir_add_int(ctx, tiler->row_count, -tiler->height))
                   : nominal;
    tiler->first_row = first = arith_simplify(scheduler->arith, first);
    const IrNode *row = ir_add(ctx, first, axis_var(tiler->row));
    const IrNode *is_own_row =
        arith_simplify(scheduler->arith,
                       moves_back ? ir_le(ctx, nominal, row) : ir_lt(ctx, row, tiler->row_count));
    if (!moves_back)
        row = ir_min(ctx, row, ir_add_int(ctx, tiler->row_count, -1));

    tiler->totals = rule_buffer(scheduler, "totals", ir_dtype(stage->total),
                                (int64_t[]){tiler->height, tiler->width, 0});
    IrList index = tile_index(tiler);
    const IrNode *term = contraction_term(ctx, &tiler->contraction, left_at(tiler, row), right);
    const IrNode *update = over_tile(
        tiler,
        ir_store(ctx, tiler->totals, index,
                 ir_combine(ctx, stage->reduction, ir_load(ctx, tiler->totals, index), term)));
    const IrNode *fetches = tiler_fetch_results(tiler, row);
    const IrNode *start = over_tile(tiler, ir_store(ctx, tiler->totals, index, stage->init));
    const IrNode *loops = reduction_loops(tiler, update);
    const IrNode *end = epilogue(tiler, is_own_row);
    if (tiler->slice) {
        IrList place = partial_index(tiler);
        int64_t last = ir_int_or(tiler->slice->extent, 0) - 1;
        fetches = fetches == ir_nothing(ctx) ? fetches : in_slice(tiler, last, fetches, NULL);
        const IrNode *earlier = ir_load(ctx, tiler->partial, place),
                     *total = ir_load(ctx, tiler->totals, index), *nothing = ir_nothing(ctx);
        /* A slice that starts from zero is more accurate, but that changes the order of the sum. */
        bool continues = scheduler->strict_float;
        start = in_slice(tiler, 0, start,
                         ir_store(ctx, tiler->totals, index,
                                  continues ? earlier
                                            : ir_reduction_identity(ctx, stage->reduction,
                                                                    tiler->totals->dtype)));
        start = ir_sequence(ctx, IR_LIST(ctx, start, tiler_fetch_partial(tiler)));
        const IrNode *join =
            ir_store(ctx, tiler->totals, index, ir_combine(ctx, stage->reduction, earlier, total));
        end = in_slice(tiler, last, end, ir_store(ctx, tiler->partial, place, total));
        end = ir_sequence(
            ctx, IR_LIST(ctx, continues ? nothing : in_slice(tiler, 0, nothing, join), end));
    }
    return ir_allocate(ctx, tiler->totals,
                       ir_sequence(ctx, IR_LIST(ctx, fetches, start, loops, end)));
}

/* The tiles of one block and one panel. */
static const IrNode *tile_loop(Tiler *tiler, const IrNode *right) {
    Scheduler *scheduler = tiler->scheduler;
    IrContext *ctx = scheduler->ctx;
    const IrNode *whole =
        rule_loop(scheduler, IR_LOOP_SERIAL, tiler->tile, tile_body(tiler, right));
    int vectors = (int)(tiler->width / tiler->lanes);
    tiler->skipped_vectors =
        vectors -
        tile_edge_vectors(ceil_div(ir_int_or(tiler->column_count, 0), tiler->lanes), vectors);
    if (!tiler->skipped_vectors)
        return whole;
    const IrNode *last = ir_add_int(ctx, tiler->panel->extent, -1),
                 *edge = rule_loop(scheduler, IR_LOOP_SERIAL, tiler->tile, tile_body(tiler, right));
    return ir_if(ctx, ir_lt(ctx, axis_var(tiler->panel), last), whole,
                 ir_substitute(ctx, edge, axis_var(tiler->panel), last));
}

bool rule_tile_applies(Scheduler *scheduler, const Stage *stage, Contraction *out) {
    IrContext *ctx = scheduler->ctx;
    if (!contraction_match_any(ctx, stage, out) || !rule_largest_load(ctx, out->left) ||
        size_estimate(ctx, ir_list_concat(ctx, stage->spatial, stage->reduce)) < 1)
        return false;
    /* Packing at each call repays itself only over several rows. */
    bool repays = rule_reads_only_weights(scheduler, out->right) ||
                  size_estimate(ctx, out->rows) >= FEWEST_PACKED_ROWS;
    bool starts_alike = ir_as_float(stage->init) || ir_as_int(stage->init);
    if (!starts_alike && scheduler->strict_float)
        return false;
    /* With plenty of rows and columns nothing else comes close. */
    double columns = size_estimate(ctx, out->columns);
    return fmin(size_estimate(ctx, out->rows), columns) > 8 ||
           rule_choose_flag(scheduler, stage, "choose_algorithm.tile", repays && columns >= 4);
}

/* The tiles would compute a costly left operand one number at a time, and again for each panel. */
static const IrNode *compute_left_once(Scheduler *scheduler, const Stage *stage,
                                       const IrNode *left) {
    IrContext *ctx = scheduler->ctx;
    Stage map = {.name = "left", .span = stage->span, .value = left};
    IR_EACH (IrAxis, axis, ir_list_concat(ctx, stage->spatial, stage->reduce))
        if (ir_contains(ctx, left, axis_var(axis)))
            map.spatial = ir_list_append(ctx, map.spatial, &axis->node);
    /* The windows of a convolution overlap, so a copy of them all would be far larger. */
    if (rule_cost(ctx, left) <= CHEAP_OPERAND || stage->bounded ||
        size_estimate(ctx, map.spatial) >
            size_estimate(ctx, rule_largest_load(ctx, left)->buffer->shape))
        return left;
    stage_add_output(ctx, &map);
    ir_push(ctx, &scheduler->section->buffers, &map.output->node);
    rule_map(scheduler, map);
    return ir_load(ctx, map.output, map.indices);
}

void rule_tile(Scheduler *scheduler, Stage stage, Contraction contraction) {
    IrContext *ctx = scheduler->ctx;
    DType dtype = ir_dtype(stage.total);
    /* The edges of a tile have no init to read, so it is added at the end. */
    if (stage.init->size > 1 || ir_as_var(stage.init)) {
        stage.finish = ir_substitute(ctx, stage.finish, stage.total,
                                     ir_combine(ctx, stage.reduction, stage.total, stage.init));
        stage.init = ir_reduction_identity(ctx, stage.reduction, dtype);
    }
    stage.reduce =
        rule_order_axes(scheduler, stage.reduce, rule_largest_load(ctx, contraction.left));
    if (!contraction.placeholder && !ir_contains_kind(ctx, contraction.left, IR_SELECT))
        contraction.left = compute_left_once(scheduler, &stage, contraction.left);
    Tiler tiler = {.scheduler = scheduler,
                   .stage = stage,
                   .contraction = contraction,
                   .lanes = target_lanes(scheduler->target, dtype),
                   .row_count = rule_count(scheduler, contraction.rows),
                   .column_count = rule_count(scheduler, contraction.columns)};
    TileShape shape = choose_shape(&tiler);
    tiler.height = shape.rows;
    tiler.width = (int64_t)shape.vectors * tiler.lanes;
    tiler.panel = rule_axis(scheduler, "panel",
                            ir_ceil_div(ctx, tiler.column_count, ir_int64(ctx, tiler.width)));
    int64_t slices = choose_slices(&tiler);
    if (slices > 1) {
        cut_into_slices(&tiler, slices);
        add_partial_totals(&tiler);
    }
    choose_blocks(&tiler);
    int line_vectors = CACHE_LINE / scheduler->target->vector_bytes;
    bool has_strips = tiler.block_tiles == 1 && shape.vectors % line_vectors == 0 &&
                      shape.vectors > line_vectors &&
                      rule_choose_flag(scheduler, &stage, "tile_contraction.strips", true);
    tiler.strip_vectors = has_strips ? line_vectors : shape.vectors;
    tiler.row = rule_fixed_axis(scheduler, "row", shape.rows);
    tiler.vector = rule_fixed_axis(scheduler, "vector", shape.vectors);
    tiler.lane = rule_fixed_axis(scheduler, "lane", tiler.lanes);

    Section task = {0};
    const IrNode *right = pack(&tiler, &task);
    bool has_bounded_columns =
        stage.bounded == stage_last(stage.spatial) && contraction.columns.count == 1;
    const IrNode *is_needed =
        has_bounded_columns ? ir_lt(ctx, own_column(&tiler), stage.bound) : NULL;
    ir_push(ctx, &task.statements, ir_if(ctx, is_needed, tile_loop(&tiler, right), NULL));
    IrList tasks = IR_LIST(ctx, &tiler.block->node, &tiler.panel->node);
    if (!ir_is_int(tiler.block->extent, 1) && !ir_is_int(tiler.panel->extent, 1) &&
        rule_choose_flag(scheduler, &stage, "tile_contraction.panels_outside", false))
        tasks = stage_move_last(ctx, tasks, 0);
    tasks = ir_list_concat(ctx, tiler_batch(&tiler), tasks);
    double work = size_estimate(ctx, stage.spatial) * size_estimate(ctx, stage.reduce) *
                  (contraction.rows.count ? 0.5 : 2);
    if (!ir_as_int(rule_count(scheduler, ir_list_concat(ctx, stage.spatial, stage.reduce))))
        work = fmax(work, rule_thread_work(scheduler, &stage));
    const IrNode *nest = rule_task_nest(scheduler, &stage, tasks, work, rule_close(ctx, task));
    rule_emit(scheduler,
              tiler.slice ? rule_loop(scheduler, IR_LOOP_SERIAL, tiler.slice, nest) : nest);
}
