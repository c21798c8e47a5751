/* Multiplies on the tensor cores. See tiler.h and warps.h. Each warp keeps its part of the tile in
 * registers, and the operands come through two pipelines:
 *
 *     for step:
 *         start to fill the slabs of step + stages - 1
 *         for round:                       32 bytes of terms
 *             in the last round, wait for the slabs of step + 1
 *             load the fragments of the next round
 *             multiply those of this round
 *
 * A step's last fragments are loaded before its barrier, so the next step may fill its slabs. */
#include "ir/traversal/rewrite.h"
#include "passes/rules/gpu/tiler.h"
#include "passes/rules/gpu/warps.h"

typedef struct {
    Tiler *tiler;
    Warps warps;
    const IrAxis *fragments[2];
    const IrNode *starts[2];    /* Where the warp's part lies in the tile. */
    const IrBuffer *factors[2]; /* The fragments of two rounds. */
    const IrBuffer *totals;
    const IrBuffer *sums; /* With scales, the integer totals of two fragments in one round. */
} WarpTile;

static WarpTile lay_out(Tiler *tiler) {
    Arith *arith = tiler->launch->scheduler->arith;
    IrContext *ctx = arith_context(arith);
    const GpuTile *shape = &tiler->shape;
    int across = shape->sizes[COLUMNS] / shape->parts[COLUMNS];
    WarpTile tile = {tiler,
                     warps_start(tiler->launch, shape->sizes[ROWS] / shape->parts[ROWS] * across)};
    for (int i = ROWS; i <= COLUMNS; i++) {
        Operand *operand = &tiler->operands[i];
        warps_add_slab(&tile.warps, operand, i == ROWS ? "left" : "right", shape->stages,
                       shape->sizes[i], shape->depth);
        int count = shape->parts[i] / FRAGMENT;
        tile.fragments[i] = axis_fixed(arith, "fragment", count);
        tile.factors[i] =
            warps_registers(&tile.warps, i == ROWS ? "rows" : "columns", operand->slab->dtype,
                            (int64_t[]){2, count, warps_terms(operand) / 2, 0});
        const IrNode *place = ir_binary_int(ctx, i == ROWS ? IR_FLOOR_DIV : IR_FLOOR_MOD,
                                            axis_var(tile.warps.warp), across);
        tile.starts[i] = ir_mul_int(ctx, place, shape->parts[i]);
    }
    tile.totals = warps_registers(
        &tile.warps, "totals", ir_dtype(tiler->stage.total),
        (int64_t[]){shape->parts[ROWS] / FRAGMENT, shape->parts[COLUMNS] / HALF_FRAGMENT, QUAD, 0});
    if (tiler->scales.count)
        tile.sums = warps_registers(&tile.warps, "sums", DTYPE_INT32, (int64_t[]){1, 2, QUAD, 0});
    return tile;
}

static const IrNode *copy_of(const Tiler *tiler, const IrNode *step) {
    return ir_binary_int(tiler->launch->scheduler->ctx, IR_FLOOR_MOD, step, tiler->shape.stages);
}

/* Fills both slabs for the tiler's step, if there is such a step. */
static Transfer transfer(WarpTile *tile) {
    const Tiler *tiler = tile->tiler;
    IrContext *ctx = tiler->launch->scheduler->ctx;
    const IrNode *step = axis_var(tiler->step), *exists = ir_lt(ctx, step, tiler->step->extent),
                 *slab = axes_position(ctx, IR_LIST(ctx, &tiler->part->node, &tiler->step->node));
    Transfer sides[2];
    for (int i = ROWS; i <= COLUMNS; i++)
        sides[i] = warps_transfer(
            &tile->warps, &tiler->operands[i],
            (Corner){copy_of(tiler, step),
                     ir_mul_int(ctx, axis_var(tiler->tiles[i]), tiler->shape.sizes[i]),
                     ir_mul_int(ctx, slab, tiler->shape.depth)});
    return (Transfer){
        ir_if(ctx, exists, ir_sequence(ctx, IR_LIST(ctx, sides[0].fetch, sides[1].fetch)), NULL),
        ir_if(ctx, exists, ir_sequence(ctx, IR_LIST(ctx, sides[0].keep, sides[1].keep)), NULL)};
}

static IrPlace factor(const WarpTile *tile, int side, int round) {
    IrContext *ctx = tile->tiler->launch->scheduler->ctx;
    return (IrPlace){tile->factors[side],
                     IR_LIST(ctx, ir_int64(ctx, round % 2), axis_var(tile->fragments[side]))};
}

static const IrNode *load_round(const WarpTile *tile, const IrNode *step, int round) {
    Scheduler *scheduler = tile->tiler->launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    IrVector loops = {0};
    for (int i = ROWS; i <= COLUMNS; i++) {
        const Operand *operand = &tile->tiler->operands[i];
        Corner corner = {copy_of(tile->tiler, step),
                         gpu_within(ctx, axis_var(tile->fragments[i]), FRAGMENT, tile->starts[i]),
                         ir_int64(ctx, (int64_t)round * warps_terms(operand))};
        ir_push(ctx, &loops,
                rule_loop(scheduler, IR_LOOP_UNROLLED, tile->fragments[i],
                          warps_load(&tile->warps, factor(tile, i, round), operand, i, corner)));
    }
    return ir_sequence(ctx, ir_finish(loops));
}

/* `value` at a position along `axes`, or at their end if that is past it. */
static const IrNode *at_or_last(Scheduler *scheduler, const IrNode *value, IrList axes,
                                const IrNode *position) {
    IrContext *ctx = scheduler->ctx;
    position = ir_min(ctx, position, ir_add_int(ctx, axes_count(ctx, axes), -1));
    return axes_at(ctx, value, axes, arith_simplify(scheduler->arith, position));
}

/* The operand's scale in a round of the step, at `offset` within the fragment. */
static const IrNode *scale_at(const WarpTile *tile, int side, int round, const IrNode *offset) {
    const Tiler *tiler = tile->tiler;
    Scheduler *scheduler = tiler->launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    const IrNode *place = gpu_within(ctx, axis_var(tile->fragments[side]), FRAGMENT,
                                     ir_add(ctx, tile->starts[side], offset)),
                 *slab = axes_position(ctx, IR_LIST(ctx, &tiler->part->node, &tiler->step->node)),
                 *term = ir_int64(ctx, (int64_t)round * warps_terms(&tiler->operands[side]));
    const IrNode *scale =
        at_or_last(scheduler, tiler->scales.items[side], tiler->sides[side],
                   gpu_within(ctx, axis_var(tiler->tiles[side]), tiler->shape.sizes[side], place));
    return at_or_last(scheduler, scale, tiler->stage.reduce,
                      gpu_within(ctx, slab, tiler->shape.depth, term));
}

/* The terms of a round lie within one group. */
static const IrNode *multiply_and_scale(const WarpTile *tile, int round) {
    Scheduler *scheduler = tile->tiler->launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    const IrAxis *block = axis_fixed(scheduler->arith, "block", 2),
                 *half = axis_fixed(scheduler->arith, "half", 2),
                 *lane = axis_fixed(scheduler->arith, "lane", PAIR);
    const IrNode *first = ir_int64(ctx, 0),
                 *own = gpu_within(ctx, axis_var(half), PAIR, axis_var(lane)),
                 *row = gpu_within(ctx, axis_var(half), HALF_FRAGMENT, warps_own_row(&tile->warps)),
                 *column = gpu_within(ctx, axis_var(block), HALF_FRAGMENT,
                                      ir_add(ctx, warps_own_column(&tile->warps), axis_var(lane)));
    const IrNode *sum = ir_load(ctx, tile->sums, IR_LIST(ctx, first, axis_var(block), own)),
                 *scale = ir_mul(ctx, scale_at(tile, ROWS, round, row),
                                 scale_at(tile, COLUMNS, round, column));
    const IrNode *total = ir_load(
        ctx, tile->totals,
        IR_LIST(ctx, axis_var(tile->fragments[ROWS]),
                gpu_within(ctx, axis_var(tile->fragments[COLUMNS]), 2, axis_var(block)), own));
    const IrNode *add = gpu_assign(
        ctx, total, ir_add(ctx, total, ir_mul(ctx, ir_cast(ctx, DTYPE_FLOAT32, sum), scale)));
    return ir_sequence(
        ctx, IR_LIST(ctx, warps_set_all(&tile->warps, tile->sums, ir_int(ctx, DTYPE_INT32, 0)),
                     warps_multiply(ctx, tile->sums, first, first, factor(tile, ROWS, round),
                                    factor(tile, COLUMNS, round)),
                     rule_nest(scheduler, IR_LOOP_UNROLLED,
                               IR_LIST(ctx, &block->node, &half->node, &lane->node), add)));
}

static const IrNode *multiply_round(const WarpTile *tile, int round) {
    Scheduler *scheduler = tile->tiler->launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    const IrAxis *row = tile->fragments[ROWS], *column = tile->fragments[COLUMNS];
    return rule_nest(scheduler, IR_LOOP_UNROLLED, IR_LIST(ctx, &column->node, &row->node),
                     tile->sums
                         ? multiply_and_scale(tile, round)
                         : warps_multiply(ctx, tile->totals, axis_var(row), axis_var(column),
                                          factor(tile, ROWS, round), factor(tile, COLUMNS, round)));
}

/* A long loop is unrolled over the copies of the slabs, whose addresses are then constants. With
 * scales, it has no registers to spare for the loads that would then move ahead. */
static const IrNode *in_cycles(const Tiler *tiler, const IrNode *body) {
    enum { FEWEST_CYCLES = 8 };
    Scheduler *scheduler = tiler->launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    int64_t stages = tiler->shape.stages, steps = ir_int_or(tiler->step->extent, 0);
    if (tiler->scales.count || steps % stages || steps < FEWEST_CYCLES * stages)
        return rule_loop(scheduler, IR_LOOP_SERIAL, tiler->step, body);
    const IrAxis *cycle = axis_fixed(scheduler->arith, "cycle", steps / stages);
    IrVector copies = {0};
    for (int64_t copy = 0; copy < stages; copy++)
        ir_push(ctx, &copies,
                ir_substitute(ctx, body, axis_var(tiler->step),
                              gpu_within(ctx, axis_var(cycle), stages, ir_int64(ctx, copy))));
    return rule_loop(scheduler, IR_LOOP_SERIAL, cycle, ir_sequence(ctx, ir_finish(copies)));
}

static const IrNode *over_steps(WarpTile *tile) {
    const Tiler *tiler = tile->tiler;
    Scheduler *scheduler = tiler->launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    int lead = tiler->shape.stages - 1,
        rounds = tiler->shape.depth / warps_terms(&tiler->operands[ROWS]);
    Transfer fill = transfer(tile);
    const IrNode *step = axis_var(tiler->step), *later = ir_add_int(ctx, step, lead),
                 *await = warps_await(ctx, lead - 1);
    IrVector body = {0};
    for (int round = 0; round < rounds; round++) {
        bool is_last = round == rounds - 1;
        if (is_last)
            ir_push_all(ctx, &body,
                        IR_LIST(ctx, ir_substitute(ctx, fill.keep, step, later), await));
        ir_push(ctx, &body, load_round(tile, ir_add_int(ctx, step, is_last), (round + 1) % rounds));
        if (round == 0)
            ir_push_all(
                ctx, &body,
                IR_LIST(ctx, ir_substitute(ctx, fill.fetch, step, later), warps_commit(ctx)));
        ir_push(ctx, &body, multiply_round(tile, round));
    }
    const IrAxis *early = axis_fixed(scheduler->arith, "step", lead);
    const IrNode *start = ir_sequence(ctx, IR_LIST(ctx, fill.fetch, fill.keep, warps_commit(ctx)));
    return ir_sequence(ctx, IR_LIST(ctx,
                                    rule_loop(scheduler, IR_LOOP_SERIAL, early,
                                              ir_substitute(ctx, start, step, axis_var(early))),
                                    await, load_round(tile, tiler->step->min, 0),
                                    in_cycles(tiler, ir_sequence(ctx, ir_finish(body)))));
}

static const IrNode *finish(const WarpTile *tile) {
    IrContext *ctx = tile->tiler->launch->scheduler->ctx;
    Strips strips = warps_add_strips(&tile->warps, tile->totals);
    const IrNode *row = gpu_within(ctx, axis_var(tile->fragments[ROWS]), FRAGMENT,
                                   ir_add(ctx, tile->starts[ROWS], axis_var(strips.row))),
                 *quad = ir_add(ctx, ir_binary_int(ctx, IR_FLOOR_DIV, tile->starts[COLUMNS], QUAD),
                                axis_var(strips.quad));
    return warps_over_strips(&tile->warps, &strips, tile->fragments[ROWS],
                             tiler_store_quad(tile->tiler, row, quad, strips.lane, strips.total));
}

const IrNode *tiler_on_tensor_cores(Tiler *tiler) {
    IrContext *ctx = tiler->launch->scheduler->ctx;
    WarpTile tile = lay_out(tiler);
    const IrNode *start = warps_set_all(&tile.warps, tile.totals, tiler->stage.init),
                 *loop = over_steps(&tile);
    return warps_close(&tile.warps, IR_LIST(ctx, start, loop, finish(&tile)));
}
