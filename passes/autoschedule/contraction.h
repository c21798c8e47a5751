/* A sum of products, as a matrix multiplication. The columns run along the output's last axis. */
#ifndef IRC_PASSES_AUTOSCHEDULE_CONTRACTION_H
#define IRC_PASSES_AUTOSCHEDULE_CONTRACTION_H

#include "passes/autoschedule/stage.h"

typedef struct {
    const IrNode *left,
        *right; /* Only `right` depends on the columns, and only `left` on the rows. */
    IrList batch, rows, columns;
} Contraction;

bool contraction_match(IrContext *ctx, const Stage *stage, Contraction *out);
/* Splits each spatial axis that a reduction divides by a literal, so that groups of channels or of
 * heads become a batch of plain products. */
void contraction_split_groups(IrContext *ctx, Arith *arith, Stage *stage);

#endif
