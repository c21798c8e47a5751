#include "passes/plan/cost/gpu_tile.h"

#include <math.h>

const GpuTile gpu_tiles[GPU_TILE_COUNT] = {
    {{128, 128}, 8, {8, 8}, .is_paired = true},
    {{128, 128}, 16, {8, 8}},
    {{128, 64}, 16, {8, 4}},
    {{64, 128}, 16, {4, 8}},
    {{64, 64}, 16, {4, 4}},
    {{64, 32}, 32, {4, 4}},
    {{32, 64}, 32, {4, 4}},
    {{32, 32}, 32, {4, 4}},
    {{32, 32}, 64, {4, 4}},
    {{16, 64}, 32, {4, 4}},
    {{64, 16}, 32, {4, 4}},
    {{16, 32}, 64, {4, 4}},
    {{32, 16}, 64, {4, 4}},
    {{16, 128}, 16, {4, 4}},
    {{128, 128}, 32, {64, 64}, .stages = 4},
    {{64, 128}, 32, {32, 64}, .stages = 4},
    {{64, 64}, 64, {32, 32}, .stages = 3},
    {{32, 64}, 64, {16, 32}, .stages = 4},
    {{128, 256}, 32, {64, 64}, .stages = 4},
    {{128, 64}, 32, {64, 32}, .stages = 4},
    {{16, 128}, 64, {16, 32}, .stages = 3},
};

/* A warp with more totals than this has no registers to pass its operands through. */
enum { ROOMY_WARP_TOTALS = 64 * 32 };

static int teams_of(const GpuTile *shape) {
    return shape->stages ? 1
                         : GPU_THREADS * shape->parts[ROWS] * shape->parts[COLUMNS] /
                               (shape->sizes[ROWS] * shape->sizes[COLUMNS]);
}

bool gpu_tile_is_possible(const GpuProduct *product, const GpuTile *shape) {
    if (shape->stages || product->has_tensor_cores)
        return shape->stages && product->has_tensor_cores &&
               (product->is_plain ||
                shape->parts[ROWS] * shape->parts[COLUMNS] <= ROOMY_WARP_TOTALS) &&
               (shape->sizes[ROWS] + shape->sizes[COLUMNS]) * shape->depth * 2 * shape->stages <=
                   product->shared_bytes;
    if (shape->is_paired && !product->is_plain)
        return false;
    int teams = teams_of(shape), totals = shape->parts[ROWS] * shape->parts[COLUMNS];
    int elements = (shape->sizes[ROWS] + shape->sizes[COLUMNS] + 2 * QUAD) * shape->depth *
                       (product->is_whole ? 2 : 1) +
                   (teams > 1 ? GPU_THREADS * totals : 0);
    return (teams == 1 || product->may_reorder) && (product->bytes <= 4 || totals == QUAD * QUAD) &&
           elements * product->bytes <= GPU_SHARED_BYTES / (product->is_whole ? 1 : 2);
}

static double estimate_cycles(const GpuProduct *product, const GpuTile *shape, int parts) {
    /* `load_cost` is the instructions that each load from shared memory is worth. */
    const double rate = shape->stages ? gpu_rates.tensor_core_rate : gpu_rates.multiply_add_rate,
                 load_cost = shape->stages ? 16 : 1.5;
    double rows = shape->sizes[ROWS], columns = shape->sizes[COLUMNS];
    double blocks = product->batch * parts * ceil(product->sides[ROWS] / rows) *
                    ceil(product->sides[COLUMNS] / columns),
           turns = ceil(blocks / product->processors);
    double products = rows * columns * shape->depth / rate *
                      (1 + load_cost / shape->parts[ROWS] + load_cost / shape->parts[COLUMNS]),
           fetching = (rows + columns) * shape->depth * (shape->stages ? 2 : 4) /
                      gpu_rates.shared_fetch_rate;
    double slab = fmax(products, fetching) + 0.2 * fetching + (shape->is_paired ? 0 : 100),
           finishing = 4 * rows * columns / gpu_rates.store_rate + (teams_of(shape) > 1 ? 300 : 0);
    double depth = shape->stages ? shape->depth * 2. / product->term_bytes : shape->depth,
           latency = gpu_rates.memory_latency / (shape->stages ? shape->stages - 1 : 1);
    double cycles =
        ceil(product->depth / parts / depth) * fmax(turns * slab, latency) + turns * finishing;
    /* Parts take memory, and are only for a GPU that would be partly idle. */
    if (parts > 1 && blocks / parts >= 2 * product->processors)
        return INFINITY;
    if (parts > 1)
        cycles += gpu_rates.launch_cycles + 4 * parts * product->batch * product->sides[ROWS] *
                                                product->sides[COLUMNS] / gpu_rates.memory_rate /
                                                product->processors;
    return cycles;
}

GpuTiling gpu_tile_best(const GpuProduct *product) {
    GpuTiling best = {.cycles = INFINITY};
    for (int i = 0; i < COUNT_OF(gpu_tiles); i++)
        for (int parts = 1; gpu_tile_is_possible(product, &gpu_tiles[i]) &&
                            parts <= (product->may_split ? GPU_MOST_PARTS : 1);
             parts++) {
            double cycles = estimate_cycles(product, &gpu_tiles[i], parts);
            if (cycles < best.cycles || !best.parts)
                best = (GpuTiling){i, parts, cycles};
        }
    return best;
}

double gpu_tile_cycles(const Target *target, double batch, double rows, double columns,
                       double depth) {
    GpuProduct product = {batch,
                          {rows, columns},
                          depth,
                          target->gpu->processors,
                          .bytes = 4,
                          .is_plain = true,
                          .may_reorder = true,
                          .may_split = true,
                          .is_whole = true};
    return gpu_tile_best(&product).cycles;
}
