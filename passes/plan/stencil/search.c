/* A beam search for the cheapest plan. It places one stage at a time, from the last to the first,
 * and prices each partial plan with the remaining stages as roots and the best tiles for each
 * group. So every plan that it holds is complete and legal. */
#include <math.h>

#include "ir/intrinsics/gpu.h"
#include "passes/plan/stencil/placement.h"

/* The beam narrows as the pipeline grows, to bound the time. */
enum { WIDEST_BEAM = 12, BEAM_WORK = 3000, MOST_COLUMNS = 4096, MOST_ROWS = 256 };

typedef struct {
    StencilPlace *places;
    double cycles;
} Draft;

typedef struct {
    Draft items[WIDEST_BEAM + 1]; /* The cheapest first. */
    int count, width;
} Beam;

/* Columns come in whole vectors, or whole warps. */
static int64_t column_unit(const StencilGraph *graph, const StencilNode *root) {
    const Target *target = graph->scheduler->target;
    return target->gpu ? IR_WARP_SIZE : target_lanes(target, root->stage.output->dtype);
}

/* Evens out the tiles that cover `extent`, at no more than `size` each. */
static int64_t balanced(double extent, int64_t size, int64_t unit) {
    return (int64_t)ceil(extent / ceil(extent / (double)size) / (double)unit) * unit;
}

static double choose_tile(StencilPlan *plan, int root) {
    const StencilNode *node = &plan->graph->nodes.items[root];
    bool is_gpu = plan->graph->scheduler->target->gpu;
    int64_t unit = column_unit(plan->graph, node);
    double height = node->row < 0 ? 1 : node->extents[node->row],
           width = node->extents[node->column];
    double best = INFINITY;
    for (int64_t rows = is_gpu ? 1 : 8; rows <= MOST_ROWS; rows *= 2) {
        for (int64_t columns = is_gpu ? unit : 8 * unit; columns <= MOST_COLUMNS; columns *= 2) {
            StencilTile tile = {balanced(height, rows, 1), balanced(width, columns, unit)};
            double cycles = stencil_group_cycles(plan, root, tile);
            if (cycles < best) {
                best = cycles;
                plan->of[root].tile = tile;
            }
            if ((double)columns >= width || isinf(cycles))
                break;
        }
        if ((double)rows >= height)
            break;
    }
    return best;
}

static bool is_tiled_root(const StencilPlan *plan, int position) {
    return plan->of[position].place == PLACE_ROOT && !plan->graph->nodes.items[position].is_foreign;
}

/* Infinity for places that are not legal. */
static double price(const StencilGraph *graph, const StencilPlace *places) {
    Arena *scratch = arena_create();
    StencilPlan plan;
    double cycles = stencil_derive(scratch, graph, places, &plan) ? 0 : INFINITY;
    for (int i = 0; i < graph->nodes.count && !isinf(cycles); i++)
        if (is_tiled_root(&plan, i))
            cycles += choose_tile(&plan, i);
    arena_destroy(scratch);
    return cycles;
}

static Draft with_place(const StencilGraph *graph, Draft draft, int position, StencilPlace place) {
    if (place == PLACE_ROOT)
        return draft;
    draft.places = arena_copy(graph->scheduler->ctx->arena, draft.places,
                              sizeof *draft.places * (size_t)graph->nodes.count);
    draft.places[position] = place;
    draft.cycles = price(graph, draft.places);
    return draft;
}

static void offer(Beam *beam, Draft draft) {
    if (isinf(draft.cycles))
        return;
    int at = beam->count;
    for (; at > 0 && draft.cycles < beam->items[at - 1].cycles; at--)
        beam->items[at] = beam->items[at - 1];
    beam->items[at] = draft;
    beam->count += beam->count < beam->width;
}

static Draft cheapest(const StencilGraph *graph, Draft roots) {
    int count = graph->nodes.count, width = BEAM_WORK / (count * count) + 1;
    Beam beam = {{roots}, 1, width < WIDEST_BEAM ? width : WIDEST_BEAM};
    for (int i = count - 1; i >= 0; i--) {
        if (!graph->nodes.items[i].is_temporary || graph->nodes.items[i].is_foreign)
            continue;
        Beam next = {.width = beam.width};
        for (int j = 0; j < beam.count; j++)
            for (StencilPlace place = 0; place < PLACE_COUNT; place++)
                offer(&next, with_place(graph, beam.items[j], i, place));
        beam = next;
    }
    return beam.items[0];
}

/* Lets a schedule file or the tuner move each stage to any other legal place. */
static Draft settle_places(const StencilGraph *graph, Draft roots, Draft best) {
    Scheduler *scheduler = graph->scheduler;
    Draft settled = roots;
    for (int i = graph->nodes.count - 1; scheduler->choices && i >= 0; i--) {
        const StencilNode *node = &graph->nodes.items[i];
        if (!node->is_temporary || node->is_foreign)
            continue;
        Draft drafts[PLACE_COUNT];
        Candidates legal = {0};
        for (StencilPlace place = 0; place < PLACE_COUNT; place++)
            if (!isinf((drafts[place] = with_place(graph, settled, i, place)).cycles))
                VECTOR_PUSH(scheduler->ctx->arena, &legal, place);
        StencilPlace preferred = isinf(drafts[best.places[i]].cycles) ? PLACE_ROOT : best.places[i];
        settled =
            drafts[plan_choose(scheduler, &node->stage, "place_stage.where", preferred, legal)];
    }
    return scheduler->choices ? settled : best;
}

/* The sizes for `*size`, a field of `tile`, at which the group fits its machine. */
static Candidates fitting(const StencilPlan *plan, int root, StencilTile *tile, int64_t *size,
                          int64_t unit, int64_t most) {
    IrContext *ctx = plan->graph->scheduler->ctx;
    Candidates all = candidates_spread(ctx, 1, int_ceil_div(most, unit)), fit = {0};
    VECTOR_EACH (const int64_t, count, all) {
        *size = *count * unit;
        if (!isinf(stencil_group_cycles(plan, root, *tile)))
            VECTOR_PUSH(ctx->arena, &fit, *size);
    }
    return fit;
}

static void settle_tile(StencilPlan *plan, int root) {
    Scheduler *scheduler = plan->graph->scheduler;
    const StencilNode *node = &plan->graph->nodes.items[root];
    choose_tile(plan, root);
    StencilTile *tile = &plan->of[root].tile, trial = {1, 0};
    int64_t unit = column_unit(plan->graph, node), width = stencil_limit(node, node->column);
    tile->columns = plan_choose(scheduler, &node->stage, "tile_stencil.columns", tile->columns,
                                fitting(plan, root, &trial, &trial.columns, unit,
                                        width < MOST_COLUMNS ? width : MOST_COLUMNS));
    if (node->row < 0)
        return;
    int64_t height = stencil_limit(node, node->row);
    trial = *tile;
    Candidates rows =
        fitting(plan, root, &trial, &trial.rows, 1, height < MOST_ROWS ? height : MOST_ROWS);
    if (isinf(stencil_group_cycles(plan, root, *tile)))
        tile->rows = rows.items[rows.count - 1];
    tile->rows = plan_choose(scheduler, &node->stage, "tile_stencil.rows", tile->rows, rows);
}

StencilPlan stencil_search(const StencilGraph *graph) {
    Arena *arena = graph->scheduler->ctx->arena;
    Draft roots = {ARENA_ARRAY(arena, StencilPlace, graph->nodes.count), 0};
    roots.cycles = price(graph, roots.places);
    StencilPlan plan;
    bool is_legal = stencil_derive(
        arena, graph, settle_places(graph, roots, cheapest(graph, roots)).places, &plan);
    IR_ASSERT(is_legal);
    for (int i = 0; i < graph->nodes.count; i++)
        if (is_tiled_root(&plan, i) && !stencil_is_alone(&plan, i))
            settle_tile(&plan, i);
    return plan;
}
