/* Computes loop variables and index arithmetic in a narrower type where every step provably fits:
 *     for i in range(T.int64(8)): A[i * T.int64(4)] = 0    =>    for i in range(8): A[i * 4] = 0
 * A narrowed value is written as a cast back to its old type, and the cast moves outward through
 * each operation that fits, until an index or a comparison drops it. */
#include "ir/arith/arith.h"
#include "ir/attribute.h"
#include "ir/statement.h"
#include "ir/traversal/rewrite.h"
#include "passes/lower/rewriting.h"
#include "passes/pass.h"

typedef struct {
    Arith *arith;
    DType dtype;
} Narrower;

static bool is_wider(const Narrower *narrower, const IrNode *value) {
    DType dtype = ir_dtype(value);
    return dtype_is_signed(dtype) && dtype.lanes == 1 && dtype.bits > narrower->dtype.bits;
}

/* The lowest value is left out, since dividing it by -1 overflows. */
static bool fits(const Narrower *narrower, const IrNode *value) {
    int64_t highest = ((int64_t)1 << (narrower->dtype.bits - 1)) - 1;
    ArithBounds bounds = arith_bounds(narrower->arith, value);
    return bounds.min >= -highest && bounds.max <= highest;
}

/* The narrow form of a value that has already been rewritten, or NULL. */
static const IrNode *narrowed(IrRewriter *rewriter, const IrNode *value) {
    const Narrower *narrower = rewriter->state;
    const IrCast *cast = ir_as_cast(value);
    const IrRamp *ramp = ir_as_ramp(value);
    if (ramp && ir_dtype(ramp->base).lanes == 1) {
        IrContext *ctx = rewriter->ctx;
        const IrNode *base = narrowed(rewriter, ramp->base),
                     *stride = narrowed(rewriter, ramp->stride);
        const IrNode *last =
            ir_add(ctx, ramp->base, ir_mul_int(ctx, ramp->stride, ramp->lanes - 1));
        return base && stride && fits(narrower, last) ? ir_ramp(ctx, base, stride, ramp->lanes)
                                                      : NULL;
    }
    if (!is_wider(narrower, value) || !(cast || ir_as_int(value)) || !fits(narrower, value))
        return NULL;
    if (!cast)
        return ir_cast(rewriter->ctx, narrower->dtype, value);
    return dtype_equal(ir_dtype(cast->value), narrower->dtype) ? cast->value : NULL;
}

static const IrNode *rewrite_binary(IrRewriter *rewriter, const IrNode *node) {
    node = ir_rewrite_children(rewriter, node);
    const IrBinary *binary = ir_as_binary(node);
    if (!binary || binary->op > IR_GE)
        return node;
    const IrNode *left = narrowed(rewriter, binary->left),
                 *right = narrowed(rewriter, binary->right);
    if (!left || !right || (!ir_is_comparison(binary->op) && !fits(rewriter->state, node)))
        return node;
    return ir_cast(rewriter->ctx, ir_dtype(node),
                   ir_binary(rewriter->ctx, binary->op, left, right));
}

static const IrNode *rewrite_access(IrRewriter *rewriter, const IrNode *node) {
    node = ir_rewrite_children(rewriter, node);
    IrPlace place = ir_place_of(node);
    IrVector indices = {0};
    IR_EACH (IrNode, index, place.indices) {
        const IrNode *narrow = narrowed(rewriter, index);
        ir_push(rewriter->ctx, &indices, narrow ? narrow : index);
    }
    return ir_with_place(rewriter->ctx, node, (IrPlace){place.buffer, ir_finish(indices)});
}

static const IrNode *rewrite_for(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    const Narrower *narrower = rewriter->state;
    IrFor loop = *ir_as_for(node);
    loop.min = ir_rewrite(rewriter, loop.min);
    loop.extent = ir_rewrite(rewriter, loop.extent);
    const IrNode *min = narrowed(rewriter, loop.min), *extent = narrowed(rewriter, loop.extent);
    const IrNode *wide = &loop.var->node;
    if (min && extent && fits(narrower, ir_add(ctx, loop.min, loop.extent))) {
        loop.var = ir_scalar_var(ctx, loop.var->name, narrower->dtype);
        loop.min = min;
        loop.extent = extent;
        ir_replace(rewriter, wide, ir_cast(ctx, ir_dtype(wide), &loop.var->node));
    }
    int mark = arith_mark(narrower->arith);
    arith_bind_range(narrower->arith, loop.var, loop.min, loop.extent);
    loop.body = ir_rewrite(rewriter, loop.body);
    arith_restore(narrower->arith, mark);
    ir_replace(rewriter, wide, NULL);
    return ir_commit(ctx, &loop.node);
}

static const IrNode *rewrite_let(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    const Narrower *narrower = rewriter->state;
    const IrLet *let = ir_as_let(node);
    const IrNode *wide = &let->var->node, *value = ir_rewrite(rewriter, let->value);
    const IrNode *narrow =
        ir_is_pure(value) && !ir_as_ramp(value) ? narrowed(rewriter, value) : NULL;
    const IrVar *var = narrow ? ir_scalar_var(ctx, let->var->name, narrower->dtype) : let->var;
    ir_replace(rewriter, wide, narrow ? ir_cast(ctx, ir_dtype(wide), &var->node) : NULL);
    int mark = arith_mark(narrower->arith);
    arith_bind_value(narrower->arith, var, narrow ? narrow : value);
    const IrNode *body = ir_rewrite(rewriter, let->body);
    arith_restore(narrower->arith, mark);
    return ir_let(ctx, var, narrow ? narrow : value, body);
}

static const IrNode *narrow_data_types(const PassContext *pass, const IrPrimFunc *function) {
    int64_t bits = ir_int_attribute(pass->options, "target_bits", 32);
    if (bits != 8 && bits != 16 && bits != 32 && bits != 64)
        ir_fail(pass->ctx, IR_NO_SPAN, "NarrowDataType's target_bits must be 8, 16, 32 or 64");
    Narrower narrower = {arith_create(pass->ctx), {DTYPE_CODE_INT, (uint8_t)bits, 1}};
    IrRewriter rewriter = {.ctx = pass->ctx,
                           .state = &narrower,
                           .renews_definitions = true,
                           .on = {[IR_BUFFER] = ir_keep,
                                  [IR_BINARY] = rewrite_binary,
                                  [IR_LOAD] = rewrite_access,
                                  [IR_STORE] = rewrite_access,
                                  [IR_LET] = rewrite_let,
                                  [IR_FOR] = rewrite_for}};
    return lower_rewrite_body(&rewriter, function);
}

const PassInfo pass_narrow_data_type = {
    .name = "NarrowDataType",
    .summary = "Computes loop variables and indices in 32 bits where they provably fit.",
    .options = "target_bits",
    .on_prim_func = narrow_data_types,
};
