/* A reduction that pairs each row of one operand with each column of another, as a matrix product
 * does. The columns run along the output's last axis. */
#ifndef IRC_PASSES_STAGE_CONTRACTION_H
#define IRC_PASSES_STAGE_CONTRACTION_H

#include "passes/stage/stage.h"

typedef struct {
    const IrNode *left,
        *right; /* Only `right` depends on the columns, and only `left` on the rows. */
    IrList batch, rows, columns;
    /* NULL for a sum of left * right. Otherwise `left` is the whole term, with this variable in the
     * place of `right`. */
    const IrNode *placeholder;
} Contraction;

/* Matches a sum of products. */
bool contraction_match(IrContext *ctx, const Stage *stage, Contraction *out);
/* Also matches any other formula of the two operands, under any combiner: a scaled product, a
 * distance, or the minimum of sums. */
bool contraction_match_any(IrContext *ctx, const Stage *stage, Contraction *out);
/* Whether the stage is either, or a dot product, which has no rows or columns to speak of. */
bool contraction_combines_operands(IrContext *ctx, const Stage *stage);
/* The term, given the two operands at some row and column. */
const IrNode *contraction_term(IrContext *ctx, const Contraction *contraction, const IrNode *left,
                               const IrNode *right);
/* Splits each spatial axis that a reduction divides by a literal, so that groups of channels or of
 * heads become a batch of plain products. */
void contraction_split_groups(IrContext *ctx, Arith *arith, Stage *stage);

#endif
