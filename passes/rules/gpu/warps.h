/* What the rules for the tensor cores share. They write the code of one thread, with its barriers.
 *
 * An operand passes through a *slab* of shared memory, whose lines run the way that the operand
 * does. The vectors of each line are rotated by an amount that depends on the line, so that both a
 * line and a column of vectors lie in different banks.
 *
 * A *fragment* is 16 rows or columns of an operand by 32 bytes of terms, of which each thread of a
 * warp holds 16 bytes. Of the 16 by 8 totals that one instruction gives, a thread holds a pair of
 * neighbours in each of two rows, which are 8 apart. */
#ifndef IRC_PASSES_RULES_GPU_WARPS_H
#define IRC_PASSES_RULES_GPU_WARPS_H

#include "passes/plan/cost/gpu_tile.h"
#include "passes/rules/gpu/operand.h"

enum { HALF_FRAGMENT = FRAGMENT / 2, PAIR = 2 };

typedef struct {
    Launch *launch;
    const IrAxis *warp, *member;
    IrVector registers;
} Warps;

Warps warps_start(Launch *launch, int count);
/* The body of a block in which each thread runs `statements`. */
const IrNode *warps_close(const Warps *warps, IrList statements);
/* A buffer of one thread, whose literal extents end with a 0. */
const IrBuffer *warps_registers(Warps *warps, const char *name, DType dtype,
                                const int64_t *extents);
const IrNode *warps_set_all(const Warps *warps, const IrBuffer *registers, const IrNode *value);

/* Gives the operand a slab with room for `copies` of that many places and terms. */
void warps_add_slab(Warps *warps, Operand *operand, const char *name, int copies, int places,
                    int terms);
/* A place and a term of an operand, and one copy in its slab. */
typedef struct {
    const IrNode *copy, *place, *term;
} Corner;
/* Starts to fill the copy with the operand from there on, and with zeros past its ends. */
const IrNode *warps_fill(Warps *warps, const Operand *operand, Corner corner);
/* The same in two steps, between which an operand that is not copied waits in registers. */
Transfer warps_transfer(Warps *warps, const Operand *operand, Corner corner);
/* Ends a group of fills. */
const IrNode *warps_commit(IrContext *ctx);
/* Waits until the block has finished all but its latest `pending` groups. */
const IrNode *warps_await(IrContext *ctx, int pending);

/* The terms of one of the operand's fragments. */
int warps_terms(const Operand *operand);
/* Loads the fragment at a corner of the slab into a row of registers. `side` is ROWS or COLUMNS. */
const IrNode *warps_load(const Warps *warps, IrPlace registers, const Operand *operand, int side,
                         Corner corner);
/* Adds the product of two fragments, which are in registers, to totals[row, 2 * column...]. Those
 * have the dimensions [rows / 16, columns / 8, 4]. */
const IrNode *warps_multiply(IrContext *ctx, const IrBuffer *totals, const IrNode *row,
                             const IrNode *column, IrPlace left, IrPlace right);
/* The same for a float fragment times eight columns of ones, so that each pair of totals[row, 0]
 * gains the sum of a row's terms. */
const IrNode *warps_sum_terms(IrContext *ctx, const IrBuffer *totals, const IrNode *row,
                              IrPlace left);
/* Where the thread's totals start within 16 by 8. */
const IrNode *warps_own_row(const Warps *warps);
const IrNode *warps_own_column(const Warps *warps);

/* Totals pass through shared memory, 16 rows of each warp at a time, so that an epilogue reads and
 * writes whole rows. `total` is the one at `row`, and at `lane` within the four columns of `quad`.
 */
typedef struct {
    const IrBuffer *totals;
    const IrAxis *row, *quad, *lane;
    const IrNode *total;
} Strips;
Strips warps_add_strips(const Warps *warps, const IrBuffer *totals);
/* Runs `statement` for each row and quad of each `strip`. */
const IrNode *warps_over_strips(const Warps *warps, const Strips *strips, const IrAxis *strip,
                                const IrNode *statement);

#endif
