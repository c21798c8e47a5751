/* The parts of the contraction tiler. A block computes one tile of the results:
 *
 *     slabs[0] = the first terms of each operand
 *     for step:
 *         next = the following terms                global memory to registers, in vectors
 *         totals += left slab * right slab          in registers, while those load
 *         slabs[(step + 1) % 2] = next              so one barrier a step is enough
 *     output = finish(totals)
 *
 * tensor_cores.c has a deeper pipeline of its own.
 *
 * Edges run the same inner loop: rows and columns past the end repeat the last one, terms past the
 * end are zero, and only the stores leave the excess out. */
#ifndef IRC_PASSES_RULES_GPU_TILER_H
#define IRC_PASSES_RULES_GPU_TILER_H

#include "passes/plan/cost/gpu_tile.h"
#include "passes/rules/gpu/operand.h"
#include "passes/rules/gpu/rules.h"

typedef struct {
    Launch *launch;
    Stage stage;
    Contraction contraction;
    IrList scales; /* Of each operand, where its levels have one for each group of terms. */
    IrList batch, sides[2];
    Operand operands[2];
    const IrAxis *tiles[2];
    bool is_deep; /* It has too many terms for tensor cores. */
    GpuTile shape;
    const IrAxis *part; /* The blocks that share the terms of a tile. */
    const IrAxis *step; /* The slabs of one block. */
} Tiler;

/* tiler.c. Takes a tiler with only its stage, its contraction and any scales. */
void tiler_launch(Scheduler *scheduler, Tiler tiler);

/* slabs.c */
/* Gives the operands their slabs, which are [term, side]. */
void tiler_add_slabs(Tiler *tiler);
/* The indices of an element of the operand's slab for the step at hand. */
IrList tiler_slab_index(const Tiler *tiler, int side, const IrNode *place, const IrNode *term);
/* The loop over the slabs, which runs `multiply` on each. */
const IrNode *tiler_over_slabs(Tiler *tiler, const IrNode *multiply);
/* Finishes four neighbouring results of a row of the tile, whose totals are in terms of `lane`. */
const IrNode *tiler_store_quad(const Tiler *tiler, const IrNode *row, const IrNode *quad,
                               const IrAxis *lane, const IrNode *total);

/* The two ways to multiply. Each returns the body of a block. */
const IrNode *tiler_in_registers(Tiler *tiler);    /* register_tile.c */
const IrNode *tiler_on_tensor_cores(Tiler *tiler); /* tensor_cores.c */

#endif
