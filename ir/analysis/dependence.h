/* Dependences between accesses: the quick test first, then isl. `arith` holds what is known outside
 * the statement that the accesses were listed from. "May" means that no proof to the contrary was
 * found. */
#ifndef IRC_IR_ANALYSIS_DEPENDENCE_H
#define IRC_IR_ANALYSIS_DEPENDENCE_H

#include "ir/analysis/polyhedron.h"

/* Two accesses to the same memory, of which at least one writes. `a` is not after `b` in the text,
 * and may be `b`. */
typedef struct {
    const IrAccess *a, *b;
    int depth;        /* How many outer loops they share. */
    IrLoopSet agreed; /* Those in which they can meet only in the same iteration. */
} IrPair;
typedef VECTOR(IrPair) IrPairs;

IrPairs ir_conflicting_pairs(IrContext *ctx, Arith *arith, const IrAccesses *accesses);
static inline IrPair ir_flip_pair(IrPair pair) {
    return (IrPair){pair.b, pair.a, pair.depth, pair.agreed};
}

/* Where a's instance stands to b's: in the same iteration of some loops, earlier in one, and later
 * in another unless that is -1. */
typedef struct {
    IrLoopSet same;
    int earlier, later;
} IrDirection;

/* The pairs of instances that stand in `direction`, with the claim that they touch one element. */
Polyhedron *ir_meetings(IrContext *ctx, Arith *arith, IrPair pair, IrDirection direction);
/* Whether they are shown never to meet so, without isl. */
bool ir_quickly_apart(IrContext *ctx, Arith *arith, IrPair pair, IrDirection direction);
bool ir_may_meet(IrContext *ctx, Arith *arith, IrPair pair, IrDirection direction);
/* Whether they may meet in different iterations of one loop, in the same one of those in `same`. */
bool ir_may_differ(IrContext *ctx, Arith *arith, IrPair pair, IrLoopSet same, int position);
/* Whether both are updates of one kind of reduction, whose order matters only to rounding. */
bool ir_updates_commute(IrPair pair);

/* Names the pair for a message: "the write of A[i] and the read of A[i - 1]". */
const char *ir_show_pair(IrContext *ctx, IrPair pair);
const char *ir_show_access(IrContext *ctx, const IrAccess *access);

#endif
