/* Sorts, scans and scatters for a machine with thousands of threads. They do more work than the
 * serial forms, but no thread does much of it. Each works on *lines*: `line` is a list of
 * variables, one for each of the extents `lines`, and formulas are in terms of those. */
#ifndef IRC_IR_OPS_PARALLEL_H
#define IRC_IR_OPS_PARALLEL_H

#include "ir/ops/steps.h"

typedef struct {
    IrList lines, line;
    const IrNode *length;
} OpLines;

/* Lines with new variables. */
OpLines op_lines(IrContext *ctx, IrList lines, const IrNode *length);
/* Whether the machine has many threads, and one for each line would leave them waiting. */
bool op_wants_threads(const Op *op, IrList lines, const IrNode *length);
/* Appends a statement to the kernel. */
void op_add_steps(Op *op, const IrNode *statement);

/* A strict order: whether the key at the position `first` comes before that at `second`. */
typedef struct {
    const IrNode *first, *second, *precedes;
} OpOrder;
/* A temporary of the shape [lines..., 2, length], in which each position stands at its own place.
 */
const OpTensor *op_start_order(Op *op, IrList lines, const IrNode *length);
/* The statement that sorts the first half of such positions, stably. With a `count` above 0, only
 * that many come out right. */
const IrNode *op_parallel_sort(Op *op, OpLines lines, const OpTensor *positions, OpOrder order,
                               int64_t count);

typedef struct {
    const IrNode *position, *value; /* The second is in terms of the first, a variable. */
    const IrNode *identity;
    const IrNode *(*combine)(Op *op, const IrNode *total, const IrNode *value);
    /* Runs for each position, with the variables that follow as the totals without and with it. */
    const IrNode *record, *before, *after;
} OpScan;
/* A scan with its variables and its identity, for the caller to complete. */
OpScan op_start_scan(IrContext *ctx, const IrNode *identity);
void op_parallel_scan(Op *op, OpLines lines, OpScan scan);

/* Runs `update` for each `position`, and for each value of the variables `inner` below
 * `inner_shape`. Positions that have the same `target`, an int64, run in their order. */
void op_parallel_updates(Op *op, OpLines lines, const IrNode *position, const IrNode *target,
                         IrList inner, IrList inner_shape, const IrNode *update);

#endif
