/* TVM's sampling steps, which change no loop. Each gives the value that its decision names. While
 * `Schedule.sampler` is set, that makes the decisions instead. They refuse by returning NULL. */
#ifndef IRC_PASSES_SCHEDULE_SAMPLE_H
#define IRC_PASSES_SCHEDULE_SAMPLE_H

#include "passes/plan/choices.h"
#include "passes/schedule/schedule.h"

/* What a sampling step decided, and the part of the file that would say so. That is empty, and
 * follows the last argument, if the file gives no decision. */
typedef struct {
    const IrNode *decision;
    IrSpan span;
} ScheduleSample;

/* The block and the name of the choice among a file's functions. */
#define SCHEDULE_SKETCH "sketch"
#define SCHEDULE_POSITION "sample.position"

struct ScheduleSampler {
    Choices choices; /* A decision that it does not want is the file's own. */
    VECTOR(ScheduleSample) samples;
    int sketch; /* Which of the file's functions runs, if it has several. */
};

/* `decision` is a position among the candidates; any other node stands for the first whose weight
 * is not 0. A search leaves out those whose weight is 0. `weights` may be empty. */
const IrNode *schedule_sample_categorical(Schedule *schedule, IrList candidates, IrList weights,
                                          const IrNode *decision);

typedef struct {
    int64_t count;
    int64_t largest_last;          /* 0 for any. */
    int64_t inner_start, multiple; /* The factors from that position on make a multiple of this. */
} ScheduleTiling;

/* An IrArray of factors whose product is the loop's extent; for a symbolic extent the first is
 * IrNone. With an empty `decision`, the last is the largest that is allowed. */
const IrNode *schedule_sample_tile(Schedule *schedule, const IrVar *loop, ScheduleTiling tiling,
                                   IrList decision);

/* The places of a block that are not loops. */
enum { SCHEDULE_INLINED = -2, SCHEDULE_IN_PLACE = -1 };
/* One of those, or the loop at that position around the block's first reader. */
const IrNode *schedule_sample_compute_location(Schedule *schedule, const char *block,
                                               int64_t decision);

#endif
