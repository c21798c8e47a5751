/* What a loop that is bound to GPU threads asks of the code within it. */
#ifndef IRC_PASSES_SCHEDULE_BIND_H
#define IRC_PASSES_SCHEDULE_BIND_H

#include "passes/schedule/schedule.h"

/* Whether the loop runs over the threads, real or virtual, of one GPU block. */
bool schedule_is_within_block(const IrFor *loop);
/* The loops of that kind on the way down to `statement`, itself included. */
IrList schedule_thread_loops(const Schedule *schedule, const IrNode *statement);
/* Checks what no dependence shows: that threads agree on the shared memory that they allocate and
 * on the loops that they share out, and that they can combine their reductions. */
bool schedule_check_threads(Schedule *schedule);

#endif
