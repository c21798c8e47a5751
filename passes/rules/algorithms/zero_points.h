/* Keeps the zero points of a quantised product out of its inner loop:
 *     sum (a - za)(b - zb)  =  sum a b  -  za sum (b - zb)  -  zb sum a
 * The last two sums become stages of their own, which is ahead of time for a weight. */
#ifndef IRC_PASSES_RULES_ALGORITHMS_ZERO_POINTS_H
#define IRC_PASSES_RULES_ALGORITHMS_ZERO_POINTS_H

#include "passes/rules/rules.h"

/* What the zero points add to a sum of products of levels over `terms`, in terms of `axes`. */
const IrNode *zero_points_correction(Scheduler *scheduler, const QuantizedProduct *product,
                                     IrList axes, IrList terms);

#endif
