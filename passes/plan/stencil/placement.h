/* Where each stage of a pipeline is computed and stored, and what follows from that.
 *
 * A *group* is a root stage, cut into tiles, with the *members* that are computed for each tile. */
#ifndef IRC_PASSES_PLAN_STENCIL_PLACEMENT_H
#define IRC_PASSES_PLAN_STENCIL_PLACEMENT_H

#include "passes/plan/stencil/graph.h"

/* Schedule files hold these numbers. */
typedef enum {
    PLACE_ROOT,    /* All of it, ahead of its readers. */
    PLACE_INLINE,  /* Wherever it is loaded. */
    PLACE_TILE,    /* What a tile needs, at the start of that tile. */
    PLACE_SLIDING, /* One row for each of the tile's, into a ring of the rows still needed. */
    PLACE_COUNT
} StencilPlace;

typedef struct {
    int64_t rows, columns;
} StencilTile;

typedef struct {
    StencilPlace place;
    StencilReads reads;       /* By the stages that are stored, through those that are inlined. */
    double operations, loads; /* For one element, with the stages that are inlined into it. */
    int root;                 /* Of its group; -1 if it is inlined. */
    Spans reach;              /* What one element of the root needs of it. */
    int sliding;              /* The dimension along which it slides, or -1. */
    int64_t ring;             /* The rows that it then keeps. */
    StencilTile tile;         /* Of a root. */
} StencilPlacement;

typedef struct StencilPlan {
    const StencilGraph *graph;
    StencilPlacement *of; /* One for each node. */
} StencilPlan;

/* placement.c */
/* Fills in all but the tiles. Returns false if a stage cannot have its place. It can always be a
 * root, and whether it can be anything else depends only on the places of later stages. */
bool stencil_derive(Arena *arena, const StencilGraph *graph, const StencilPlace *places,
                    StencilPlan *out);
/* Whether the group reads the whole buffer at `position`, and if so, what one element of the root
 * needs of it. */
bool stencil_is_source(const StencilPlan *plan, int root, int position, Spans *reach);
/* Whether the other rules schedule this root, as they do one that has nothing to gain from tiles.
 */
bool stencil_is_alone(const StencilPlan *plan, int root);
/* The size of the root's tiles along one of its dimensions. */
int64_t stencil_tile_size(const StencilNode *root, StencilTile tile, int dimension);
/* The most indices along a dimension of the node at `position` that one tile needs. */
int64_t stencil_needed(const StencilPlan *plan, int position, StencilTile tile, int dimension);

/* cost/stencil.c */
/* Estimates the cycles of a group. Gives infinity for tiles that a GPU cannot hold. */
double stencil_group_cycles(const StencilPlan *plan, int root, StencilTile tile);

/* search.c */
StencilPlan stencil_search(const StencilGraph *graph);

#endif
