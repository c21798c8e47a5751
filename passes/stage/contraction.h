/* A reduction that pairs each row of one operand with each column of another, as a matrix product
 * does. The columns run along the output's last axis. */
#ifndef IRC_PASSES_STAGE_CONTRACTION_H
#define IRC_PASSES_STAGE_CONTRACTION_H

#include "passes/stage/stage.h"

typedef struct {
    /* Only `right` depends on the columns, and only `left` on the rows. */
    const IrNode *left, *right;
    IrList batch, rows, columns;
    /* NULL for a sum of left * right. Otherwise the term, with `operands` in the place of the two.
     * It may also read other tensors, such as a scale for each column. */
    const IrNode *term, *operands[2];
} Contraction;

/* `term` if the stage is a sum, and that is a product of two things that it loads. Or else NULL. */
const IrBinary *contraction_product(const Stage *stage, const IrNode *term);

typedef struct {
    const IrNode *left, *right, *factor;
} ScaledProduct;
/* Matches such a product with literal factors, on the whole or on an operand. */
bool contraction_match_scaled(IrContext *ctx, const Stage *stage, ScaledProduct *out);

/* Matches a sum of products. */
bool contraction_match(IrContext *ctx, const Stage *stage, Contraction *out);
/* Also matches any other formula of the two operands, under any combiner: a scaled product, a
 * distance, or the minimum of sums. */
bool contraction_match_any(IrContext *ctx, const Stage *stage, Contraction *out);
/* Whether the stage is either, or a dot product, which has no rows or columns to speak of. */
bool contraction_combines_operands(IrContext *ctx, const Stage *stage);
/* Whether the term depends on the stage's axes only through the two operands. */
bool contraction_is_separable(IrContext *ctx, const Stage *stage, const Contraction *contraction);
/* The term, given the two operands at some row and column. */
const IrNode *contraction_term(IrContext *ctx, const Contraction *contraction, const IrNode *left,
                               const IrNode *right);
/* Splits each spatial axis that a reduction divides by a literal, so that groups of channels or of
 * heads become a batch of plain products. */
void contraction_split_groups(IrContext *ctx, Arith *arith, Stage *stage);

#endif
