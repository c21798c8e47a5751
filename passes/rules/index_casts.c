#include "passes/rules/index_casts.h"

#include "ir/arith/arith.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"

enum { LARGEST_INDEX = 256 };

static bool is_narrow(const IrNode *node) { return dtype_equal(ir_dtype(node), DTYPE_INT32); }

static bool is_narrowing(const IrNode *node) {
    return ir_as_cast(node) && is_narrow(node) &&
           dtype_equal(ir_dtype(ir_as_cast(node)->value), DTYPE_INT64);
}

static const IrNode *widened(IrRewriter *rewriter, const IrNode *node);

/* Returns NULL if neither operand loses a cast. */
static const IrNode *with_wide_operands(IrRewriter *rewriter, const IrBinary *binary) {
    IrContext *ctx = rewriter->ctx;
    if (!is_narrow(binary->left) || binary->node.size > LARGEST_INDEX)
        return NULL;
    const IrNode *left = widened(rewriter, binary->left), *right = widened(rewriter, binary->right);
    if (is_narrow(left) && is_narrow(right))
        return NULL;
    return ir_binary(ctx, binary->op, ir_cast(ctx, DTYPE_INT64, left),
                     ir_cast(ctx, DTYPE_INT64, right));
}

/* The value of `node` in int64, or else `node`. */
static const IrNode *widened(IrRewriter *rewriter, const IrNode *node) {
    const IrBinary *binary = is_narrow(node) ? ir_as_binary(node) : NULL;
    bool is_arithmetic =
        binary && (binary->op == IR_ADD || binary->op == IR_SUB || binary->op == IR_MUL ||
                   binary->op == IR_FLOOR_DIV || binary->op == IR_FLOOR_MOD ||
                   binary->op == IR_MIN || binary->op == IR_MAX);
    const IrNode *wide = is_narrowing(node) ? ir_as_cast(node)->value
                         : is_arithmetic    ? with_wide_operands(rewriter, binary)
                                            : NULL;
    if (!wide)
        return node;
    ArithBounds bounds = arith_bounds(rewriter->state, wide);
    return bounds.min >= INT32_MIN && bounds.max <= INT32_MAX ? wide : node;
}

static const IrNode *on_cast(IrRewriter *rewriter, const IrNode *node) {
    node = ir_rewrite_children(rewriter, node);
    const IrCast *cast = ir_as_cast(node);
    return cast && ir_is_scalar(node)
               ? ir_cast(rewriter->ctx, ir_dtype(node), widened(rewriter, cast->value))
               : node;
}

static const IrNode *on_binary(IrRewriter *rewriter, const IrNode *node) {
    node = ir_rewrite_children(rewriter, node);
    const IrNode *wide = ir_as_binary(node) && dtype_is_bool(ir_dtype(node))
                             ? with_wide_operands(rewriter, ir_as_binary(node))
                             : NULL;
    return wide ? wide : node;
}

static const IrNode *on_access(IrRewriter *rewriter, const IrNode *access) {
    const IrLoad *load = ir_as_load(access);
    IrVector indices = {0};
    IR_EACH (IrNode, index, load ? load->indices : ir_as_store(access)->indices)
        ir_push(rewriter->ctx, &indices, widened(rewriter, ir_rewrite(rewriter, index)));
    return ir_rewrite_to_place(
        rewriter, access,
        (IrPlace){load ? load->buffer : ir_as_store(access)->buffer, ir_finish(indices)});
}

static const IrNode *on_loop(IrRewriter *rewriter, const IrNode *node) {
    IrFor loop = *ir_as_for(node);
    int mark = arith_mark(rewriter->state);
    arith_enter(rewriter->state, node);
    loop.body = ir_rewrite(rewriter, loop.body);
    arith_restore(rewriter->state, mark);
    return ir_commit(rewriter->ctx, &loop.node);
}

static IrWalkStep stop_at_narrowing(const IrNode *node, void *state) {
    (void)state;
    return is_narrowing(node) ? IR_WALK_STOP : IR_WALK_ENTER;
}

const IrNode *without_narrowing_casts(IrContext *ctx, const IrNode *body) {
    if (ir_walk(ctx, body, stop_at_narrowing, NULL))
        return body;
    IrRewriter rewriter = {ctx,
                           arith_create(ctx),
                           {[IR_CAST] = on_cast,
                            [IR_BINARY] = on_binary,
                            [IR_LOAD] = on_access,
                            [IR_STORE] = on_access,
                            [IR_FOR] = on_loop,
                            [IR_BUFFER] = ir_keep}};
    return ir_rewrite(&rewriter, body);
}
