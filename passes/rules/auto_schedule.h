/* The automatic rules on one kernel at a time, for schedule files and for tuning. */
#ifndef IRC_PASSES_RULES_AUTO_SCHEDULE_H
#define IRC_PASSES_RULES_AUTO_SCHEDULE_H

#include "passes/graph/jumps.h"
#include "passes/pass.h"
#include "passes/plan/scheduler.h"
#include "passes/schedule/schedule.h"

/* What the calls in a module say about its kernels. */
typedef struct {
    const PassContext *pass;
    Map weights, overlapping; /* See weights.h and overlap.h. */
    const GraphJumps *jumps;
} AutoScheduler;

AutoScheduler auto_scheduler_create(const PassContext *pass);
/* Whether the rules can be trusted with the memory of this kernel of the module. */
bool auto_schedule_is_safe(const AutoScheduler *scheduler, const IrPrimFunc *kernel);
/* Whether AutoSchedule takes it: it is safe, and has no schedule yet. */
bool auto_schedule_applies(const AutoScheduler *scheduler, const IrPrimFunc *kernel);

/* For the rules on that kernel, with `target` in the place of the pass's. It knows no weights yet.
 */
Scheduler auto_schedule_begin(const AutoScheduler *automatic, const IrPrimFunc *kernel,
                              const Target *target, Choices *choices);

/* What the rules did to a kernel. */
typedef struct {
    Choices choices;
    Schedule loops; /* The kernel as they found it, and the steps on loops that are not stages. */
    const IrNode *result;
} AutoTrace;

typedef enum {
    AUTO_EVERYTHING,
    AUTO_STAGES,       /* Other loops stay as they are. */
    AUTO_NAMED_STAGES, /* Each alone, and only those that a wanted decision names. */
} AutoExtent;

/* For a GPU target it runs the GPU's rules, which always take the whole kernel. */
AutoTrace auto_schedule_trace(const AutoScheduler *scheduler, const IrPrimFunc *kernel,
                              Decisions wanted, AutoExtent extent);

/* The steps of a schedule file that does to `pass->module` what AutoSchedule does. */
const char *auto_schedule_print(const PassContext *pass);

#endif
