/* Chooses between a direct convolution and Winograd's, and the size of its tiles. */
#include <math.h>

#include "passes/plan/cost/cpu_tile.h"
#include "passes/plan/cost/gpu_tile.h"
#include "passes/plan/steps.h"

/* With fewer channels or filters, the transforms cost more than the products save. */
enum { FEWEST_CHANNELS = 16, MOST_BLOCK_TILES = 64 };
/* The error grows with the points, and that of one side multiplies that of the other. */
enum { FEWEST_POINTS = 4, MOST_POINTS_OF_TWO = 6, MOST_POINTS_OF_ONE = 8 };
/* The code grows with the window. */
enum { LONGEST_WINDOW = 16 };

/* The sizes that the cost depends on. Direct convolution has 1 result and 1 point in a tile. */
typedef struct {
    double tiles, points, channels, filters;
    int passes; /* Of each transform. */
} Sizes;

typedef struct {
    PlannedWinograd winograd;
    double cycles;
} Candidate;

/* The one with fewest products. It has no pieces if there is none for so many results. */
static Interpolation interpolate(const Convolution *convolution, int side, int results) {
    int64_t window = convolution->sides[side].window;
    if (results == 1 || !convolution->sides[side].axis)
        return (Interpolation){1, 1, 1, (int)window};
    Interpolation best = {0};
    int most = convolution->sides[0].axis ? MOST_POINTS_OF_TWO : MOST_POINTS_OF_ONE;
    for (int points = FEWEST_POINTS; points <= most; points += 2) {
        int taps = points - results + 1;
        if (taps < 2 || taps > window)
            continue;
        Interpolation next = {results, taps, points, (int)int_ceil_div(window, taps)};
        if (!best.pieces || next.points * next.pieces < best.points * best.pieces)
            best = next;
    }
    return best;
}

static double products_for_result(const Convolution *convolution, int results) {
    double products = 1;
    for (int i = 0; i < 2; i++) {
        Interpolation side = interpolate(convolution, i, results);
        products *= side.pieces ? (double)(side.points * side.pieces) / side.results : INFINITY;
    }
    return products;
}

/* 0, and each side of a tile that saves products over all the smaller ones. */
static Candidates tile_sides(IrContext *ctx, const Convolution *convolution) {
    Candidates sides = candidates_between(ctx, 0, 0);
    double fewest = products_for_result(convolution, 1);
    for (int results = 2; results < MOST_POINTS_OF_ONE; results++) {
        double products = products_for_result(convolution, results);
        if (products < fewest)
            VECTOR_PUSH(ctx->arena, &sides, results);
        fewest = fmin(fewest, products);
    }
    return sides;
}

/* With a dilation of d, d tiles interleave. */
static const IrNode *count_tiles(IrContext *ctx, const IrNode *extent, const WindowSide *side,
                                 int results) {
    return ir_mul_int(ctx, ir_ceil_div(ctx, extent, ir_int64(ctx, results * side->dilation)),
                      side->dilation);
}

static PlannedWinograd with_tiles(Scheduler *scheduler, const Convolution *convolution,
                                  int results) {
    IrContext *ctx = scheduler->ctx;
    PlannedWinograd winograd = {*convolution, .tile_axes = convolution->contraction.rows};
    for (int i = 0; i < 2; i++) {
        const WindowSide *side = &convolution->sides[i];
        winograd.sides[i] = interpolate(convolution, i, results);
        if (!side->axis)
            continue;
        const IrAxis *tile = axis_create(scheduler->arith, "tile",
                                         count_tiles(ctx, side->axis->extent, side, results));
        winograd.tile_axes =
            ir_list_with(ctx, winograd.tile_axes,
                         ir_list_find(winograd.tile_axes, &side->axis->node), &tile->node);
    }
    return winograd;
}

/* The output has a dimension for the batch and one for the filters. The others are the image's. */
static double likely_tiles(const Scheduler *scheduler, const Stage *stage,
                           const Convolution *convolution, int results) {
    IrContext *ctx = scheduler->ctx;
    IrList rows = convolution->contraction.rows;
    int rank = (int)int_min(int_max(stage->indices.count - 2, 1 + !!convolution->sides[0].axis),
                            rows.count);
    int64_t channels = (int64_t)size_estimate(
        ctx, ir_list_append(ctx, convolution->contraction.batch, &convolution->channel->node));
    double tiles =
        size_of_batch(ctx, ir_list_slice(rows, 0, rows.count - rank), scheduler->target->gpu);
    IR_EACH (IrAxis, row, ir_list_slice(rows, rows.count - rank, rows.count)) {
        const IrNode *extent = ir_int64(ctx, size_of_image_side(ctx, row->extent, channels, rank));
        for (int i = 0; i < 2; i++)
            if (results > 1 && row == convolution->sides[i].axis)
                extent = count_tiles(ctx, extent, &convolution->sides[i], results);
        tiles *= (double)ir_int_or(extent, 0);
    }
    return tiles;
}

static Sizes likely_sizes(const Scheduler *scheduler, const Stage *stage,
                          const Convolution *convolution, int results) {
    Sizes sizes = {likely_tiles(scheduler, stage, convolution, results), 1,
                   (double)ir_int_or(convolution->channel->extent, 0) *
                       size_estimate(scheduler->ctx, convolution->others),
                   (double)ir_int_or(convolution->filter->extent, 0)};
    for (int i = 0; i < 2; i++) {
        Interpolation side = interpolate(convolution, i, results);
        sizes.points *= side.points;
        sizes.channels *= side.pieces;
        sizes.passes += side.points > 1;
    }
    return sizes;
}

/* For blocks of `size` tiles, each block on one thread; or for all the tiles at once, with each
 * phase shared. */
static double cpu_cycles(const Scheduler *scheduler, Sizes sizes, double size) {
    /* The operations that a pass spends on each vector; the share of the level 2 cache that
     * the tiles may fill, alone or with the weights; and what a wait costs when it is hidden. */
    const double pass_cost = 3, tile_share = 0.7, whole_share = 0.9, hidden_share = 0.3;
    const Target *target = scheduler->target;
    double blocks = ceil(sizes.tiles / size), threads = plan_threads(scheduler);
    double weight_bytes = sizeof(float) * sizes.points * sizes.channels * sizes.filters,
           data_bytes = sizeof(float) * sizes.points * size * (sizes.channels + sizes.filters);
    double products =
        sizes.points * sizes.channels * cpu_tile_cycles(target, DTYPE_FLOAT32, size, sizes.filters);
    /* The first block reads the weights from memory, and the tiles push them out of level 2. */
    double fetching = cost_of_bytes(
        target, weight_bytes, blocks == 1 ? INFINITY : fmax(weight_bytes, target->level2_bytes));
    double transforms =
        pass_cost * sizes.passes / target_multipliers(target) * data_bytes / target->vector_bytes;
    double room = tile_share * target->level2_bytes;
    if (weight_bytes < room)
        room = fmin(room, whole_share * target->level2_bytes - weight_bytes);
    double spilling = cost_of_bytes(target, 1.5 * fmax(0, data_bytes - room), target->level2_bytes);
    double block =
        fmax(products, fetching) + hidden_share * fmin(products, fetching) + transforms + spilling;
    return block * (blocks == 1 ? 1 : ceil(blocks / threads) * threads);
}

/* It takes three more launches, which write and read the transformed tiles. */
static double gpu_cycles(const Scheduler *scheduler, Sizes sizes) {
    double bytes =
        sizeof(float) * sizes.points *
        (1.5 * sizes.tiles * (sizes.channels + sizes.filters) + sizes.channels * sizes.filters);
    return gpu_tile_cycles(scheduler->target, sizes.points, sizes.tiles, sizes.filters,
                           sizes.channels) +
           3 * gpu_rates.launch_cycles +
           cost_of_bytes(scheduler->target, bytes, INFINITY) / plan_threads(scheduler);
}

static double direct_cycles(const Scheduler *scheduler, const Stage *stage,
                            const Convolution *convolution) {
    const Target *target = scheduler->target;
    Sizes sizes = likely_sizes(scheduler, stage, convolution, 1);
    return target->gpu ? gpu_tile_cycles(target, 1, sizes.tiles, sizes.filters, sizes.channels)
                       : sizes.channels *
                             cpu_tile_cycles(target, DTYPE_FLOAT32, sizes.tiles, sizes.filters);
}

/* The sizes of block that a CPU may take. 0 needs a literal number of tiles. */
static Candidates block_sizes(IrContext *ctx, IrList axes) {
    int64_t known = ir_int_or(axes_count(ctx, axes), 0);
    return candidates_between(ctx, !known,
                              known ? int_min(known - 1, MOST_BLOCK_TILES) : MOST_BLOCK_TILES);
}

static Candidate best_candidate(Scheduler *scheduler, const Stage *stage,
                                const Convolution *convolution, int results) {
    Sizes sizes = likely_sizes(scheduler, stage, convolution, results);
    Candidate best = {with_tiles(scheduler, convolution, results), INFINITY};
    if (scheduler->target->gpu)
        return (Candidate){best.winograd, gpu_cycles(scheduler, sizes)};
    Candidates blocks = block_sizes(scheduler->ctx, best.winograd.tile_axes);
    VECTOR_EACH (const int64_t, size, blocks) {
        double cycles = cpu_cycles(scheduler, sizes, *size ? (double)*size : sizes.tiles);
        if (cycles < best.cycles && (double)*size <= sizes.tiles) {
            best.cycles = cycles;
            best.winograd.block_tiles = *size;
        }
    }
    return best;
}

static bool has_large_convolution(Scheduler *scheduler, const Stage *stage, Convolution *out) {
    return window_match_convolution(scheduler->arith, stage, out) &&
           plan_reads_only_weights(scheduler, out->contraction.right) &&
           size_estimate(scheduler->ctx, out->contraction.rows) >= 1 &&
           ir_int_or(axes_count(scheduler->ctx, out->contraction.batch), 0) >= 1 &&
           ir_int_or(out->channel->extent, 0) >= FEWEST_CHANNELS &&
           ir_int_or(out->filter->extent, 0) >= FEWEST_CHANNELS &&
           int_max(out->sides[0].window, out->sides[1].window) <= LONGEST_WINDOW;
}

static bool is_plain_three_by_three(const Convolution *convolution) {
    return convolution->sides[0].window == 3 && convolution->sides[1].window == 3 &&
           !convolution->others.count && !convolution->contraction.batch.count;
}

/* A widened input has tensor cores for the direct sum, which are faster. */
static bool is_eligible(Scheduler *scheduler, const Stage *stage, Convolution *out) {
    if (scheduler->strict_float || scheduler->leads_to_jump ||
        !dtype_equal(ir_dtype(stage->total), DTYPE_FLOAT32) ||
        !has_large_convolution(scheduler, stage, out))
        return false;
    const IrSelect *padded = ir_as_select(out->input);
    return scheduler->target->gpu
               ? !ir_as_cast(out->input) && is_plain_three_by_three(out)
               : ir_as_load(operand_narrow(padded ? padded->if_true : out->input)) != NULL;
}

static void choose_blocks(Scheduler *scheduler, Group *group) {
    PlannedWinograd *winograd = &group->winograd;
    winograd->block_tiles =
        plan_choose(scheduler, &group->stage, "winograd.block_tiles", winograd->block_tiles,
                    block_sizes(scheduler->ctx, winograd->tile_axes));
}

/* The transforms make an input up to 4 times and a weight up to 9 times as large, and the total 4
 * times. */
static bool fits_integers(Arith *arith, const QuantizedProduct *product,
                          const Convolution *convolution) {
    double left = quantized_largest_steps(arith, product->left),
           right = quantized_largest_steps(arith, product->right),
           terms = 3 * 3 * (double)ir_int_or(convolution->channel->extent, INT32_MAX);
    return is_plain_three_by_three(convolution) && 4 * left <= INT16_MAX &&
           9 * right <= INT16_MAX && 4 * terms * left * right <= INT32_MAX;
}

/* Its operands have 16 bits, so it gains only where the direct sum's would too. */
void plan_integer_winograd(Scheduler *scheduler, Group *group) {
    /* The cost model is for float32, whose products take twice as long beside the same transforms.
     */
    const double least_gain = 1.2;
    Stage stage = group->stage;
    QuantizedProduct product = group->integers.product;
    Convolution convolution;
    if (scheduler->target->gpu || product.group || group->integers.right_dtype.bits < 16)
        return;
    plan_sums_integers(scheduler, &stage, &product);
    plan_integer_total(scheduler, &stage);
    if (!has_large_convolution(scheduler, &stage, &convolution) ||
        !fits_integers(scheduler->arith, &product, &convolution))
        return;
    Candidate best = best_candidate(scheduler, &stage, &convolution, 2);
    bool gains = least_gain * best.cycles < direct_cycles(scheduler, &stage, &convolution);
    if (!plan_choose(scheduler, &stage, "choose_algorithm.winograd", gains ? 2 : 0,
                     CANDIDATES(0, 2)))
        return;
    *group = (Group){METHOD_WINOGRAD, stage, .winograd = best.winograd};
    choose_blocks(scheduler, group);
}

bool plan_winograd(Scheduler *scheduler, const Stage *stage, Group *out) {
    IrContext *ctx = scheduler->ctx;
    *out = (Group){METHOD_WINOGRAD, *stage};
    /* A GPU takes the filters as columns even from an output that has them before its pixels. */
    Contraction contraction;
    if (scheduler->target->gpu && contraction_match(ctx, stage, &contraction) &&
        contraction.rows.count == 1)
        out->stage.spatial = axes_move_last(
            ctx, stage->spatial, ir_list_find(stage->spatial, contraction.rows.items[0]));
    Convolution convolution;
    if (plan_sums_integers(scheduler, stage, &(QuantizedProduct){0}) ||
        !is_eligible(scheduler, &out->stage, &convolution))
        return false;
    Candidates sides = tile_sides(ctx, &convolution);
    double fewest = direct_cycles(scheduler, stage, &convolution);
    int64_t results = 0;
    for (int i = 1; i < sides.count; i++) {
        double cycles = best_candidate(scheduler, stage, &convolution, (int)sides.items[i]).cycles;
        results = cycles < fewest ? sides.items[i] : results;
        fewest = fmin(fewest, cycles);
    }
    results = plan_choose(scheduler, stage, "choose_algorithm.winograd", results, sides);
    if (!results)
        return false;
    out->winograd = best_candidate(scheduler, stage, &convolution, (int)results).winograd;
    if (!scheduler->target->gpu)
        choose_blocks(scheduler, out);
    return true;
}
