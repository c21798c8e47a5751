/* Chooses between a direct 3x3 convolution and Winograd's, with tiles of 2x2 or 4x4 results. */
#include <math.h>

#include "passes/plan/cost/cpu_tile.h"
#include "passes/plan/cost/gpu_tile.h"
#include "passes/plan/steps.h"

/* With fewer channels or filters, the transforms cost more than the products save. */
enum { FEWEST_CHANNELS = 16, MOST_BLOCK_TILES = 64 };

/* The sizes that the cost depends on. Direct convolution has 1 result in a tile. */
typedef struct {
    double tiles, points, channels, filters;
} Sizes;

typedef struct {
    PlannedWinograd winograd;
    double cycles;
} Candidate;

/* With a dilation of d, d tiles interleave. */
static IrList tile_axes(Scheduler *scheduler, const Convolution *convolution, int results) {
    IrContext *ctx = scheduler->ctx;
    IrList rows = convolution->contraction.rows, axes = ir_list_slice(rows, 0, rows.count - 2);
    for (int i = 0; i < 2; i++) {
        int64_t dilation = convolution->dilations[i];
        const IrNode *spans =
            ir_ceil_div(ctx, convolution->sides[i]->extent, ir_int64(ctx, results * dilation));
        axes = ir_list_append(
            ctx, axes,
            &axis_create(scheduler->arith, "tile", ir_mul_int(ctx, spans, dilation))->node);
    }
    return axes;
}

static Sizes likely_sizes(const Scheduler *scheduler, const Convolution *convolution, int results) {
    IrContext *ctx = scheduler->ctx;
    IrList rows = convolution->contraction.rows;
    int64_t channels = ir_int_or(convolution->channel->extent, 0),
            side = results + CONVOLUTION_WINDOW - 1;
    IrList batch = ir_list_slice(rows, 0, rows.count - 2);
    double tiles = size_of_batch(ctx, batch, scheduler->target->gpu);
    for (int i = 0; i < 2; i++) {
        int64_t dilation = results > 1 ? convolution->dilations[i] : 1;
        int64_t extent = size_of_image_side(ctx, convolution->sides[i]->extent, channels);
        tiles *= (double)(int_ceil_div(extent, results * dilation) * dilation);
    }
    return (Sizes){tiles, (double)(side * side), (double)channels,
                   (double)ir_int_or(convolution->filter->extent, 0)};
}

/* For blocks of `size` tiles, each block on one thread; or for all the tiles at once, with each
 * phase shared. */
static double cpu_cycles(const Scheduler *scheduler, Sizes sizes, double size) {
    /* The operations that the transforms spend on each vector; the share of the level 2 cache that
     * the tiles may fill, alone or with the weights; and what a wait costs when it is hidden. */
    const double transform_cost = 6, tile_share = 0.7, whole_share = 0.9, hidden_share = 0.3;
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
        transform_cost / target_multipliers(target) * data_bytes / target->vector_bytes;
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

static double direct_cycles(const Target *target, Sizes sizes) {
    double depth = sizes.points * sizes.channels;
    return target->gpu ? gpu_tile_cycles(target, 1, sizes.tiles, sizes.filters, depth)
                       : depth * cpu_tile_cycles(target, DTYPE_FLOAT32, sizes.tiles, sizes.filters);
}

/* The sizes of block that a CPU may take. 0 needs a literal number of tiles. */
static Candidates block_sizes(IrContext *ctx, IrList axes) {
    int64_t known = ir_int_or(axes_count(ctx, axes), 0);
    return candidates_between(ctx, !known,
                              known ? int_min(known - 1, MOST_BLOCK_TILES) : MOST_BLOCK_TILES);
}

static Candidate best_candidate(Scheduler *scheduler, const Convolution *convolution, int results) {
    Sizes sizes = likely_sizes(scheduler, convolution, results);
    Candidate best = {{*convolution, results, tile_axes(scheduler, convolution, results)},
                      INFINITY};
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
           ir_int_or(out->channel->extent, 0) >= FEWEST_CHANNELS &&
           ir_int_or(out->filter->extent, 0) >= FEWEST_CHANNELS;
}

/* A widened input has tensor cores for the direct sum, which are faster. */
static bool is_eligible(Scheduler *scheduler, const Stage *stage, Convolution *out) {
    if (scheduler->strict_float || scheduler->leads_to_jump ||
        !dtype_equal(ir_dtype(stage->total), DTYPE_FLOAT32) ||
        !has_large_convolution(scheduler, stage, out))
        return false;
    const IrSelect *padded = ir_as_select(out->input);
    return scheduler->target->gpu
               ? !ir_as_cast(out->input)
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
           terms = CONVOLUTION_WINDOW * CONVOLUTION_WINDOW *
                   (double)ir_int_or(convolution->channel->extent, INT32_MAX);
    return 4 * left <= INT16_MAX && 9 * right <= INT16_MAX && 4 * terms * left * right <= INT32_MAX;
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
    Candidate best = best_candidate(scheduler, &convolution, 2);
    bool gains = least_gain * best.cycles <
                 direct_cycles(scheduler->target, likely_sizes(scheduler, &convolution, 1));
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
    Candidate small = best_candidate(scheduler, &convolution, 2),
              large = best_candidate(scheduler, &convolution, 4);
    const Candidate *best = large.cycles < small.cycles ? &large : &small;
    bool gains =
        best->cycles < direct_cycles(scheduler->target, likely_sizes(scheduler, &convolution, 1));
    int64_t results = plan_choose(scheduler, stage, "choose_algorithm.winograd",
                                  gains ? best->winograd.results : 0, CANDIDATES(0, 2, 4));
    out->winograd = (results == 4 ? large : small).winograd;
    if (results && !scheduler->target->gpu)
        choose_blocks(scheduler, out);
    return results != 0;
}
