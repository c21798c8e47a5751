/* The order in which a CPU's tiles read their right operand. A *strip* is the columns whose totals
 * fill a cache line. Its terms come one after another, and the `members` that one instruction takes
 * lie side by side for each column:
 *     packed[column // width, term // members, column % width * members + term % members] */
#ifndef IRC_PASSES_PLAN_STRIPS_H
#define IRC_PASSES_PLAN_STRIPS_H

#include "passes/target/target.h"
#include "support/cache_line.h"

static inline int strip_width(const Target *target, DType total) {
    return CACHE_LINE / target->vector_bytes * target_lanes(target, total);
}

/* For an instruction whose operands have that dtype, and whose totals fill 32 bits. */
static inline int strip_members(DType operand) { return 32 / operand.bits; }

#endif
