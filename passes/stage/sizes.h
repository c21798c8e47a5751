/* How large a symbolic size is likely to be. This only steers choices: code must be right at every
 * size. */
#ifndef IRC_PASSES_STAGE_SIZES_H
#define IRC_PASSES_STAGE_SIZES_H

#include "ir/node.h"

/* The value of `extent` if it is a literal, or if --dim gives all its symbols; else `guess`. */
int64_t size_likely(IrContext *ctx, const IrNode *extent, int64_t guess);
/* The value of `extent` with `guess` for each symbol that --dim does not give. At least 1. */
int64_t size_with_guess(IrContext *ctx, const IrNode *extent, int64_t guess);
/* The likely product of extents, or of the extents of axes. It is 0 only for a literal 0. */
double size_estimate(IrContext *ctx, IrList extents);

#endif
