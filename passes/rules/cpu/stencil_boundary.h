/* Peels boundary conditions off a stage:
 *     A[max(x - 1, 0)] + (A[x + 1] if x + 1 < n else 0)    is    A[x - 1] + A[x + 1]
 * for x in [1, n - 1). */
#ifndef IRC_PASSES_RULES_CPU_STENCIL_BOUNDARY_H
#define IRC_PASSES_RULES_CPU_STENCIL_BOUNDARY_H

#include "passes/rules/rules.h"

typedef struct {
    Stage stage;               /* Equals the original wherever begin <= x < end. */
    const IrNode *begin, *end; /* Free of the stage's axes. */
} StencilInterior;

StencilInterior stencil_interior(Scheduler *scheduler, const Stage *stage, const IrAxis *axis);

#endif
