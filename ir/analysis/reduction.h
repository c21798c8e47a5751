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

/* An argmax or an argmin that breaks ties by position, so that its terms may come in any order:
 *     I[i] = T.Select(V[i] > x or V[i] == x and I[i] < k, I[i], k)
 *     V[i] = T.Select(V[i] > x, V[i], x)
 * The stores have their lets substituted, and keep their meaning in this order. */
typedef struct {
    const IrStore *position, *extreme;
    const IrNode *position_term, *extreme_term;
} IrChoice;
bool ir_match_choice(IrContext *ctx, const IrNode *body, IrChoice *out);
/* For dependence tests: the block with two maxima, which touch the same elements, in place of a
 * choice. Any other block is returned as it is. */
const IrNode *ir_choice_as_maxima(IrContext *ctx, const IrBlock *block);

/* When the block's init runs; NULL for always. */
const IrNode *ir_init_condition(IrContext *ctx, const IrBlock *block);

#endif
