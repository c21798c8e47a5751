/* Attention in one launch, with both products on the tensor cores. See warps.h. Each warp takes one
 * or two strips of 16 rows, whose scores never leave its registers:
 *
 *     fill the queries, and the first keys
 *     for block of keys:
 *         fill the values;     scores = queries * keys
 *         fill the next keys;  weights = exp(scores - peak)
 *         mixed = mixed * rescaling + weights * values
 *     result = formula(mixed, sum of the weights)
 *
 * A thread's totals of the first product are just its part of the left operand of the second. */
#ifndef IRC_PASSES_RULES_GPU_ATTENTION_H
#define IRC_PASSES_RULES_GPU_ATTENTION_H

#include "passes/rules/gpu/rules.h"
#include "passes/rules/gpu/warps.h"

typedef struct {
    const PlannedAttention *plan;
    Scheduler *scheduler;
    Warps warps;
    const IrAxis *part, *strip, *half; /* A thread has two rows in each strip. */
    const IrNode *first_row;           /* Of the block. */
    const IrNode *strip_row;           /* The first row of the strip, within the block. */
    const IrBuffer *scores, *mixed;
    const IrBuffer *peaks, *sums; /* For each row. */
} Flash;

/* attention_softmax.c */
/* The keys that some row of the block can see. */
KeyRange flash_visible_keys(const Flash *flash);
/* Turns the products for the keys from `first_key` into weights, and rescales the totals. */
const IrNode *flash_weigh(Flash *flash, const IrNode *first_key);
/* The thread's row, among all of them, and its element of `peaks` or `sums`. */
const IrNode *flash_own_row(const Flash *flash);
const IrNode *flash_of_row(const Flash *flash, const IrBuffer *registers);
/* Runs `statement` for each of the thread's rows. */
const IrNode *flash_over_rows(const Flash *flash, const IrNode *statement);

#endif
