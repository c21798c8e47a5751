/* The state of the contraction tiler, which tiler.c and tiler_fetch.c share. */
#ifndef IRC_PASSES_RULES_CPU_TILER_H
#define IRC_PASSES_RULES_CPU_TILER_H

#include "passes/rules/rules.h"

typedef struct {
    Scheduler *scheduler;
    Stage stage;
    Contraction contraction;
    const IrNode *row_count, *column_count;
    int64_t height, width;
    int lanes;
    const IrAxis *block, *panel, *tile, *row, *vector, *lane;
    int64_t block_tiles;
    const IrNode *tile_number, *first_row;
    const IrBuffer *packed, *totals;
    IrList panel_index; /* The indices of `packed` before the reduce axes. */
    /* A panel that only one tile uses comes straight from memory, which several streams at once
     * read faster. So it is stored as strips of this many vectors. */
    int strip_vectors;
    int skipped_vectors; /* In the last panel, those that only repeat the one before. */
    /* Without slices these are NULL. A slice also counts as the first axis of the batch. */
    const IrAxis *slice;
    const IrNode *slice_extent; /* That of the first reduce axis, if the last slice is shorter. */
    const IrBuffer *partial; /* The totals between slices, by batch, panel, tile, row and column. */
} Tiler;

/* The axes of the batch that are independent of each other. */
static inline IrList tiler_batch(const Tiler *tiler) {
    IrList batch = tiler->contraction.batch;
    return ir_list_slice(batch, tiler->slice != NULL, batch.count);
}

/* The first column that the panel computes. With enough columns the last panel moves back, and so
 * needs no padding. */
const IrNode *tiler_panel_start(const Tiler *tiler);

/* tiler_fetch.c */
/* For `steps` steps of the reduction. */
const IrNode *tiler_fetch_panel(const Tiler *tiler, int64_t steps);
/* These two go before a tile's reduction. */
const IrNode *tiler_fetch_results(const Tiler *tiler, const IrNode *row);
const IrNode *tiler_fetch_partial(const Tiler *tiler);

#endif
