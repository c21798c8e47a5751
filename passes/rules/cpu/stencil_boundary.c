/* Peels boundary conditions off a stage:
 *     A[max(x - 1, 0)] + (A[x + 1] if x + 1 < n else 0)    is    A[x - 1] + A[x + 1]
 * for x in [1, n - 1). */
#include "passes/rules/cpu/stencil.h"

#include <stdlib.h>

#include "ir/analysis/access.h"
#include "ir/traversal/walk.h"

typedef struct {
    Scheduler *scheduler;
    const Stage *stage;
    const IrAxis *axis;
    Map reduce_ranges;
    StencilInterior interior;
} Peeler;

typedef enum { OUTCOME_UNKNOWN, OUTCOME_FALSE, OUTCOME_TRUE } Outcome;

static bool uses_spatial_axes(const Peeler *peeler, const IrNode *node) {
    IR_EACH (IrAxis, axis, peeler->stage->spatial)
        if (ir_contains(peeler->scheduler->ctx, node, axis_var(axis)))
            return true;
    return false;
}

/* Narrows the interior to one side of the point at which `value < 0` changes, and returns the
 * outcome there. A point in the first half of the axis belongs to the boundary at its start. */
static Outcome settle_negative(Peeler *peeler, const IrNode *value) {
    IrContext *ctx = peeler->scheduler->ctx;
    Arith *arith = peeler->scheduler->arith;
    const IrNode *slope, *rest;
    if (!arith_split_linear(arith, value, peeler->axis->var, &slope, &rest) ||
        !ir_int_or(slope, 0) || uses_spatial_axes(peeler, rest))
        return OUTCOME_UNKNOWN;
    int64_t stride = ir_int_or(slope, 0);
    rest = ir_cast(ctx, DTYPE_INT64, rest);
    /* The first x past the change. */
    const IrNode *point =
        stride > 0 ? ir_ceil_div(ctx, ir_mul_int(ctx, rest, -1), ir_int64(ctx, stride))
                   : ir_add_int(ctx, ir_binary_int(ctx, IR_FLOOR_DIV, rest, llabs(stride)), 1);
    ArithInterval points = arith_interval(arith, point, &peeler->reduce_ranges);
    if (!points.min || !points.max)
        return OUTCOME_UNKNOWN;
    bool is_at_start =
        arith_bounds(arith, points.max).max <= ir_int_or(peeler->axis->extent, INT16_MAX) / 2;
    StencilInterior *interior = &peeler->interior;
    if (is_at_start)
        interior->begin = arith_simplify(arith, ir_max(ctx, interior->begin, points.max));
    else
        interior->end = arith_simplify(arith, ir_min(ctx, interior->end, points.min));
    return is_at_start == (stride > 0) ? OUTCOME_FALSE : OUTCOME_TRUE;
}

static Outcome settle_less(Peeler *peeler, const IrNode *left, const IrNode *right) {
    IrContext *ctx = peeler->scheduler->ctx;
    return settle_negative(
        peeler, ir_sub(ctx, ir_cast(ctx, DTYPE_INT64, left), ir_cast(ctx, DTYPE_INT64, right)));
}

static Outcome opposite(Outcome outcome) {
    return outcome == OUTCOME_TRUE    ? OUTCOME_FALSE
           : outcome == OUTCOME_FALSE ? OUTCOME_TRUE
                                      : outcome;
}

static Outcome settle_comparison(Peeler *peeler, const IrBinary *test) {
    if (test->op == IR_LT || test->op == IR_GE) {
        Outcome less = settle_less(peeler, test->left, test->right);
        return test->op == IR_LT ? less : opposite(less);
    }
    Outcome greater = settle_less(peeler, test->right, test->left);
    if (test->op == IR_GT || test->op == IR_LE)
        return test->op == IR_GT ? greater : opposite(greater);
    if (greater != OUTCOME_TRUE && settle_less(peeler, test->left, test->right) != OUTCOME_TRUE)
        return OUTCOME_UNKNOWN;
    return test->op == IR_NE ? OUTCOME_TRUE : OUTCOME_FALSE;
}

static const IrNode *peel_binary(IrRewriter *rewriter, const IrNode *node) {
    Peeler *peeler = rewriter->state;
    node = ir_rewrite_children(rewriter, node);
    const IrBinary *binary = ir_as_binary(node);
    if (!binary || !ir_is_known_index(binary->left) || !ir_is_known_index(binary->right))
        return node;
    if (ir_is_comparison(binary->op)) {
        Outcome outcome = settle_comparison(peeler, binary);
        return outcome == OUTCOME_UNKNOWN ? node : ir_bool(rewriter->ctx, outcome == OUTCOME_TRUE);
    }
    if (binary->op != IR_MIN && binary->op != IR_MAX)
        return node;
    /* Where the two are equal either serves, so ask whether the fixed one is strictly chosen. */
    bool left_moves = ir_contains(rewriter->ctx, binary->left, axis_var(peeler->axis));
    const IrNode *moving = left_moves ? binary->left : binary->right,
                 *fixed = left_moves ? binary->right : binary->left;
    Outcome is_clamped = binary->op == IR_MIN ? settle_less(peeler, fixed, moving)
                                              : settle_less(peeler, moving, fixed);
    return is_clamped == OUTCOME_UNKNOWN ? node : is_clamped == OUTCOME_TRUE ? fixed : moving;
}

StencilInterior stencil_interior(Scheduler *scheduler, const Stage *stage, const IrAxis *axis) {
    IrContext *ctx = scheduler->ctx;
    Peeler peeler = {scheduler, stage, axis, .interior = {*stage, axis->min, axis->extent}};
    IR_EACH (IrAxis, term, stage->reduce)
        map_put(ctx->arena, &peeler.reduce_ranges, term->var,
                ir_range(ctx, term->min, term->extent));
    stage_rewrite(&(IrRewriter){.ctx = ctx, .state = &peeler, .on = {[IR_BINARY] = peel_binary}},
                  &peeler.interior.stage);
    return peeler.interior;
}
