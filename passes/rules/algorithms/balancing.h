/* Scales the weights of a product by powers of two, so that all its terms are of one size and each
 * column has a length of about 1:
 *     weight[k, j] = term_unit[k] * balanced[k, j] * column_unit[j]
 * Paired terms add a weight to an input, which is accurate only if the two are of one size. */
#ifndef IRC_PASSES_RULES_ALGORITHMS_BALANCING_H
#define IRC_PASSES_RULES_ALGORITHMS_BALANCING_H

#include "passes/rules/rules.h"

typedef struct {
    const IrNode *balanced, *term_unit, *column_unit;
    /* Whether no column has more weights near zero than chance gives, and at most two zeros. In a
     * banded or a pruned matrix, large inputs would spoil results that give them no weight. If this
     * fails, all the units are 1. */
    const IrNode *is_dense;
} Balanced;

/* Emits the stages, ahead of time. `weight` is a formula of the contraction's batch and columns,
 * and of `term`. */
Balanced balance_weights(const Scheduler *scheduler, const Contraction *contraction,
                         const IrNode *weight, const IrAxis *term);

#endif
