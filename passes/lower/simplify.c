/* Simplifies every expression with the loop ranges and conditions that are in scope, and removes
 * what that decides: conditions, assertions, and loops that run once or never.
 *     for i in range(4):
 *         for j in range(1):
 *             if i < 8: A[(i + j) % 4] = 0    =>    for i in range(4): A[i] = 0 */
#include "passes/lower/simplify.h"

#include "ir/statement.h"
#include "passes/lower/rewriting.h"
#include "passes/pass.h"

enum { LARGEST_INLINED_INDEX = 64 };

typedef struct {
    Arith *arith;
    bool inlines_indices;
    bool is_in_expression; /* Its parts are only substituted into: the whole is simplified once. */
} Simplifier;

static const IrNode *rewrite_expression(IrRewriter *rewriter, const IrNode *node) {
    Simplifier *simplifier = rewriter->state;
    if (simplifier->is_in_expression)
        return ir_rewrite_children(rewriter, node);
    simplifier->is_in_expression = true;
    node = ir_rewrite_children(rewriter, node);
    simplifier->is_in_expression = false;
    return arith_simplify(simplifier->arith, node);
}

static const IrVar *define(IrRewriter *rewriter, const IrVar *var) {
    const IrVar *copy = ir_var(rewriter->ctx, var->name, var->node.type);
    ir_replace(rewriter, &var->node, &copy->node);
    return copy;
}

static const IrNode *rewrite_with(IrRewriter *rewriter, const IrNode *body, const IrVar *var,
                                  const IrNode *value) {
    ir_replace(rewriter, &var->node, value);
    return ir_rewrite(rewriter, body);
}

static const IrNode *rewrite_for(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    Arith *arith = ((Simplifier *)rewriter->state)->arith;
    IrFor loop = *ir_as_for(node);
    loop.min = ir_rewrite(rewriter, loop.min);
    loop.extent = ir_rewrite(rewriter, loop.extent);
    /* A start that reads memory must stay put: the body may overwrite what it reads. */
    bool may_go = !loop.thread && ir_is_pure(loop.min);
    if (may_go && ir_int_or(loop.extent, 1) <= 0)
        return ir_nothing(ctx);
    if (may_go && ir_is_int(loop.extent, 1) && !lower_has_loop_jump(ctx, &loop))
        return rewrite_with(rewriter, loop.body, loop.var, loop.min);
    loop.var = define(rewriter, loop.var);
    loop.attributes = ir_rewrite_list(rewriter, loop.attributes);
    int mark = arith_mark(arith);
    arith_bind_range(arith, loop.var, loop.min, loop.extent);
    loop.body = ir_rewrite(rewriter, loop.body);
    arith_restore(arith, mark);
    return ir_commit(ctx, &loop.node);
}

static const IrNode *rewrite_if(IrRewriter *rewriter, const IrNode *node) {
    Arith *arith = ((Simplifier *)rewriter->state)->arith;
    IrIf branch = *ir_as_if(node);
    branch.condition = ir_rewrite(rewriter, branch.condition);
    int64_t is_taken;
    if (ir_get_int(branch.condition, &is_taken)) {
        const IrNode *arm = is_taken ? branch.then : branch.otherwise;
        return arm ? ir_rewrite(rewriter, arm) : ir_nothing(rewriter->ctx);
    }
    branch.then = lower_rewrite_assuming(rewriter, arith, branch.condition, branch.then);
    if (branch.otherwise)
        branch.otherwise = lower_rewrite_assuming(
            rewriter, arith, ir_not(rewriter->ctx, branch.condition), branch.otherwise);
    return ir_commit(rewriter->ctx, &branch.node);
}

static bool is_inlined(const Simplifier *simplifier, const IrNode *value) {
    if (!ir_is_pure(value) || !ir_is_scalar(value) || dtype_is_handle(ir_dtype(value)))
        return false;
    return value->size == 1 || (simplifier->inlines_indices && dtype_is_signed(ir_dtype(value)) &&
                                value->size <= LARGEST_INLINED_INDEX);
}

static const IrNode *rewrite_let(IrRewriter *rewriter, const IrNode *node) {
    Simplifier *simplifier = rewriter->state;
    IrLet let = *ir_as_let(node);
    let.value = ir_rewrite(rewriter, let.value);
    if (is_inlined(simplifier, let.value))
        return rewrite_with(rewriter, let.body, let.var, let.value);
    let.var = define(rewriter, let.var);
    int mark = arith_mark(simplifier->arith);
    arith_bind_value(simplifier->arith, let.var, let.value);
    let.body = ir_rewrite(rewriter, let.body);
    arith_restore(simplifier->arith, mark);
    return ir_commit(rewriter->ctx, &let.node);
}

static const IrNode *rewrite_assert(IrRewriter *rewriter, const IrNode *node) {
    node = ir_rewrite_children(rewriter, node);
    return ir_is_int(ir_as_assert(node)->condition, true) ? ir_nothing(rewriter->ctx) : node;
}

/* The head is simplified under the outer facts, and the statements under the head's too. */
static const IrNode *rewrite_block(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    Arith *arith = ((Simplifier *)rewriter->state)->arith;
    const IrBlock *block = ir_as_block(node);
    IrBlock draft = lower_without_regions(block);
    draft.init = NULL;
    draft.body = ir_nothing(ctx);
    const IrNode *head = ir_rewrite_children(rewriter, ir_commit(ctx, &draft.node));
    draft = *ir_as_block(head);
    if (ir_is_int(draft.predicate, false))
        return ir_nothing(ctx);
    if (ir_is_int(draft.predicate, true))
        draft.predicate = NULL;
    int mark = arith_mark(arith);
    arith_enter(arith, head);
    draft.init = ir_rewrite(rewriter, block->init);
    draft.body = ir_rewrite(rewriter, block->body);
    arith_restore(arith, mark);
    return ir_commit(ctx, &draft.node);
}

static IrRewriter make_rewriter(IrContext *ctx, Simplifier *simplifier) {
    IrRewriter rewriter = {.ctx = ctx,
                           .state = simplifier,
                           .renews_definitions = true,
                           .on = {[IR_BUFFER] = ir_keep,
                                  [IR_FOR] = rewrite_for,
                                  [IR_IF] = rewrite_if,
                                  [IR_LET] = rewrite_let,
                                  [IR_ASSERT_STATEMENT] = rewrite_assert,
                                  [IR_BLOCK] = rewrite_block}};
    for (IrKind kind = IR_BINARY; kind <= IR_INTRINSIC; kind++)
        rewriter.on[kind] = rewrite_expression;
    return rewriter;
}

const IrNode *lower_copy_iteration(IrContext *ctx, Arith *arith, const IrFor *loop,
                                   const IrNode *value) {
    Simplifier simplifier = {.arith = arith, .inlines_indices = true};
    IrRewriter rewriter = make_rewriter(ctx, &simplifier);
    value = arith_simplify(arith, ir_cast(ctx, ir_dtype(&loop->var->node), value));
    return rewrite_with(&rewriter, loop->body, loop->var, value);
}

static const IrNode *simplify(const PassContext *pass, const IrPrimFunc *function) {
    Simplifier simplifier = {.arith = arith_create(pass->ctx)};
    IrRewriter rewriter = make_rewriter(pass->ctx, &simplifier);
    arith_enter(simplifier.arith, &function->node);
    return lower_rewrite_body(&rewriter, function);
}

const PassInfo pass_simplify = {
    .name = "Simplify",
    .aliases = "StmtSimplify",
    .summary = "Simplifies expressions, and removes decided conditions and loops that run once.",
    .on_prim_func = simplify,
};
