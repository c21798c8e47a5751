/* Finds and edits the loop nests that steps work on. */
#include "passes/schedule/nest.h"

#include <stdlib.h>

#include "ir/analysis/axes.h"
#include "ir/analysis/dependence.h"
#include "ir/analysis/digit.h"
#include "ir/attribute.h"
#include "ir/traversal/walk.h"
#include "support/text.h"
#include "support/words.h"

const IrFor *schedule_need_loop(Schedule *schedule, const IrVar *loop) {
    const IrFor *found = schedule_loop(schedule, loop);
    if (!found)
        schedule_refuse(schedule, "there is no loop '%s' any more; use the loops that replaced it",
                        loop ? loop->name : "");
    return found;
}

const IrBlock *schedule_need_block(Schedule *schedule, const char *name) {
    const IrBlock *found = schedule_block(schedule, name);
    if (found)
        return found;
    const char *closest = NULL;
    IR_EACH (IrBlock, block, schedule_blocks(schedule))
        closest = text_closer(name, closest, block->name);
    schedule_refuse(schedule, "there is no block '%s'%s", name,
                    words_suggestion(schedule->ctx->arena, closest));
    return NULL;
}

bool schedule_need_scope(Schedule *schedule, const char *scope) {
    static const char scopes[] =
        "global shared shared.dyn local wmma.matrix_a wmma.matrix_b wmma.accumulator";
    return words_contain(scopes, scope) ||
           schedule_refuse(schedule, "'%s' is not one of %s", scope, scopes);
}

/* The analyses see from a statement down, so they would miss an alias made above it. */
static bool check_no_alias_above(Schedule *schedule, IrList path) {
    IR_EACH (IrNode, node, ir_list_slice(path, 0, path.count - 1))
        if (ir_is_opaque(node) || (node->kind == IR_BLOCK && ir_as_block(node)->matches.count))
            return schedule_refuse(schedule, "an enclosing statement gives memory a second name");
    return true;
}

static bool refuse_effects(Schedule *schedule) {
    return schedule_refuse(schedule, "a call, an assertion, a jump or an address is in the way");
}

bool schedule_need_accesses(Schedule *schedule, const IrNode *statement, IrAccesses *out) {
    *out = ir_accesses(schedule->ctx, statement);
    if (out->is_incomplete)
        return refuse_effects(schedule);
    return check_no_alias_above(schedule, schedule_path(schedule, statement));
}

bool schedule_sweep(IrContext *ctx, Arith *arith, IrList loops, IrList values, IrList conditions,
                    IrSweep *out) {
    if (ir_sweep(ctx, arith, loops, values, conditions, out))
        return true;
    int mark = arith_mark(arith);
    IR_EACH (IrNode, loop, loops)
        arith_enter(arith, loop);
    IrVector simplified = {0};
    IR_EACH (IrNode, value, values)
        ir_push(ctx, &simplified, ir_is_known_index(value) ? arith_simplify(arith, value) : value);
    arith_restore(arith, mark);
    return ir_sweep(ctx, arith, loops, ir_finish(simplified), conditions, out);
}

bool schedule_find_nest(Schedule *schedule, const char *block, ScheduleNest *out) {
    const IrBlock *found = schedule_need_block(schedule, block);
    if (!found)
        return false;
    IrList path = schedule_path(schedule, &found->node);
    int top = path.count - 1;
    while (top > 0 && path.items[top - 1]->kind == IR_FOR)
        top--;
    const IrSequence *parent = top > 0 ? ir_as_sequence(path.items[top - 1]) : NULL;
    *out =
        (ScheduleNest){.block = found,
                       .top = path.items[top],
                       .loops = ir_list_slice(path, top, path.count - 1),
                       .path = path,
                       .siblings = parent ? parent->statements : ir_list_slice(path, top, top + 1),
                       .footprint = ir_footprint(schedule->ctx, path.items[top])};
    out->position = ir_list_find(out->siblings, out->top);
    if (out->footprint.has_effect || out->footprint.aliased.count)
        return refuse_effects(schedule);
    return check_no_alias_above(schedule, path);
}

/* Whether the loops reach the block only through its axes and its predicate. */
static bool hides_loops(IrContext *ctx, const ScheduleNest *nest) {
    Map vars = {0};
    IR_EACH (IrFor, loop, nest->loops)
        map_add(ctx->arena, &vars, loop->var);
    IR_EACH (IrAxis, axis, nest->block->axes)
        if (ir_uses_any(ctx, axis->min, &vars) || ir_uses_any(ctx, axis->extent, &vars))
            return false;
    IrBlock inside = *nest->block;
    inside.axes = IR_EMPTY;
    inside.predicate = NULL;
    return !ir_uses_any(ctx, ir_commit(ctx, &inside.node), &vars);
}

/* Whether each axis that is not spatial is a loop of its own, in the order of declaration. */
static bool keeps_declared_order(IrContext *ctx, const ScheduleNest *nest, const IrSweep *sweep) {
    IrList vars = ir_loop_vars(ctx, nest->loops);
    int previous = -1;
    for (int i = 0; i < sweep->values.count; i++) {
        if (ir_as_axis(nest->block->axes.items[i])->axis_kind == IR_AXIS_SPATIAL ||
            ir_is_int(ir_as_range(sweep->box.items[i])->extent, 1))
            continue;
        int position = ir_list_find(vars, ir_without_index_casts(sweep->values.items[i]));
        if (position <= previous)
            return false;
        previous = position;
    }
    return true;
}

bool schedule_sweep_nest(Schedule *schedule, Arith *arith, const ScheduleNest *nest, IrSweep *out) {
    IrContext *ctx = schedule->ctx;
    const IrBlock *block = nest->block;
    IrVector values = {0};
    IR_EACH (IrAxis, axis, block->axes)
        ir_push(ctx, &values, axis->value);
    if ((block->predicate && !ir_is_pure(block->predicate)) || !hides_loops(ctx, nest) ||
        !ir_sweep(ctx, arith, nest->loops, ir_finish(values),
                  schedule_conjuncts(ctx, block->predicate), out) ||
        out->other.count || out->used != ir_first_loops(nest->loops.count))
        return schedule_refuse(schedule, "the loops of '%s' do not run a box of its axes once",
                               block->name);
    if (!ir_spatial_axes_hold(ctx, arith, block, out->box))
        return schedule_refuse(schedule, "a spatial axis of '%s' may carry a dependence",
                               block->name);
    if (!keeps_declared_order(ctx, nest, out) &&
        (schedule->strict_float || !ir_axis_kinds_hold(ctx, block)))
        return schedule_refuse(schedule, "the order of the reduction in '%s' could change",
                               block->name);
    return true;
}

static bool allocates(const IrNode *statement, const IrBuffer *buffer) {
    const IrAllocate *allocate = ir_as_allocate(statement);
    const IrBlock *block = ir_as_block(statement);
    return allocate ? allocate->buffer == buffer
                    : block && ir_list_find(block->allocations, &buffer->node) >= 0;
}

/* Whether each run of the nest and its siblings could have a `buffer` of its own. `loops` lie
 * between them and its allocation, outermost first. */
static bool is_private_to_siblings(Schedule *schedule, const ScheduleNest *nest, IrList loops,
                                   const IrBuffer *buffer) {
    IrContext *ctx = schedule->ctx;
    IrFootprint others = ir_footprint_except(ctx, schedule->function->body, nest->siblings);
    IrAccesses accesses = ir_accesses(ctx, loops.items[0]), own = {0};
    VECTOR_EACH (const IrAccess, access, accesses)
        if (access->buffer->data == buffer->data)
            VECTOR_PUSH(ctx->arena, &own, *access);
    Arith *arith = schedule_facts(schedule, loops.items[0]);
    IrPairs pairs = ir_conflicting_pairs(ctx, arith, &own);
    VECTOR_EACH (IrPair, pair, pairs)
        for (int i = 0; i < loops.count && i < pair->depth; i++)
            if ((pair->a->is_read || pair->b->is_read) &&
                ir_may_differ(ctx, arith, *pair, ir_first_loops(i), i))
                return false;
    return !accesses.is_incomplete && !ir_touches(&others, buffer->data);
}

bool schedule_check_temporary(Schedule *schedule, const ScheduleNest *nest, const IrBuffer *buffer,
                              const IrFootprint *outside) {
    if (map_has(&outside->writes, buffer->data))
        return schedule_refuse(schedule, "'%s' is not the only writer of '%s'", nest->block->name,
                               buffer->name);
    IrList loops = IR_EMPTY;
    for (int i = ir_list_find(nest->path, nest->top) - 1; i >= 0; i--) {
        const IrNode *node = nest->path.items[i];
        if (allocates(node, buffer) &&
            (!loops.count || is_private_to_siblings(schedule, nest, loops, buffer)))
            return true;
        if (node->kind == IR_WHILE)
            break;
        if (node->kind == IR_FOR)
            loops = ir_list_insert(schedule->ctx, loops, 0, node);
    }
    return schedule_refuse(schedule, "'%s' outlives the statements around '%s'", buffer->name,
                           nest->block->name);
}

bool schedule_check_commuting(Schedule *schedule, const char *name, const IrFootprint *own,
                              const IrFootprint *passed) {
    if (passed->has_effect)
        return refuse_effects(schedule);
    const IrVar *shared = ir_common_memory(&own->reads, &passed->writes);
    if (!shared)
        shared = ir_common_memory(&own->writes, &passed->writes);
    if (!shared)
        shared = ir_common_memory(&own->writes, &passed->reads);
    return !shared ||
           schedule_refuse(schedule, "'%s' would pass another use of '%s'", name, shared->name);
}

bool schedule_check_passing(Schedule *schedule, const ScheduleNest *nest,
                            const IrFootprint *passed) {
    return schedule_check_commuting(schedule, nest->block->name, &nest->footprint, passed);
}

IrList schedule_nest_outputs(IrContext *ctx, const ScheduleNest *nest) {
    IrVector outputs = {0};
    IR_EACH (IrNode, node, ir_free_variables(ctx, nest->top))
        if (node->kind == IR_BUFFER && map_has(&nest->footprint.writes, ir_as_buffer(node)->data))
            ir_push(ctx, &outputs, node);
    return ir_finish(outputs);
}

const IrStore *schedule_need_store(Schedule *schedule, const IrBlock *block) {
    IrRewriter lets = {.ctx = schedule->ctx};
    const IrNode *body = block->body;
    for (const IrLet *let; (let = ir_as_let(body)); body = let->body)
        ir_replace(&lets, &let->var->node, ir_rewrite(&lets, let->value));
    const IrStore *store = ir_as_store(body == block->body ? body : ir_rewrite(&lets, body));
    if (store && !store->mask && dtype_equal(ir_dtype(store->value), store->buffer->dtype) &&
        !block->allocations.count)
        return store;
    schedule_refuse(schedule, "the body of '%s' is not a single store", block->name);
    return NULL;
}

int schedule_position_on_path(IrList statements, IrList path) {
    for (int i = 0; i < statements.count; i++)
        if (ir_list_find(path, statements.items[i]) >= 0)
            return i;
    return -1;
}

IrList schedule_conjuncts(IrContext *ctx, const IrNode *predicate) {
    IrVector parts = {0};
    if (predicate)
        ir_split_conjunction(ctx, predicate, &parts);
    return ir_finish(parts);
}

const IrNode *schedule_conjunction(IrContext *ctx, IrList conditions) {
    const IrNode *all = NULL;
    IR_EACH (IrNode, condition, conditions)
        all = ir_and(ctx, all, condition);
    return ir_is_int(all, 1) ? NULL : all;
}

const IrNode *schedule_narrow(IrContext *ctx, DType dtype, const IrNode *index) {
    index = ir_without_index_casts(index);
    const IrBinary *binary = ir_as_binary(index);
    if (dtype_equal(ir_dtype(index), dtype) || !ir_is_known_index(index))
        return index;
    if (index->kind == IR_INT && llabs(ir_as_int(index)->value) <= INT32_MAX)
        return ir_cast(ctx, dtype, index);
    if (!binary)
        return index;
    const IrNode *left = schedule_narrow(ctx, dtype, binary->left);
    const IrNode *right = schedule_narrow(ctx, dtype, binary->right);
    bool is_narrow = dtype_equal(ir_dtype(left), dtype) && dtype_equal(ir_dtype(right), dtype);
    return is_narrow ? ir_binary(ctx, binary->op, left, right) : index;
}

const IrNode *schedule_fit_index(IrContext *ctx, const IrNode *index, const IrNode *extent) {
    bool is_small = ir_int_or(extent, INT64_MAX) <= INT32_MAX;
    return !ir_is_known_index(index) ? index
           : is_small                ? schedule_narrow(ctx, ir_dtype(extent), index)
                                     : ir_without_index_casts(index);
}

const IrNode *schedule_narrow_literals(IrContext *ctx, const IrNode *value) {
    if (!ir_as_array(value))
        return ir_as_int(value) && dtype_equal(ir_dtype(value), DTYPE_INT64)
                   ? schedule_narrow(ctx, DTYPE_INT32, value)
                   : value;
    IrVector items = {0};
    IR_EACH (IrNode, item, ir_as_array(value)->items)
        ir_push(ctx, &items, schedule_narrow_literals(ctx, item));
    return ir_array(ctx, ir_finish(items));
}

const IrNode *schedule_tidy_access(IrRewriter *rewriter, const IrNode *access) {
    access = ir_rewrite_children(rewriter, access);
    IrPlace place = ir_place_of(access);
    IrVector indices = {0};
    IR_EACH (IrNode, index, place.indices)
        ir_push(rewriter->ctx, &indices,
                index->size > 1 && ir_is_pure(index)
                    ? schedule_fit_index(rewriter->ctx, arith_simplify(rewriter->state, index),
                                         place.buffer->shape.items[indices.count])
                    : index);
    place.indices = ir_finish(indices);
    return ir_with_place(rewriter->ctx, access, place);
}

const IrNode *schedule_clamp(IrContext *ctx, Arith *arith, const IrNode *condition,
                             const IrNode *value, const IrRange *range) {
    const IrNode *min = schedule_narrow(ctx, ir_dtype(value), range->min);
    const IrNode *end = schedule_narrow(ctx, ir_dtype(value),
                                        arith_simplify(arith, ir_add(ctx, min, range->extent)));
    IR_EACH (IrNode, limit, IR_LIST(ctx, ir_le(ctx, min, value), ir_lt(ctx, value, end)))
        if (!arith_prove(arith, limit))
            condition = ir_and(ctx, condition, limit);
    return condition;
}

bool schedule_covers(IrContext *ctx, Arith *arith, const IrRange *outer, const IrRange *inner) {
    return outer == inner || (arith_prove(arith, ir_le(ctx, outer->min, inner->min)) &&
                              arith_prove(arith, ir_le(ctx, ir_add(ctx, inner->min, inner->extent),
                                                       ir_add(ctx, outer->min, outer->extent))));
}

const IrNode *schedule_wrap(IrContext *ctx, IrList loops, const IrNode *body) {
    for (int i = loops.count - 1; i >= 0; i--) {
        IrFor loop = *ir_loop_at(loops, i);
        loop.body = body;
        body = ir_commit(ctx, &loop.node);
    }
    return body;
}

static bool is_dropped(IrRewriter *rewriter, const IrBuffer *buffer) {
    return ir_list_find(*(IrList *)rewriter->state, &buffer->node) >= 0;
}

static const IrNode *edit_allocate(IrRewriter *rewriter, const IrNode *node) {
    const IrAllocate *allocate = ir_as_allocate(node);
    return is_dropped(rewriter, allocate->buffer) ? ir_rewrite(rewriter, allocate->body)
                                                  : ir_rewrite_children(rewriter, node);
}

static const IrNode *edit_block(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    node = ir_rewrite_children(rewriter, node);
    IrBlock block = *ir_as_block(node);
    bool is_stale = false;
    IR_EACH (IrRegion, region, ir_list_concat(ctx, block.reads, block.writes))
        is_stale |= is_dropped(rewriter, region->buffer);
    IrVector kept = {0};
    IR_EACH (IrBuffer, buffer, block.allocations)
        if (!is_dropped(rewriter, buffer))
            ir_push(ctx, &kept, &buffer->node);
    if (!is_stale && kept.count == block.allocations.count)
        return node;
    block.allocations = ir_finish(kept);
    block.has_regions = false;
    block.reads = block.writes = IR_EMPTY;
    return ir_commit(ctx, &block.node);
}

void schedule_edit(Schedule *schedule, IrList from, IrList to, IrList buffers) {
    IrRewriter rewriter = {
        .ctx = schedule->ctx,
        .state = &buffers,
        .on = {[IR_STORE] = ir_keep, [IR_ALLOCATE] = edit_allocate, [IR_BLOCK] = edit_block}};
    for (int i = 0; i < from.count; i++)
        ir_replace(&rewriter, from.items[i], to.items[i]);
    schedule_set_body(schedule, ir_rewrite(&rewriter, schedule->function->body));
}

void schedule_splice_all(Schedule *schedule, const IrNode *statement, IrKernelBody replacement) {
    IrContext *ctx = schedule->ctx;
    IrList path = schedule_path(schedule, statement);
    const IrSequence *parent = path.count > 1 ? ir_as_sequence(path.items[path.count - 2]) : NULL;
    if (parent) {
        replacement.statements =
            ir_list_with(ctx, parent->statements, ir_list_find(parent->statements, statement),
                         ir_sequence(ctx, replacement.statements));
        statement = &parent->node;
    }
    schedule_replace(schedule, statement, ir_close_body(ctx, replacement));
}

void schedule_splice(Schedule *schedule, const IrNode *statement, const IrNode *replacement,
                     const IrBuffer *buffer) {
    IrContext *ctx = schedule->ctx;
    schedule_splice_all(schedule, statement,
                        (IrKernelBody){IR_LIST(ctx, &buffer->node), IR_LIST(ctx, replacement)});
}
