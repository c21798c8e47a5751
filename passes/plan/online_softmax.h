/* Computes the totals of a softmax (passes/stage/softmax.h) a block of keys at a time, so that the
 * scores of only one block exist:
 *
 *     for block of keys:
 *         scores; peak = max(peak, scores); weights = exp(scores - peak)
 *         totals = totals * exp(old peak - peak) + the block's sums
 *
 * Each running total has two copies, and a block reads one and writes the other. So every step is
 * an ordinary stage, which any rule may take. */
#ifndef IRC_PASSES_PLAN_ONLINE_SOFTMAX_H
#define IRC_PASSES_PLAN_ONLINE_SOFTMAX_H

#include "passes/plan/plan.h"
#include "passes/stage/softmax.h"

/* The stages of one block of queries. */
typedef struct {
    Pipeline pipeline; /* Every stage has been restricted to the block. */
    Softmax softmax;
    IrList rows; /* The axes within the block, with literal extents. The peak has no others. */
    KeyRange visible;
    int64_t block_keys;
    /* The last of `rows` goes last in every stage that has a key, so vectors run along the queries.
     * Keys and values are then read a number at a time, and need no packing. */
    bool has_queries_in_lanes;
} QueryBlock;

/* The stages that compute it. Those from `first_step` to `end_step` run for each value of `block`.
 */
typedef struct {
    Pipeline pipeline;
    const IrAxis *block;
    int first_step, end_step;
} OnlineSoftmax;

OnlineSoftmax plan_online_softmax(Arith *arith, QueryBlock queries);

#endif
