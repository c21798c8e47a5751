/* The analytic cost of a group: its arithmetic, recomputed borders included; what it moves through
 * each level of memory; and how evenly its tiles fall to the threads. */
#include <math.h>

#include "ir/intrinsics/gpu.h"
#include "passes/plan/cost/cost.h"
#include "passes/plan/stencil/placement.h"

/* What one tile does. */
typedef struct {
    double vector_steps; /* Operations, loads and stores, each on a vector or for a warp. */
    double rows;         /* The loops over columns that it starts. */
    double member_bytes; /* Written to members, and read back. */
    double held_bytes;   /* The members' storage. */
    double outer_bytes;  /* Of whole buffers, read or written. */
    double outer_rows;   /* The pieces that those bytes come in. */
    double window_bytes; /* The rows of those that are in use at one time. */
    double whole_bytes;  /* Of those buffers. */
    double phases, tiles;
} Tally;

static void tally_stage(const StencilPlan *plan, int position, StencilTile tile, Tally *tally) {
    const Target *target = plan->graph->scheduler->target;
    const StencilNode *node = &plan->graph->nodes.items[position];
    const StencilPlacement *own = &plan->of[position];
    DType dtype = node->stage.output->dtype;
    double elements = 1, held = dtype_bytes(dtype), width = 1;
    for (int i = 0; i < stencil_rank(node); i++) {
        double needed = (double)stencil_needed(plan, position, tile, i);
        held *= own->place == PLACE_SLIDING && i == own->sliding ? (double)own->ring : needed;
        needed = fmin(needed, node->extents[i]);
        elements *= needed;
        width *= i >= node->column ? needed : 1;
    }
    /* A CPU's loads are mostly unaligned, and take a cycle each; its arithmetic takes half. */
    double steps = target->gpu ? own->operations + 2 * own->loads + 12
                               : fmax(own->operations / 2, own->loads) + own->operations / 8 + 2;
    double vectors = target->gpu ? ceil(elements / GPU_THREADS) * GPU_THREADS / IR_WARP_SIZE
                                 : elements / width * (width / target_lanes(target, dtype) + 2);
    tally->vector_steps += steps * vectors;
    tally->rows += elements / width;
    tally->phases++;
    if (own->place != PLACE_ROOT) {
        tally->member_bytes += 2 * elements * dtype_bytes(dtype);
        tally->held_bytes += held;
    }
}

/* Adds the traffic of the part of a whole buffer that `reach` gives. */
static void tally_buffer(const StencilNode *root, const StencilNode *node, const Spans *reach,
                         StencilTile tile, Tally *tally) {
    double bytes = dtype_bytes(node->stage.output->dtype), window = bytes, rows = 1;
    for (int i = 0; i < stencil_rank(node); i++) {
        Span span = reach->along[i];
        double length = node->extents[i], held = length;
        if (span.axis != SPAN_ANYWHERE) {
            held = length =
                fmin(length, (double)span_length(span, stencil_tile_size(root, tile, span.axis)));
            if (span.axis == root->row)
                held = (double)span_length(span, 1);
        } else if (length > STENCIL_SMALL_EXTENT) {
            /* A table, of which a tile touches no more than it has elements. */
            held = length = fmin(length, sqrt((double)(tile.rows * tile.columns)));
        }
        bytes *= length;
        window *= held;
        rows *= i < node->column ? length : 1;
    }
    tally->outer_bytes += bytes;
    tally->outer_rows += rows;
    tally->window_bytes += window;
    tally->whole_bytes += stencil_bytes(node);
}

static double cpu_cycles(const Scheduler *scheduler, const Tally *tally) {
    /* The cycles to start a row, to start a stream that the prefetcher must find, and to start a
     * tile. */
    const double row_cycles = 25, stream_cycles = 80, tile_cycles = 200;
    const Target *target = scheduler->target;
    double footprint = tally->held_bytes + tally->window_bytes;
    double cycles = tally->vector_steps + tally->rows * row_cycles + tile_cycles +
                    cost_of_bytes(target, tally->outer_bytes, tally->whole_bytes);
    if (footprint > target->level1_bytes)
        cycles += cost_of_bytes(target, tally->member_bytes + tally->outer_bytes, footprint);
    if (tally->whole_bytes > 2 * cost_cache_share(target))
        cycles += tally->outer_rows * stream_cycles;
    /* The last thread finishes about half a tile after the others. */
    double threads = plan_threads(scheduler);
    return cycles * (ceil(tally->tiles / threads) + (threads > 1 ? 0.5 : 0));
}

static double gpu_cycles(const Scheduler *scheduler, const Tally *tally) {
    /* Warps started in a cycle, and the bytes that a row wastes in partly used sectors. */
    const double issue_rate = 3, row_waste = 32;
    if (tally->held_bytes > GPU_SHARED_BYTES / 2.0)
        return INFINITY;
    double compute = tally->vector_steps / issue_rate + tally->phases * gpu_rates.barrier_cycles,
           memory = cost_of_bytes(scheduler->target,
                                  tally->outer_bytes + tally->outer_rows * row_waste, INFINITY);
    /* With much shared memory, few blocks are resident to hide each other's waits. */
    double overlap = 0.25 + tally->held_bytes / GPU_SHARED_BYTES;
    return gpu_rates.launch_cycles + ceil(tally->tiles / plan_threads(scheduler)) *
                                         (fmax(compute, memory) + overlap * fmin(compute, memory));
}

double stencil_group_cycles(const StencilPlan *plan, int root, StencilTile tile) {
    const Scheduler *scheduler = plan->graph->scheduler;
    const StencilNode *node = &plan->graph->nodes.items[root];
    Tally tally = {.tiles = 1};
    for (int i = 0; i < stencil_rank(node); i++)
        tally.tiles *= ceil(node->extents[i] / (double)stencil_tile_size(node, tile, i));
    Spans reach;
    for (int i = 0; i <= root; i++)
        if (plan->of[i].root == root)
            tally_stage(plan, i, tile, &tally);
        else if (stencil_is_source(plan, root, i, &reach))
            tally_buffer(node, &plan->graph->nodes.items[i], &reach, tile, &tally);
    /* A CPU reads a line before it writes to it. */
    for (int pass = scheduler->target->gpu ? 1 : 0; pass < 2; pass++)
        tally_buffer(node, node, &plan->of[root].reach, tile, &tally);
    return scheduler->target->gpu ? gpu_cycles(scheduler, &tally) : cpu_cycles(scheduler, &tally);
}
