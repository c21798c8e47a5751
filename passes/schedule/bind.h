/* What a loop that is bound to GPU threads asks of the code within it. */
#ifndef IRC_PASSES_SCHEDULE_BIND_H
#define IRC_PASSES_SCHEDULE_BIND_H

#include "passes/schedule/schedule.h"

/* Whether the loop runs over the threads, real or virtual, of one GPU block. */
bool schedule_is_within_block(const IrFor *loop);
/* The loops of that kind on the way down to `statement`, itself included. */
IrList schedule_thread_loops(const Schedule *schedule, const IrNode *statement);
/* Checks that the threads around each shared allocation all fill it alike, since they get one. */
bool schedule_check_sharing(Schedule *schedule);

#endif
