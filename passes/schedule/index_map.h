/* Inverts the index maps that splits, fusions and permutations make:
 *     (i, j) -> (j // 4, i * 4 + j % 4)    has the inverse    (a, b) -> (b // 4, a * 4 + b % 4) */
#ifndef IRC_PASSES_SCHEDULE_INDEX_MAP_H
#define IRC_PASSES_SCHEDULE_INDEX_MAP_H

#include "ir/analysis/sweep.h"

typedef struct {
    IrList vars, domain; /* An IrRange for each variable. */
    IrList indices;      /* In terms of the variables. */
} IndexMap;

/* Finds the box that the indices fill, if they visit each of its points once. */
bool index_map_image(IrContext *ctx, Arith *arith, IndexMap map, IrList *box);
/* The map with each literal extent rounded up to whole tiles: [0, 10) becomes [0, 12) under
 * (i // 4, i % 4). */
IndexMap index_map_on_whole_tiles(IrContext *ctx, Arith *arith, IndexMap map);
/* The int64 value of each variable at which the indices are `point`. The map must have an image,
 * and that must hold the point. Returns false for a map of another form. */
bool index_map_invert(IrContext *ctx, Arith *arith, IndexMap map, IrList point, IrList *values);

#endif
