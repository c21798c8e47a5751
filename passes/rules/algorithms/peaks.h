/* A *peak* is the largest of some magnitudes, kept as the bits of a float32. Those order as the
 * numbers do, with NaN above infinity, and integers are quicker to compare. */
#ifndef IRC_PASSES_RULES_ALGORITHMS_PEAKS_H
#define IRC_PASSES_RULES_ALGORITHMS_PEAKS_H

#include "passes/stage/stage.h"

const IrNode *peak_of(IrContext *ctx, const IrNode *value);
/* Finds the peak of `value` over `reduce`, in a new buffer. */
Stage peak_stage(IrContext *ctx, const char *name, const IrNode *value, IrList spatial,
                 IrList reduce);
const IrNode *peak_as_float(IrContext *ctx, const IrNode *peak);
/* Whether all the magnitudes are below `limit`, so that none is NaN either. */
const IrNode *peak_is_below(IrContext *ctx, const IrNode *peak, double limit);

/* The power of two that brings the peak to between 1 and 2, as far as a normal float32 can. */
const IrNode *peak_factor(IrContext *ctx, const IrNode *peak);
/* The reciprocal of that, or 0 if all the magnitudes are 0. */
const IrNode *peak_unit(IrContext *ctx, const IrNode *peak);

#endif
