/* Winograd's convolution for 3x3 windows of stride 1. For each tile of 2x2 or 4x4 results,
 *     result = A ((G weights Gt) . (B input Bt)) At
 * where the elementwise product, summed over the channels, is a batch of matrix products for the
 * tiler. That is 2.25 or 4 times fewer multiplications, for weights 1.8 or 4 times as large. */
#include "passes/rules/algorithms/winograd.h"

#include <math.h>

#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"

enum { CHANNEL_CHUNK = 64, FEWEST_CHANNELS = 16, MOST_BLOCK_TILES = 64 };

const Algorithm winograd_algorithms[] = {
    {2,
     4,
     {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, -1, 0, 1}},
     {{1, 0, 0}, {.5, .5, .5}, {.5, -.5, .5}, {0, 0, 1}},
     {{1, 1, 1, 0}, {0, 1, -1, 1}}},
    {4,
     6,
     {{4, 0, -5, 0, 1, 0},
      {0, -4, -4, 1, 1, 0},
      {0, 4, -4, -1, 1, 0},
      {0, -2, -1, 2, 1, 0},
      {0, 2, -1, -2, 1, 0},
      {0, 4, 0, -5, 0, 1}},
     {{1. / 4, 0, 0},
      {-1. / 6, -1. / 6, -1. / 6},
      {-1. / 6, 1. / 6, -1. / 6},
      {1. / 24, 1. / 12, 1. / 6},
      {1. / 24, -1. / 12, 1. / 6},
      {0, 0, 1}},
     {{1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}}},
};

/* How far the input moves for one step of `offset`, in the first dimension that it indexes. */
static int64_t find_dilation(Scheduler *scheduler, const IrNode *input, const IrAxis *offset) {
    const IrNode *stride, *rest;
    IR_EACH (IrNode, index, rule_largest_load(scheduler->ctx, input)->indices)
        if (arith_split_linear(scheduler->arith, index, offset->var, &stride, &rest) &&
            ir_int_or(stride, 0) > 0)
            return ir_int_or(stride, 0);
    return 1;
}

/* Finds the reduce axis of extent 3 of which the input only ever adds a multiple to `side`. */
static const IrAxis *find_offset(Winograd *winograd, const IrAxis *side, int64_t *dilation) {
    Scheduler *scheduler = winograd->scheduler;
    IrContext *ctx = scheduler->ctx;
    const IrNode *input = winograd->contraction.left;
    IR_EACH (IrAxis, offset, winograd->stage.reduce) {
        *dilation = find_dilation(scheduler, input, offset);
        const IrNode *moved = ir_substitute_all(
            ctx, input, IR_LIST(ctx, axis_var(side), axis_var(offset)),
            IR_LIST(ctx, ir_add(ctx, axis_var(side), ir_mul_int(ctx, axis_var(offset), *dilation)),
                    offset->min));
        if (ir_is_int(offset->extent, WINDOW) &&
            arith_simplify(scheduler->arith, moved) == arith_simplify(scheduler->arith, input))
            return offset;
    }
    return NULL;
}

bool winograd_match(Winograd *winograd) {
    IrContext *ctx = winograd->scheduler->ctx;
    const Stage *stage = &winograd->stage;
    Contraction *contraction = &winograd->contraction;
    if (!contraction_match(ctx, stage, contraction) || contraction->batch.count ||
        contraction->columns.count != 1 || contraction->rows.count < 2 ||
        stage->reduce.count != 3 || !rule_largest_load(ctx, contraction->left) ||
        !dtype_equal(ir_dtype(stage->total), DTYPE_FLOAT32) ||
        !rule_reads_only_weights(winograd->scheduler, contraction->right))
        return false;
    IrList rest = stage->reduce;
    for (int i = 0; i < 2; i++) {
        winograd->sides[i] = ir_as_axis(contraction->rows.items[contraction->rows.count - 2 + i]);
        winograd->offsets[i] = find_offset(winograd, winograd->sides[i], &winograd->dilations[i]);
        int position = ir_list_find(rest, IR_NODE(winograd->offsets[i]));
        if (position < 0)
            return false;
        rest = ir_list_without(ctx, rest, position);
    }
    winograd->channel = stage_last(rest);
    winograd->filter = stage_last(contraction->columns);
    winograd->input = ir_substitute_all(
        ctx, contraction->left,
        IR_LIST(ctx, axis_var(winograd->offsets[0]), axis_var(winograd->offsets[1])),
        IR_LIST(ctx, ir_int64(ctx, 0), ir_int64(ctx, 0)));
    return size_estimate(ctx, contraction->rows) >= 1 &&
           stage_position(rule_largest_load(ctx, contraction->left)->indices, winograd->channel) >=
               0 &&
           ir_int_or(winograd->channel->extent, 0) >= FEWEST_CHANNELS &&
           ir_int_or(winograd->filter->extent, 0) >= FEWEST_CHANNELS;
}

IrList winograd_tile_axes(Winograd *winograd, const Algorithm *algorithm) {
    IrContext *ctx = winograd->scheduler->ctx;
    IrList axes =
        ir_list_slice(winograd->contraction.rows, 0, winograd->contraction.rows.count - 2);
    for (int i = 0; i < 2; i++) {
        int64_t dilation = winograd->dilations[i];
        const IrNode *spans = ir_ceil_div(ctx, winograd->sides[i]->extent,
                                          ir_int64(ctx, algorithm->results * dilation));
        axes = ir_list_append(
            ctx, axes,
            &rule_axis(winograd->scheduler, "tile", ir_mul_int(ctx, spans, dilation))->node);
    }
    return axes;
}

/* The cycles for tiles in blocks of `size`, each block on one thread; or for all `tiles` at once,
 * with each phase shared. Rates are in bytes a cycle, and are those of common servers. */
static double estimate_cycles(const Winograd *winograd, const Algorithm *algorithm, double tiles,
                              double size) {
    const double memory_rate = 4, outer_cache_rate = 14, outer_cache_bytes = 4 << 20;
    const Target *target = winograd->scheduler->target;
    double channels = (double)ir_int_or(winograd->channel->extent, 0),
           filters = (double)ir_int_or(winograd->filter->extent, 0);
    double points = algorithm->points * algorithm->points, blocks = ceil(tiles / size),
           threads = rule_threads(winograd->scheduler);
    double weight_bytes = 4 * points * channels * filters,
           data_bytes = 4 * points * size * (channels + filters);
    double products = points * channels * rule_tile_cycles(target, DTYPE_FLOAT32, size, filters);
    double fetching =
        weight_bytes /
        (weight_bytes > outer_cache_bytes || blocks == 1 ? memory_rate : outer_cache_rate);
    double transforms = (target->has_one_multiplier ? 6 : 3) * data_bytes / target->vector_bytes;
    /* Weights that are small enough to stay in the cache leave less of it to the tiles. */
    double room = 0.7 * target->level2_bytes;
    if (weight_bytes < room)
        room = fmin(room, 0.9 * target->level2_bytes - weight_bytes);
    double spilling = fmax(0, data_bytes - room) * 1.5 / outer_cache_rate;
    double block =
        fmax(products, fetching) + 0.3 * fmin(products, fetching) + transforms + spilling;
    return block * (blocks == 1 ? 1 : ceil(blocks / threads) * threads);
}

/* An algorithm with its best size of block. Size 0 stands for all the tiles, where their number is
 * known. */
typedef struct {
    IrList axes;
    int64_t size, known_tiles;
    double cycles;
} Plan;

/* The likely number of tiles, each of `results` by `results`. Symbolic sizes are taken to be small,
 * where a wrong choice costs most, and networks shrink an image as they add channels. */
static double likely_tiles(const Winograd *winograd, int results) {
    enum { LIKELY_BATCH = 4, LIKELY_ROW_ELEMENTS = 4096, SHORTEST_SIDE = 8 };
    IrList rows = winograd->contraction.rows;
    double tiles = 1;
    IR_EACH (IrAxis, axis, ir_list_slice(rows, 0, rows.count - 2))
        tiles *= (double)size_likely(winograd->scheduler->ctx, axis->extent, LIKELY_BATCH);
    int64_t side = LIKELY_ROW_ELEMENTS / ir_int_or(winograd->channel->extent, 1);
    for (int i = 0; i < 2; i++) {
        int64_t extent = size_likely(winograd->scheduler->ctx, winograd->sides[i]->extent,
                                     side > SHORTEST_SIDE ? side : SHORTEST_SIDE),
                dilation = results > 1 ? winograd->dilations[i] : 1;
        tiles *= (double)(ceil_div(extent, results * dilation) * dilation);
    }
    return tiles;
}

static Plan best_plan(Winograd *winograd, const Algorithm *algorithm) {
    Plan plan = {.axes = winograd_tile_axes(winograd, algorithm), .size = 1, .cycles = INFINITY};
    double tiles = likely_tiles(winograd, algorithm->results);
    plan.known_tiles = ir_int_or(rule_count(winograd->scheduler, plan.axes), 0);
    for (int64_t size = !plan.known_tiles;
         size <= MOST_BLOCK_TILES && (double)size < tiles + !plan.known_tiles; size++) {
        double cycles = estimate_cycles(winograd, algorithm, tiles, size ? (double)size : tiles);
        if (cycles < plan.cycles) {
            plan.cycles = cycles;
            plan.size = size;
        }
    }
    return plan;
}

static bool choose_algorithm(Winograd *winograd) {
    Scheduler *scheduler = winograd->scheduler;
    const Stage *stage = &winograd->stage;
    double best = size_estimate(scheduler->ctx, stage->reduce) *
                  rule_tile_cycles(scheduler->target, DTYPE_FLOAT32, likely_tiles(winograd, 1),
                                   size_estimate(scheduler->ctx, winograd->contraction.columns));
    Plan plans[WINOGRAD_ALGORITHMS];
    int64_t results = 0;
    for (int i = 0; i < WINOGRAD_ALGORITHMS; i++) {
        plans[i] = best_plan(winograd, &winograd_algorithms[i]);
        if (plans[i].cycles < best) {
            best = plans[i].cycles;
            results = winograd_algorithms[i].results;
        }
    }
    results =
        rule_choose(scheduler, stage, "choose_algorithm.winograd", results, CANDIDATES(0, 2, 4));
    for (int i = 0; i < WINOGRAD_ALGORITHMS; i++) {
        if (winograd_algorithms[i].results != results)
            continue;
        int64_t known = plans[i].known_tiles,
                most = known && known <= MOST_BLOCK_TILES ? known - 1 : MOST_BLOCK_TILES;
        int64_t size = rule_choose(scheduler, stage, "winograd.block_tiles", plans[i].size,
                                   candidates_between(scheduler->ctx, !known, most));
        winograd->algorithm = &winograd_algorithms[i];
        winograd->tile_axes = plans[i].axes;
        winograd->block_tiles = size ? size : known;
        winograd->has_blocks = size > 0;
    }
    return winograd->algorithm != NULL;
}

/* sum + factor * value, where `sum` may be NULL. */
static const IrNode *add_multiple(const Scheduler *scheduler, const IrNode *sum, double factor,
                                  const IrNode *value) {
    IrContext *ctx = scheduler->ctx;
    if (factor == 0 || !value)
        return sum;
    if (fabs(factor) == 1 && (sum || factor > 0))
        return sum ? ir_binary(ctx, factor > 0 ? IR_ADD : IR_SUB, sum, value) : value;
    const IrNode *literal = ir_float(ctx, DTYPE_FLOAT32, factor);
    if (sum && target_has_fma(scheduler->target))
        return ir_intrinsic(ctx, IR_INTRINSIC_FMA, IR_LIST(ctx, value, literal, sum));
    value = ir_mul(ctx, value, literal);
    return sum ? ir_add(ctx, sum, value) : value;
}

/* The rows for opposite points share their even part and, but for its sign, their odd part. */
static const IrNode *spread_row(const Scheduler *scheduler, const double *row, IrList values) {
    const IrNode *sum = NULL;
    for (int parity = 0; parity < 2; parity++) {
        const IrNode *part = NULL;
        double scale = 0;
        for (int i = values.count - 2 + parity; i >= 0; i -= 2) {
            scale = scale != 0 ? scale : row[i];
            part = add_multiple(scheduler, part, scale != 0 ? row[i] / scale : 0, values.items[i]);
        }
        sum = add_multiple(scheduler, sum, scale, part);
    }
    return sum;
}

/* Every row uses the sum or the difference of the values at opposite points. */
static const IrNode *gather_row(const Scheduler *scheduler, const double *row, IrList values) {
    const IrNode *sum = add_multiple(scheduler, NULL, row[0], values.items[0]);
    for (int i = 1; i + 1 < values.count; i += 2)
        sum = add_multiple(
            scheduler, sum, row[i],
            add_multiple(scheduler, values.items[i], row[i + 1] / row[i], values.items[i + 1]));
    return add_multiple(scheduler, sum, row[values.count - 1], ir_list_last(values));
}

const IrNode *winograd_transform(const Winograd *winograd, bool is_input, Pass pass) {
    IrContext *ctx = winograd->scheduler->ctx;
    const Algorithm *algorithm = winograd->algorithm;
    IrVector values = {0}, stores = {0};
    for (int i = 0; i < algorithm->points; i++)
        ir_push(ctx, &values, IR_NODE(ir_scalar_var(ctx, "x", DTYPE_FLOAT32)));
    for (int i = 0; i < (is_input ? algorithm->points : algorithm->results); i++) {
        const IrNode *value =
            is_input ? spread_row(winograd->scheduler, algorithm->input[i], ir_finish(values))
                     : gather_row(winograd->scheduler, algorithm->output[i], ir_finish(values));
        ir_push(ctx, &stores,
                ir_substitute_all(ctx, pass.store, IR_LIST(ctx, pass.point, pass.result),
                                  IR_LIST(ctx, ir_int64(ctx, i), value)));
    }
    const IrNode *body = ir_sequence(ctx, ir_finish(stores));
    for (int i = algorithm->points - 1; i >= 0; i--)
        body = ir_let(ctx, ir_as_var(values.items[i]),
                      ir_substitute(ctx, pass.source, pass.point, ir_int64(ctx, i)), body);
    return body;
}

static Point new_point(Winograd *winograd, const IrAxis *channel, int rows) {
    Scheduler *scheduler = winograd->scheduler;
    return (Point){
        rule_axis(scheduler, "tile",
                  winograd->tile_count ? winograd->tile_count : winograd->spread->shape.items[2]),
        rule_fixed_axis(scheduler, "down", rows),
        rule_fixed_axis(scheduler, "across", winograd->algorithm->points), channel,
        IR_NODE(ir_scalar_var(scheduler->ctx, "result", DTYPE_FLOAT32))};
}

static IrList point_index(IrContext *ctx, const Point *point) {
    return IR_LIST(ctx, axis_var(point->down), axis_var(point->across), axis_var(point->tile),
                   axis_var(point->channel));
}

/* Transforms down the columns and then along the rows, a few channels at a time so that the
 * half-way values stay in the first cache. Rows for which `has_row` fails are skipped. */
static const IrNode *transform_tile(Winograd *winograd, const WinogradSide *side) {
    const Point *point = &side->point;
    Scheduler *scheduler = winograd->scheduler;
    IrContext *ctx = scheduler->ctx;
    int64_t channels =
        rule_choose(scheduler, &winograd->stage,
                    side->is_input ? "winograd.input_channels" : "winograd.output_channels",
                    CHANNEL_CHUNK, CANDIDATES(16, 32, 64, 128));
    const IrAxis *chunk = rule_axis(
        scheduler, "chunk", ir_ceil_div(ctx, point->channel->extent, ir_int64(ctx, channels)));
    const IrNode *start = ir_mul_int(ctx, axis_var(chunk), channels);
    const IrAxis *lane =
        rule_axis(scheduler, "lane",
                  ir_binary_int(ctx, IR_MIN, ir_sub(ctx, point->channel->extent, start), channels));
    const IrBuffer *halfway = rule_buffer(
        scheduler, "halfway", DTYPE_FLOAT32,
        (int64_t[]){ir_int_or(point->down->extent, 0), winograd->algorithm->points, channels, 0});
    IrList index = IR_LIST(ctx, axis_var(point->down), axis_var(point->across), axis_var(lane));
    const IrNode *first =
        winograd_transform(winograd, side->is_input,
                           (Pass){axis_var(point->down), point->result, side->source,
                                  ir_store(ctx, halfway, index, point->result)});
    const IrNode *second = winograd_transform(
        winograd, side->is_input,
        (Pass){axis_var(point->across), point->result, ir_load(ctx, halfway, index), side->store});
    first = rule_loop(scheduler, IR_LOOP_SERIAL, point->across,
                      rule_loop(scheduler, IR_LOOP_VECTORIZED, lane, first));
    second = rule_loop(
        scheduler, IR_LOOP_SERIAL, point->down,
        ir_if(ctx, side->has_row, rule_loop(scheduler, IR_LOOP_VECTORIZED, lane, second), NULL));
    const IrNode *body =
        ir_substitute(ctx, ir_sequence(ctx, IR_LIST(ctx, first, second)), axis_var(point->channel),
                      ir_add(ctx, start, axis_var(lane)));
    return rule_loop(scheduler, IR_LOOP_SERIAL, chunk, ir_allocate(ctx, halfway, body));
}

/* With a dilation of d, d tiles interleave. */
IrList winograd_position(const Winograd *winograd, const IrAxis *down, const IrAxis *across) {
    IrContext *ctx = winograd->scheduler->ctx;
    IrList tiles = ir_axis_vars(ctx, winograd->tile_axes);
    IrVector position = {0};
    for (int i = 0; i < 2; i++) {
        const IrNode *tile = tiles.items[tiles.count - 2 + i];
        int64_t dilation = winograd->dilations[i];
        const IrNode *step =
            ir_add(ctx,
                   ir_mul_int(ctx, ir_binary_int(ctx, IR_FLOOR_DIV, tile, dilation),
                              winograd->algorithm->results),
                   axis_var(i ? across : down));
        ir_push(ctx, &position,
                ir_add(ctx, ir_mul_int(ctx, step, dilation),
                       ir_binary_int(ctx, IR_FLOOR_MOD, tile, dilation)));
    }
    return ir_finish(position);
}

const IrNode *winograd_at(const Winograd *winograd, const IrNode *node, IrList position) {
    IrContext *ctx = winograd->scheduler->ctx;
    return ir_substitute_all(
        ctx, node, IR_LIST(ctx, axis_var(winograd->sides[0]), axis_var(winograd->sides[1])),
        position);
}

static const IrNode *is_within(const Winograd *winograd, IrList position, int side, int margin) {
    IrContext *ctx = winograd->scheduler->ctx;
    return arith_simplify(
        winograd->scheduler->arith,
        ir_lt(ctx, position.items[side],
              ir_add_int(ctx, winograd->sides[side]->extent, margin * winograd->dilations[side])));
}

const IrNode *winograd_has_result(const Winograd *winograd, IrList position) {
    return ir_and(winograd->scheduler->ctx, is_within(winograd, position, 0, 0),
                  is_within(winograd, position, 1, 0));
}

const IrNode *winograd_pixel(const Winograd *winograd, IrList position) {
    IrContext *ctx = winograd->scheduler->ctx;
    const IrNode *exists = ir_and(ctx, is_within(winograd, position, 0, WINDOW - 1),
                                  is_within(winograd, position, 1, WINDOW - 1));
    return ir_if_then_else(ctx, exists, winograd_at(winograd, winograd->input, position),
                           ir_float(ctx, DTYPE_FLOAT32, 0));
}

static void emit_tiles(Winograd *winograd, const Point *point, const IrNode *body) {
    double work =
        8 * size_estimate(winograd->scheduler->ctx,
                          IR_LIST(winograd->scheduler->ctx, &point->tile->node, &point->down->node,
                                  &point->across->node, &point->channel->node));
    rule_emit(winograd->scheduler,
              rule_parallel_nest(winograd->scheduler,
                                 IR_LIST(winograd->scheduler->ctx, &point->tile->node), work,
                                 body));
}

WinogradSide winograd_input_side(Winograd *winograd) {
    IrContext *ctx = winograd->scheduler->ctx;
    Point point = new_point(winograd, winograd->channel, winograd->algorithm->points);
    const IrNode *source =
        winograd_pixel(winograd, winograd_position(winograd, point.down, point.across));
    return (WinogradSide){point, true, source,
                          ir_store(ctx, winograd->spread, point_index(ctx, &point), point.result),
                          NULL};
}

/* The tiles past the end of the last block repeat the last one, and are not stored. */
static void spread_input(Winograd *winograd, const IrNode *first_tile) {
    Scheduler *scheduler = winograd->scheduler;
    IrContext *ctx = scheduler->ctx;
    WinogradSide side = winograd_input_side(winograd);
    const IrNode *body = transform_tile(winograd, &side);
    const IrNode *number = ir_min(ctx, ir_add(ctx, first_tile, axis_var(side.point.tile)),
                                  ir_add_int(ctx, rule_count(scheduler, winograd->tile_axes), -1));
    emit_tiles(winograd, &side.point, rule_at(scheduler, body, winograd->tile_axes, number));
}

WinogradSide winograd_output_side(Winograd *winograd) {
    Scheduler *scheduler = winograd->scheduler;
    IrContext *ctx = scheduler->ctx;
    const Stage *stage = &winograd->stage;
    Point point = new_point(winograd, winograd->filter, winograd->algorithm->results);
    IrList position = winograd_position(winograd, point.down, point.across);
    bool starts_at_zero = ir_as_float(stage->init) && ir_as_float(stage->init)->value == 0;
    const IrNode *store = winograd_at(
        winograd,
        rule_finish(scheduler, stage,
                    starts_at_zero ? point.result : ir_add(ctx, point.result, stage->init)),
        position);
    store = ir_if(ctx, is_within(winograd, position, 1, 0), store, NULL);
    return (WinogradSide){point, false, ir_load(ctx, winograd->products, point_index(ctx, &point)),
                          store, is_within(winograd, position, 0, 0)};
}

/* The tile's results as an ordinary convolution of a copy of its pixels. */
static const IrNode *compute_directly(Winograd *winograd, const WinogradSide *side) {
    IrContext *ctx = winograd->scheduler->ctx;
    Section section = {0};
    Scheduler inner = rule_enter(winograd->scheduler, &section, true);
    inner.choices = NULL;
    WinogradSide input = winograd_input_side(winograd);
    Stage pixels = {.name = "pixels",
                    .span = winograd->stage.span,
                    .spatial = IR_LIST(ctx, &input.point.down->node, &input.point.across->node,
                                       &winograd->channel->node),
                    .value = input.source};
    stage_add_output(ctx, &pixels);
    rule_map(&inner, pixels);

    const IrAxis *down = side->point.down,
                 *across = rule_fixed_axis(&inner, "across", winograd->algorithm->results);
    IrList index = IR_LIST(ctx, ir_add(ctx, axis_var(down), axis_var(winograd->offsets[0])),
                           ir_add(ctx, axis_var(across), axis_var(winograd->offsets[1])),
                           axis_var(winograd->channel));
    Contraction contraction = {.left = ir_load(ctx, pixels.output, index),
                               .right = winograd->contraction.right,
                               .rows = IR_LIST(ctx, &down->node, &across->node),
                               .columns = winograd->contraction.columns};
    Stage sums = winograd->stage;
    sums.name = "direct";
    sums.spatial = ir_list_concat(ctx, contraction.rows, contraction.columns);
    sums.init = ir_float(ctx, DTYPE_FLOAT32, 0);
    sums.finish = sums.total;
    stage_add_output(ctx, &sums);
    rule_tile(&inner, sums, contraction);

    const IrNode *store = ir_substitute_all(
        ctx, side->store, IR_LIST(ctx, axis_var(side->point.across), side->point.result),
        IR_LIST(ctx, axis_var(across), ir_load(ctx, sums.output, sums.indices)));
    store = rule_loop(&inner, IR_LOOP_VECTORIZED, winograd->filter, store);
    rule_emit(&inner, rule_nest(&inner, IR_LOOP_SERIAL, contraction.rows,
                                ir_if(ctx, side->has_row, store, NULL)));
    ir_push_all(ctx, &section.buffers, IR_LIST(ctx, &pixels.output->node, &sums.output->node));
    return rule_close(ctx, section);
}

static void gather_output(Winograd *winograd, const IrNode *first_tile) {
    Scheduler *scheduler = winograd->scheduler;
    IrContext *ctx = scheduler->ctx;
    WinogradSide side = winograd_output_side(winograd);
    const IrNode *transform = transform_tile(winograd, &side),
                 *body = winograd_guard(winograd, transform, compute_directly(winograd, &side));
    const IrNode *number = ir_add(ctx, first_tile, axis_var(side.point.tile));
    body = ir_if(ctx, ir_lt(ctx, number, rule_count(scheduler, winograd->tile_axes)),
                 rule_at(scheduler, body, winograd->tile_axes, number), NULL);
    emit_tiles(winograd, &side.point, body);
}

/* The entry of G in the row `point`. */
static const IrNode *weight_factor(const Winograd *winograd, const IrAxis *point, int column) {
    IrContext *ctx = winograd->scheduler->ctx;
    const IrNode *factor = ir_float(ctx, DTYPE_FLOAT32, winograd->algorithm->weight[0][column]);
    for (int row = 1; row < winograd->algorithm->points; row++)
        factor = ir_select(ctx, ir_binary_int(ctx, IR_EQ, axis_var(point), row),
                           ir_float(ctx, DTYPE_FLOAT32, winograd->algorithm->weight[row][column]),
                           factor);
    return factor;
}

Stage winograd_products(Winograd *winograd, Contraction *out) {
    Scheduler *scheduler = winograd->scheduler;
    IrContext *ctx = scheduler->ctx;
    Point point = new_point(winograd, winograd->channel, winograd->algorithm->points);
    const IrNode *weight = NULL;
    for (int i = 0; i < WINDOW; i++) {
        const IrNode *row = NULL;
        for (int j = 0; j < WINDOW; j++) {
            const IrNode *element = ir_substitute_all(
                ctx, winograd->contraction.right,
                IR_LIST(ctx, axis_var(winograd->offsets[0]), axis_var(winograd->offsets[1])),
                IR_LIST(ctx, ir_int64(ctx, i), ir_int64(ctx, j)));
            row = add_multiple(scheduler, row, 1,
                               ir_mul(ctx, element, weight_factor(winograd, point.across, j)));
        }
        weight = add_multiple(scheduler, weight, 1,
                              ir_mul(ctx, row, weight_factor(winograd, point.down, i)));
    }
    Contraction contraction = {ir_load(ctx, winograd->spread, point_index(ctx, &point)), weight,
                               IR_LIST(ctx, &point.down->node, &point.across->node),
                               IR_LIST(ctx, &point.tile->node), winograd->contraction.columns};
    Stage stage = winograd->stage;
    stage.output = winograd->products;
    stage.spatial = ir_list_concat(ctx, contraction.batch,
                                   IR_LIST(ctx, &point.tile->node, &winograd->filter->node));
    stage.indices = ir_axis_vars(ctx, stage.spatial);
    stage.reduce = IR_LIST(ctx, &winograd->channel->node);
    stage.init = ir_float(ctx, DTYPE_FLOAT32, 0);
    stage.finish = stage.total;
    *out = contraction;
    return stage;
}

/* The transforms run along the channels, so an input that does not is copied to one that does. */
static const IrNode *with_channels_last(Winograd *winograd, const IrNode *input) {
    Scheduler *scheduler = winograd->scheduler;
    IrContext *ctx = scheduler->ctx;
    const IrLoad *load = rule_largest_load(ctx, input);
    int dimension = load ? stage_position(load->indices, winograd->channel) : -1;
    if (dimension < 0 || dimension == load->indices.count - 1)
        return input;
    return rule_turn_buffer(scheduler, input, load->buffer, dimension);
}

bool rule_winograd(Scheduler *scheduler, const Stage *stage, const Stage *padding) {
    IrContext *ctx = scheduler->ctx;
    Winograd winograd = {.scheduler = scheduler, .stage = *stage};
    if (scheduler->strict_float || scheduler->leads_to_jump || !winograd_match(&winograd) ||
        !ir_as_load(winograd.contraction.left) ||
        (padding && (ir_as_load(winograd.contraction.left)->buffer != padding->output ||
                     stage_loads(ctx, stage, padding->output).count > 1)) ||
        !choose_algorithm(&winograd))
        return false;
    const IrNode *input = winograd.input;
    winograd.input = with_channels_last(
        &winograd, padding ? stage_element(ctx, padding, ir_as_load(input)->indices) : input);
    winograd_measure(&winograd, rule_stage);

    const IrAxis *block = rule_axis(scheduler, "block",
                                    ir_ceil_div(ctx, rule_count(scheduler, winograd.tile_axes),
                                                ir_int64(ctx, winograd.block_tiles)));
    Section section = {0};
    Scheduler inner =
        rule_enter(scheduler, &section, scheduler->is_in_parallel || winograd.has_blocks);
    winograd.scheduler = &inner;
    int64_t points = winograd.algorithm->points;
    winograd.spread = rule_buffer(&inner, "spread", DTYPE_FLOAT32,
                                  (int64_t[]){points, points, winograd.block_tiles,
                                              ir_int_or(winograd.channel->extent, 0), 0});
    winograd.products = rule_buffer(&inner, "products", DTYPE_FLOAT32,
                                    (int64_t[]){points, points, winograd.block_tiles,
                                                ir_int_or(winograd.filter->extent, 0), 0});
    ir_push_all(ctx, &section.buffers,
                IR_LIST(ctx, &winograd.spread->node, &winograd.products->node));
    const IrNode *first_tile = ir_mul_int(ctx, axis_var(block), winograd.block_tiles);
    const IrNode *tiles = rule_count(scheduler, winograd.tile_axes);
    if (!ir_as_int(tiles))
        winograd.tile_count =
            ir_binary_int(ctx, IR_MIN, ir_sub(ctx, tiles, first_tile), winograd.block_tiles);
    spread_input(&winograd, first_tile);
    Contraction contraction;
    Stage products = winograd_products(&winograd, &contraction);
    rule_tile(&inner, products, contraction);
    gather_output(&winograd, first_tile);
    rule_emit(scheduler,
              rule_task_nest(scheduler, stage, IR_LIST(ctx, &block->node),
                             rule_thread_work(scheduler, stage), rule_close(ctx, section)));
    return true;
}
