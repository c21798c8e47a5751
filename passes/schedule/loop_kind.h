/* What each kind of loop asks of its body. */
#ifndef IRC_PASSES_SCHEDULE_LOOP_KIND_H
#define IRC_PASSES_SCHEDULE_LOOP_KIND_H

#include "ir/analysis/dependence.h"
#include "passes/schedule/schedule.h"

/* Checks that a loop of the schedule carries no dependence that its kind or annotation forbids. */
bool schedule_check_loop_kind(Schedule *schedule, const IrFor *loop);
/* Whether the two may swap: they are updates of a reduction whose order is free. */
bool schedule_may_commute(const Schedule *schedule, IrPair pair);

#endif
