#include "passes/rules/algorithms/balancing.h"

#include "passes/rules/algorithms/peaks.h"

/* A total is small, so its product with a column's unit below this cannot overflow. */
#define LARGEST_WEIGHT 0x1p60

typedef struct {
    Scheduler ahead;
    IrList all, terms, columns; /* Each starts with the batch. */
    const IrAxis *term;
    const IrNode *weight, *term_peak, *column_peak;
    const IrNode *leveled, *squares; /* The weight over both peaks, and its squares in a column. */
} Balancer;

static const IrNode *number(IrContext *ctx, double value) {
    return ir_float(ctx, DTYPE_FLOAT32, value);
}

static const IrNode *sum_column(Balancer *balancer, const char *name, const IrNode *value) {
    IrContext *ctx = balancer->ahead.ctx;
    Stage sum = stage_reducing(ctx, name, IR_ADD, value, balancer->columns,
                               IR_LIST(ctx, &balancer->term->node));
    return rule_add_stage_by(&balancer->ahead, METHOD_REDUCE, sum);
}

static void measure(Balancer *balancer) {
    Scheduler *ahead = &balancer->ahead;
    IrContext *ctx = ahead->ctx;
    IrList columns = ir_list_slice(balancer->all, balancer->terms.count, balancer->all.count);
    balancer->column_peak =
        rule_add_stage(ahead, peak_stage(ctx, "column_peaks", balancer->weight, balancer->columns,
                                         IR_LIST(ctx, &balancer->term->node)));
    const IrNode *value = ir_mul(ctx, balancer->weight, peak_factor(ctx, balancer->column_peak));
    balancer->term_peak =
        rule_add_stage(ahead, peak_stage(ctx, "term_peaks", value, balancer->terms, columns));
    balancer->leveled = ir_mul(ctx, value, peak_factor(ctx, balancer->term_peak));
    balancer->squares =
        sum_column(balancer, "column_squares", ir_mul(ctx, balancer->leveled, balancer->leveled));
}

/* The share that a weight takes of what its column may have of faint ones. Each limit is well above
 * what trained layers have. A term that is all zeros is exact, since its unit is 0. */
static const IrNode *faintness(const Balancer *balancer) {
    IrContext *ctx = balancer->ahead.ctx;
    double depth = (double)ir_int_or(balancer->term->extent, 0);
    /* Sizes against the column's root mean square, and how many weights may be below each. */
    const struct {
        double size, most;
    } limits[] = {
        {0x1p-3, 0.75 * depth}, {0x1p-6, depth / 3}, {0x1p-12, 4 + depth / 32}, {0x1p-20, 2.5}};
    const IrNode *square = ir_mul(ctx, balancer->leveled, balancer->leveled),
                 *share = number(ctx, 0);
    for (int i = 0; i < COUNT_OF(limits); i++) {
        const IrNode *bound =
            ir_mul(ctx, balancer->squares, number(ctx, limits[i].size * limits[i].size / depth));
        share = ir_select(ctx, ir_lt(ctx, square, bound), number(ctx, 1 / limits[i].most), share);
    }
    return ir_select(ctx, ir_binary_int(ctx, IR_EQ, balancer->term_peak, 0), number(ctx, 0), share);
}

static const IrNode *test_density(Balancer *balancer) {
    IrContext *ctx = balancer->ahead.ctx;
    const IrNode *column =
        ir_select(ctx, peak_is_below(ctx, balancer->column_peak, LARGEST_WEIGHT),
                  sum_column(balancer, "faintness", faintness(balancer)), number(ctx, 1));
    return peak_is_below(ctx,
                         rule_add_stage(&balancer->ahead, peak_stage(ctx, "most_faintness", column,
                                                                     IR_EMPTY, balancer->columns)),
                         1);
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
                         terms, ir_list_concat(ctx, contraction->batch, contraction->columns),
                         term};
    weight = rule_add_stage(&balancer.ahead, stage_of(ctx, "weights", weight, balancer.all));
    balancer.weight = ir_cast(ctx, DTYPE_FLOAT32, weight);
    measure(&balancer);
    const IrNode *is_dense = test_density(&balancer), *sign = alternating_sign(ctx, term),
                 *length = peak_of(ctx, ir_math(ctx, IR_INTRINSIC_SQRT,
                                                ir_max(ctx, balancer.squares, number(ctx, 1))));
    const IrNode *column_factor =
                     ir_mul(ctx, peak_factor(ctx, balancer.column_peak), peak_factor(ctx, length)),
                 *column_unit =
                     ir_mul(ctx, peak_unit(ctx, balancer.column_peak), peak_unit(ctx, length)),
                 *term_factor = ir_mul(ctx, peak_factor(ctx, balancer.term_peak), sign),
                 *term_unit = ir_mul(ctx, peak_unit(ctx, balancer.term_peak), sign);
    column_factor =
        add_scale(&balancer, "column_factors", is_dense, column_factor, balancer.columns);
    term_factor = add_scale(&balancer, "term_factors", is_dense, term_factor, terms);
    return (Balanced){ir_mul(ctx, ir_mul(ctx, balancer.weight, column_factor), term_factor),
                      add_scale(&balancer, "term_units", is_dense, term_unit, terms),
                      ir_select(ctx, is_dense, column_unit, number(ctx, 1)), is_dense};
}
