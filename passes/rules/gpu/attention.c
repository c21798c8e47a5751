/* The loop of attention.h over the keys, and its results. */
#include "passes/rules/gpu/attention.h"

#include <math.h>

#include "ir/traversal/walk.h"

static int padded(const IrAxis *axis) {
    return (int)int_round_up(ir_int_or(axis->extent, 0), FRAGMENT);
}

static const IrBuffer *add_totals(Flash *flash, const char *name, int columns) {
    return warps_registers(&flash->warps, name, ir_dtype(flash->plan->formula.mixed),
                           (int64_t[]){flash->plan->strips, columns / HALF_FRAGMENT, QUAD, 0});
}

static Flash lay_out(Launch *launch, const PlannedAttention *plan, const IrAxis *row_block) {
    Scheduler *scheduler = launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    Flash flash = {plan,
                   scheduler,
                   warps_start(launch, plan->warps),
                   axis_fixed(scheduler->arith, "part", plan->parts),
                   axis_fixed(scheduler->arith, "strip", plan->strips),
                   axis_fixed(scheduler->arith, "half", 2)};
    /* Under a causal mask the last rows take longest, so they start first. */
    flash.first_row =
        ir_mul_int(ctx, ir_sub(ctx, ir_add_int(ctx, row_block->extent, -1), axis_var(row_block)),
                   (int64_t)plan->warps * plan->strips * FRAGMENT);
    flash.strip_row = ir_mul_int(
        ctx, axes_position(ctx, IR_LIST(ctx, &flash.warps.warp->node, &flash.strip->node)),
        FRAGMENT);
    flash.scores = add_totals(&flash, "scores", plan->keys);
    flash.mixed = add_totals(&flash, "mixed", padded(plan->formula.column));
    const int64_t rows[] = {plan->strips, 2, 0};
    flash.peaks = warps_registers(&flash.warps, "peaks", flash.mixed->dtype, rows);
    flash.sums = warps_registers(&flash.warps, "sums", flash.mixed->dtype, rows);
    return flash;
}

/* The fragments of the left operand for each strip, of terms that start at `16 * round`. */
typedef struct {
    IrPlace registers;
    const IrAxis *round;
    const IrNode *load;
} LeftFactor;

static LeftFactor left_factor(Flash *flash, DType dtype, int terms) {
    IrContext *ctx = flash->scheduler->ctx;
    const IrBuffer *left = warps_registers(&flash->warps, "left", dtype,
                                           (int64_t[]){flash->plan->strips, HALF_FRAGMENT, 0});
    return (LeftFactor){{left, IR_LIST(ctx, axis_var(flash->strip))},
                        axis_fixed(flash->scheduler->arith, "round", terms / FRAGMENT)};
}

static Corner corner(IrContext *ctx, const IrNode *place, const IrNode *term) {
    const IrNode *zero = ir_int64(ctx, 0);
    return (Corner){zero, place ? place : zero, term ? term : zero};
}

static const IrNode *multiply(Flash *flash, const IrBuffer *totals, LeftFactor left,
                              const Operand *right) {
    Scheduler *scheduler = flash->scheduler;
    IrContext *ctx = scheduler->ctx;
    const IrAxis *fragment = gpu_pieces(scheduler, "fragment", totals->shape.items[1], 2);
    IrPlace own = {
        warps_registers(&flash->warps, "right", right->slab->dtype, (int64_t[]){HALF_FRAGMENT, 0})};
    IrList steps = IR_LIST(ctx,
                           warps_load(&flash->warps, own, right, COLUMNS,
                                      corner(ctx, ir_mul_int(ctx, axis_var(fragment), FRAGMENT),
                                             ir_mul_int(ctx, axis_var(left.round), FRAGMENT))),
                           rule_loop(scheduler, IR_LOOP_UNROLLED, flash->strip,
                                     warps_multiply(ctx, totals, axis_var(flash->strip),
                                                    axis_var(fragment), left.registers, own)));
    steps = IR_LIST(ctx, rule_loop(scheduler, IR_LOOP_UNROLLED, flash->strip, left.load),
                    rule_loop(scheduler, IR_LOOP_UNROLLED, fragment, ir_sequence(ctx, steps)));
    return rule_loop(scheduler, IR_LOOP_UNROLLED, left.round, ir_sequence(ctx, steps));
}

static const IrNode *multiply_keys(Flash *flash, const Operand *queries, const Operand *keys) {
    IrContext *ctx = flash->scheduler->ctx;
    LeftFactor left = left_factor(flash, queries->slab->dtype, padded(flash->plan->formula.term));
    left.load =
        warps_load(&flash->warps, left.registers, queries, ROWS,
                   corner(ctx, flash->strip_row, ir_mul_int(ctx, axis_var(left.round), FRAGMENT)));
    const IrNode *clear = warps_set_all(&flash->warps, flash->scores, ir_int64(ctx, 0));
    return ir_sequence(ctx, IR_LIST(ctx, clear, multiply(flash, flash->scores, left, keys)));
}

/* The tensor cores sum the weights too. The sum is then that of the rounded weights which mix the
 * values, so that their quotient is a true average. */
static const IrNode *mix_and_sum(Flash *flash, LeftFactor weights, const Operand *values) {
    IrContext *ctx = flash->scheduler->ctx;
    const IrBuffer *gains = add_totals(flash, "gains", HALF_FRAGMENT);
    const IrNode *strip = axis_var(flash->strip), *zero = ir_int64(ctx, 0),
                 *sum = flash_of_row(flash, flash->sums),
                 *gain = ir_load(
                     ctx, gains,
                     IR_LIST(ctx, strip, zero, ir_mul_int(ctx, axis_var(flash->half), PAIR)));
    weights.load = ir_sequence(
        ctx, IR_LIST(ctx, weights.load, warps_sum_terms(ctx, gains, strip, weights.registers)));
    return ir_sequence(
        ctx, IR_LIST(ctx, warps_set_all(&flash->warps, gains, zero),
                     multiply(flash, flash->mixed, weights, values),
                     flash_over_rows(flash, gpu_assign(ctx, sum, ir_add(ctx, sum, gain)))));
}

static const IrNode *multiply_values(Flash *flash, const Operand *values) {
    Scheduler *scheduler = flash->scheduler;
    IrContext *ctx = scheduler->ctx;
    LeftFactor left = left_factor(flash, values->slab->dtype, flash->plan->keys);
    const IrAxis *block = axis_fixed(scheduler->arith, "block", 2),
                 *lane = axis_fixed(scheduler->arith, "lane", QUAD);
    const IrNode *strip = axis_var(flash->strip),
                 *weight = ir_load(
                     ctx, flash->scores,
                     IR_LIST(ctx, strip, gpu_within(ctx, axis_var(left.round), 2, axis_var(block)),
                             axis_var(lane))),
                 *store = ir_store(
                     ctx, left.registers.buffer,
                     IR_LIST(ctx, strip, gpu_within(ctx, axis_var(block), QUAD, axis_var(lane))),
                     weight);
    left.load = rule_loop(scheduler, IR_LOOP_UNROLLED, block,
                          rule_loop(scheduler, IR_LOOP_VECTORIZED, lane, store));
    return mix_and_sum(flash, left, values);
}

/* An axis over the part's blocks of keys, of which `*first` is the first. */
static const IrAxis *key_blocks(const Flash *flash, const IrNode **first) {
    IrContext *ctx = flash->scheduler->ctx;
    KeyRange visible = flash_visible_keys(flash);
    const IrNode *size = ir_int64(ctx, flash->plan->keys), *zero = ir_int64(ctx, 0);
    *first = ir_floor_div(ctx, visible.begin, size);
    const IrNode *count =
        ir_max(ctx, ir_sub(ctx, ir_ceil_div(ctx, visible.end, size), *first), zero);
    if (flash->plan->parts > 1) {
        const IrNode *share = ir_ceil_div(ctx, count, flash->part->extent),
                     *skipped = ir_mul(ctx, axis_var(flash->part), share);
        *first = ir_add(ctx, *first, skipped);
        count = ir_max(ctx, ir_min(ctx, share, ir_sub(ctx, count, skipped)), zero);
    }
    return axis_create(flash->scheduler->arith, "key_block",
                       arith_simplify(flash->scheduler->arith, count));
}

static Operand add_operand(Flash *flash, const char *name, const IrNode *value, IrList side,
                           const IrAxis *depth, int places, int terms) {
    Operand operand =
        gpu_operand(flash->scheduler, value, side, IR_LIST(flash->scheduler->ctx, &depth->node));
    warps_add_slab(&flash->warps, &operand, name, 1, places, terms);
    return operand;
}

static const IrNode *over_keys(Flash *flash) {
    IrContext *ctx = flash->scheduler->ctx;
    const PlannedAttention *plan = flash->plan;
    const AttentionFormula *formula = &plan->formula;
    Warps *warps = &flash->warps;
    int depth = padded(formula->term);
    Operand queries = add_operand(flash, "queries", formula->queries, plan->rows, formula->term,
                                  plan->warps * plan->strips * FRAGMENT, depth),
            keys = add_operand(flash, "keys", formula->keys, IR_LIST(ctx, &formula->key->node),
                               formula->term, plan->keys, depth),
            values =
                add_operand(flash, "values", formula->values, IR_LIST(ctx, &formula->column->node),
                            formula->key, padded(formula->column), plan->keys);
    const IrNode *first;
    const IrAxis *block = key_blocks(flash, &first);
    const IrNode *var = axis_var(block),
                 *key = ir_mul_int(ctx, ir_add(ctx, first, var), plan->keys),
                 *fill_keys = ir_if(ctx, ir_lt(ctx, var, block->extent),
                                    warps_fill(warps, &keys, corner(ctx, key, NULL)), NULL),
                 *await = ir_sequence(ctx, IR_LIST(ctx, warps_commit(ctx), warps_await(ctx, 0)));
    IrVector body = {0};
    ir_push(ctx, &body, warps_fill(warps, &values, corner(ctx, NULL, key)));
    ir_push(ctx, &body, multiply_keys(flash, &queries, &keys));
    ir_push_all(ctx, &body,
                IR_LIST(ctx, await, ir_substitute(ctx, fill_keys, var, ir_add_int(ctx, var, 1))));
    ir_push(ctx, &body, flash_weigh(flash, key));
    ir_push_all(ctx, &body, IR_LIST(ctx, multiply_values(flash, &values), await));
    return ir_sequence(
        ctx, IR_LIST(ctx, warps_fill(warps, &queries, corner(ctx, flash->first_row, NULL)),
                     ir_substitute(ctx, fill_keys, var, block->min), await,
                     rule_loop(flash->scheduler, IR_LOOP_SERIAL, block,
                               ir_sequence(ctx, ir_finish(body)))));
}

/* The totals of one result. */
typedef struct {
    const IrNode *peak, *sum, *mixed;
} Totals;

/* A sum is at least 1 unless every key was hidden. */
static const IrNode *store_result(IrContext *ctx, const AttentionFormula *formula, Totals totals) {
    const Stage *result = &formula->result;
    const IrNode *is_hidden = ir_binary_int(ctx, IR_EQ, totals.sum, 0),
                 *nan = ir_float(ctx, ir_dtype(totals.sum), NAN);
    totals.peak = ir_select(ctx, is_hidden, formula->first_peak, totals.peak);
    if (formula->hides_as_nan) {
        is_hidden = ir_and(ctx, ir_binary_int(ctx, IR_GT, formula->key->extent, 0), is_hidden);
        totals.mixed = ir_select(ctx, is_hidden, nan, totals.mixed);
        totals.sum = ir_select(ctx, is_hidden, nan, totals.sum);
    }
    return ir_store(ctx, result->output, result->indices,
                    ir_substitute_all(ctx, result->value,
                                      IR_LIST(ctx, formula->mixed, formula->sum, formula->peak),
                                      IR_LIST(ctx, totals.mixed, totals.sum, totals.peak)));
}

/* Runs `store`, which is in terms of the rows, the column and `formula.mixed`, for the block. */
static const IrNode *over_results(Flash *flash, const Strips *strips, const IrNode *store) {
    IrContext *ctx = flash->scheduler->ctx;
    const AttentionFormula *formula = &flash->plan->formula;
    const IrNode *row =
        ir_add(ctx, ir_add(ctx, flash->first_row, flash->strip_row), axis_var(strips->row));
    store =
        gpu_store_quad(flash->scheduler, ir_substitute(ctx, store, formula->mixed, strips->total),
                       (IrList[]){flash->plan->rows, IR_LIST(ctx, &formula->column->node)}, row,
                       axis_var(strips->quad), strips->lane);
    return warps_over_strips(&flash->warps, strips, flash->strip, store);
}

static const IrNode *by_row_leaders(const Flash *flash, const IrNode *statement) {
    IrContext *ctx = flash->scheduler->ctx;
    return flash_over_rows(
        flash,
        ir_if(ctx, ir_binary_int(ctx, IR_EQ, warps_own_column(&flash->warps), 0), statement, NULL));
}

/* Appends the store that gives a row's total to the threads that finish it, and returns their load.
 */
static const IrNode *share(const Flash *flash, const Strips *strips, const IrBuffer *registers,
                           IrVector *stores) {
    IrContext *ctx = flash->scheduler->ctx;
    int64_t rows = (int64_t)flash->plan->warps * flash->plan->strips * FRAGMENT;
    const IrBuffer *shared =
        gpu_shared(flash->warps.launch, "of_row", registers->dtype, (int64_t[]){rows, 0});
    ir_push(ctx, stores,
            ir_store(ctx, shared, IR_LIST(ctx, ir_sub(ctx, flash_own_row(flash), flash->first_row)),
                     flash_of_row(flash, registers)));
    return ir_load(ctx, shared, IR_LIST(ctx, ir_add(ctx, flash->strip_row, axis_var(strips->row))));
}

static const IrNode *finish(Flash *flash) {
    IrContext *ctx = flash->scheduler->ctx;
    const AttentionFormula *formula = &flash->plan->formula;
    Strips strips = warps_add_strips(&flash->warps, flash->mixed);
    IrVector stores = {0};
    Totals totals = {formula->peak, share(flash, &strips, flash->sums, &stores), formula->mixed};
    if (ir_contains(ctx, formula->result.value, formula->peak))
        totals.peak = share(flash, &strips, flash->peaks, &stores);
    return ir_sequence(ctx,
                       IR_LIST(ctx, by_row_leaders(flash, ir_sequence(ctx, ir_finish(stores))),
                               over_results(flash, &strips, store_result(ctx, formula, totals))));
}

static const IrNode *add_part_buffer(const Flash *flash, const char *name, IrList axes) {
    IrContext *ctx = flash->scheduler->ctx;
    Stage stage = stage_of(ctx, name, flash->plan->formula.mixed, axes);
    ir_push(ctx, &flash->scheduler->section->buffers, &stage.output->node);
    return stage_result(ctx, &stage);
}

/* What the blocks that share the keys leave in global memory. */
static Totals add_parts(const Flash *flash) {
    IrContext *ctx = flash->scheduler->ctx;
    const PlannedAttention *plan = flash->plan;
    IrList rows =
        ir_list_append(ctx, ir_list_concat(ctx, plan->tasks, plan->rows), &flash->part->node);
    Totals parts = {.peak = add_part_buffer(flash, "part_peaks", rows)};
    parts.sum = add_part_buffer(flash, "part_sums", rows);
    parts.mixed =
        add_part_buffer(flash, "parts", ir_list_append(ctx, rows, &plan->formula.column->node));
    return parts;
}

static const IrNode *finish_part(Flash *flash, Totals parts) {
    IrContext *ctx = flash->scheduler->ctx;
    Strips strips = warps_add_strips(&flash->warps, flash->mixed);
    IrList stores = IR_LIST(ctx, gpu_assign(ctx, parts.peak, flash_of_row(flash, flash->peaks)),
                            gpu_assign(ctx, parts.sum, flash_of_row(flash, flash->sums)));
    const IrNode *of_row =
        gpu_at(flash->scheduler, ir_sequence(ctx, stores), flash->plan->rows, flash_own_row(flash));
    return ir_sequence(
        ctx, IR_LIST(ctx, by_row_leaders(flash, of_row),
                     over_results(flash, &strips,
                                  gpu_assign(ctx, parts.mixed, flash->plan->formula.mixed))));
}

/* A second launch scales the parts of each result to their highest peak, and adds them. */
static void emit_joining(const Flash *flash, Totals parts) {
    Scheduler *scheduler = flash->scheduler;
    IrContext *ctx = scheduler->ctx;
    const PlannedAttention *plan = flash->plan;
    const IrBuffer *totals =
        rule_buffer(scheduler, "totals", flash->mixed->dtype, (int64_t[]){3, 0});
    const IrNode *zero = ir_int64(ctx, 0), *peak = ir_load(ctx, totals, IR_LIST(ctx, zero)),
                 *sum = ir_load(ctx, totals, IR_LIST(ctx, ir_int64(ctx, 1))),
                 *mixed = ir_load(ctx, totals, IR_LIST(ctx, ir_int64(ctx, 2))),
                 *scale = ir_math(ctx, IR_INTRINSIC_EXP, ir_sub(ctx, parts.peak, peak));
    IrList add =
        IR_LIST(ctx, gpu_assign(ctx, sum, ir_add(ctx, sum, ir_mul(ctx, scale, parts.sum))),
                gpu_assign(ctx, mixed, ir_add(ctx, mixed, ir_mul(ctx, scale, parts.mixed))));
    IrList steps = IR_LIST(ctx, gpu_assign(ctx, peak, plan->formula.least_peak),
                           gpu_assign(ctx, sum, zero), gpu_assign(ctx, mixed, zero),
                           rule_loop(scheduler, IR_LOOP_SERIAL, flash->part,
                                     gpu_assign(ctx, peak, ir_max(ctx, parts.peak, peak))),
                           rule_loop(scheduler, IR_LOOP_SERIAL, flash->part, ir_sequence(ctx, add)),
                           store_result(ctx, &plan->formula, (Totals){peak, sum, mixed}));
    gpu_emit_each(scheduler,
                  ir_list_append(ctx, ir_list_concat(ctx, plan->tasks, plan->rows),
                                 &plan->formula.column->node),
                  ir_allocate(ctx, totals, ir_sequence(ctx, steps)));
}

void gpu_rule_flash_attention(Scheduler *scheduler, const Group *group) {
    IrContext *ctx = scheduler->ctx;
    const PlannedAttention *plan = group->attention;
    rule_plan(scheduler, &plan->before);
    Launch launch = gpu_launch(scheduler);
    const IrAxis *row_block = gpu_pieces(scheduler, "row_block", axes_count(ctx, plan->rows),
                                         (int64_t)plan->warps * plan->strips * FRAGMENT);
    Flash flash = lay_out(&launch, plan, row_block);
    Totals parts = plan->parts > 1 ? add_parts(&flash) : (Totals){0};
    IrVector steps = {0};
    ir_push(ctx, &steps, warps_set_all(&flash.warps, flash.peaks, plan->formula.least_peak));
    ir_push(ctx, &steps, warps_set_all(&flash.warps, flash.sums, ir_int64(ctx, 0)));
    ir_push(ctx, &steps, warps_set_all(&flash.warps, flash.mixed, ir_int64(ctx, 0)));
    ir_push(ctx, &steps, over_keys(&flash));
    ir_push(ctx, &steps, plan->parts > 1 ? finish_part(&flash, parts) : finish(&flash));
    gpu_emit(&launch, (BlockWork){ir_list_concat(ctx, plan->tasks,
                                                 IR_LIST(ctx, &flash.part->node, &row_block->node)),
                                  warps_close(&flash.warps, ir_finish(steps))});
    if (plan->parts > 1)
        emit_joining(&flash, parts);
}
