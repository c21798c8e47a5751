/* Replaces each T.unroll loop of literal extent with simplified copies of its body:
 *     for i in T.unroll(2): A[i * 4] = 0    =>    A[0] = 0; A[4] = 0
 * A small array whose indices all become literals can then live in registers. Serial loops are
 * unrolled too, as far as pragma_auto_unroll_max_step asks. */
#include "passes/lower/unroll_loop.h"

#include <string.h>

#include "ir/attribute.h"
#include "ir/statement.h"
#include "ir/traversal/walk.h"
#include "passes/lower/place_allocations.h"
#include "passes/lower/rewriting.h"
#include "passes/lower/simplify.h"
#include "passes/pass.h"

/* A nest that would grow past this many nodes keeps its outer loops. */
enum { LARGEST_UNROLLED_SIZE = 1 << 17 };

static int64_t copy_count(const IrNode *node) {
    const IrFor *loop = ir_as_for(node);
    bool is_asked = loop && loop->loop_kind == IR_LOOP_UNROLLED && ir_is_pure(loop->min);
    return is_asked ? ir_int_or(loop->extent, -1) : -1;
}

typedef struct {
    IrContext *ctx;
    double size, copies;
} Growth;

static IrWalkStep add_growth(const IrNode *node, void *state) {
    Growth *growth = state;
    if (!ir_is_statement(node)) {
        growth->size += growth->copies * node->size;
        return IR_WALK_SKIP;
    }
    double outer = growth->copies;
    growth->size += outer;
    if (copy_count(node) >= 0)
        growth->copies *= (double)copy_count(node);
    ir_walk_children(growth->ctx, node, add_growth, growth);
    growth->copies = outer;
    return IR_WALK_SKIP;
}

static bool is_unrolled(IrContext *ctx, const IrFor *loop) {
    if (copy_count(&loop->node) < 0 || lower_has_loop_jump(ctx, loop))
        return false;
    Growth growth = {.ctx = ctx, .copies = 1};
    add_growth(&loop->node, &growth);
    return growth.size <= LARGEST_UNROLLED_SIZE;
}

/* Outer loops go first, since that may give the inner ones literal extents. */
static const IrNode *rewrite_for(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    const IrFor *loop = ir_as_for(node);
    if (!is_unrolled(ctx, loop))
        return lower_rewrite_inside(rewriter, rewriter->state, node);
    IrVector copies = {0};
    for (int64_t i = 0; i < copy_count(node); i++) {
        const IrNode *value = ir_add_int(ctx, loop->min, i);
        const IrNode *copy = lower_copy_iteration(ctx, rewriter->state, loop, value);
        ir_push(ctx, &copies, ir_rewrite(rewriter, copy));
    }
    return ir_sequence(ctx, ir_finish(copies));
}

const IrNode *lower_unroll_loops(IrContext *ctx, Arith *arith, const IrNode *statement) {
    IrRewriter rewriter = {.ctx = ctx, .state = arith, .on = {[IR_FOR] = rewrite_for}};
    return ir_rewrite(&rewriter, statement);
}

typedef struct {
    int64_t most_steps;
    double steps; /* The statements that the current loop has so far, unrolled. */
} Pragma;

static const IrNode *count_step(IrRewriter *rewriter, const IrNode *node) {
    ((Pragma *)rewriter->state)->steps++;
    return node;
}

static const IrNode *mark_loop(IrRewriter *rewriter, const IrNode *node) {
    Pragma *pragma = rewriter->state, outer = *pragma;
    *pragma = (Pragma){
        ir_int_attribute(ir_as_for(node)->attributes, IR_KEY_UNROLL_STEPS, outer.most_steps)};
    node = ir_rewrite_children(rewriter, node);
    IrFor loop = *ir_as_for(node);
    double steps = pragma->steps * (double)ir_int_or(loop.extent, INT32_MAX);
    if (loop.loop_kind == IR_LOOP_SERIAL && pragma->most_steps > 0 && ir_as_int(loop.extent) &&
        steps <= (double)pragma->most_steps)
        loop.loop_kind = IR_LOOP_UNROLLED;
    *pragma = (Pragma){outer.most_steps, outer.steps + steps};
    return loop.loop_kind == ir_as_for(node)->loop_kind ? node
                                                        : ir_commit(rewriter->ctx, &loop.node);
}

static const IrNode *mark_within(IrRewriter *rewriter, const IrNode *node) {
    Pragma *pragma = rewriter->state;
    int64_t outer = pragma->most_steps;
    if (strcmp(ir_as_annotate(node)->key, IR_KEY_UNROLL_STEPS) == 0)
        pragma->most_steps = ir_int_or(ir_as_annotate(node)->value, 0);
    node = ir_rewrite_children(rewriter, node);
    pragma->most_steps = outer;
    return node;
}

const IrPrimFunc *lower_obey_unroll_pragmas(IrContext *ctx, const IrPrimFunc *function) {
    IrRewriter rewriter = {.ctx = ctx,
                           .state = &(Pragma){0},
                           .on = {[IR_FOR] = mark_loop,
                                  [IR_ANNOTATE] = mark_within,
                                  [IR_STORE] = count_step,
                                  [IR_EVALUATE] = count_step}};
    return ir_as_prim_func(ir_rewrite(&rewriter, &function->node));
}

static const IrNode *unroll_loops(const PassContext *pass, const IrPrimFunc *function) {
    IrContext *ctx = pass->ctx;
    function = lower_obey_unroll_pragmas(ctx, function);
    IrPrimFunc draft = *function;
    IR_EACH (IrFor, loop, ir_collect(ctx, function->body, IR_FOR)) {
        if (loop->loop_kind == IR_LOOP_UNROLLED && lower_has_parallel_loop(ctx, loop->body)) {
            draft = *lower_place_allocations(ctx, function);
            break;
        }
    }
    Arith *arith = arith_create(ctx);
    arith_enter(arith, &function->node);
    draft.body = lower_unroll_loops(ctx, arith, draft.body);
    return ir_commit(ctx, &draft.node);
}

const PassInfo pass_unroll_loop = {
    .name = "UnrollLoop",
    .summary = "Replaces each T.unroll loop of literal extent with copies of its body.",
    .on_prim_func = unroll_loops,
};
