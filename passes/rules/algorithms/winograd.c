/* Winograd's convolution for 3x3 windows of stride 1. For each tile of 2x2 or 4x4 results,
 *     result = A ((G weights Gt) . (B input Bt)) At
 * where the elementwise product, summed over the channels, is a batch of matrix products for the
 * tiler. That is 2.25 or 4 times fewer multiplications, for weights 1.8 or 4 times as large.
 *
 * With tiles of 2x2 the algorithm is exact in integers, if G is doubled and the result divided
 * by 4. */
#include "passes/rules/algorithms/winograd.h"

#include <math.h>

#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"

static const Algorithm algorithms[] = {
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

Winograd winograd_start(Scheduler *scheduler, const Group *group) {
    const Algorithm *algorithm = algorithms;
    while (algorithm->results != group->winograd.results)
        algorithm++;
    return (Winograd){scheduler, group->stage, group->winograd.convolution, algorithm,
                      group->winograd.tile_axes};
}

static bool has_integers(const Winograd *winograd) {
    return dtype_is_integer(ir_dtype(winograd->stage.total));
}

DType winograd_dtype(const Winograd *winograd, bool is_input) {
    return is_input && has_integers(winograd) ? DTYPE_INT16 : ir_dtype(winograd->stage.total);
}

static const IrNode *number(IrContext *ctx, DType dtype, double value) {
    return dtype_is_float(dtype) ? ir_float(ctx, dtype, value) : ir_int(ctx, dtype, (int64_t)value);
}

/* sum + factor * value, where `sum` may be NULL. */
static const IrNode *add_multiple(const Scheduler *scheduler, const IrNode *sum, double factor,
                                  const IrNode *value) {
    IrContext *ctx = scheduler->ctx;
    if (factor == 0 || !value)
        return sum;
    if (fabs(factor) == 1 && (sum || factor > 0))
        return sum ? ir_binary(ctx, factor > 0 ? IR_ADD : IR_SUB, sum, value) : value;
    const IrNode *literal = number(ctx, ir_dtype(value), factor);
    if (sum && ir_as_float(literal) && target_has_fma(scheduler->target))
        return ir_intrinsic(ctx, IR_INTRINSIC_FMA, IR_LIST(ctx, value, literal, sum));
    value = ir_mul(ctx, value, literal);
    return sum ? ir_add(ctx, sum, value) : value;
}

/* The rows for opposite points share their even part and, but for its sign, their odd part. */
static const IrNode *input_row(const Scheduler *scheduler, const double *row, IrList values) {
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
static const IrNode *output_row(const Scheduler *scheduler, const double *row, IrList values) {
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
        ir_push(ctx, &values, IR_NODE(ir_scalar_var(ctx, "x", winograd_dtype(winograd, is_input))));
    for (int i = 0; i < (is_input ? algorithm->points : algorithm->results); i++) {
        const IrNode *value =
            is_input ? input_row(winograd->scheduler, algorithm->input[i], ir_finish(values))
                     : output_row(winograd->scheduler, algorithm->output[i], ir_finish(values));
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

static Point new_point(Winograd *winograd, bool is_input) {
    Scheduler *scheduler = winograd->scheduler;
    const IrAxis *channel = is_input ? winograd->convolution.channel : winograd->convolution.filter;
    int rows = is_input ? winograd->algorithm->points : winograd->algorithm->results;
    return (Point){
        axis_create(scheduler->arith, "tile",
                    winograd->tile_count ? winograd->tile_count
                                         : winograd->transformed->shape.items[2]),
        axis_fixed(scheduler->arith, "down", rows),
        axis_fixed(scheduler->arith, "across", winograd->algorithm->points), channel,
        IR_NODE(ir_scalar_var(scheduler->ctx, "result", winograd_dtype(winograd, is_input)))};
}

static IrList point_index(IrContext *ctx, const Point *point) {
    return IR_LIST(ctx, axis_var(point->down), axis_var(point->across), axis_var(point->tile),
                   axis_var(point->channel));
}

/* With a dilation of d, d tiles interleave. */
IrList winograd_position(const Winograd *winograd, const IrAxis *down, const IrAxis *across) {
    IrContext *ctx = winograd->scheduler->ctx;
    IrList tiles = ir_axis_vars(ctx, winograd->tile_axes);
    IrVector position = {0};
    for (int i = 0; i < 2; i++) {
        const IrNode *tile = tiles.items[tiles.count - 2 + i];
        int64_t dilation = winograd->convolution.dilations[i];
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
    return ir_substitute_all(ctx, node,
                             IR_LIST(ctx, axis_var(winograd->convolution.sides[0]),
                                     axis_var(winograd->convolution.sides[1])),
                             position);
}

static const IrNode *is_within(const Winograd *winograd, IrList position, int side, int margin) {
    IrContext *ctx = winograd->scheduler->ctx;
    return arith_simplify(winograd->scheduler->arith,
                          ir_lt(ctx, position.items[side],
                                ir_add_int(ctx, winograd->convolution.sides[side]->extent,
                                           margin * winograd->convolution.dilations[side])));
}

const IrNode *winograd_has_result(const Winograd *winograd, IrList position) {
    return ir_and(winograd->scheduler->ctx, is_within(winograd, position, 0, 0),
                  is_within(winograd, position, 1, 0));
}

const IrNode *winograd_pixel(const Winograd *winograd, IrList position) {
    IrContext *ctx = winograd->scheduler->ctx;
    const IrNode *exists = ir_and(ctx, is_within(winograd, position, 0, WINDOW - 1),
                                  is_within(winograd, position, 1, WINDOW - 1));
    DType dtype = winograd_dtype(winograd, true);
    return ir_if_then_else(
        ctx, exists,
        ir_cast(ctx, dtype, winograd_at(winograd, winograd->convolution.input, position)),
        number(ctx, dtype, 0));
}

WinogradSide winograd_input_side(Winograd *winograd) {
    IrContext *ctx = winograd->scheduler->ctx;
    Point point = new_point(winograd, true);
    const IrNode *source =
        winograd_pixel(winograd, winograd_position(winograd, point.down, point.across));
    return (WinogradSide){
        point, true, source,
        ir_store(ctx, winograd->transformed, point_index(ctx, &point), point.result), NULL};
}

WinogradSide winograd_output_side(Winograd *winograd) {
    Scheduler *scheduler = winograd->scheduler;
    IrContext *ctx = scheduler->ctx;
    const Stage *stage = &winograd->stage;
    Point point = new_point(winograd, false);
    IrList position = winograd_position(winograd, point.down, point.across);
    const IrNode *total =
        has_integers(winograd) ? ir_binary_int(ctx, IR_SHIFT_RIGHT, point.result, 2) : point.result;
    if (stage->init != number(ctx, ir_dtype(total), 0))
        total = ir_add(ctx, total, stage->init);
    const IrNode *store = winograd_at(winograd, rule_finish(scheduler, stage, total), position);
    store = ir_if(ctx, is_within(winograd, position, 1, 0), store, NULL);
    return (WinogradSide){point, false, ir_load(ctx, winograd->products, point_index(ctx, &point)),
                          store, is_within(winograd, position, 0, 0)};
}

/* The entry of G in the row `point`. */
static const IrNode *weight_factor(const Winograd *winograd, const IrAxis *point, int column) {
    IrContext *ctx = winograd->scheduler->ctx;
    const IrNode *factor = NULL;
    for (int row = 0; row < winograd->algorithm->points; row++) {
        const IrNode *entry =
            number(ctx, ir_dtype(winograd->stage.total),
                   winograd->algorithm->weight[row][column] * (has_integers(winograd) ? 2 : 1));
        factor =
            factor ? ir_select(ctx, ir_binary_int(ctx, IR_EQ, axis_var(point), row), entry, factor)
                   : entry;
    }
    return factor;
}

Group winograd_products(Winograd *winograd) {
    Scheduler *scheduler = winograd->scheduler;
    IrContext *ctx = scheduler->ctx;
    Point point = new_point(winograd, true);
    const IrNode *weight = NULL;
    for (int i = 0; i < WINDOW; i++) {
        const IrNode *row = NULL;
        for (int j = 0; j < WINDOW; j++) {
            const IrNode *element =
                ir_substitute_all(ctx, winograd->convolution.contraction.right,
                                  IR_LIST(ctx, axis_var(winograd->convolution.offsets[0]),
                                          axis_var(winograd->convolution.offsets[1])),
                                  IR_LIST(ctx, ir_int64(ctx, i), ir_int64(ctx, j)));
            row = add_multiple(scheduler, row, 1,
                               ir_mul(ctx, element, weight_factor(winograd, point.across, j)));
        }
        weight = add_multiple(scheduler, weight, 1,
                              ir_mul(ctx, row, weight_factor(winograd, point.down, i)));
    }
    Contraction contraction = {ir_load(ctx, winograd->transformed, point_index(ctx, &point)),
                               weight, IR_LIST(ctx, &point.down->node, &point.across->node),
                               IR_LIST(ctx, &point.tile->node),
                               winograd->convolution.contraction.columns};
    Stage stage = winograd->stage;
    stage.output = winograd->products;
    stage.spatial =
        ir_list_concat(ctx, contraction.batch,
                       IR_LIST(ctx, &point.tile->node, &winograd->convolution.filter->node));
    stage.indices = ir_axis_vars(ctx, stage.spatial);
    stage.reduce = IR_LIST(ctx, &winograd->convolution.channel->node);
    stage.init = number(ctx, ir_dtype(stage.total), 0);
    stage.finish = stage.total;
    if (!has_integers(winograd))
        return (Group){METHOD_TILES, stage, .contraction = contraction};
    stage.value = ir_mul(ctx, ir_cast(ctx, DTYPE_INT32, contraction.left),
                         ir_cast(ctx, DTYPE_INT32, ir_cast(ctx, DTYPE_INT16, weight)));
    return plan_stage(scheduler, stage);
}
