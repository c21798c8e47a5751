/* The parts of the CPU's rule for stencils. */
#ifndef IRC_PASSES_RULES_CPU_STENCIL_H
#define IRC_PASSES_RULES_CPU_STENCIL_H

#include "passes/plan/stencil/group.h"
#include "passes/rules/cpu/rules.h"

/* stencil_boundary.c */
typedef struct {
    Stage stage;               /* Equals the original wherever begin <= x < end. */
    const IrNode *begin, *end; /* Free of the stage's axes. */
} StencilInterior;
StencilInterior stencil_interior(Scheduler *scheduler, const Stage *stage, const IrAxis *axis);

/* stencil_prefetch.c. Fetches, for the root's row `y` and column `x`, the memory that the group's
 * next row will newly touch. Returns NULL if there is none to fetch. */
const IrNode *stencil_prefetch(const StencilGroup *group, const IrNode *y, const IrNode *x);

#endif
