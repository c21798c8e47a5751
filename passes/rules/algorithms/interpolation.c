#include "passes/rules/algorithms/interpolation.h"

#include <math.h>

static const double finite_points[] = {0, 1, -1, 2, -2, .5, -.5};
enum { MOST_POINTS = COUNT_OF(finite_points) + 1 };

/* sum + factor * value, where `sum` may be NULL. */
static const IrNode *add_multiple(const Scheduler *scheduler, const IrNode *sum, double factor,
                                  const IrNode *value) {
    IrContext *ctx = scheduler->ctx;
    if (factor == 0 || !value)
        return sum;
    if (fabs(factor) == 1 && (sum || factor > 0))
        return sum ? ir_binary(ctx, factor > 0 ? IR_ADD : IR_SUB, sum, value) : value;
    const IrNode *literal = ir_float(ctx, ir_dtype(value), factor);
    if (sum && ir_as_float(literal) && target_has_fma(scheduler->target))
        return ir_intrinsic(ctx, IR_INTRINSIC_FMA, IR_LIST(ctx, value, literal, sum));
    value = ir_mul(ctx, value, literal);
    return sum ? ir_add(ctx, sum, value) : value;
}

typedef struct {
    double coefficients[MOST_POINTS];
} Polynomial;

/* The product of x - p, over the finite points p other than number `point`. */
static Polynomial vanishing_elsewhere(int count, int point) {
    Polynomial product = {{1}};
    for (int other = 0; other < count - 1; other++)
        for (int i = count - 1; other != point && i >= 0; i--)
            product.coefficients[i] = (i ? product.coefficients[i - 1] : 0) -
                                      finite_points[other] * product.coefficients[i];
    return product;
}

/* Opposite points share their even part and, but for its sign, their odd part. */
const IrNode *interpolation_input(const Scheduler *scheduler, int point, IrList pixels) {
    Polynomial polynomial = vanishing_elsewhere(pixels.count, point);
    const double *row = polynomial.coefficients;
    const IrNode *sum = NULL;
    for (int parity = 0; parity < 2; parity++) {
        const IrNode *part = NULL;
        double scale = 0;
        for (int i = pixels.count - 2 + parity; i >= 0; i -= 2) {
            scale = scale != 0 ? scale : row[i];
            part = add_multiple(scheduler, part, scale != 0 ? row[i] / scale : 0, pixels.items[i]);
        }
        sum = add_multiple(scheduler, sum, scale, part);
    }
    return sum;
}

double interpolation_weight(Interpolation side, int point, int tap) {
    if (point == side.points - 1)
        return tap == side.taps - 1;
    double factor = pow(finite_points[point], tap);
    for (int other = 0; other < side.points - 1; other++)
        factor /= other == point ? 1 : finite_points[point] - finite_points[other];
    return factor;
}

/* Every result uses the sum or the difference of the products at opposite points. */
const IrNode *interpolation_output(const Scheduler *scheduler, Interpolation side, int result,
                                   IrList products) {
    const IrNode *sum = result == 0 && side.points > 1 ? products.items[0] : NULL;
    for (int i = 1; i + 1 < side.points; i += 2)
        sum = add_multiple(
            scheduler, sum, pow(finite_points[i], result),
            add_multiple(scheduler, products.items[i], result % 2 ? -1 : 1, products.items[i + 1]));
    return add_multiple(scheduler, sum, result == side.results - 1, ir_list_last(products));
}
