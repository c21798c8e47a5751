/* Multiplies slabs with a tile of totals in each thread's registers. See tiler.h.
 *
 * A thread has one or two runs of four rows, by as many of four columns, so it reads shared memory
 * in vectors. A warp is 4 threads down by 8 across, which meets no bank twice. A tile too small for
 * all the threads has several *teams* of them, each of which takes some of a slab's terms. */
#include "passes/gpu/kernel.h"
#include "passes/rules/gpu/tiler.h"

enum { WARP_COLUMNS = 8 };

typedef struct {
    Tiler *tiler;
    const IrAxis *team, *runs[2], *lanes[2];
    const IrNode *quads[2]; /* Where the thread's run lies in the tile, in fours. */
    IrList threads;         /* The axes that the thread's number gives. */
    const IrBuffer *totals;
    IrList index;
} RegisterTile;

static RegisterTile lay_out(Tiler *tiler) {
    Scheduler *scheduler = tiler->launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    const GpuTile *shape = &tiler->shape;
    int counts[2], in_warp[2];
    for (int i = ROWS; i <= COLUMNS; i++)
        counts[i] = shape->sizes[i] / shape->parts[i];
    in_warp[COLUMNS] = counts[COLUMNS] < WARP_COLUMNS ? counts[COLUMNS] : WARP_COLUMNS;
    in_warp[ROWS] = IR_WARP_SIZE / WARP_COLUMNS;
    RegisterTile tile = {tiler, axis_fixed(scheduler->arith, "team",
                                           GPU_THREADS / (counts[ROWS] * counts[COLUMNS]))};
    const IrNode *outer[2], *inner[2], *index[2];
    for (int i = ROWS; i <= COLUMNS; i++) {
        outer[i] = &axis_fixed(scheduler->arith, "warp", counts[i] / in_warp[i])->node;
        inner[i] = &axis_fixed(scheduler->arith, "member", in_warp[i])->node;
        tile.runs[i] = axis_fixed(scheduler->arith, "run", shape->parts[i] / QUAD);
        tile.lanes[i] = axis_fixed(scheduler->arith, i == ROWS ? "row" : "lane", QUAD);
        tile.quads[i] = axes_position(ctx, IR_LIST(ctx, &tile.runs[i]->node, outer[i], inner[i]));
        index[i] = gpu_within(ctx, axis_var(tile.runs[i]), QUAD, axis_var(tile.lanes[i]));
    }
    tile.threads =
        IR_LIST(ctx, &tile.team->node, outer[ROWS], outer[COLUMNS], inner[ROWS], inner[COLUMNS]);
    tile.totals = gpu_registers(tiler->launch, "totals", ir_dtype(tiler->stage.total),
                                (int64_t[]){shape->parts[ROWS], shape->parts[COLUMNS], 0});
    tile.index = gpu_own(tiler->launch, IR_LIST(ctx, index[ROWS], index[COLUMNS]));
    return tile;
}

static const IrNode *place_of(const RegisterTile *tile, int side) {
    return gpu_within(tile->tiler->launch->scheduler->ctx, tile->quads[side], QUAD,
                      axis_var(tile->lanes[side]));
}

static const IrNode *in_lanes(const RegisterTile *tile, int side, const IrNode *statement) {
    return rule_loop(tile->tiler->launch->scheduler, IR_LOOP_VECTORIZED, tile->lanes[side],
                     statement);
}

/* Runs `statement` for each run of four columns in each of the thread's rows. */
static const IrNode *over_quads(const RegisterTile *tile, const IrNode *statement) {
    Scheduler *scheduler = tile->tiler->launch->scheduler;
    return rule_nest(scheduler, IR_LOOP_UNROLLED,
                     IR_LIST(scheduler->ctx, &tile->runs[ROWS]->node, &tile->lanes[ROWS]->node,
                             &tile->runs[COLUMNS]->node),
                     statement);
}

static const IrNode *phase(const RegisterTile *tile, const IrNode *statement) {
    const Launch *launch = tile->tiler->launch;
    return gpu_phase(launch, axes_at(launch->scheduler->ctx, statement, tile->threads,
                                     axis_var(launch->thread)));
}

/* Past the last term both operands are zero. That makes a product add nothing, but any other
 * formula must be left out. */
static const IrNode *term_of(const Tiler *tiler, const IrNode *const *factors,
                             const IrNode *depth) {
    Scheduler *scheduler = tiler->launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    const IrNode *term =
                     contraction_term(ctx, &tiler->contraction, factors[ROWS], factors[COLUMNS]),
                 *slab = axes_position(ctx, IR_LIST(ctx, &tiler->part->node, &tiler->step->node));
    const IrNode *exists = ir_lt(ctx, gpu_within(ctx, slab, tiler->shape.depth, depth),
                                 axes_count(ctx, tiler->stage.reduce));
    if (!tiler->contraction.term || arith_prove(scheduler->arith, exists))
        return term;
    return ir_select(ctx, exists, term,
                     ir_reduction_identity(ctx, tiler->stage.reduction, ir_dtype(term)));
}

static const IrNode *multiply(const RegisterTile *tile) {
    const Tiler *tiler = tile->tiler;
    Scheduler *scheduler = tiler->launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    const IrAxis *term =
        axis_fixed(scheduler->arith, "term", tiler->shape.depth / ir_int_or(tile->team->extent, 1));
    const IrNode *depth = axes_position(ctx, IR_LIST(ctx, &tile->team->node, &term->node)),
                 *factors[2];
    Section section = {0};
    for (int i = ROWS; i <= COLUMNS; i++) {
        const IrBuffer *own =
            rule_buffer(scheduler, i == ROWS ? "rows" : "columns", tile->totals->dtype,
                        (int64_t[]){tiler->shape.parts[i], 0});
        IrList index = IR_LIST(ctx, tile->index.items[1 + i]);
        const IrNode *copy =
            ir_store(ctx, own, index,
                     ir_load(ctx, tiler->operands[i].slab,
                             tiler_slab_index(tiler, i, place_of(tile, i), depth)));
        ir_push(ctx, &section.buffers, &own->node);
        ir_push(ctx, &section.statements,
                rule_loop(scheduler, IR_LOOP_UNROLLED, tile->runs[i], in_lanes(tile, i, copy)));
        factors[i] = ir_load(ctx, own, index);
    }
    const IrNode *sum =
        ir_combine(ctx, tiler->stage.reduction, ir_load(ctx, tile->totals, tile->index),
                   term_of(tiler, factors, depth));
    ir_push(
        ctx, &section.statements,
        over_quads(tile, in_lanes(tile, COLUMNS, ir_store(ctx, tile->totals, tile->index, sum))));
    return phase(tile, rule_loop(scheduler, IR_LOOP_UNROLLED, term, rule_close(ctx, section)));
}

/* The teams meet in shared memory, and all the threads share the results. */
static const IrNode *finish_teams(const RegisterTile *tile) {
    Tiler *tiler = tile->tiler;
    Scheduler *scheduler = tiler->launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    const int *sizes = tiler->shape.sizes;
    int64_t count = ir_int_or(tile->team->extent, 1);
    const IrBuffer *teams = gpu_shared(tiler->launch, "teams", tile->totals->dtype,
                                       (int64_t[]){count, sizes[ROWS], sizes[COLUMNS], 0});
    const IrNode *keep =
        ir_store(ctx, teams,
                 IR_LIST(ctx, axis_var(tile->team), place_of(tile, ROWS), place_of(tile, COLUMNS)),
                 ir_load(ctx, tile->totals, tile->index));
    const IrAxis *row = axis_fixed(scheduler->arith, "row", sizes[ROWS]),
                 *quad = axis_fixed(scheduler->arith, "quad", sizes[COLUMNS] / QUAD),
                 *lane = tile->lanes[COLUMNS];
    const IrNode *total = NULL, *column = gpu_within(ctx, axis_var(quad), QUAD, axis_var(lane));
    for (int i = 0; i < count; i++) {
        const IrNode *team =
            ir_load(ctx, teams, IR_LIST(ctx, ir_int64(ctx, i), axis_var(row), column));
        total = total ? ir_combine(ctx, tiler->stage.reduction, total, team) : team;
    }
    const IrBuffer *sums = rule_buffer(scheduler, "sums", teams->dtype, (int64_t[]){QUAD, 0});
    IrList index = IR_LIST(ctx, axis_var(lane));
    IrList steps = IR_LIST(
        ctx, in_lanes(tile, COLUMNS, ir_store(ctx, sums, index, total)),
        tiler_store_quad(tiler, axis_var(row), axis_var(quad), lane, ir_load(ctx, sums, index)));
    return ir_sequence(ctx,
                       IR_LIST(ctx, phase(tile, over_quads(tile, in_lanes(tile, COLUMNS, keep))),
                               gpu_share(tiler->launch, IR_LIST(ctx, &row->node, &quad->node),
                                         ir_allocate(ctx, sums, ir_sequence(ctx, steps)))));
}

static const IrNode *finish(const RegisterTile *tile) {
    IrContext *ctx = tile->tiler->launch->scheduler->ctx;
    if (!ir_is_int(tile->team->extent, 1))
        return finish_teams(tile);
    return phase(tile, over_quads(tile, tiler_store_quad(tile->tiler, place_of(tile, ROWS),
                                                         tile->quads[COLUMNS], tile->lanes[COLUMNS],
                                                         ir_load(ctx, tile->totals, tile->index))));
}

const IrNode *tiler_in_registers(Tiler *tiler) {
    IrContext *ctx = tiler->launch->scheduler->ctx;
    RegisterTile tile = lay_out(tiler);
    const IrNode *start = ir_store(ctx, tile.totals, tile.index, tiler->stage.init);
    start = over_quads(&tile, in_lanes(&tile, COLUMNS, start));
    if (tiler->shape.is_paired)
        start = gpu_annotate(ctx, IR_KEY_RESIDENT_BLOCKS, 2, start);
    start = phase(&tile, start);
    const IrNode *loop = tiler_over_slabs(tiler, multiply(&tile));
    return ir_sequence(ctx, IR_LIST(ctx, start, loop, finish(&tile)));
}
