/* Reads and builds the calls that several graph rewrites deal in. Tensors must have known shapes.
 * The builders return a value that is not yet bound, or an atom where no call is needed. */
#ifndef IRC_PASSES_GRAPH_OPERATORS_H
#define IRC_PASSES_GRAPH_OPERATORS_H

#include "passes/graph/rewriter.h"

/* `value` if it is an atom, or else a variable that is bound to it. */
const IrNode *graph_atom(GraphRewriter *rewriter, const char *name, const IrNode *value);
/* The same operator and attributes on other arguments. */
const IrNode *graph_call_again(IrContext *ctx, const IrCall *call, IrList arguments);
/* R.const(value, dtype). */
const IrNode *graph_number(IrContext *ctx, DType dtype, double value);
/* R.builtin.alloc_tensor, for a tensor of that type. */
const IrNode *graph_allocation(IrContext *ctx, const IrType *type);
/* Whether a float type is wide enough for rewrites that round at other places. */
static inline bool graph_is_wide_float(DType dtype) {
    return dtype_is_float(dtype) && dtype.bits >= 32;
}
/* Whether `value` is a positive power of two, by which a product is exact within range. */
bool graph_is_power_of_two(double value);

/* Whether two lists of extents are sure to be equal. */
bool graph_shapes_agree(IrContext *ctx, IrList a, IrList b);
/* The operand of a call that only gives its elements another shape, or else NULL. */
const IrNode *graph_reshaped_operand(IrContext *ctx, const IrCall *call);
/* `tensor` in another shape, taken from before any reshapes that made it. */
const IrNode *graph_reshape(GraphRewriter *rewriter, const IrNode *tensor, IrList shape);
/* The rule that merges a reshape with the one before it, and drops one that changes nothing. */
const IrNode *graph_merge_reshapes(GraphRewriter *rewriter, const IrBinding *binding);
/* A tensor that has one dimension above 1 at most, shaped to lie along `axis` of `rank`. */
const IrNode *graph_along_axis(GraphRewriter *rewriter, const IrNode *tensor, int axis, int rank);

/* For each axis of the result of R.permute_dims, the operand's axis, as a literal. */
IrList graph_permutation(IrContext *ctx, const IrCall *call);
/* `tensor` with its axes permuted, merged with any permutation that made it. */
const IrNode *graph_permute(GraphRewriter *rewriter, const IrNode *tensor, IrList axes);

#endif
