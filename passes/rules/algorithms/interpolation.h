/* Winograd's transforms along one side. They evaluate polynomials at 0, 1, -1, 2, -2, 1/2 and -1/2,
 * as far as need be, and last at infinity. */
#ifndef IRC_PASSES_RULES_ALGORITHMS_INTERPOLATION_H
#define IRC_PASSES_RULES_ALGORITHMS_INTERPOLATION_H

#include "passes/rules/rules.h"

/* The transformed input at `point`, from as many pixels as there are points. */
const IrNode *interpolation_input(const Scheduler *scheduler, int point, IrList pixels);
/* What a tap of the weights counts for at `point`. */
double interpolation_weight(Interpolation side, int point, int tap);
/* One result, from the products at all the points. */
const IrNode *interpolation_output(const Scheduler *scheduler, Interpolation side, int result,
                                   IrList products);

#endif
