/* How one scalar operation responds to a small change in a float operand; see jumps.h.
 * `formulas` maps a variable to its value, where that is known. */
#ifndef IRC_PASSES_GRAPH_CONTINUITY_H
#define IRC_PASSES_GRAPH_CONTINUITY_H

#include "ir/expression.h"

/* The operands in which the outermost operation of `expression` has a jump. */
IrList continuity_jumping_operands(IrContext *ctx, const Map *formulas, const IrNode *expression);
/* Whether it is a test that no rounding error can change, such as T.isnan(x) or x == -inf. */
bool continuity_ignores_rounding(const IrNode *expression);
/* If the arms of `select` are equal wherever a comparison of floats in its condition changes,
 * returns true, and appends to `inputs` the operands of those and the condition's other parts. */
bool continuity_arms_meet(IrContext *ctx, const Map *formulas, const IrSelect *select,
                          IrVector *inputs);

#endif
