/* The contraction tiler, for matrix products and convolutions alike:
 *
 *     packed[strip, k, column] = right               ahead of time, if it is a weight
 *     parallel for batch, block of rows, panel:    a block of `left` stays in the cache
 *         for tile in block:
 *             totals[rows, columns] = init         in registers
 *             for k: totals += left[row, k] * packed[strip, k, column]
 *             output = finish(totals)
 *
 * A *panel* is the columns of one tile, and a *strip* those that fill a cache line with totals. A
 * reduction whose panels would not fit in the cache runs all this once for each *K-block* of its
 * terms, and keeps the totals in memory between them.
 *
 * Edges run the same inner loop. The last panel and the last tile repeat some columns and rows, and
 * only the stores leave the excess out. `left` is read a number at a time, so it needs no packing
 * and may have any layout. */
#ifndef IRC_PASSES_RULES_CPU_TILER_H
#define IRC_PASSES_RULES_CPU_TILER_H

#include "passes/rules/cpu/rules.h"

typedef struct {
    Scheduler *scheduler;
    Stage stage; /* Its reduce axes cover one K-block. */
    Contraction contraction;
    IrList terms; /* The whole reduce axes, as the operands have them. */
    const IrNode *row_count, *column_count;
    int64_t height, width, steps, block_tiles;
    int lanes;
    bool has_short_tiles;
    const IrAxis *block, *panel, *tile, *row, *vector, *lane;
    const IrNode *tile_number;
    /* Without K-blocks these are NULL. */
    const IrAxis *k_block;
    const IrNode
        *k_block_extent;     /* That of the first reduce axis, if the last K-block is shorter. */
    const IrBuffer *partial; /* The totals, by batch, panel, tile, row and column. */

    /* Set by the packing. */
    const IrNode *right;  /* As a tile reads it. */
    const IrLoad *stream; /* The largest packed operand, which comes from far away. May be NULL. */
    /* Set for each kind of tile. */
    int skipped_vectors; /* In the last panel, those that only repeat the one before. */
    const IrNode *first_row;
    const IrBuffer *totals;
} Tiler;

/* tiler_packing.c */
/* Packs the right operand, and returns the work of one block and one panel. */
const IrNode *tiler_task(Tiler tiler);
/* The first column that the panel stores. */
const IrNode *tiler_own_column(const Tiler *tiler);
/* The first that it computes. With enough columns the last panel moves back by whole vectors. */
const IrNode *tiler_panel_start(const Tiler *tiler);
/* The column within the panel that `vector` and `lane` give. */
const IrNode *tiler_column(const Tiler *tiler);
/* `node`, which is in terms of `terms`, within the K-block at hand. */
const IrNode *tiler_in_k_block(const Tiler *tiler, const IrNode *node);

/* tiler_tile.c */
const IrNode *tiler_tiles(Tiler tiler);

/* tiler_prefetch.c */
/* For `steps` steps of the reduction. */
const IrNode *tiler_prefetch_panel(const Tiler *tiler, int64_t steps);
/* These two go before a tile's reduction. */
const IrNode *tiler_prefetch_results(const Tiler *tiler, const IrNode *row);
const IrNode *tiler_prefetch_partial(const Tiler *tiler);

#endif
