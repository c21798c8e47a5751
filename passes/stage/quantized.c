#include "passes/stage/quantized.h"

#include <math.h>

#include "ir/traversal/walk.h"
#include "passes/stage/contraction.h"
#include "passes/stage/operands.h"
#include "support/integer.h"

/* Groups are whole multiples of the terms that one word of nibbles holds. */
enum { GROUP_UNIT = 8 };

static bool fits_16_bits(ArithBounds range) {
    return range.min >= INT16_MIN && range.max <= UINT16_MAX && range.max - range.min <= UINT16_MAX;
}

/* Whether a value of `dtype` holds every integer of the range exactly. */
static bool holds(DType dtype, ArithBounds range) {
    const ArithBounds exact_floats = {-(1 << 24), 1 << 24};
    if (dtype_is_integer(dtype))
        return arith_bounds_within(range, arith_dtype_bounds(dtype)) &&
               (dtype_is_signed(dtype) || range.min >= 0);
    return dtype_equal(dtype, DTYPE_FLOAT32) && arith_bounds_within(range, exact_floats);
}

static ArithBounds steps_range(Arith *arith, Quantized operand) {
    ArithBounds zero = arith_bounds(arith, operand.zero);
    return (ArithBounds){operand.range.min - zero.max, operand.range.max - zero.min};
}

/* `node` in int32 if its values are small integers, or else NULL. */
static const IrNode *as_small_integer(Arith *arith, const IrNode *node) {
    IrContext *ctx = arith_context(arith);
    const IrFloat *literal = ir_as_float(node);
    const IrSelect *choice = ir_as_select(node);
    if (literal && fabs(literal->value) <= UINT16_MAX && literal->value == floor(literal->value))
        return ir_int(ctx, DTYPE_INT32, (int64_t)literal->value);
    if (choice) {
        const IrNode *first = as_small_integer(arith, choice->if_true),
                     *second = as_small_integer(arith, choice->if_false);
        return first && second ? ir_if_then_else(ctx, choice->condition, first, second) : NULL;
    }
    Quantized parts;
    return quantized_match(arith, node, &parts) && !parts.scale ? quantized_steps(ctx, parts)
                                                                : NULL;
}

/* A second factor would be rounded at another place, unless it is a power of two. */
static bool match_scaled(Arith *arith, const IrNode *steps, const IrNode *scale, Quantized *out) {
    int exponent;
    if (!quantized_match(arith, steps, out) ||
        (out->scale && !(ir_as_float(scale) && frexp(ir_as_float(scale)->value, &exponent) == 0.5)))
        return false;
    out->scale = out->scale ? ir_mul(arith_context(arith), out->scale, scale) : scale;
    return true;
}

static bool match_difference(Arith *arith, const IrBinary *difference, Quantized *out) {
    const IrNode *zero = as_small_integer(arith, difference->right);
    if (!zero || !quantized_match(arith, difference->left, out) || out->scale)
        return false;
    out->zero = ir_add(arith_context(arith), out->zero, zero);
    return holds(ir_dtype(&difference->node), steps_range(arith, *out));
}

bool quantized_match(Arith *arith, const IrNode *operand, Quantized *out) {
    DType dtype = ir_dtype(operand);
    const IrBinary *product = ir_as_operation(operand, IR_MUL),
                   *difference = ir_as_operation(operand, IR_SUB);
    if (product && dtype_equal(dtype, DTYPE_FLOAT32))
        return (!ir_is_pure(product->left) &&
                match_scaled(arith, product->left, product->right, out)) ||
               match_scaled(arith, product->right, product->left, out);
    if (difference && match_difference(arith, difference, out))
        return true;
    if (ir_as_cast(operand) && quantized_match(arith, ir_as_cast(operand)->value, out) &&
        !out->scale && holds(dtype, steps_range(arith, *out)))
        return true;
    if (!dtype_is_integer(dtype))
        return false;
    *out = (Quantized){operand, ir_int(arith_context(arith), DTYPE_INT32, 0),
                       .range = arith_bounds(arith, operand)};
    return fits_16_bits(out->range);
}

const IrNode *quantized_steps(IrContext *ctx, Quantized operand) {
    return ir_sub(ctx, ir_cast(ctx, DTYPE_INT32, operand.level), operand.zero);
}

Quantized quantized_shift(Arith *arith, Quantized operand, int64_t offset, DType dtype) {
    IrContext *ctx = arith_context(arith);
    /* The sum wraps in `dtype`, to the right value. */
    const IrNode *level =
        ir_add_int(ctx, ir_cast(ctx, dtype, operand.level), dtype_wrap(dtype, offset));
    return (Quantized){level,
                       arith_simplify(arith, ir_add_int(ctx, operand.zero, offset)),
                       operand.scale,
                       {operand.range.min + offset, operand.range.max + offset}};
}

/* Narrows `group` to the terms that share `parameter`. Returns false if no neighbours do. */
static bool share(Arith *arith, const Stage *stage, const IrNode *parameter, int64_t *group) {
    if (!parameter || !axes_appear_in(arith_context(arith), parameter, stage->reduce))
        return true;
    const IrAxis *term = axes_last(stage->reduce);
    *group = int_gcd(*group, operand_sharing(arith, parameter, term));
    return stage->reduce.count == 1 && *group % GROUP_UNIT == 0 &&
           ir_int_or(term->extent, 1) % *group == 0;
}

double quantized_largest_steps(Arith *arith, Quantized operand) {
    ArithBounds range = steps_range(arith, operand);
    return (double)int_max(-range.min, range.max);
}

bool quantized_match_product(Arith *arith, const Stage *stage, const IrNode *left,
                             QuantizedProduct *out) {
    IrContext *ctx = arith_context(arith);
    const IrBinary *product = contraction_product(stage, stage->value);
    if (!product)
        return false;
    bool swaps = left && left != product->left;
    *out = (QuantizedProduct){0};
    for (int i = 0; i < 2; i++) {
        Quantized *side = i == swaps ? &out->left : &out->right;
        if (!quantized_match(arith, i ? product->right : product->left, side) ||
            ir_is_pure(side->level) || !share(arith, stage, side->zero, &out->group) ||
            !share(arith, stage, side->scale, &out->group))
            return false;
    }
    if (dtype_equal(ir_dtype(stage->total), DTYPE_INT32))
        return true;
    /* A float total never wraps, so the integers that stand for it must not. */
    int64_t terms = out->group ? out->group : ir_int_or(axes_count(ctx, stage->reduce), INT32_MAX);
    return dtype_equal(ir_dtype(stage->total), DTYPE_FLOAT32) &&
           (double)terms * quantized_largest_steps(arith, out->left) *
                   quantized_largest_steps(arith, out->right) <=
               INT32_MAX;
}

const IrNode *quantized_rescale(IrContext *ctx, const Stage *stage, const QuantizedProduct *product,
                                const IrNode *sum) {
    const IrNode *left = product->left.scale, *right = product->right.scale,
                 *scale = left && right ? ir_mul(ctx, left, right)
                          : left        ? left
                                        : right;
    sum = ir_cast(ctx, ir_dtype(stage->total), sum);
    return scale ? ir_mul(ctx, sum, scale) : sum;
}

void quantized_sum_in_integers(IrContext *ctx, Stage *stage, const QuantizedProduct *product,
                               const IrNode *term, const IrNode *correction) {
    stage_defer_init(ctx, stage);
    const IrNode *total = IR_NODE(ir_scalar_var(ctx, "total", DTYPE_INT32));
    stage->finish =
        ir_substitute(ctx, stage->finish, stage->total,
                      quantized_rescale(ctx, stage, product, ir_add(ctx, total, correction)));
    stage->total = total;
    stage->init = ir_int(ctx, DTYPE_INT32, 0);
    stage->value = term;
}
