/* The stages of one group as one tile sees them. */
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

StencilGroup stencil_group(Scheduler *scheduler, PlannedStencil planned, StencilStorage storage);

#endif
