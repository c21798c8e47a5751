/* A softmax (softmax.h) between two products, as one formula over the axes of its last stage:
 *     score  = formula(sum over term of query * key)
 *     weight = exp(score - peak)
 *     result = formula(sum over keys of weight * value, sum over keys of weight, peak) */
#ifndef IRC_PASSES_STAGE_ATTENTION_H
#define IRC_PASSES_STAGE_ATTENTION_H

#include "passes/stage/softmax.h"

typedef struct {
    IrList rows; /* The axes of the result, but for the `column` of the values. */
    const IrAxis *column, *key, *term;
    const IrNode *queries, *keys, *values;
    const IrNode *score, *product; /* The first is in terms of the second, a variable. */
    Stage result;                  /* A map in terms of the next three variables. */
    const IrNode *mixed, *sum, *peak;
    const IrNode *first_peak, *least_peak; /* The peak of no scores, and that made finite. */
    bool hides_as_nan; /* A row whose scores are all -inf has NaN for its sums. */
} AttentionFormula;

/* Returns false unless the stages from the scores on are just that, and only the last is needed. */
bool attention_read(IrContext *ctx, const Pipeline *pipeline, const Softmax *softmax,
                    AttentionFormula *out);
/* Puts `value` in the place of an axis's variable. The lists of axes are the caller's to mend. */
void attention_substitute(Arith *arith, AttentionFormula *formula, const IrAxis *axis,
                          const IrNode *value);

#endif
