/* Recognises and builds the update of a reduction: X[i] = combine(X[i], term). */
#ifndef IRC_IR_ANALYSIS_REDUCTION_H
#define IRC_IR_ANALYSIS_REDUCTION_H

#include "ir/node.h"

typedef struct {
    IrOperator combiner; /* IR_ADD, IR_MUL, IR_MIN or IR_MAX. */
    /* A float minimum or maximum that stays NaN once it has met one. It has a single form:
     * T.Select(T.isnan(x), x, T.max(x, term)). */
    bool keeps_nan;
    bool term_is_first; /* It was written combine(term, X[i]). */
    const IrNode *term;
} IrReduction;

/* The stores of `body` with the lets before them substituted; none if it holds anything else. */
IrList ir_read_stores(IrContext *ctx, const IrNode *body);
/* Whether `store` combines its own element with a term that does not read the same memory. */
bool ir_match_reduction(IrContext *ctx, const IrStore *store, IrReduction *out);
/* One step of the reduction, on scalars or vectors. Ignores `reduction.term`. */
const IrNode *ir_combine(IrContext *ctx, IrReduction reduction, const IrNode *accumulator,
                         const IrNode *term);
/* The value that combining leaves unchanged: an infinity for a float minimum or maximum. */
const IrNode *ir_reduction_identity(IrContext *ctx, IrReduction reduction, DType dtype);
/* When the block's init runs; NULL for always. */
const IrNode *ir_init_condition(IrContext *ctx, const IrBlock *block);

#endif
