#include "passes/rules/algorithms/balancing.h"

#include "passes/rules/algorithms/peaks.h"

/* A weight's *faintness* is the reciprocal of its balanced magnitude, up to MOST_FAINTNESS. Its
 * mean is 20 to 200 in trained layers. One zero among 8,192 weights is enough to pass the limit. */
#define MOST_FAINTNESS 0x1p22
#define MOST_MEAN_FAINTNESS 0x1p9
/* A total is small, so its product with a column's unit below this cannot overflow. */
#define LARGEST_WEIGHT 0x1p60

typedef struct {
    Scheduler ahead;
    IrList all, terms, columns; /* Each starts with the batch. */
    const IrNode *weight, *term_peak, *column_peak;
} Balancer;

static const IrNode *number(IrContext *ctx, double value) {
    return ir_float(ctx, DTYPE_FLOAT32, value);
}

static const IrNode *scaled_weight(const Balancer *balancer, const IrNode *column_factor,
                                   const IrNode *term_factor) {
    IrContext *ctx = balancer->ahead.ctx;
    return ir_mul(ctx, ir_mul(ctx, balancer->weight, column_factor), term_factor);
}

/* A column or a term that is all zeros has the unit 0, which makes it exact. */
static const IrNode *faintness(const Balancer *balancer) {
    IrContext *ctx = balancer->ahead.ctx;
    const IrNode *size = ir_math(ctx, IR_INTRINSIC_FABS,
                                 scaled_weight(balancer, peak_factor(ctx, balancer->column_peak),
                                               peak_factor(ctx, balancer->term_peak)));
    const IrNode *value =
        ir_binary(ctx, IR_DIV, number(ctx, 1), ir_add(ctx, size, number(ctx, 1 / MOST_FAINTNESS)));
    const IrNode *least = ir_min(ctx, balancer->column_peak, balancer->term_peak);
    value = ir_select(ctx, ir_binary_int(ctx, IR_EQ, least, 0), number(ctx, 0), value);
    return ir_select(ctx, peak_is_below(ctx, balancer->column_peak, LARGEST_WEIGHT), value,
                     ir_highest(ctx, DTYPE_FLOAT32));
}

static const IrNode *test_density(Balancer *balancer) {
    IrContext *ctx = balancer->ahead.ctx;
    Stage sum =
        stage_reducing(ctx, "faintness", IR_ADD, faintness(balancer), IR_EMPTY, balancer->all);
    return ir_lt(ctx, rule_add_stage(&balancer->ahead, sum),
                 number(ctx, MOST_MEAN_FAINTNESS * size_estimate(ctx, balancer->all)));
}

/* Stores `value`, or 1 if the weights are not dense. */
static const IrNode *add_scale(Balancer *balancer, const char *name, const IrNode *is_dense,
                               const IrNode *value, IrList axes) {
    IrContext *ctx = balancer->ahead.ctx;
    return rule_add_stage(
        &balancer->ahead,
        stage_of(ctx, name, ir_select(ctx, is_dense, value, number(ctx, 1)), axes));
}

/* Inputs often share a sign, and the products of their pairs would then add up to a large total
 * that must be taken away again. So every second term of the first third is negated. */
static const IrNode *alternating_sign(IrContext *ctx, const IrAxis *term) {
    const IrNode *k = axis_var(term),
                 *is_odd = ir_binary_int(ctx, IR_EQ, ir_binary_int(ctx, IR_BIT_AND, k, 1), 1),
                 *is_first = ir_lt(ctx, ir_mul_int(ctx, k, PAIRED_TERMS), term->extent);
    return ir_select(ctx, ir_and(ctx, is_odd, is_first), number(ctx, -1), number(ctx, 1));
}

Balanced balance_weights(const Scheduler *scheduler, const Contraction *contraction,
                         const IrNode *weight, const IrAxis *term) {
    IrContext *ctx = scheduler->ctx;
    IrList terms = ir_list_append(ctx, contraction->batch, &term->node);
    Balancer balancer = {rule_ahead(scheduler), ir_list_concat(ctx, terms, contraction->columns),
                         terms, ir_list_concat(ctx, contraction->batch, contraction->columns)};
    Scheduler *ahead = &balancer.ahead;
    balancer.weight = ir_cast(
        ctx, DTYPE_FLOAT32, rule_add_stage(ahead, stage_of(ctx, "weights", weight, balancer.all)));
    const IrNode *column_peak = balancer.column_peak =
        rule_add_stage(ahead, peak_stage(ctx, "column_peaks", balancer.weight, balancer.columns,
                                         IR_LIST(ctx, &term->node)));
    const IrNode *term_peak = balancer.term_peak = rule_add_stage(
        ahead,
        peak_stage(ctx, "term_peaks", ir_mul(ctx, balancer.weight, peak_factor(ctx, column_peak)),
                   terms, contraction->columns));
    const IrNode *is_dense = test_density(&balancer), *sign = alternating_sign(ctx, term);
    const IrNode *column_factor = add_scale(&balancer, "column_factors", is_dense,
                                            peak_factor(ctx, column_peak), balancer.columns);
    const IrNode *term_factor = add_scale(&balancer, "term_factors", is_dense,
                                          ir_mul(ctx, peak_factor(ctx, term_peak), sign), terms);
    return (Balanced){scaled_weight(&balancer, column_factor, term_factor),
                      add_scale(&balancer, "term_units", is_dense,
                                ir_mul(ctx, peak_unit(ctx, term_peak), sign), terms),
                      ir_select(ctx, is_dense, peak_unit(ctx, column_peak), number(ctx, 1)),
                      is_dense};
}
