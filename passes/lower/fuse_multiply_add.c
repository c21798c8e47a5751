/* Adds each product that is a term of a sum with one rounding:
 *     for k in range(n): C[i] = C[i] + A[k] * B[k]    =>    C[i] = T.fma(A[k], B[k], C[i])
 * Code generation fuses nothing by itself, so all other arithmetic is rounded as it is written, and
 * a CPU, a GPU and the simulator agree on which is which. */
#include "ir/traversal/walk.h"
#include "passes/lower/rewriting.h"
#include "passes/lower/sums.h"
#include "passes/pass.h"

typedef struct {
    Arith *arith;
    Map updates;
} Fuser;

/* `value` adds terms to `total`, in one of the forms that `lower_find_sums` takes. */
static const IrNode *fuse(IrContext *ctx, const IrNode *value, const IrNode *total) {
    const IrBinary *binary = ir_as_binary(value);
    if (ir_as_select(value)) {
        IrSelect select = *ir_as_select(value);
        select.if_true = fuse(ctx, select.if_true, total);
        select.if_false = fuse(ctx, select.if_false, total);
        return ir_commit(ctx, &select.node);
    }
    if (!binary)
        return value;
    bool swaps = ir_contains(ctx, binary->right, total);
    const IrNode *sum = fuse(ctx, swaps ? binary->right : binary->left, total),
                 *term = swaps ? binary->left : binary->right;
    const IrBinary *product = ir_as_operation(term, IR_MUL);
    if (!product)
        return ir_binary(ctx, binary->op, swaps ? term : sum, swaps ? sum : term);
    const IrNode *left = binary->op == IR_SUB
                             ? ir_mul(ctx, product->left, ir_float(ctx, ir_dtype(term), -1))
                             : product->left;
    return ir_intrinsic(ctx, IR_INTRINSIC_FMA, IR_LIST(ctx, left, product->right, sum));
}

static const IrNode *rewrite_store(IrRewriter *rewriter, const IrNode *node) {
    const Fuser *fuser = rewriter->state;
    IrStore store = *ir_as_store(node);
    if (!map_has(&fuser->updates, node))
        return node;
    store.value = fuse(rewriter->ctx, store.value, lower_destination(rewriter->ctx, &store));
    return ir_commit(rewriter->ctx, &store.node);
}

static const IrNode *rewrite_for(IrRewriter *rewriter, const IrNode *node) {
    Fuser *fuser = rewriter->state;
    Sums sums = lower_find_sums(rewriter->ctx, fuser->arith, ir_as_for(node));
    VECTOR_EACH (const Sum, sum, sums)
        VECTOR_EACH (const SumUpdate, update, sum->updates)
            map_add(rewriter->ctx->arena, &fuser->updates, update->store);
    return lower_rewrite_inside(rewriter, fuser->arith, node);
}

static const IrNode *fuse_multiply_add(const PassContext *pass, const IrPrimFunc *function) {
    if (pass->strict_float || !target_has_fma(pass->target))
        return &function->node;
    Fuser fuser = {arith_create(pass->ctx)};
    IrRewriter rewriter = {.ctx = pass->ctx,
                           .state = &fuser,
                           .on = {[IR_FOR] = rewrite_for, [IR_STORE] = rewrite_store}};
    return lower_rewrite_inside(&rewriter, fuser.arith, &function->node);
}

const PassInfo pass_fuse_multiply_add = {
    .name = "FuseMultiplyAdd",
    .summary = "Adds the products that are terms of a sum with fused multiply-adds.",
    .on_prim_func = fuse_multiply_add,
};
