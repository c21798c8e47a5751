/* Operands that stand for small integers, and products of two of them:
 *     sum over k of ((a[i, k] - za) * sa) * ((b[k, j] - zb[j]) * sb[j])
 *         =>    (sum over k of (a[i, k] - za) * (b[k, j] - zb[j])) * (sa * sb[j])
 * The second sum is exact, so this changes only the rounding of the first. */
#ifndef IRC_PASSES_STAGE_QUANTIZED_H
#define IRC_PASSES_STAGE_QUANTIZED_H

#include "passes/stage/stage.h"

/* The value (level - zero) * scale. */
typedef struct {
    const IrNode *level; /* An integer formula, whose values fit 16 bits. */
    const IrNode *zero;  /* In int32. */
    const IrNode *scale; /* In float32, or NULL. */
    ArithBounds range;   /* Of the level. */
} Quantized;

/* Matches the casts, subtraction and product as any operator or hand-written kernel has them. */
bool quantized_match(Arith *arith, const IrNode *operand, Quantized *out);
static inline bool quantized_has_nibbles(Quantized operand) {
    return operand.range.max - operand.range.min < 16;
}
/* level - zero, in int32. */
const IrNode *quantized_steps(IrContext *ctx, Quantized operand);
/* The largest magnitude of those. */
double quantized_largest_steps(Arith *arith, Quantized operand);
/* The same value, with `offset` added to the level and to the zero. The level gets that dtype. */
Quantized quantized_shift(Arith *arith, Quantized operand, int64_t offset, DType dtype);

typedef struct {
    Quantized left, right;
    /* The neighbouring terms that share their scales and zeros, or 0 if all do. A stage with groups
     * has one reduce axis, which they divide. */
    int64_t group;
} QuantizedProduct;

/* Matches a stage whose term is a product of two such operands. `left` is the one that is to be
 * called so, or NULL for the first. */
bool quantized_match_product(Arith *arith, const Stage *stage, const IrNode *left,
                             QuantizedProduct *out);
/* The value of `sum`, an int32 sum of products of steps, in the dtype of the stage's total. */
const IrNode *quantized_rescale(IrContext *ctx, const Stage *stage, const QuantizedProduct *product,
                                const IrNode *sum);
/* For a product without groups, makes the total an int32 that starts at zero and takes `term`. The
 * finish adds `correction` to it, and then rescales it. */
void quantized_sum_in_integers(IrContext *ctx, Stage *stage, const QuantizedProduct *product,
                               const IrNode *term, const IrNode *correction);

#endif
