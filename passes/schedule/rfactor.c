/* Makes a loop of a reduction spatial, through partial results.
 *     for o, k: S += A[o, k]    =>    for o, k: P[k] += A[o, k];  for k: S += P[k] */
#include "passes/schedule/primitives.h"

#include "ir/analysis/axes.h"
#include "ir/analysis/digit.h"
#include "ir/traversal/walk.h"
#include "passes/schedule/reduction.h"

typedef struct {
    Reduction reduction;
    const IrFor *loop;
    /* The stores of the update, what each takes in, and a buffer of partial results for each. */
    IrList stores, terms, partials;
    IrReduction update; /* Of a lone store. Two are an IrChoice. */
    int dimension;
} Factoring;

static const IrAxis *axis_for_loop(IrContext *ctx, const IrFor *loop, IrAxisKind kind) {
    const char *name = arena_format(ctx->arena, "v_%s", loop->var->name);
    IrAxis axis = {.min = loop->min,
                   .extent = loop->extent,
                   .value = &loop->var->node,
                   .var = ir_scalar_var(ctx, name, ir_dtype(&loop->var->node)),
                   .axis_kind = kind};
    return ir_as_axis(ir_new_axis(ctx, loop->node.span, axis));
}

/* A load of each result; or of its partial result at `part`, a value of the factored loop. */
static IrList totals_at(IrContext *ctx, const Factoring *factoring, const IrNode *part) {
    IrVector totals = {0};
    IR_EACH (IrStore, store, factoring->stores)
        ir_push(ctx, &totals,
                part ? ir_load(ctx, ir_as_buffer(factoring->partials.items[totals.count]),
                               ir_list_insert(ctx, store->indices, factoring->dimension,
                                              ir_sub(ctx, part, factoring->loop->min)))
                     : ir_load(ctx, store->buffer, store->indices));
    return ir_finish(totals);
}

static const IrNode *store_all(IrContext *ctx, IrList totals, IrList values) {
    IrVector stores = {0};
    IR_EACH (IrLoad, total, totals)
        ir_push(ctx, &stores,
                ir_store(ctx, total->buffer, total->indices, values.items[stores.count]));
    return ir_sequence(ctx, ir_finish(stores));
}

/* One step of the reduction, which takes `terms` into `totals`. */
static const IrNode *accumulate(IrContext *ctx, const Factoring *factoring, IrList totals,
                                IrList terms) {
    if (totals.count == 1)
        return store_all(
            ctx, totals,
            IR_LIST(ctx, ir_combine(ctx, factoring->update, totals.items[0], terms.items[0])));
    IrList from = ir_list_concat(ctx, totals_at(ctx, factoring, NULL), factoring->terms);
    IrVector values = {0};
    IR_EACH (IrStore, store, factoring->stores)
        ir_push(ctx, &values,
                ir_substitute_all(ctx, store->value, from, ir_list_concat(ctx, totals, terms)));
    return store_all(ctx, totals, ir_finish(values));
}

/* What each partial result starts from. A choice may meet its own start twice. */
static IrList partial_starts(IrContext *ctx, const Factoring *factoring) {
    IrVector starts = {0};
    IR_EACH (IrStore, store, factoring->stores) {
        if (factoring->stores.count == 1)
            return IR_LIST(ctx,
                           ir_reduction_identity(ctx, factoring->update, store->buffer->dtype));
        IR_EACH (IrStore, start, ir_read_stores(ctx, factoring->reduction.block->init))
            if (start->buffer == store->buffer && start->value->size == 1 &&
                !ir_as_var(start->value))
                ir_push(ctx, &starts, start->value);
    }
    return ir_finish(starts);
}

/* As in TVM, the factored loop gives the first axis, and each other reducing loop gives one in
 * place of the axis that it served. compute_at makes loops in that order. */
static IrList partial_axes(IrRewriter *to_axes, const Factoring *factoring) {
    IrContext *ctx = to_axes->ctx;
    const IrAxis *first = axis_for_loop(ctx, factoring->loop, IR_AXIS_SPATIAL);
    IrList axes = IR_LIST(ctx, &first->node);
    ir_replace(to_axes, first->value, &first->var->node);
    IR_EACH (IrAxis, old, factoring->reduction.block->axes) {
        if (old->axis_kind != IR_AXIS_REDUCE) {
            axes = ir_list_append(ctx, axes, &old->node);
            continue;
        }
        IR_EACH (IrFor, loop, factoring->reduction.loops)
            if (ir_contains(ctx, old->value, &loop->var->node) &&
                !map_has(&to_axes->replacements, loop->var)) {
                const IrAxis *axis = axis_for_loop(ctx, loop, IR_AXIS_REDUCE);
                axes = ir_list_append(ctx, axes, &axis->node);
                ir_replace(to_axes, axis->value, &axis->var->node);
            }
        ir_replace(to_axes, &old->var->node, ir_rewrite(to_axes, old->value));
    }
    return axes;
}

/* The original loops, around a block that has an axis for each reducing loop. A condition on those
 * loops moves into the terms, so that every partial result is initialised. */
static const IrNode *partial_nest(IrContext *ctx, const Factoring *factoring, const char *name) {
    const Reduction *reduction = &factoring->reduction;
    IrRewriter to_axes = {.ctx = ctx};
    IrBlock block = schedule_spatial_block(ctx, reduction);
    block.name = name;
    block.axes = partial_axes(&to_axes, factoring);
    IrList starts = partial_starts(ctx, factoring), terms = factoring->terms;
    IR_EACH (IrNode, condition, schedule_conjuncts(ctx, reduction->block->predicate))
        for (int i = 0; i < terms.count && ir_uses_any(ctx, condition, &reduction->reducing_vars);
             i++)
            terms = ir_list_with(ctx, terms, i,
                                 ir_if_then_else(ctx, condition, terms.items[i], starts.items[i]));
    IrList totals = totals_at(ctx, factoring, &ir_as_axis(block.axes.items[0])->var->node);
    block.init = store_all(ctx, totals, starts);
    block.body = accumulate(ctx, factoring, totals, ir_rewrite_list(&to_axes, terms));
    return schedule_wrap(ctx, reduction->loops, ir_commit(ctx, &block.node));
}

static const IrNode *combining_nest(IrContext *ctx, Factoring *factoring) {
    Reduction *reduction = &factoring->reduction;
    const IrAxis *axis = axis_for_loop(ctx, factoring->loop, IR_AXIS_REDUCE);
    IrBlock block = schedule_spatial_block(ctx, reduction);
    block.axes = ir_list_insert(ctx, block.axes, 0, &axis->node);
    block.init = ir_rewrite(&reduction->to_start, reduction->block->init);
    block.body = accumulate(ctx, factoring, totals_at(ctx, factoring, NULL),
                            totals_at(ctx, factoring, &axis->var->node));
    IrList loops = ir_list_append(ctx, reduction->spatial_loops, &factoring->loop->node);
    return ir_clone(ctx, schedule_wrap(ctx, loops, ir_commit(ctx, &block.node)));
}

static bool read_update(IrContext *ctx, const IrBlock *block, Factoring *out) {
    IrChoice choice;
    IrList starts = block->init ? ir_read_stores(ctx, block->init) : IR_EMPTY;
    if (block->allocations.count)
        return false;
    if (ir_match_choice(ctx, block->body, &choice)) {
        out->stores = IR_LIST(ctx, &choice.position->node, &choice.extreme->node);
        out->terms = IR_LIST(ctx, choice.position_term, choice.extreme_term);
        return starts.count == 2 && partial_starts(ctx, out).count == 2 &&
               choice.position->indices.count == choice.extreme->indices.count;
    }
    out->stores = ir_read_stores(ctx, block->body);
    const IrStore *store = out->stores.count == 1 ? ir_as_store(out->stores.items[0]) : NULL;
    if (!store || store->mask || !dtype_equal(ir_dtype(store->value), store->buffer->dtype) ||
        !ir_match_reduction(ctx, store, &out->update))
        return false;
    out->terms = IR_LIST(ctx, out->update.term);
    return !block->init ||
           (starts.count == 1 && ir_as_store(starts.items[0])->buffer == store->buffer);
}

static bool plan_factoring(Schedule *schedule, const IrVar *var, ScheduleNest *nest,
                           Factoring *out) {
    IrContext *ctx = schedule->ctx;
    out->loop = schedule_need_loop(schedule, var);
    if (!out->loop)
        return false;
    const IrNode *inner = out->loop->body;
    while (inner->kind == IR_FOR)
        inner = ir_as_for(inner)->body;
    if (inner->kind != IR_BLOCK)
        return schedule_refuse(schedule, "loop '%s' does not hold just one block", var->name);
    IrSweep sweep;
    if (!schedule_find_nest(schedule, ir_name(inner), nest) ||
        !schedule_analyse_reduction(schedule, ir_list_append(ctx, nest->loops, inner),
                                    &out->reduction) ||
        !schedule_sweep_nest(schedule, out->reduction.arith, nest, &sweep))
        return false;
    if (!map_has(&out->reduction.reducing_vars, var) || !read_update(ctx, nest->block, out) ||
        !ir_axis_kinds_hold(ctx, nest->block))
        return schedule_refuse(schedule,
                               "loop '%s' does not run a sum, product, minimum, maximum or argmax",
                               var->name);
    const IrStore *store = ir_as_store(ir_list_last(out->stores));
    if (schedule->strict_float && dtype_is_float(store->buffer->dtype))
        return schedule_refuse(schedule, "it would reorder a float reduction");
    int rank = store->indices.count;
    if (out->dimension < -rank - 1 || out->dimension > rank)
        return schedule_refuse(schedule, "factor_axis must lie in [%d, %d]", -rank - 1, rank);
    out->dimension += out->dimension < 0 ? rank + 1 : 0;
    return true;
}

const char *schedule_rfactor(Schedule *schedule, const IrVar *loop, int factor_axis) {
    IrContext *ctx = schedule->ctx;
    ScheduleNest nest = {0};
    Factoring factoring = {.dimension = factor_axis};
    if (!plan_factoring(schedule, loop, &nest, &factoring))
        return NULL;
    const IrNode *count = factoring.loop->extent;
    count = arith_simplify(factoring.reduction.arith, ir_binary_int(ctx, IR_MAX, count, 0));
    IR_EACH (IrStore, store, factoring.stores) {
        const IrBuffer *result = store->buffer;
        const IrBuffer *partials =
            ir_buffer(ctx, arena_format(ctx->arena, "%s_rf", result->name), result->dtype,
                      ir_list_insert(ctx, result->shape, factoring.dimension, count), NULL);
        factoring.partials = ir_list_append(ctx, factoring.partials, &partials->node);
    }
    const char *name = schedule_derived_name(schedule, nest.block->name, "rf");
    IrList nests =
        IR_LIST(ctx, partial_nest(ctx, &factoring, name), combining_nest(ctx, &factoring));
    schedule_splice_all(schedule, nest.top, (IrKernelBody){factoring.partials, nests});
    return name;
}
