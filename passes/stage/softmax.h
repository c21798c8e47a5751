/* Several totals over one axis that are coupled by a softmax, as those of attention are:
 *     peak      = max over keys of score[key]
 *     weight    = exp(score[key] - peak) * constant
 *     totals... = sums over keys of weight, or of weight * value[key]
 * Raising the peak scales every sum by the same factor, so one pass over the keys can find them
 * all. */
#ifndef IRC_PASSES_STAGE_SOFTMAX_H
#define IRC_PASSES_STAGE_SOFTMAX_H

#include "passes/stage/pipeline.h"

typedef enum {
    SOFTMAX_BEFORE, /* It needs neither a key nor a total. */
    SOFTMAX_TERM,   /* It has an element for each key. */
    SOFTMAX_TOTAL,  /* It reduces over the keys. */
    SOFTMAX_AFTER,  /* It reads totals. */
} SoftmaxRole;

typedef struct {
    /* For each stage of the pipeline. The axis is NULL before and after. */
    const SoftmaxRole *roles;
    IrList keys;
    int scores, peak, weights; /* Positions of stages. */
    /* Weights take the peak to be at least the lowest finite number. Otherwise they are NaN where
     * all scores are -inf. */
    bool has_finite_peak;
} Softmax;

bool softmax_match(IrContext *ctx, const Pipeline *pipeline, Softmax *out);
/* The conditions that must all hold for a score not to be -inf. */
IrList softmax_mask_conditions(IrContext *ctx, const IrNode *score);
/* A condition under which one of those holds for all values of `axes`, or NULL. */
const IrNode *softmax_holds_throughout(Arith *arith, const IrNode *condition, IrList axes);
/* The keys outside which a condition on indices, such as a causal mask, makes every score -inf, for
 * all values of the axes `rows`. The range may be empty, or end before it begins. */
typedef struct {
    const IrNode *begin, *end;
} KeyRange;
KeyRange softmax_visible_keys(Arith *arith, const Stage *scores, const IrAxis *key, IrList rows);

#endif
