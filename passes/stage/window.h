/* Reductions over a window that slides across an image, as in pooling and convolution, and the
 * padding that they read through. */
#ifndef IRC_PASSES_STAGE_WINDOW_H
#define IRC_PASSES_STAGE_WINDOW_H

#include "passes/stage/contraction.h"

/* With fewer columns than this, scalar code is faster than vectors along them. */
enum { WINDOW_FEWEST_COLUMNS = 4 };

/* Whether an index in `node` mixes one of `axes` with a reduce axis of the stage. */
bool window_slides(IrContext *ctx, const Stage *stage, const IrNode *node, IrList axes);
/* Whether the stage surrounds a load with a constant. */
bool window_is_padding(const Stage *stage);
/* Whether padding, which the stage reads through, depends on `axis`. */
bool window_is_padded_along(IrContext *ctx, const Stage *stage, const IrAxis *axis);
/* Whether vectors along the last axis reach into padding, in a window so small that it can be
 * unrolled to make each mask a constant. */
bool window_has_masks(IrContext *ctx, const Stage *stage);

enum { CONVOLUTION_WINDOW = 3 };

/* A 3x3 convolution of stride 1, with one group. The filters are the contraction's columns. */
typedef struct {
    Contraction contraction;
    const IrAxis *sides[2], *offsets[2]; /* Down and across the results, and the window. */
    const IrAxis *channel, *filter;
    int64_t dilations[2];
    const IrNode *input; /* At the position `sides`, with `offsets` at zero. */
} Convolution;

bool window_match_convolution(Arith *arith, const Stage *stage, Convolution *out);

#endif
