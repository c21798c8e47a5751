/* Finds the tiles whose rows are so short that one vector should hold several:
 *     for y in range(4):                            for yx in T.vectorized(32):
 *         for x in T.vectorized(8):           =>        tile[yx // 8, yx % 8] += ...
 *             tile[y, x] += image[y, x + k] * w[k]
 * That pays only if the totals lie side by side, and no operand needs a gather. */
#ifndef IRC_PASSES_SCHEDULE_SHORT_ROWS_H
#define IRC_PASSES_SCHEDULE_SHORT_ROWS_H

#include "passes/schedule/schedule.h"

/* `rows` and `row` are the two innermost loops of the block that run more than once. */
bool schedule_joins_rows(const Schedule *schedule, const IrBlock *block, const IrFor *rows,
                         const IrFor *row);

#endif
