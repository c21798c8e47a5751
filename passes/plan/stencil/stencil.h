/* Schedules pipelines of stencils, such as image filters, for a CPU or a GPU:
 *     graph.c     reads who loads what, and how far (span.c)
 *     search.c    places each stage (plan.c) and sizes the tiles, by the model in cost.c
 *     group.c     gives each tile its regions and storage, for cpu.c or gpu.c to make loops of */
#ifndef IRC_PASSES_PLAN_STENCIL_STENCIL_H
#define IRC_PASSES_PLAN_STENCIL_STENCIL_H

#include "passes/rules/rules.h"

/* Returns false, doing nothing, for a pipeline that the other rules serve. `alone` is the target's
 * rule for a single stage. The stages must have no epilogues yet. */
bool rule_stencils(Scheduler *scheduler, const Pipeline *pipeline,
                   void (*alone)(Scheduler *, Stage));

#endif
