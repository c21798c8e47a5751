/* The pieces that splitting and fusing loops leave in an index. Results are int64. */
#ifndef IRC_IR_ANALYSIS_DIGIT_H
#define IRC_IR_ANALYSIS_DIGIT_H

#include "ir/arith/arith.h"

/* The variables that vary, and what is known of the others. */
typedef struct {
    IrContext *ctx;
    Arith *arith;
    Map varying;
} IrSpace;

/* Whether any of the variables in `set` occurs in `expression`. */
bool ir_uses_any(IrContext *ctx, const IrNode *expression, const Map *set);
static inline bool ir_varies(const IrSpace *space, const IrNode *expression) {
    return ir_uses_any(space->ctx, expression, &space->varying);
}
/* Looks through conversions between index types. */
const IrNode *ir_without_index_casts(const IrNode *index);
/* Applies `op` in int64 and simplifies, so that equal results are the same node. */
const IrNode *ir_index_math(const IrSpace *space, IrOperator op, const IrNode *left,
                            const IrNode *right);
/* NULL unless `divisor` is known to divide `value`. */
const IrNode *ir_exact_quotient(const IrSpace *space, const IrNode *value, const IrNode *divisor);
bool ir_is_at_most(const IrSpace *space, const IrNode *left, const IrNode *right);

/* base % upper // lower, where `lower` divides `upper` and neither varies. `upper` may be NULL. */
typedef struct {
    const IrNode *base, *lower, *upper;
} IrDigit;
typedef VECTOR(IrDigit) IrDigits;

/* An index that is no quotient or remainder is its own base. */
IrDigit ir_digit(const IrSpace *space, const IrNode *index);

#endif
