/* The step between the two products of attention.h, on the scores in each thread's registers. */
#include <math.h>

#include "ir/attribute.h"
#include "ir/traversal/walk.h"
#include "passes/rules/gpu/attention.h"

static const double log2_e = 1.4426950408889634;

const IrNode *flash_own_row(const Flash *flash) {
    IrContext *ctx = flash->scheduler->ctx;
    return ir_add(
        ctx, ir_add(ctx, flash->first_row, flash->strip_row),
        gpu_within(ctx, axis_var(flash->half), HALF_FRAGMENT, warps_own_row(&flash->warps)));
}

const IrNode *flash_of_row(const Flash *flash, const IrBuffer *registers) {
    IrContext *ctx = flash->scheduler->ctx;
    return ir_load(ctx, registers, IR_LIST(ctx, axis_var(flash->strip), axis_var(flash->half)));
}

const IrNode *flash_over_rows(const Flash *flash, const IrNode *statement) {
    return rule_nest(flash->scheduler, IR_LOOP_UNROLLED,
                     IR_LIST(flash->scheduler->ctx, &flash->strip->node, &flash->half->node),
                     statement);
}

/* The thread's totals in one of its rows. */
typedef struct {
    IrList axes;
    const IrNode *total, *column;
} RowTotals;

static RowTotals row_totals(const Flash *flash, const IrBuffer *totals) {
    Arith *arith = flash->scheduler->arith;
    IrContext *ctx = flash->scheduler->ctx;
    const IrAxis *block = axis_create(arith, "block", totals->shape.items[1]),
                 *lane = axis_fixed(arith, "lane", PAIR);
    IrList index = IR_LIST(ctx, axis_var(flash->strip), axis_var(block),
                           gpu_within(ctx, axis_var(flash->half), PAIR, axis_var(lane)));
    return (RowTotals){IR_LIST(ctx, &block->node, &lane->node), ir_load(ctx, totals, index),
                       gpu_within(ctx, axis_var(block), HALF_FRAGMENT,
                                  ir_add(ctx, warps_own_column(&flash->warps), axis_var(lane)))};
}

static const IrNode *along(const Flash *flash, RowTotals row, const IrNode *statement) {
    return rule_nest(flash->scheduler, IR_LOOP_UNROLLED, row.axes, statement);
}

/* `node` in terms of `*row`, a new axis over the rows of the block. */
static const IrNode *over_block(const Flash *flash, const IrNode *node, const IrAxis **row) {
    IrContext *ctx = flash->scheduler->ctx;
    *row = axis_fixed(flash->scheduler->arith, "row",
                      (int64_t)flash->plan->warps * flash->plan->strips * FRAGMENT);
    return axes_at(ctx, node, flash->plan->rows, ir_add(ctx, flash->first_row, axis_var(*row)));
}

KeyRange flash_visible_keys(const Flash *flash) {
    const AttentionFormula *formula = &flash->plan->formula;
    const IrAxis *row;
    Stage scores = {.value = over_block(flash, formula->score, &row)};
    return softmax_visible_keys(flash->scheduler->arith, &scores, formula->key,
                                IR_LIST(flash->scheduler->ctx, &row->node));
}

/* The score without the conditions on indices that hold for a whole block of keys, if
 * `*is_inside`. */
static const IrNode *unmasked(const Flash *flash, const IrNode *first_key,
                              const IrNode **is_inside) {
    Arith *arith = flash->scheduler->arith;
    IrContext *ctx = flash->scheduler->ctx;
    const AttentionFormula *formula = &flash->plan->formula;
    const IrNode *score = formula->score;
    *is_inside = ir_le(ctx, ir_add_int(ctx, first_key, flash->plan->keys), formula->key->extent);
    IR_EACH (IrNode, condition, softmax_mask_conditions(ctx, score)) {
        const IrAxis *row, *key = axis_fixed(arith, "key", flash->plan->keys);
        const IrNode *in_block = ir_substitute(ctx, over_block(flash, condition, &row),
                                               axis_var(formula->key),
                                               ir_add(ctx, first_key, axis_var(key))),
                     *always = softmax_holds_throughout(arith, in_block,
                                                        IR_LIST(ctx, &row->node, &key->node));
        if (!always)
            continue;
        *is_inside = ir_and(ctx, *is_inside, always);
        score = ir_substitute(ctx, score, condition, ir_bool(ctx, true));
    }
    *is_inside = arith_simplify(arith, *is_inside);
    return arith_simplify(arith, score);
}

/* Rows past the end repeat the last one. */
static const IrNode *store_scores(const Flash *flash, const IrNode *score,
                                  const IrNode *first_key) {
    IrContext *ctx = flash->scheduler->ctx;
    const AttentionFormula *formula = &flash->plan->formula;
    RowTotals row = row_totals(flash, flash->scores);
    const IrNode *last = ir_add_int(ctx, axes_count(ctx, flash->plan->rows), -1);
    score = axes_at(ctx, score, flash->plan->rows, ir_min(ctx, flash_own_row(flash), last));
    score = ir_substitute_all(ctx, score, IR_LIST(ctx, formula->product, axis_var(formula->key)),
                              IR_LIST(ctx, row.total, ir_add(ctx, first_key, row.column)));
    return flash_over_rows(flash, along(flash, row, gpu_assign(ctx, row.total, score)));
}

static const IrNode *find_scores(const Flash *flash, const IrNode *first_key) {
    IrContext *ctx = flash->scheduler->ctx;
    const AttentionFormula *formula = &flash->plan->formula;
    const IrNode *is_inside, *plain = unmasked(flash, first_key, &is_inside),
                             *exists = ir_lt(ctx, axis_var(formula->key), formula->key->extent),
                             *hidden = ir_float(ctx, ir_dtype(plain), -INFINITY),
                             *at_edge = ir_contains_kind(ctx, formula->score, IR_LOAD)
                                            ? ir_if_then_else(ctx, exists, formula->score, hidden)
                                            : ir_select(ctx, exists, formula->score, hidden);
    return ir_if(ctx, is_inside, store_scores(flash, plain, first_key),
                 store_scores(flash, at_edge, first_key));
}

static const IrNode *on_floats(IrContext *ctx, IrGpuOperation operation, IrList arguments) {
    return ir_gpu_call(ctx, operation,
                       ir_list_insert(ctx, arguments, 0, ir_string(ctx, "float32")));
}

/* A NaN need not reach the peak, since its own weight spoils the sums. */
static const IrNode *larger(IrContext *ctx, const IrNode *x, const IrNode *y) {
    return on_floats(ctx, IR_GPU_LARGER, IR_LIST(ctx, x, y));
}

/* Gives the four threads that share a row the largest of their `own`. */
static const IrNode *largest_across_row(IrContext *ctx, const IrNode *own) {
    IrVector steps = {0};
    for (int distance = 1; distance <= 2; distance++) {
        const IrNode *size = ir_int(ctx, DTYPE_INT32, IR_WARP_SIZE),
                     *other = ir_gpu_call(ctx, IR_GPU_SHUFFLE_XOR,
                                          IR_LIST(ctx, ir_int(ctx, DTYPE_INT32, -1), own,
                                                  ir_int(ctx, DTYPE_INT32, distance), size, size));
        ir_push(ctx, &steps, gpu_assign(ctx, own, larger(ctx, own, other)));
    }
    return ir_sequence(ctx, ir_finish(steps));
}

/* A GPU has an instruction for powers of two. The difference comes first, so that it is exact for
 * scores that are equal and huge. */
static const IrNode *exponential(IrContext *ctx, const IrNode *score, const IrNode *peak) {
    return on_floats(
        ctx, IR_GPU_POWER_OF_TWO,
        IR_LIST(ctx, ir_mul(ctx, ir_sub(ctx, score, peak), ir_float(ctx, ir_dtype(peak), log2_e))));
}

const IrNode *flash_weigh(Flash *flash, const IrNode *first_key) {
    IrContext *ctx = flash->scheduler->ctx;
    RowTotals scores = row_totals(flash, flash->scores), mixed = row_totals(flash, flash->mixed);
    const IrNode *peak = flash_of_row(flash, flash->peaks), *sum = flash_of_row(flash, flash->sums),
                 *rescaling = ir_load(
                     ctx,
                     warps_registers(&flash->warps, "rescaling", ir_dtype(peak), (int64_t[]){1, 0}),
                     IR_LIST(ctx, ir_int64(ctx, 0)));
    const IrNode *weigh = gpu_assign(ctx, scores.total, exponential(ctx, scores.total, peak));
    IrList steps =
        IR_LIST(ctx, gpu_assign(ctx, rescaling, peak),
                along(flash, scores, gpu_assign(ctx, peak, larger(ctx, scores.total, peak))),
                largest_across_row(ctx, peak),
                gpu_assign(ctx, rescaling, exponential(ctx, rescaling, peak)),
                gpu_assign(ctx, sum, ir_mul(ctx, sum, rescaling)), along(flash, scores, weigh),
                /* After the first few blocks, a peak seldom rises. */
                ir_if(ctx, ir_binary_int(ctx, IR_NE, rescaling, 1),
                      along(flash, mixed,
                            gpu_assign(ctx, mixed.total, ir_mul(ctx, mixed.total, rescaling))),
                      NULL));
    return ir_sequence(ctx, IR_LIST(ctx, find_scores(flash, first_key),
                                    flash_over_rows(flash, ir_sequence(ctx, steps))));
}
