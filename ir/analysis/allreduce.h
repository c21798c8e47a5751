/* Reads and builds the statement that combines values across the threads of a block:
 *     with T.attr(T.comm_reducer(lambda x, y: x + y, [0]), "reduce_scope", ...):
 *         T.tvm_thread_allreduce(T.uint32(1), value, condition, result[0], tx) */
#ifndef IRC_IR_ANALYSIS_ALLREDUCE_H
#define IRC_IR_ANALYSIS_ALLREDUCE_H

#include "ir/node.h"

typedef struct {
    /* `combined` is one step, in terms of the variables in `left` and `right`. It is associative,
     * and its left side comes from the lower threads. */
    IrList left, right, combined, identities;
    IrList values;
    const IrNode *condition; /* A thread in which it is false gives the identities. */
    IrList results;          /* Loads of the elements that receive the totals, in every thread. */
    /* A group is the threads that differ only in these. Each is a thread's variable, or that
     * modulo a literal which divides its extent. */
    IrList threads;
} IrAllreduce;

/* The T.comm_reducer that `node` gives to the statements in it, or NULL. */
const IrForm *ir_reducer_of(const IrNode *node);
/* Reads a T.tvm_thread_allreduce under `reducer`, which may be NULL. Fails if it is malformed. */
IrAllreduce ir_read_allreduce(IrContext *ctx, const IrForm *reducer, const IrNode *call);
const IrNode *ir_allreduce_statement(IrContext *ctx, IrAllreduce allreduce);
/* The reducer's step on other operands. */
IrList ir_allreduce_step(IrContext *ctx, const IrAllreduce *allreduce, IrList left, IrList right);

/* The variable in one of `threads`, or NULL for a literal. `*period` is 0 if it stands alone. */
const IrVar *ir_allreduce_thread(IrContext *ctx, const IrNode *thread, int64_t *period);

#endif
