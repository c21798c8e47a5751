/* Keeps the rows that consecutive tiles of a producer share, in a ring:
 *     for o: [T] for r in range(6): T[o * 4 + r] = ...
 * =>  [T of 6 rows] for o: for r in range(6): if o < 1 or 2 <= r: T[(o * 4 + r) % 6] = ...
 * It takes the state that compute_at leaves: each iteration has a temporary of its own, so it reads
 * nothing but the tile that it has just computed. */
#include "passes/schedule/primitives.h"

#include "ir/analysis/digit.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/schedule/operands.h"

typedef struct {
    Schedule *schedule;
    ScheduleNest nest;
    const IrBuffer *buffer, *ring;
    const IrStore *store;
    IrList box; /* Of the block's axes in one tile, before any predicate cuts it. */
    Arith *arith;
    /* Once a way to roll is found: */
    const IrFor *loop;
    int axis, dimension;
    int64_t rows, step;
} Rolling;

/* Whether the block's instances outside the rolled axis are the same in every iteration of the
 * loop, and those along it are cut only by bounds on that axis. */
static bool moves_along_one_axis(const Rolling *rolling, const Map *inner_loops) {
    IrContext *ctx = rolling->schedule->ctx;
    const IrBlock *block = rolling->nest.block;
    const IrNode *var = &rolling->loop->var->node;
    const IrAxis *rolled = ir_as_axis(block->axes.items[rolling->axis]);
    bool holds = !ir_uses_any(ctx, rolling->box.items[rolling->axis], inner_loops);
    IR_EACH (IrAxis, axis, block->axes)
        holds &= axis == rolled || !ir_contains(ctx, axis->value, var);
    IR_EACH (IrNode, condition, schedule_conjuncts(ctx, block->predicate)) {
        const IrNode *rest = ir_substitute(ctx, condition, rolled->value, &rolled->var->node);
        IR_EACH (IrVar, used, ir_collect(ctx, rolled->value, IR_VAR))
            holds &= !ir_contains(ctx, rest, &used->node);
    }
    return holds && !ir_contains(ctx, block->body, var) && !ir_contains(ctx, block->init, var);
}

/* Whether the tiles of `axis` overlap, and move forward evenly, as the loop at `depth` runs. */
static bool rolls(Rolling *rolling, int depth, int axis) {
    IrContext *ctx = rolling->schedule->ctx;
    IrList path = rolling->nest.path;
    const IrRange *range = ir_as_range(rolling->box.items[axis]);
    const IrAxis *rolled = ir_as_axis(rolling->nest.block->axes.items[axis]);
    const IrNode *stride, *rest;
    rolling->loop = ir_as_for(path.items[depth]);
    rolling->axis = axis;
    rolling->dimension = ir_list_find(rolling->store->indices, &rolled->var->node);
    if (!rolling->loop || rolling->dimension < 0 ||
        !arith_split_linear(rolling->arith, range->min, rolling->loop->var, &stride, &rest))
        return false;
    rolling->rows = ir_int_or(range->extent, 0);
    rolling->step = ir_int_or(stride, 0);
    bool is_plain = rolling->step > 0 && rolling->step < rolling->rows;
    Map inner_loops = {0};
    for (int i = depth; path.items[i] != rolling->nest.top; i++) {
        const IrFor *loop = ir_as_for(path.items[i]);
        is_plain &= loop ? loop->loop_kind == IR_LOOP_SERIAL && !loop->attributes.count &&
                               ir_is_int(loop->min, 0) && ir_as_int(loop->extent)
                         : ir_as_sequence(path.items[i]) || ir_as_allocate(path.items[i]);
        if (loop && i > depth)
            map_add(ctx->arena, &inner_loops, loop->var);
    }
    IrFootprint others =
        ir_footprint_except(ctx, &rolling->loop->node, IR_LIST(ctx, rolling->nest.top));
    const IrVar *changed = ir_common_memory(&rolling->nest.footprint.reads, &others.writes);
    return is_plain && !changed && !others.has_effect &&
           moves_along_one_axis(rolling, &inner_loops);
}

static bool find_tile(Rolling *rolling) {
    Schedule *schedule = rolling->schedule;
    IrContext *ctx = schedule->ctx;
    const ScheduleNest *nest = &rolling->nest;
    IrFootprint outside =
        ir_footprint_except(ctx, schedule->function->body, IR_LIST(ctx, nest->top));
    IrFootprint earlier =
        ir_footprint_of_list(ctx, ir_list_slice(nest->siblings, 0, nest->position));
    IrVector values = {0};
    IR_EACH (IrAxis, axis, nest->block->axes)
        ir_push(ctx, &values, axis->value);
    IrSweep sweep;
    if (!schedule_check_temporary(schedule, nest, rolling->buffer, &outside) ||
        !schedule_sweep_nest(schedule, rolling->arith, nest, &sweep))
        return false;
    bool is_plain = !ir_touches(&earlier, rolling->buffer->data) &&
                    schedule_overwrites_first(ctx, nest->block, rolling->store) &&
                    ir_sweep(ctx, rolling->arith, nest->loops, ir_finish(values), IR_EMPTY, &sweep);
    IR_EACH (IrLoad, load, ir_collect(ctx, schedule->function->body, IR_LOAD))
        is_plain &= load->buffer != rolling->buffer || ir_dtype(&load->node).lanes == 1;
    rolling->box = sweep.box;
    return is_plain || schedule_refuse(schedule, "'%s' does not define a tile of '%s' anew",
                                       nest->block->name, rolling->buffer->name);
}

static const IrNode *wrap_access(IrRewriter *rewriter, const IrNode *node) {
    const Rolling *rolling = rewriter->state;
    IrContext *ctx = rewriter->ctx;
    node = ir_rewrite_children(rewriter, node);
    IrPlace place = ir_place_of(node);
    if (place.buffer != rolling->buffer)
        return node;
    const IrNode *row =
        ir_binary_int(ctx, IR_FLOOR_MOD, place.indices.items[rolling->dimension], rolling->rows);
    return ir_with_place(
        ctx, node,
        (IrPlace){rolling->ring, ir_list_with(ctx, place.indices, rolling->dimension, row)});
}

static void roll(Rolling *rolling) {
    Schedule *schedule = rolling->schedule;
    IrContext *ctx = schedule->ctx;
    const IrBuffer *buffer = rolling->buffer;
    const IrNode *rows =
        ir_int(ctx, ir_dtype(buffer->shape.items[rolling->dimension]), rolling->rows);
    rolling->ring =
        ir_buffer(ctx, buffer->name, buffer->dtype,
                  ir_list_with(ctx, buffer->shape, rolling->dimension, rows), buffer->scope);
    IrBlock block = *rolling->nest.block;
    const IrNode *row = arith_simplify(
        rolling->arith, ir_sub(ctx, ir_as_axis(block.axes.items[rolling->axis])->value,
                               ir_as_range(rolling->box.items[rolling->axis])->min));
    const IrVar *var = rolling->loop->var;
    const IrNode *is_new = ir_binary_int(ctx, IR_GE, row, rolling->rows - rolling->step);
    block.predicate =
        ir_and(ctx, block.predicate, ir_or(ctx, ir_binary_int(ctx, IR_LT, &var->node, 1), is_new));
    schedule_edit(schedule, IR_LIST(ctx, &rolling->nest.block->node),
                  IR_LIST(ctx, ir_commit(ctx, &block.node)), IR_LIST(ctx, &buffer->node));
    const IrNode *loop = &schedule_loop(schedule, var)->node;
    IrRewriter rewriter = {
        .ctx = ctx, .state = rolling, .on = {[IR_LOAD] = wrap_access, [IR_STORE] = wrap_access}};
    schedule_replace(schedule, loop, ir_allocate(ctx, rolling->ring, ir_rewrite(&rewriter, loop)));
}

bool schedule_rolling_buffer(Schedule *schedule, const char *block, int64_t index) {
    Rolling rolling = {.schedule = schedule,
                       .buffer = schedule_need_operand(schedule, block, true, index)};
    if (!rolling.buffer || !schedule_find_nest(schedule, block, &rolling.nest) ||
        !(rolling.store = schedule_need_store(schedule, rolling.nest.block)))
        return false;
    rolling.arith = schedule_facts(schedule, rolling.nest.top);
    if (!find_tile(&rolling))
        return false;
    for (int depth = 0; rolling.nest.path.items[depth] != rolling.nest.top; depth++)
        for (int axis = 0; axis < rolling.box.count; axis++)
            if (rolls(&rolling, depth, axis)) {
                roll(&rolling);
                return true;
            }
    return schedule_refuse(
        schedule, "no serial loop around '%s' moves its tiles so that they overlap", block);
}
