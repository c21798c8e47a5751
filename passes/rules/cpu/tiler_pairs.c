/* The inner loop of a product in pairs. See paired_tiles.c.
 *     for step: totals += (a0 + b1) * (a1 + b0) + a2 * b2
 *     totals = (totals - row_sum - column_sum) * column_unit * row_unit
 * A tile takes its terms one by one instead if one of its rows cannot be paired accurately. */
#include <math.h>

#include "passes/rules/cpu/tiler.h"

/* A shorter tile waits for its loads, and not for the multipliers. */
enum { FEWEST_ROWS = 4 };

static const IrNode *total_of(const Tiler *tiler) {
    return ir_load(tiler->scheduler->ctx, tiler->totals, tiler_tile_index(tiler));
}

static const IrNode *set_totals(const Tiler *tiler, const IrNode *value) {
    return tiler_over_lanes(
        tiler, ir_store(tiler->scheduler->ctx, tiler->totals, tiler_tile_index(tiler), value));
}

static const IrNode *plus_product(IrContext *ctx, const IrNode *total, const IrNode *first,
                                  const IrNode *second) {
    return ir_add(ctx, total, ir_mul(ctx, first, second));
}

/* The term of the row in `slot` at the step and the part at hand. */
static const IrNode *left_term(const Tiler *tiler, const IrNode *slot) {
    IrContext *ctx = tiler->scheduler->ctx;
    const TilerPairs *pairs = tiler->pairs;
    const IrNode *term = axes_position(ctx, IR_LIST(ctx, &pairs->part->node, &pairs->step->node));
    return tiler_in_k_block(tiler, ir_load(ctx, pairs->rows, IR_LIST(ctx, slot, term)));
}

static const IrNode *in_part(const Tiler *tiler, const IrNode *node, int part) {
    IrContext *ctx = tiler->scheduler->ctx;
    return ir_substitute(ctx, node, axis_var(tiler->pairs->part), ir_int64(ctx, part));
}

static const IrNode *paired_loops(Tiler tiler, const IrNode *left) {
    IrContext *ctx = tiler.scheduler->ctx;
    const IrNode *a[PAIRED_TERMS], *b[PAIRED_TERMS];
    for (int part = 0; part < PAIRED_TERMS; part++) {
        a[part] = in_part(&tiler, left, part);
        b[part] = in_part(&tiler, tiler.right, part);
    }
    /* With the plain term last, LLVM puts each total in the register of a sum, and then spills. */
    const IrNode *total = plus_product(ctx, total_of(&tiler), a[2], b[2]);
    total = plus_product(ctx, total, ir_add(ctx, a[0], b[1]), ir_add(ctx, a[1], b[0]));
    tiler.stream = tiler.stream ? ir_as_load(in_part(&tiler, &tiler.stream->node, 0)) : NULL;
    tiler.stage.reduce = ir_list_slice(tiler.stage.reduce, 0, 1);
    tiler.step_work = PAIRED_TERMS;
    return tiler_reduction_loops(&tiler, set_totals(&tiler, total));
}

static const IrNode *plain_loops(const Tiler *tiler, const IrNode *left) {
    Scheduler *scheduler = tiler->scheduler;
    const IrNode *update =
        set_totals(tiler, plus_product(scheduler->ctx, total_of(tiler), left, tiler->right));
    return rule_loop(scheduler, IR_LOOP_SERIAL, ir_as_axis(tiler_own_terms(tiler).items[0]),
                     rule_loop(scheduler, IR_LOOP_UNROLLED, tiler->pairs->part, update));
}

static const IrNode *subtract_sums(const Tiler *tiler, const IrNode *row_sum) {
    IrContext *ctx = tiler->scheduler->ctx;
    const IrNode *sums = ir_add(ctx, row_sum, tiler->pairs->column_sum),
                 *subtract = set_totals(tiler, ir_sub(ctx, total_of(tiler), sums));
    return tiler->k_block
               ? ir_if(ctx, ir_binary_int(ctx, IR_EQ, axis_var(tiler->k_block), 0), subtract, NULL)
               : subtract;
}

/* A row that cannot be paired has an infinite sum. */
static const IrNode *can_pair(const Tiler *tiler, const IrNode *row_sum) {
    IrContext *ctx = tiler->scheduler->ctx;
    const IrNode *all = NULL;
    for (int64_t row = 0; row < ir_int_or(tiler->row->extent, 0); row++) {
        const IrNode *own = ir_substitute(ctx, row_sum, axis_var(tiler->row), ir_int64(ctx, row));
        all = all ? ir_add(ctx, all, own) : own;
    }
    return ir_lt(ctx, all, ir_float(ctx, DTYPE_FLOAT32, INFINITY));
}

/* Adding zero leaves no minus sign on the result of a row or a column of zeros. */
static const IrNode *apply_units(const Tiler *tiler, const IrNode *row_unit) {
    IrContext *ctx = tiler->scheduler->ctx;
    const IrNode *total = ir_mul(ctx, total_of(tiler), tiler->pairs->column_unit);
    return set_totals(tiler,
                      ir_intrinsic(ctx, IR_INTRINSIC_FMA,
                                   IR_LIST(ctx, total, row_unit, ir_float(ctx, DTYPE_FLOAT32, 0))));
}

const IrNode *tiler_paired_sum(const Tiler *tiler, const IrNode *row) {
    IrContext *ctx = tiler->scheduler->ctx;
    const TilerPairs *pairs = tiler->pairs;
    const IrNode *slot = ir_add(ctx, pairs->first_slot, row), *left = left_term(tiler, slot),
                 *row_sum = ir_load(ctx, pairs->row_sums, IR_LIST(ctx, slot));
    const IrNode *loops = plain_loops(tiler, left);
    if (ir_int_or(tiler->row->extent, 0) >= int_min(FEWEST_ROWS, tiler->height)) {
        IrList paired = IR_LIST(ctx, paired_loops(*tiler, left), subtract_sums(tiler, row_sum));
        loops = ir_if(ctx, can_pair(tiler, row_sum), ir_sequence(ctx, paired), loops);
    }
    const IrNode *row_unit = ir_load(ctx, pairs->row_units, IR_LIST(ctx, slot));
    return ir_sequence(ctx, IR_LIST(ctx, loops, apply_units(tiler, row_unit)));
}
