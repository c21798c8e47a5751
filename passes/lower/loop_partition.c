/* Splits a serial loop so that the conditions which guard its edges vanish from its middle:
 *     for i in range(4):                    for i in range(3):
 *         for j in range(8):         =>         for j in range(8): A[i * 8 + j] = 0
 *             if i * 8 + j < 30:            for i in range(3, 4):
 *                 A[i * 8 + j] = 0              ... as before
 * Only the middle is split further, so the code grows with the depth of a nest and no faster. */
#include "ir/analysis/access.h"
#include "ir/statement.h"
#include "ir/traversal/walk.h"
#include "passes/lower/conditions.h"
#include "passes/lower/place_allocations.h"
#include "passes/lower/rewriting.h"
#include "passes/lower/simplify.h"
#include "passes/pass.h"

/* The search for one loop's middle. */
typedef struct {
    IrContext *ctx;
    Arith *arith;
    const IrFor *loop;
    IrList outer;              /* The variables that are in scope before the loop. */
    Map inner;                 /* The ranges of the loops between it and the current node. */
    const IrNode *begin, *end; /* Of the middle, as int64. */
} Middle;

static bool is_known_before(const Middle *middle, const IrNode *value) {
    return ir_uses_only(middle->ctx, value, middle->outer) &&
           lower_is_safe_anywhere(middle->ctx, value);
}

/* Narrows the middle to where `slack` is positive throughout the inner loops, if that is simple. */
static bool require_positive(Middle *middle, const IrNode *slack) {
    IrContext *ctx = middle->ctx;
    const IrNode *least = arith_interval(middle->arith, slack, &middle->inner).min, *stride, *rest;
    if (!least || !arith_split_linear(middle->arith, least, middle->loop->var, &stride, &rest))
        return false;
    int64_t step = ir_int_or(stride, 0);
    if (step == 0 || !is_known_before(middle, rest))
        return false;
    const IrNode *edge = ir_ceil_div(ctx, step > 0 ? ir_sub(ctx, ir_int64(ctx, 1), rest) : rest,
                                     ir_int64(ctx, step > 0 ? step : -step));
    const IrNode *begin = step > 0 ? ir_max(ctx, middle->begin, edge) : middle->begin;
    const IrNode *end = step > 0 ? middle->end : ir_min(ctx, middle->end, edge);
    if (arith_prove(middle->arith, ir_le(ctx, end, begin)))
        return false;
    middle->begin = arith_simplify(middle->arith, begin);
    middle->end = arith_simplify(middle->arith, end);
    return true;
}

static const IrNode *halfway_through(IrContext *ctx, const IrFor *loop) {
    return ir_add(ctx, loop->min, ir_binary_int(ctx, IR_FLOOR_DIV, loop->extent, 2));
}

/* An equality is expected to fail, on whichever side of it the middle of the loop lies. */
static const IrNode *decide_equality(Middle *middle, const IrBinary *equality) {
    IrContext *ctx = middle->ctx;
    const IrFor *loop = middle->loop;
    const IrNode *difference =
        ir_sub(ctx, ir_cast(ctx, DTYPE_INT64, equality->left), equality->right);
    const IrNode *halfway =
        ir_substitute(ctx, difference, &loop->var->node, halfway_through(ctx, loop));
    if (arith_prove(middle->arith, ir_binary_int(ctx, IR_LT, halfway, 0)))
        difference = ir_mul_int(ctx, difference, -1);
    else if (!arith_prove(middle->arith, ir_binary_int(ctx, IR_GT, halfway, 0)))
        return &equality->node;
    return require_positive(middle, difference) ? ir_bool(ctx, equality->op == IR_NE)
                                                : &equality->node;
}

/* A comparison is expected to hold, unless it fails halfway through the loop. */
static const IrNode *decide_comparison(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    Middle *middle = rewriter->state;
    const IrFor *loop = middle->loop;
    const IrBinary *test = ir_as_binary(node);
    if ((test->op == IR_EQ || test->op == IR_NE) && ir_is_known_index(test->left) &&
        ir_is_known_index(test->right))
        return decide_equality(middle, test);
    const IrNode *slack = lower_slack(ctx, node);
    if (!slack)
        return ir_rewrite_children(rewriter, node);
    const IrNode *halfway = halfway_through(ctx, loop);
    const IrNode *most = arith_interval(middle->arith, slack, &middle->inner).max;
    bool fails = most && arith_prove(middle->arith,
                                     ir_le(ctx, ir_substitute(ctx, most, &loop->var->node, halfway),
                                           ir_int64(ctx, 0)));
    if (fails)
        slack = ir_sub(ctx, ir_int64(ctx, 1), slack);
    return require_positive(middle, slack) ? ir_bool(ctx, !fails) : node;
}

static const IrNode *enter_inner_loop(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    Middle *middle = rewriter->state;
    const IrFor *loop = ir_as_for(node);
    map_put(ctx->arena, &middle->inner, loop->var, ir_range(ctx, loop->min, loop->extent));
    node = ir_rewrite_children(rewriter, node);
    map_put(ctx->arena, &middle->inner, loop->var, NULL);
    return node;
}

/* A copy of the loop over [begin, end). */
static const IrNode *part(IrContext *ctx, Arith *arith, IrFor loop, const IrNode *begin,
                          const IrNode *end) {
    DType dtype = ir_dtype(loop.min);
    const IrVar *var = ir_scalar_var(ctx, loop.var->name, dtype);
    loop.min = arith_simplify(arith, ir_cast(ctx, dtype, begin));
    loop.extent = arith_simplify(arith, ir_cast(ctx, dtype, ir_sub(ctx, end, begin)));
    if (ir_int_or(loop.extent, 1) <= 0)
        return ir_nothing(ctx);
    int mark = arith_mark(arith);
    arith_bind_range(arith, var, loop.min, loop.extent);
    loop.body = lower_copy_iteration(ctx, arith, &loop, &var->node);
    arith_restore(arith, mark);
    loop.var = var;
    return ir_commit(ctx, &loop.node);
}

static bool may_split(IrContext *ctx, const IrFor *loop) {
    return loop->loop_kind == IR_LOOP_SERIAL && dtype_is_signed(ir_dtype(loop->min)) &&
           ir_is_pure(loop->min) && ir_is_pure(loop->extent) && !lower_has_loop_jump(ctx, loop) &&
           !ir_contains_kind(ctx, loop->body, IR_MATCH);
}

static const IrNode *rewrite_for(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    Arith *arith = rewriter->state;
    const IrFor *loop = ir_as_for(node);
    if (!may_split(ctx, loop))
        return lower_rewrite_inside(rewriter, arith, node);
    const IrNode *first = ir_cast(ctx, DTYPE_INT64, loop->min);
    const IrNode *last = ir_add(ctx, first, ir_binary_int(ctx, IR_MAX, loop->extent, 0));
    Middle middle = {ctx, arith, loop, ir_free_variables(ctx, node), .begin = first, .end = last};
    IrRewriter decider = {
        .ctx = ctx,
        .state = &middle,
        .on = {
            [IR_BUFFER] = ir_keep, [IR_BINARY] = decide_comparison, [IR_FOR] = enter_inner_loop}};
    IrFor decided = *loop;
    decided.body = ir_rewrite(&decider, loop->body);
    if (decided.body == loop->body)
        return lower_rewrite_inside(rewriter, arith, node);

    const IrNode *begin = ir_min(ctx, middle.begin, last), *end = ir_max(ctx, middle.end, begin);
    const IrNode *center =
        lower_rewrite_inside(rewriter, arith, part(ctx, arith, decided, begin, end));
    return ir_sequence(ctx, IR_LIST(ctx, part(ctx, arith, *loop, first, begin), center,
                                    part(ctx, arith, *loop, end, last)));
}

static const IrNode *partition_loops(const PassContext *pass, const IrPrimFunc *function) {
    if (lower_has_parallel_loop(pass->ctx, function->body))
        function = lower_place_allocations(pass->ctx, function);
    Arith *arith = arith_create(pass->ctx);
    IrRewriter rewriter = {.ctx = pass->ctx, .state = arith, .on = {[IR_FOR] = rewrite_for}};
    return lower_rewrite_inside(&rewriter, arith, &function->node);
}

const PassInfo pass_loop_partition = {
    .name = "LoopPartition",
    .summary = "Splits serial loops so that the conditions on their edges leave their middles.",
    .on_prim_func = partition_loops,
};
