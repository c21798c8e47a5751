/* Finds the sums that a loop accumulates, in code without blocks. It does not matter who wrote the
 * loops: a rule, a schedule or a user. */
#ifndef IRC_PASSES_LOWER_SUMS_H
#define IRC_PASSES_LOWER_SUMS_H

#include "ir/arith/arith.h"

/* A store that adds terms to a total, such as C[i] = C[i] + A[i, k] * B[k]. */
typedef struct {
    const IrStore *store;
    const IrNode *total; /* The load of the element that it stores, with lets substituted. */
    int terms;
    /* What leads from the loop to the store, outermost first: that loop, the loops within it, and
     * the conjuncts of conditions. */
    IrList path;
} SumUpdate;

/* A float buffer that a loop only adds to, at the same elements in each iteration. */
typedef struct {
    VECTOR(SumUpdate) updates;
    bool has_init; /* The first iteration also sets the totals, as a block's init does. */
    bool is_rejected;
} Sum;
typedef VECTOR(Sum) Sums;

/* `arith` knows what holds around the loop. */
Sums lower_find_sums(IrContext *ctx, Arith *arith, const IrFor *loop);

/* The load of the element that `store` writes. */
const IrNode *lower_destination(IrContext *ctx, const IrStore *store);

#endif
