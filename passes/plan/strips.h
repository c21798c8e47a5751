/* The order in which a CPU's tiles read their right operand. A *strip* is the columns whose totals
 * fill a cache line. Its terms come one after another, and the `members` that one instruction takes
 * lie side by side for each column:
 *     packed[column // width, term // members, column % width * members + term % members] */
#ifndef IRC_PASSES_PLAN_STRIPS_H
#define IRC_PASSES_PLAN_STRIPS_H

#include "ir/expression.h"
#include "passes/target/target.h"
#include "support/cache_line.h"

static inline int strip_width(const Target *target, DType total) {
    return CACHE_LINE / target->vector_bytes * target_lanes(target, total);
}

/* For an instruction whose operands have that dtype, and whose totals fill 32 bits. */
static inline int strip_members(DType operand) { return 32 / operand.bits; }

typedef struct {
    const IrNode *column, *member;
} StripPlace;

/* What lies at the last index `place` of a strip. */
static inline StripPlace strip_origin(IrContext *ctx, const IrNode *strip, const IrNode *place,
                                      int64_t width, int64_t members) {
    return (StripPlace){ir_add(ctx, ir_mul_int(ctx, strip, width),
                               ir_binary_int(ctx, IR_FLOOR_DIV, place, members)),
                        ir_binary_int(ctx, IR_FLOOR_MOD, place, members)};
}

#endif
