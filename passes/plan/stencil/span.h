/* How far an index strays from a multiple of one axis. Clamps and mirrors stray only a little:
 *     min(x + 2, n - 1), for x in [0, n), lies in x + [0, 2]
 * so a tile of a reader needs a box of what it reads, whatever happens at the boundary. */
#ifndef IRC_PASSES_PLAN_STENCIL_SPAN_H
#define IRC_PASSES_PLAN_STENCIL_SPAN_H

#include "passes/stage/stage.h"

enum { STENCIL_RANK_LIMIT = 6, SPAN_ANYWHERE = -1 };

/* An index in x * multiplier // divisor + [low, high], where x is the reader's index along `axis`,
 * a dimension of its output. */
typedef struct {
    int axis; /* Or SPAN_ANYWHERE, and the rest means nothing. */
    int64_t multiplier, divisor, low, high;
} Span;

/* One for each dimension of the buffer that is read. */
typedef struct {
    Span along[STENCIL_RANK_LIMIT];
} Spans;

Span span_of(IrContext *ctx, Arith *arith, const Stage *reader, const IrNode *index);
Spans spans_identity(void);
Spans spans_union(Spans a, Spans b);
/* What is read through a middle stage: `inner` is in terms of that stage, and `outer` says which of
 * its elements are read. */
Spans spans_compose(const Spans *outer, Spans inner);
/* The most indices that `count` neighbouring values of the axis reach. */
int64_t span_length(Span span, int64_t count);

#endif
