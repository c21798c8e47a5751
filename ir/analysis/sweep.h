/* Undoes splits and fusions: finds the box that some indices visit, each point exactly once.
 *     for o, i in grid(4, 4): if o * 4 + i < 14: ((o * 4 + i) // 7, (o * 4 + i) % 7)
 * sweeps [0, 2) x [0, 7). */
#ifndef IRC_IR_ANALYSIS_SWEEP_H
#define IRC_IR_ANALYSIS_SWEEP_H

#include "ir/analysis/access.h"

typedef struct {
    IrList box; /* An int64 IrRange for each value, free of the loops. */
    /* The loops that the values are made of, and those that run once. The box is swept again for
     * each iteration of the others. */
    IrLoopSet used;
    /* The values and the conditions, without the loops that run once. The box allows for the
     * `absorbed` conditions; of the rest, the `fixed` ones use no loop and the `other` ones do. */
    IrList values, absorbed, fixed, other;
} IrSweep;

/* Returns false if the values are not of that form. On success every value rises with every digit
 * of its loops, so the box's first corner is visited only where all the used loops start. */
bool ir_sweep(IrContext *ctx, Arith *arith, IrList loops, IrList values, IrList conditions,
              IrSweep *out);

#endif
