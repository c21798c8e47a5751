/* The buffers that a function allocates, with every use of each and the loops and conditions around
 * it. In these records, block axes and integer lets are replaced by their values, and the
 * outermost link of every scope stands for the function. */
#ifndef IRC_PASSES_LOWER_TEMPORARIES_H
#define IRC_PASSES_LOWER_TEMPORARIES_H

#include "ir/analysis/access_scope.h"

/* A ramp counts as a scalar index within one more loop, and a matched region as an element within
 * one more for each dimension. All the threads of a block make an access to shared memory, so there
 * the loops over threads stand again, with new variables, inside all that is the same for them. */
typedef struct {
    const IrAccessScope *scope;
    IrList indices;
    bool is_write;
} LowerAccess;

typedef struct {
    const IrBuffer *buffer;
    const IrAccessScope *scope;   /* Of the allocation. */
    const IrAccessScope *used_in; /* The innermost scope that holds every use; NULL for no use. */
    VECTOR(LowerAccess) accesses; /* In the order of the text. */
    /* Its memory is also reached through a view or a pointer, so `accesses` is incomplete. */
    bool escapes;
    /* A matched region or an allreduce may write it, though its access is not marked as a write. */
    bool has_hidden_writes;
} LowerTemporary;

typedef struct {
    /* What the records describe: a copy, if the function allocated one buffer in two places. */
    const IrPrimFunc *function;
    VECTOR(LowerTemporary *) all; /* Outer allocations first. */
    bool has_jumps;
} LowerTemporaries;

LowerTemporaries lower_find_temporaries(IrContext *ctx, const IrPrimFunc *function);
/* The same, with a link for each arm of a T.if_then_else. */
LowerTemporaries lower_find_guarded_temporaries(IrContext *ctx, const IrPrimFunc *function);

/* Whether `loop` has several iterations, and the access's indices do not tell them apart. */
bool lower_is_repeated_by(IrContext *ctx, const LowerAccess *access, const IrFor *loop);

/* The indices along one dimension that a single run of `scope`, whose facts `arith` holds, may
 * touch. Returns NULL if they are unknown. */
const IrRange *lower_touched_range(IrContext *ctx, Arith *arith, const LowerTemporary *temporary,
                                   const IrAccessScope *scope, int dimension);
/* The same for the temporary's whole life, less what the conditions around its accesses rule out.
 */
const IrRange *lower_guarded_range(IrContext *ctx, Arith *arith, const LowerTemporary *temporary,
                                   int dimension);

#endif
