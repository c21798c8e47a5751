/* The loads and stores of a statement, each with the loops and conditions around it.
 *
 * Block axes, lets and matched buffers within the statement are resolved, so everything is written
 * in terms of its loops and of variables defined outside it. */
#ifndef IRC_IR_ANALYSIS_ACCESS_H
#define IRC_IR_ANALYSIS_ACCESS_H

#include "ir/analysis/reduction.h"
#include "ir/arith/arith.h"

/* A set of positions in a list of loops. */
typedef uint64_t IrLoopSet;
enum { IR_LOOP_SET_LIMIT = 62 };
static inline IrLoopSet ir_only_loop(int position) { return (IrLoopSet)1 << position; }
static inline IrLoopSet ir_first_loops(int count) { return ir_only_loop(count) - 1; }
static inline bool ir_has_loop(IrLoopSet set, int position) { return set >> position & 1; }

typedef struct {
    const IrBuffer *buffer;
    IrList indices, shape;
    /* Outermost first; only their variables, ranges and kinds are meaningful. The lanes of a ramp
     * count as one more loop. */
    IrList loops;
    IrList conditions;
    int private_depth; /* Each iteration of this many outer loops has memory of its own. */
    bool is_read, is_write;
    bool is_update; /* The load and the store of `reduction`, together. */
    IrReduction reduction;
    bool is_init;
    bool is_certain;      /* It happens whenever `conditions` hold, and not just at most then. */
    const IrNode *value;  /* What a write stores. */
    const IrBlock *block; /* The innermost one, or NULL. */
    IrSpan span;
} IrAccess;

typedef struct {
    IrAccess *items; /* In program order. */
    int count, capacity;
    bool is_incomplete; /* The statement has effects that the list does not show. */
} IrAccesses;

IrAccesses ir_accesses(IrContext *ctx, const IrNode *root);

/* Whether the analyses can reason about `index`: a modest, pure, signed scalar. */
bool ir_is_known_index(const IrNode *index);
/* Whether its block has a reduce axis. */
bool ir_is_in_reduction(const IrAccess *access);
/* How many outer loops two accesses share. */
int ir_common_depth(const IrAccess *a, const IrAccess *b);
static inline const IrFor *ir_loop_at(IrList loops, int position) {
    return ir_as_for(loops.items[position]);
}
/* The variables of a list of loops. */
IrList ir_loop_vars(IrContext *ctx, IrList loops);
/* Bounds an index of `access` over all its loops but those in `fixed`. */
ArithInterval ir_index_interval(IrContext *ctx, Arith *arith, const IrAccess *access,
                                const IrNode *index, IrLoopSet fixed);

#endif
