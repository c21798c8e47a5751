/* What the passes that move or split conditions need to know about expressions. */
#ifndef IRC_PASSES_LOWER_CONDITIONS_H
#define IRC_PASSES_LOWER_CONDITIONS_H

#include "ir/node.h"

/* Whether `node` itself is an integer division that may fault. */
bool lower_may_trap(const IrNode *node);
/* Whether an expression may be evaluated where the program would not have evaluated it. */
bool lower_is_safe_anywhere(IrContext *ctx, const IrNode *expression);

/* For a pure <, <=, > or >= of signed indices, an int64 that is positive exactly when it holds.
 * Returns NULL for anything else. */
const IrNode *lower_slack(IrContext *ctx, const IrNode *condition);
/* Whether a vector of bools has a lane that is true. */
const IrNode *lower_any_lane(IrContext *ctx, const IrNode *mask);

#endif
