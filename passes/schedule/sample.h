/* TVM's sampling steps, which change no loop. Each lists the values that a search may pick from,
 * and gives the one that its decision names. They refuse by returning NULL. */
#ifndef IRC_PASSES_SCHEDULE_SAMPLE_H
#define IRC_PASSES_SCHEDULE_SAMPLE_H

#include "passes/schedule/schedule.h"

/* `decision` is a position among the candidates. */
const IrNode *schedule_sample_categorical(Schedule *schedule, IrList candidates, int64_t decision);
/* An IrArray of `count` factors whose product is the loop's extent; for a symbolic extent the first
 * is IrNone. With an empty `decision`, the last is the largest that `largest_last` allows. */
const IrNode *schedule_sample_perfect_tile(Schedule *schedule, const IrVar *loop, int64_t count,
                                           int64_t largest_last, IrList decision);
/* The loop at that position around the block's first reader, for `schedule_compute_at`. */
const IrNode *schedule_sample_compute_location(Schedule *schedule, const char *block,
                                               int64_t decision);

#endif
