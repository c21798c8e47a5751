/* Kernels as formulas. A stage defines each element of one buffer from other buffers:
 *     output[indices] = finish(total), where total reduces `value` over the reduce axes
 * Its elements are independent, so any loops that cover them are a legal schedule. */
#ifndef IRC_PASSES_STAGE_STAGE_H
#define IRC_PASSES_STAGE_STAGE_H

#include "ir/analysis/reduction.h"
#include "ir/arith/arith.h"
#include "ir/statement.h"
#include "ir/traversal/rewrite.h"
#include "passes/stage/sizes.h"

typedef struct {
    const char *name;
    IrSpan span;
    const IrBuffer *output;
    IrList indices;
    /* IrAxis, over int64 from zero. Spatial axes stand in the order of the output's dimensions. An
     * axis of extent 1 is left out. */
    IrList spatial, reduce;
    const IrNode *value;
    /* The rest is NULL for a map, whose `value` is the element. */
    const IrNode *init, *total, *finish;
    IrReduction reduction;
    /* A block with no iterations runs no init. This one had an `if` before it that makes up for
     * that. */
    bool fills_when_empty;
    /* Only the values of this axis below `bound` count, which may depend on the loops around the
     * stage. The axis is the last spatial one or the only reduce one, or NULL. */
    const IrAxis *bounded;
    const IrNode *bound;
} Stage;
typedef VECTOR(Stage) Stages;

/* A kernel made only of stages, each the one writer of a buffer that only later stages read. */
typedef struct {
    IrList temporaries;
    Stages stages;
} Pipeline;

/* Reads a perfect nest of serial loops around a block with one store, or the same without
 * the block. */
bool stage_read(IrContext *ctx, Arith *arith, const IrNode *statement, Stage *out);
bool pipeline_read(IrContext *ctx, Arith *arith, const IrPrimFunc *kernel, Pipeline *out);
/* The reverse, for stages that have no epilogue. Unused temporaries are left out. */
const IrNode *pipeline_write(IrContext *ctx, const Pipeline *pipeline);

/* A new axis, whose range `arith` learns. */
const IrAxis *stage_axis(IrContext *ctx, Arith *arith, const char *name, const IrNode *extent);
/* Appends one to `axes` and returns its variable. For an extent of 1, only returns 0. */
const IrNode *stage_add_axis(IrContext *ctx, Arith *arith, IrList *axes, const char *name,
                             const IrNode *extent);
/* A map over all of `output`, with no value yet. */
Stage stage_over(IrContext *ctx, Arith *arith, const char *name, const IrBuffer *output);
/* The reverse: gives a map that has its axes and its value a new buffer to fill. */
void stage_add_output(IrContext *ctx, Stage *map);
/* All that the stage evaluates, as one node to walk. */
const IrNode *stage_formulas(IrContext *ctx, const Stage *stage);
/* Its distinct loads of `buffer`, or of any buffer for NULL. */
IrList stage_loads(IrContext *ctx, const Stage *stage, const IrBuffer *buffer);
/* Whether `node` depends on one of `axes`. */
bool stage_uses_any(IrContext *ctx, const IrNode *node, IrList axes);
/* These two change the indices and the formulas. The lists of axes are the caller's to mend. */
void stage_rewrite(IrRewriter *rewriter, Stage *stage);
void stage_substitute(IrContext *ctx, Stage *stage, IrList from, IrList to);
/* The element of a map at `indices`. */
const IrNode *stage_element(IrContext *ctx, const Stage *map, IrList indices);
/* Computes the map `producer` wherever `consumer` loads it. */
void stage_inline(IrContext *ctx, Stage *consumer, const Stage *producer);
/* Whether the stage surrounds a load with a constant. */
bool stage_is_padding(const Stage *stage);

/* The condition under which every block writes its output, as its formula always does. */
const IrNode *pipeline_is_written(IrContext *ctx, const Pipeline *pipeline);
static inline bool pipeline_is_temporary(const Pipeline *pipeline, const IrBuffer *buffer) {
    return ir_list_find(pipeline->temporaries, &buffer->node) >= 0;
}
/* Drops the stages whose output has been set to NULL. */
void pipeline_compact(Pipeline *pipeline);
/* For each buffer, the positions of the stages that load it. */
typedef VECTOR(int) StagePositions;
Map pipeline_readers(IrContext *ctx, const Pipeline *pipeline);
/* The position of the only stage that loads `buffer`, or -1. */
int pipeline_only_reader(const Map *readers, const IrBuffer *buffer);

/* The position of `axis` among `indices`, or -1. */
static inline int stage_position(IrList indices, const IrAxis *axis) {
    return ir_list_find(indices, IR_NODE(axis->var));
}
static inline const IrAxis *stage_last(IrList axes) {
    return axes.count ? ir_as_axis(ir_list_last(axes)) : NULL;
}
/* The list with its item at `position` moved to the end, and the reverse. */
IrList stage_move_last(IrContext *ctx, IrList list, int position);
IrList stage_move_back(IrContext *ctx, IrList list, int position);

#endif
