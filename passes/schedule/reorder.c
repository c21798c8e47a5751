/* Permutes directly nested loops. Two instances that touch one element must stay in order, unless
 * both are updates of a reduction. */
#include "passes/schedule/primitives.h"

#include "ir/traversal/walk.h"
#include "passes/schedule/loop_kind.h"
#include "passes/schedule/nest.h"

/* The loops from the outermost of `vars` to the innermost. */
static IrList find_band(Schedule *schedule, IrList vars) {
    IrContext *ctx = schedule->ctx;
    const IrFor *outermost = NULL;
    IR_EACH (IrVar, var, vars) {
        const IrFor *loop = schedule_need_loop(schedule, var);
        if (!loop)
            return IR_EMPTY;
        if (!outermost || loop->node.depth > outermost->node.depth)
            outermost = loop;
    }
    IrVector band = {0};
    int found = 0;
    for (const IrFor *loop = outermost; loop && found < vars.count; loop = ir_as_for(loop->body)) {
        ir_push(ctx, &band, &loop->node);
        found += ir_list_find(vars, &loop->var->node) >= 0;
    }
    if (found && found == vars.count)
        return ir_finish(band);
    schedule_refuse(schedule, "expected distinct loops that are directly nested");
    return IR_EMPTY;
}

static IrList permute(IrContext *ctx, IrList band, IrList vars) {
    IrList band_vars = ir_loop_vars(ctx, band);
    IrVector order = {0};
    int next = 0;
    IR_EACH (IrFor, loop, band) {
        bool moves = ir_list_find(vars, &loop->var->node) >= 0;
        ir_push(ctx, &order,
                moves ? band.items[ir_list_find(band_vars, vars.items[next++])] : &loop->node);
    }
    return ir_finish(order);
}

static bool check_bounds(Schedule *schedule, IrList order) {
    for (int i = 0; i < order.count; i++) {
        const IrFor *loop = ir_loop_at(order, i);
        if (!ir_is_pure(loop->min) || !ir_is_pure(loop->extent))
            return schedule_refuse(schedule, "the bounds of loop '%s' read memory",
                                   loop->var->name);
        IR_EACH (IrFor, inner, ir_list_slice(order, i + 1, order.count))
            if (ir_contains(schedule->ctx, loop->min, &inner->var->node) ||
                ir_contains(schedule->ctx, loop->extent, &inner->var->node))
                return schedule_refuse(schedule, "the bounds of loop '%s' depend on '%s'",
                                       loop->var->name, inner->var->name);
    }
    return true;
}

/* Whether a's instance may come before b's in `band`, but after it in `order`. */
static bool may_swap(IrContext *ctx, Arith *arith, IrPair pair, IrList band, IrList order) {
    for (int earlier = 0; earlier < band.count; earlier++) {
        IrLoopSet same = ir_first_loops(earlier);
        for (int i = 0; order.items[i] != band.items[earlier]; i++) {
            int later = ir_list_find(band, order.items[i]);
            if (ir_may_meet(ctx, arith, pair, (IrDirection){same, earlier, later}))
                return true;
            same |= ir_only_loop(later);
        }
    }
    return false;
}

static bool check_dependences(Schedule *schedule, IrList band, IrList order) {
    IrContext *ctx = schedule->ctx;
    IrAccesses accesses;
    if (!schedule_need_accesses(schedule, band.items[0], &accesses))
        return false;
    const IrBlock *block = ir_as_block(ir_as_for(ir_list_last(band))->body);
    if (block)
        accesses = ir_accesses(ctx, schedule_wrap(ctx, band, ir_choice_as_maxima(ctx, block)));
    Arith *arith = schedule_facts(schedule, band.items[0]);
    IrPairs pairs = ir_conflicting_pairs(ctx, arith, &accesses);
    VECTOR_EACH (IrPair, pair, pairs)
        if (!schedule_may_commute(schedule, *pair) &&
            (may_swap(ctx, arith, *pair, band, order) ||
             (pair->a != pair->b && may_swap(ctx, arith, ir_flip_pair(*pair), band, order))))
            return schedule_refuse(schedule, "the new order may reverse a dependence between %s",
                                   ir_show_pair(ctx, *pair));
    return true;
}

/* A loop that moves outward may come to carry a dependence that an outer one carried before. */
static bool check_kinds(Schedule *schedule, const IrNode *nest, int count) {
    for (int i = 0; i < count; i++, nest = ir_as_for(nest)->body)
        if (!schedule_check_loop_kind(schedule, ir_as_for(nest)))
            return false;
    return true;
}

bool schedule_reorder(Schedule *schedule, IrList vars) {
    IrContext *ctx = schedule->ctx;
    IrList band = find_band(schedule, vars);
    if (!band.count)
        return false;
    IrList order = permute(ctx, band, vars);
    if (!ir_list_same(band, order)) {
        if (!check_bounds(schedule, order) || !check_dependences(schedule, band, order))
            return false;
        const IrPrimFunc *original = schedule->function;
        const IrNode *nest = schedule_wrap(ctx, order, ir_as_for(ir_list_last(band))->body);
        schedule_replace(schedule, band.items[0], nest);
        if (!check_kinds(schedule, nest, order.count)) {
            schedule->function = original;
            return false;
        }
    }
    return true;
}
