/* The axes of stages and of their loops. Each is an IrAxis over int64 from zero. An extent may
 * depend on the loops around the stage, as the keys that a causal mask leaves depend on the
 * queries. */
#ifndef IRC_PASSES_STAGE_AXES_H
#define IRC_PASSES_STAGE_AXES_H

#include "ir/arith/arith.h"
#include "ir/statement.h"

/* A new axis, whose range `arith` learns. */
const IrAxis *axis_create(Arith *arith, const char *name, const IrNode *extent);
const IrAxis *axis_fixed(Arith *arith, const char *name, int64_t extent);
static inline const IrNode *axis_var(const IrAxis *axis) { return IR_NODE(axis->var); }

/* An extent in pieces: `inner` runs within piece `outer`, and is shorter in the last. */
typedef struct {
    const IrAxis *outer, *inner;
    const IrNode *position;
} Pieces;
Pieces axis_cut(Arith *arith, const IrNode *extent, int64_t size, const char *outer_name,
                const char *inner_name);

/* Appends a new axis and returns its variable. For an extent of 1, only returns 0. */
const IrNode *axes_add(Arith *arith, IrList *axes, const char *name, const IrNode *extent);
static inline const IrAxis *axes_last(IrList axes) {
    return axes.count ? ir_as_axis(ir_list_last(axes)) : NULL;
}
/* The axis whose variable is `index`, or NULL. */
const IrAxis *axes_find(IrList axes, const IrNode *index);
/* Those of `axes` that `node` depends on. */
IrList axes_used_by(IrContext *ctx, const IrNode *node, IrList axes);
bool axes_appear_in(IrContext *ctx, const IrNode *node, IrList axes);
/* The axes with a literal in place of each extent that varies below a literal bound. */
IrList axes_bounded(Arith *arith, IrList axes);

/* The product of the extents. */
const IrNode *axes_count(IrContext *ctx, IrList axes);
/* The values of `axes` at one position in their row-major order. */
IrList axes_digits(IrContext *ctx, IrList axes, const IrNode *position);
/* The reverse: the position that their variables give. */
const IrNode *axes_position(IrContext *ctx, IrList axes);
/* `node` with the axes at that position. */
const IrNode *axes_at(IrContext *ctx, const IrNode *node, IrList axes, const IrNode *position);

/* A list of axes, indices or extents with its item at `position` moved to the end, and the reverse.
 */
IrList axes_move_last(IrContext *ctx, IrList list, int position);
IrList axes_move_back(IrContext *ctx, IrList list, int position);

#endif
