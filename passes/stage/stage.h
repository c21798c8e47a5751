/* Kernels as formulas. A stage defines each element of one buffer from other buffers:
 *     output[indices] = finish(total), where total reduces `value` over the reduce axes
 * Its elements are independent, so any loops that cover them are a legal schedule. */
#ifndef IRC_PASSES_STAGE_STAGE_H
#define IRC_PASSES_STAGE_STAGE_H

#include "ir/analysis/reduction.h"
#include "ir/traversal/rewrite.h"
#include "passes/stage/axes.h"
#include "passes/stage/sizes.h"

typedef struct {
    const char *name;
    IrSpan span;
    const IrBuffer *output;
    IrList indices;
    /* Spatial axes stand in the order of the output's dimensions. An axis of extent 1 is left out.
     */
    IrList spatial, reduce;
    const IrNode *value;
    /* The rest is NULL for a map, whose `value` is the element. */
    const IrNode *init, *total, *finish;
    IrReduction reduction;
    /* A block with no iterations runs no init. This one had an `if` before it that makes up for
     * that. */
    bool fills_when_empty;
} Stage;
typedef VECTOR(Stage) Stages;

/* Reads a perfect nest of serial loops around a block, or the same without the block. A reduction
 * with several independent totals, such as a sum beside a sum of squares, gives a stage for each.
 * Gives none for any other statement. */
Stages stages_read(IrContext *ctx, Arith *arith, const IrNode *statement);
/* The same for a statement that is just one stage. */
bool stage_read(IrContext *ctx, Arith *arith, const IrNode *statement, Stage *out);
/* The reverse, for a stage that has no epilogue. */
const IrNode *stage_write(IrContext *ctx, const Stage *stage);

/* A map over all of `output`, with no value yet. */
Stage stage_over(IrContext *ctx, Arith *arith, const char *name, const IrBuffer *output);
/* The reverse: gives a stage that has its axes and its formulas a new buffer to fill. */
void stage_add_output(IrContext *ctx, Stage *stage);
/* A map that stores `value` in a new buffer, whose dimensions are `axes`. */
Stage stage_of(IrContext *ctx, const char *name, const IrNode *value, IrList axes);
/* The same for `value` combined over `reduce`, starting from zero. */
Stage stage_reducing(IrContext *ctx, const char *name, IrOperator combiner, const IrNode *value,
                     IrList axes, IrList reduce);

/* The load of the element that the stage stores. */
const IrNode *stage_result(IrContext *ctx, const Stage *stage);
/* The spatial axes, and then the reduce axes. */
IrList stage_axes(IrContext *ctx, const Stage *stage);
/* All that the stage evaluates, as one node to walk. */
const IrNode *stage_formulas(IrContext *ctx, const Stage *stage);
/* Its distinct loads of `buffer`, or of any buffer for NULL. */
IrList stage_loads(IrContext *ctx, const Stage *stage, const IrBuffer *buffer);
/* The pure conditions under which the first lazy choice in `node` takes its first arm. */
IrList stage_guards(IrContext *ctx, const IrNode *node);
/* The element of a map at `indices`. */
const IrNode *stage_element(IrContext *ctx, const Stage *map, IrList indices);
/* The position of `axis` among `indices`, or -1. */
static inline int stage_position(IrList indices, const IrAxis *axis) {
    return ir_list_find(indices, axis_var(axis));
}

/* These two change the indices and the formulas. The lists of axes are the caller's to mend. */
void stage_rewrite(IrRewriter *rewriter, Stage *stage);
void stage_substitute(IrContext *ctx, Stage *stage, IrList from, IrList to);
/* Puts `axis`, or no axis for NULL, in the place of `old`, whose variable becomes `value`. */
void stage_replace_axis(IrContext *ctx, Stage *stage, const IrAxis *old, const IrAxis *axis,
                        const IrNode *value);
/* Computes the map `producer` wherever `consumer` loads it. */
void stage_inline(IrContext *ctx, Stage *consumer, const Stage *producer);
void stage_simplify_loads(Arith *arith, Stage *stage);
/* Moves the init to the finish, so that partial totals can start from the identity. */
void stage_defer_init(IrContext *ctx, Stage *stage);

/* Another place for the elements of `whole`, such as a tile, a ring of rows or a transposed copy.
 * The element at the variables `coordinates` lies in `buffer` at `indices`. */
typedef struct {
    const IrBuffer *whole, *buffer;
    IrList coordinates, indices;
} Storage;
/* The buffer where it is, for the caller to change. */
Storage storage_of(IrContext *ctx, const IrBuffer *whole);
/* Makes the stage load and store there. */
void stage_relocate(IrContext *ctx, Stage *stage, Storage storage);

#endif
