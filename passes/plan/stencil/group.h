/* The stages of one group as one tile sees them, and the loops that each target makes of those. */
#ifndef IRC_PASSES_PLAN_STENCIL_GROUP_H
#define IRC_PASSES_PLAN_STENCIL_GROUP_H

#include "passes/plan/stencil/placement.h"

typedef struct {
    const StencilNode *node;
    const StencilPlacement *placement;
    Stage stage; /* It loads members from the tile's storage, and a member stores there. */
    /* For each dimension: the axis, or NULL for an extent of 1; the indices [begin, end) that the
     * tile needs; and a bound on their count. */
    const IrAxis *axes[STENCIL_RANK_LIMIT];
    const IrNode *begin[STENCIL_RANK_LIMIT], *end[STENCIL_RANK_LIMIT];
    int64_t most[STENCIL_RANK_LIMIT];
} StencilPart;

typedef struct {
    Scheduler *scheduler;
    const StencilPlan *plan;
    IrList grid;               /* The axes over the tiles. */
    IrList buffers;            /* The members' storage. */
    VECTOR(StencilPart) parts; /* Producers first, and the root last. */
    double work;
} StencilGroup;

typedef struct {
    const char *scope;
    int64_t alignment; /* A column that is a multiple of this stays one in storage. */
    int64_t slack;     /* A last tile of at most this many columns joins the one before it. */
} StencilStorage;

/* group.c. `stages` has the formula of each node, with inlining done. */
StencilGroup stencil_group(const StencilPlan *plan, const Stage *stages, int root,
                           StencilStorage storage);
/* Computes and stores the stage's element for each value of `axes`, which have literal extents. The
 * last runs in vectors, and the others are unrolled. */
const IrNode *stencil_elements(Scheduler *scheduler, const Stage *stage, IrList axes);

/* prefetch.c. Fetches, for the root's row `y` and column `x`, the memory that the group's next row
 * will newly touch. Returns NULL if there is none to fetch. */
const IrNode *stencil_prefetch(const StencilGroup *group, const IrNode *y, const IrNode *x);

/* cpu.c and gpu.c append the group's loops to the scheduler's section. */
void stencil_emit_cpu(const StencilPlan *plan, const Stage *stages, int root);
void stencil_emit_gpu(const StencilPlan *plan, const Stage *stages, int root);

#endif
