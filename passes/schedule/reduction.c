/* Steps that take a reduction apart: decompose_reduction and rfactor.
 *     for k: init: S = 0; S += A[k]    =>    S = 0; for k: S += A[k]
 * An init does not run when its reduction is empty, so what stands in for it is guarded likewise.
 */
#include "passes/schedule/primitives.h"

#include "ir/analysis/axes.h"
#include "ir/analysis/dependence.h"
#include "ir/analysis/digit.h"
#include "ir/attribute.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/schedule/nest.h"

/* The loops from some loop down to a reduction, told apart by the axes that they feed. */
typedef struct {
    const IrBlock *block;
    IrList loops, spatial_loops;
    IrLoopSet reducing;
    Map reducing_vars;
    IrRewriter to_start;  /* Puts the reducing loops and the reduce axes at their starts. */
    const IrNode *is_run; /* The condition under which the first instance runs, or NULL. */
    Arith *arith;
} Reduction;

static bool sweep_reduce_axes(Schedule *schedule, Reduction *reduction) {
    IrContext *ctx = schedule->ctx;
    const IrBlock *block = reduction->block;
    IrVector values = {0}, starts = {0};
    IR_EACH (IrAxis, axis, block->axes)
        if (axis->axis_kind == IR_AXIS_REDUCE) {
            ir_push(ctx, &values, axis->value);
            ir_push(ctx, &starts, axis->min);
            ir_replace(&reduction->to_start, &axis->var->node, axis->min);
        }
    IrSweep sweep;
    bool is_whole = ir_sweep(ctx, reduction->arith, reduction->loops, ir_finish(values),
                             schedule_conjuncts(ctx, block->predicate), &sweep);
    for (int i = 0; is_whole && i < starts.count; i++)
        is_whole = arith_prove(reduction->arith,
                               ir_eq(ctx, ir_as_range(sweep.box.items[i])->min, starts.items[i]));
    if (!is_whole)
        return schedule_refuse(schedule,
                               "the reduce axes of '%s' do not have loops of their own "
                               "from '%s' inward",
                               block->name, ir_loop_at(reduction->loops, 0)->var->name);
    for (int i = 0; i < reduction->loops.count; i++)
        IR_EACH (IrNode, value, values)
            if (ir_contains(ctx, value, &ir_loop_at(reduction->loops, i)->var->node))
                reduction->reducing |= ir_only_loop(i);
    return true;
}

static void sort_loops(IrContext *ctx, Reduction *reduction) {
    IrList conditions = schedule_conjuncts(ctx, reduction->block->predicate);
    for (int i = 0; i < reduction->loops.count; i++) {
        const IrFor *loop = ir_loop_at(reduction->loops, i);
        if (!ir_has_loop(reduction->reducing, i)) {
            reduction->spatial_loops = ir_list_append(ctx, reduction->spatial_loops, &loop->node);
            continue;
        }
        map_add(ctx->arena, &reduction->reducing_vars, loop->var);
        ir_replace(&reduction->to_start, &loop->var->node, loop->min);
        conditions = ir_list_append(ctx, conditions, ir_lt(ctx, ir_int64(ctx, 0), loop->extent));
    }
    int mark = arith_mark(reduction->arith);
    IR_EACH (IrNode, condition, ir_rewrite_list(&reduction->to_start, conditions))
        if (!arith_prove(reduction->arith, condition)) {
            reduction->is_run = ir_and(ctx, reduction->is_run, condition);
            arith_assume(reduction->arith, condition);
        }
    arith_restore(reduction->arith, mark);
}

static bool check_separate(Schedule *schedule, const Reduction *reduction) {
    IrContext *ctx = schedule->ctx;
    const Map *vars = &reduction->reducing_vars;
    bool is_separate = !reduction->is_run || ir_is_pure(reduction->is_run);
    IR_EACH (IrFor, loop, reduction->spatial_loops)
        is_separate &= ir_is_pure(loop->min) && ir_is_pure(loop->extent) &&
                       !ir_uses_any(ctx, loop->min, vars) && !ir_uses_any(ctx, loop->extent, vars);
    IR_EACH (IrAxis, axis, reduction->block->axes)
        is_separate &= axis->axis_kind == IR_AXIS_REDUCE ||
                       (ir_is_pure(axis->value) && !ir_uses_any(ctx, axis->value, vars));
    return is_separate || schedule_refuse(schedule,
                                          "the spatial part of '%s' depends on memory or "
                                          "on its reduction loops",
                                          reduction->block->name);
}

/* `path` leads from the outermost loop of interest down to the block. */
static bool analyse(Schedule *schedule, IrList path, Reduction *out) {
    IrContext *ctx = schedule->ctx;
    *out = (Reduction){.block = ir_as_block(ir_list_last(path)),
                       .to_start = {.ctx = ctx},
                       .arith = schedule_facts(schedule, path.items[0])};
    IR_EACH (IrNode, node, ir_list_slice(path, 0, path.count - 1)) {
        if (node->kind == IR_FOR)
            out->loops = ir_list_append(ctx, out->loops, node);
        else if (node->kind != IR_SEQUENCE && node->kind != IR_ALLOCATE)
            return schedule_refuse(schedule, "'%s' is within a block, a let or a branch",
                                   out->block->name);
    }
    if (!sweep_reduce_axes(schedule, out))
        return false;
    sort_loops(ctx, out);
    return check_separate(schedule, out);
}

static bool is_init_of(const IrAccess *access, const IrBlock *block) {
    return access->is_init && access->block == block;
}

/* Checks that whatever meets the init does so later in the same iteration of the spatial loops. */
static bool check_init_is_first(Schedule *schedule, const Reduction *reduction) {
    IrContext *ctx = schedule->ctx;
    IrAccesses accesses;
    if (!schedule_need_accesses(schedule, reduction->loops.items[0], &accesses))
        return false;
    IrPairs pairs = ir_conflicting_pairs(ctx, reduction->arith, &accesses);
    VECTOR_EACH (IrPair, pair, pairs) {
        bool is_first = is_init_of(pair->a, reduction->block);
        if (!is_first && !is_init_of(pair->b, reduction->block))
            continue;
        bool is_unsafe = !is_first;
        for (int i = 0; i < pair->depth && i < reduction->loops.count && !is_unsafe; i++)
            is_unsafe = !ir_has_loop(reduction->reducing, i) &&
                        ir_may_differ(ctx, reduction->arith, *pair, 0, i);
        if (is_unsafe)
            return schedule_refuse(schedule, "moving the init may reverse a dependence between %s",
                                   ir_show_pair(ctx, *pair));
    }
    return true;
}

/* The block without its reduce axes, under the condition of its first instance. */
static IrBlock spatial_block(IrContext *ctx, const Reduction *reduction) {
    IrBlock block = {.node = reduction->block->node,
                     .name = reduction->block->name,
                     .predicate = reduction->is_run};
    IR_EACH (IrAxis, axis, reduction->block->axes)
        if (axis->axis_kind != IR_AXIS_REDUCE)
            block.axes = ir_list_append(ctx, block.axes, &axis->node);
    return block;
}

static const char *derived_name(const Schedule *schedule, const char *name, const char *suffix) {
    return schedule_fresh_name(schedule, arena_format(schedule->ctx->arena, "%s_%s", name, suffix));
}

static bool check_movable_init(Schedule *schedule, const IrBlock *block, IrList path) {
    IrContext *ctx = schedule->ctx;
    if (!block->init)
        return schedule_refuse(schedule, "'%s' has no init", block->name);
    bool is_bound = block->allocations.count || block->matches.count ||
                    ir_contains_kind(ctx, block->init, IR_BLOCK);
    IR_EACH (IrNode, node, path)
        is_bound |= node->kind == IR_ALLOCATE &&
                    ir_contains(ctx, block->init, &ir_as_allocate(node)->buffer->node);
    return !is_bound || schedule_refuse(schedule,
                                        "the init of '%s' has blocks, or buffers that "
                                        "live within the loop",
                                        block->name);
}

const char *schedule_decompose_reduction(Schedule *schedule, const char *name, const IrVar *var) {
    IrContext *ctx = schedule->ctx;
    const IrFor *loop = schedule_need_loop(schedule, var);
    const IrBlock *block = loop ? schedule_need_block(schedule, name) : NULL;
    if (!block)
        return NULL;
    IrList path = schedule_path(schedule, &block->node);
    int start = ir_list_find(path, &loop->node);
    if (start < 0) {
        schedule_refuse(schedule, "'%s' is not within loop '%s'", name, var->name);
        return NULL;
    }
    path = ir_list_slice(path, start, path.count);
    Reduction reduction;
    if (!check_movable_init(schedule, block, path) || !analyse(schedule, path, &reduction) ||
        !check_init_is_first(schedule, &reduction))
        return NULL;
    IrBlock init = spatial_block(ctx, &reduction), update = *block;
    init.name = derived_name(schedule, name, "init");
    init.body = ir_rewrite(&reduction.to_start, block->init);
    update.init = NULL;
    update.has_regions = false;
    update.reads = update.writes = IR_EMPTY;
    const IrNode *before =
        ir_clone(ctx, schedule_wrap(ctx, reduction.spatial_loops, ir_commit(ctx, &init.node)));
    const IrNode *after =
        ir_substitute(ctx, &loop->node, &block->node, ir_commit(ctx, &update.node));
    schedule_replace(schedule, &loop->node, ir_sequence(ctx, IR_LIST(ctx, before, after)));
    schedule_record(schedule, "decompose_reduction", IR_LIST(ctx, ir_string(ctx, name), &var->node),
                    IR_LIST(ctx, ir_string(ctx, init.name)));
    return init.name;
}

typedef struct {
    Reduction reduction;
    const IrFor *loop;
    const IrStore *store;
    IrReduction update;
    const IrBuffer *partials;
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

static IrList partial_indices(IrContext *ctx, const Factoring *factoring, const IrNode *value) {
    return ir_list_insert(ctx, factoring->store->indices, factoring->dimension,
                          ir_sub(ctx, value, factoring->loop->min));
}

/* The original loops, around a block that has an axis for each reducing loop. A condition on those
 * loops moves into the term, so that every partial result is initialised. */
static const IrNode *partial_nest(Schedule *schedule, const Factoring *factoring,
                                  const char *name) {
    IrContext *ctx = schedule->ctx;
    const Reduction *reduction = &factoring->reduction;
    IrBlock block = spatial_block(ctx, reduction);
    block.name = name;
    IrRewriter to_axes = {.ctx = ctx};
    for (int i = 0; i < reduction->loops.count; i++) {
        const IrFor *loop = ir_loop_at(reduction->loops, i);
        if (!ir_has_loop(reduction->reducing, i))
            continue;
        const IrAxis *axis =
            axis_for_loop(ctx, loop, loop == factoring->loop ? IR_AXIS_SPATIAL : IR_AXIS_REDUCE);
        block.axes = ir_list_append(ctx, block.axes, &axis->node);
        ir_replace(&to_axes, &loop->var->node, &axis->var->node);
    }
    IR_EACH (IrAxis, axis, reduction->block->axes)
        if (axis->axis_kind == IR_AXIS_REDUCE)
            ir_replace(&to_axes, &axis->var->node, ir_rewrite(&to_axes, axis->value));
    const IrNode *identity =
        ir_reduction_identity(ctx, factoring->update, factoring->partials->dtype);
    const IrNode *term = factoring->update.term;
    IR_EACH (IrNode, condition, schedule_conjuncts(ctx, reduction->block->predicate))
        if (ir_uses_any(ctx, condition, &reduction->reducing_vars))
            term = ir_if_then_else(ctx, condition, term, identity);
    IrList indices =
        partial_indices(ctx, factoring, ir_rewrite(&to_axes, &factoring->loop->var->node));
    const IrNode *value =
        ir_combine(ctx, factoring->update, ir_load(ctx, factoring->partials, indices),
                   ir_rewrite(&to_axes, term));
    block.init = ir_store(ctx, factoring->partials, indices, identity);
    block.body = ir_store(ctx, factoring->partials, indices, value);
    return schedule_wrap(ctx, reduction->loops, ir_commit(ctx, &block.node));
}

static const IrNode *combining_nest(IrContext *ctx, Factoring *factoring) {
    Reduction *reduction = &factoring->reduction;
    const IrStore *store = factoring->store;
    const IrAxis *axis = axis_for_loop(ctx, factoring->loop, IR_AXIS_REDUCE);
    IrBlock block = spatial_block(ctx, reduction);
    block.axes = ir_list_append(ctx, block.axes, &axis->node);
    block.init = ir_rewrite(&reduction->to_start, reduction->block->init);
    const IrNode *term =
        ir_load(ctx, factoring->partials, partial_indices(ctx, factoring, &axis->var->node));
    block.body = ir_store(
        ctx, store->buffer, store->indices,
        ir_combine(ctx, factoring->update, ir_load(ctx, store->buffer, store->indices), term));
    IrList loops = ir_list_append(ctx, reduction->spatial_loops, &factoring->loop->node);
    return ir_clone(ctx, schedule_wrap(ctx, loops, ir_commit(ctx, &block.node)));
}

static bool stores_only_to(const IrNode *statement, const IrBuffer *buffer) {
    return statement->kind == IR_STORE && ir_as_store(statement)->buffer == buffer;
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
        !(out->store = schedule_need_store(schedule, nest->block)) ||
        !analyse(schedule, ir_list_append(ctx, nest->loops, inner), &out->reduction) ||
        !schedule_sweep_nest(schedule, out->reduction.arith, nest, &sweep))
        return false;
    if (!map_has(&out->reduction.reducing_vars, var) ||
        !ir_match_reduction(ctx, out->store, &out->update) ||
        !ir_axis_kinds_hold(ctx, nest->block) ||
        (nest->block->init && !stores_only_to(nest->block->init, out->store->buffer)))
        return schedule_refuse(
            schedule, "loop '%s' does not run a sum, product, minimum or maximum", var->name);
    if (schedule->strict_float && dtype_is_float(out->store->buffer->dtype))
        return schedule_refuse(schedule, "it would reorder a float reduction");
    int rank = out->store->indices.count;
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
    const IrBuffer *result = factoring.store->buffer;
    const IrNode *count = factoring.loop->extent;
    count = arith_simplify(factoring.reduction.arith, ir_binary_int(ctx, IR_MAX, count, 0));
    factoring.partials =
        ir_buffer(ctx, arena_format(ctx->arena, "%s_rf", result->name), result->dtype,
                  ir_list_insert(ctx, result->shape, factoring.dimension, count), NULL);
    const char *name = derived_name(schedule, nest.block->name, "rf");
    IrList nests =
        IR_LIST(ctx, partial_nest(schedule, &factoring, name), combining_nest(ctx, &factoring));
    schedule_splice(schedule, nest.top, ir_sequence(ctx, nests), factoring.partials);
    schedule_record(schedule, "rfactor", IR_LIST(ctx, &loop->node, ir_int64(ctx, factor_axis)),
                    IR_LIST(ctx, ir_string(ctx, name)));
    return name;
}
