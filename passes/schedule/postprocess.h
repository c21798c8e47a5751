/* What MetaSchedule does to a sampled trace before it measures it. */
#ifndef IRC_PASSES_SCHEDULE_POSTPROCESS_H
#define IRC_PASSES_SCHEDULE_POSTPROCESS_H

#include "passes/schedule/schedule.h"

/* Whether some block has an annotation that asks for post-processing. */
bool schedule_awaits_postprocess(Schedule *schedule);
/* Takes the steps that those annotations ask for, and removes them. A step that only sets a loop's
 * kind is left out where it is not legal; the others refuse. */
bool schedule_postprocess(Schedule *schedule);

#endif
