/* Steps that move a block under a loop of a neighbouring nest.
 *     for i, j: T[i, j] = ...            for i:
 *     for i, j: B[i, j] = T[i, j]   =>       for ax1: T[i, ax1] = ...
 *                                            for j: B[i, j] = T[i, j]
 * A producer computes, in memory private to the iteration, at least what that iteration reads. A
 * consumer's instances are dealt out among the iterations that produce their inputs. */
#include "passes/schedule/primitives.h"

#include <inttypes.h>

#include "ir/analysis/dependence.h"
#include "ir/attribute.h"
#include "ir/intrinsics/gpu.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/schedule/bind.h"
#include "passes/schedule/nest.h"

typedef struct {
    Schedule *schedule;
    IrContext *ctx;
    ScheduleNest nest;
    IrSweep sweep;
    const IrFor *loop;
    SchedulePlacement placement;
    int target;    /* The position, among the nest's siblings, of the one that holds `loop`. */
    int depth;     /* How many loops lead from that sibling to the body of `loop`. */
    Arith *around; /* What holds around the siblings. */
    Arith *inside; /* What holds in the body of `loop`. */
} Move;

static bool begin_move(Move *move, Schedule *schedule, const char *block, const IrVar *var,
                       SchedulePlacement placement) {
    *move = (Move){.schedule = schedule, .ctx = schedule->ctx, .placement = placement};
    move->loop = schedule_need_loop(schedule, var);
    if (!move->loop || !schedule_find_nest(schedule, block, &move->nest))
        return false;
    IrList path = schedule_path(schedule, &move->loop->node);
    move->target = schedule_position_on_path(move->nest.siblings, path);
    if (move->target < 0 || move->target == move->nest.position)
        return schedule_refuse(schedule, "loop '%s' is not in a nest beside '%s'", var->name,
                               block);
    int start = ir_list_find(path, move->nest.siblings.items[move->target]);
    IR_EACH (IrNode, node, ir_list_slice(path, start, path.count)) {
        move->depth += node->kind == IR_FOR;
        if (node->kind != IR_FOR && node->kind != IR_SEQUENCE && node->kind != IR_ALLOCATE)
            return schedule_refuse(schedule, "loop '%s' is within a block, a let or a branch",
                                   var->name);
    }
    move->around = schedule_facts(schedule, move->nest.top);
    move->inside = schedule_facts(schedule, &move->loop->node);
    arith_enter(move->inside, &move->loop->node);
    return schedule_sweep_nest(schedule, move->around, &move->nest, &move->sweep);
}

/* The block under new loops over `ranges`, cut down to the box that it ran before. */
static const IrNode *place_block(Move *move, IrList ranges, IrList conditions) {
    IrContext *ctx = move->ctx;
    IrBlock block = *move->nest.block;
    block.predicate = schedule_conjunction(ctx, ir_list_concat(ctx, move->sweep.fixed, conditions));
    IrVector loops = {0}, axes = {0};
    for (int i = 0; i < ranges.count; i++) {
        IrAxis axis = *ir_as_axis(block.axes.items[i]);
        const IrRange *range = ir_as_range(ranges.items[i]);
        const IrRange *limit = ir_as_range(move->sweep.box.items[i]);
        DType dtype = ir_dtype(&axis.var->node);
        axis.value = ir_cast(ctx, dtype, schedule_narrow(ctx, dtype, range->min));
        if (move->placement.keeps_unit_loops || !ir_is_int(range->extent, 1)) {
            const IrVar *var = ir_scalar_var(ctx, arena_format(ctx->arena, "ax%d", i), dtype);
            const IrNode *loop =
                ir_loop(ctx, IR_LOOP_SERIAL, var, schedule_narrow(ctx, dtype, range->extent),
                        ir_nothing(ctx));
            arith_enter(move->inside, loop);
            ir_push(ctx, &loops, loop);
            axis.value = ir_add(ctx, axis.value, &var->node);
        }
        if (range != limit)
            block.predicate = schedule_clamp(ctx, move->inside, block.predicate, axis.value, limit);
        ir_push(ctx, &axes, ir_commit(ctx, &axis.node));
    }
    block.axes = ir_finish(axes);
    return schedule_wrap(ctx, ir_finish(loops), ir_commit(ctx, &block.node));
}

static const IrNode *loop_with_body(Move *move, IrKernelBody body) {
    IrContext *ctx = move->ctx;
    return schedule_wrap(ctx, IR_LIST(ctx, &move->loop->node), ir_close_body(ctx, body));
}

/* Puts the block among the loop's statements, after those that write what it reads, and at
 * `latest` or before. */
static bool insert_block(Move *move, IrKernelBody *body, const IrNode *placed, int latest) {
    int64_t earliest = latest, index = move->placement.index;
    for (; earliest > 0; earliest--) {
        IrFootprint before = ir_footprint(move->ctx, body->statements.items[earliest - 1]);
        if (ir_common_memory(&before.writes, &move->nest.footprint.reads))
            break;
    }
    index = index == SCHEDULE_LATEST ? latest : index == SCHEDULE_EARLIEST ? earliest : index;
    if (index < earliest || index > latest)
        return schedule_refuse(move->schedule, "index must be -1, -2 or in [%" PRId64 ", %d]",
                               earliest, latest);
    body->statements = ir_list_insert(move->ctx, body->statements, (int)index, placed);
    return true;
}

static bool finish_move(Move *move, const IrNode *loop, IrList moved_buffers) {
    IrContext *ctx = move->ctx;
    schedule_edit(move->schedule, IR_LIST(ctx, move->nest.top, &move->loop->node),
                  IR_LIST(ctx, ir_nothing(ctx), loop), moved_buffers);
    return true;
}

/* The dimension of `buffer` that every store in `stores` indexes by `var`, or -1. */
static int stored_dimension(IrList stores, const IrBuffer *buffer, const IrVar *var) {
    int dimension = -1;
    IR_EACH (IrStore, store, stores) {
        if (store->buffer != buffer)
            continue;
        int position = ir_list_find(store->indices, &var->node);
        if (position < 0 || (dimension >= 0 && position != dimension))
            return -1;
        dimension = position;
    }
    return dimension;
}

static const IrNode *widen(Move *move, IrOperator op, const IrNode *bound, const IrNode *other) {
    return !bound || bound == other
               ? other
               : arith_simplify(move->inside, ir_binary(move->ctx, op, bound, other));
}

/* A range that holds `needed` as far as it lies in `limit`, with a constant extent if it can. */
static const IrRange *fit_range(Move *move, ArithInterval needed, const IrRange *limit) {
    IrContext *ctx = move->ctx;
    const IrNode *min = ir_cast(ctx, DTYPE_INT64, needed.min);
    if (needed.min == needed.max)
        return ir_range(ctx, min, ir_int64(ctx, 1));
    const IrNode *end = ir_add(ctx, needed.max, ir_int64(ctx, 1));
    const IrNode *limit_end = ir_add(ctx, limit->min, limit->extent);
    if (arith_prove(move->inside, ir_le(ctx, min, limit->min)))
        min = limit->min;
    if (arith_prove(move->inside, ir_le(ctx, limit_end, end)))
        end = limit_end;
    const IrNode *extent = arith_simplify(move->inside, ir_sub(ctx, end, min));
    int64_t most = arith_bounds(move->inside, extent).max;
    if (most < ir_int_or(limit->extent, INT16_MAX))
        return ir_range(ctx, min, ir_int64(ctx, most));
    return limit->extent->kind == IR_INT ? limit : ir_range(ctx, min, extent);
}

/* The values of an axis that `reads` need. */
static const IrRange *needed_range(Move *move, IrList stores, const IrAccesses *reads, int index) {
    const IrAxis *axis = ir_as_axis(move->nest.block->axes.items[index]);
    const IrRange *limit = ir_as_range(move->sweep.box.items[index]);
    if (axis->axis_kind != IR_AXIS_SPATIAL || ir_is_int(limit->extent, 1))
        return limit;
    ArithInterval needed = {NULL, NULL};
    VECTOR_EACH (const IrAccess, read, *reads) {
        if (!map_has(&move->nest.footprint.writes, read->buffer->data))
            continue;
        int dimension = stored_dimension(stores, read->buffer, axis->var);
        if (dimension < 0)
            return limit;
        /* Shared memory serves all the threads of a GPU block at once. */
        IrAccess all = *read;
        if (ir_is_shared(read->buffer))
            all.loops = ir_list_concat(
                move->ctx, schedule_thread_loops(move->schedule, &move->loop->node), read->loops);
        ArithInterval interval =
            ir_index_interval(move->ctx, move->inside, &all, read->indices.items[dimension], 0);
        if (!interval.min || !interval.max)
            return limit;
        needed.min = widen(move, IR_MIN, needed.min, interval.min);
        needed.max = widen(move, IR_MAX, needed.max, interval.max);
    }
    return needed.min ? fit_range(move, needed, limit) : limit;
}

static bool check_producer(Move *move, IrList outputs) {
    IrContext *ctx = move->ctx;
    const ScheduleNest *nest = &move->nest;
    if (move->target < nest->position)
        return schedule_refuse(move->schedule, "loop '%s' comes before '%s'", move->loop->var->name,
                               nest->block->name);
    IrFootprint outside = ir_footprint_except(ctx, move->schedule->function->body,
                                              IR_LIST(ctx, nest->top, move->loop->body));
    IrFootprint passed = ir_footprint_of_list(
        ctx, ir_list_slice(nest->siblings, nest->position + 1, move->target + 1));
    IR_EACH (IrBuffer, buffer, outputs) {
        if (!schedule_check_temporary(move->schedule, nest, buffer, &outside))
            return false;
        if (ir_touches(&outside, buffer->data))
            return schedule_refuse(move->schedule, "'%s' is also read outside loop '%s'",
                                   buffer->name, move->loop->var->name);
        map_put(ctx->arena, &passed.reads, buffer->data, NULL);
    }
    return schedule_check_passing(move->schedule, nest, &passed);
}

static bool uses_any_of(IrContext *ctx, const IrNode *statement, IrList buffers) {
    IR_EACH (IrNode, buffer, buffers)
        if (ir_contains(ctx, statement, buffer))
            return true;
    return false;
}

bool schedule_compute_at(Schedule *schedule, const char *block, const IrVar *loop,
                         SchedulePlacement placement) {
    IrContext *ctx = schedule->ctx;
    Move move;
    if (!begin_move(&move, schedule, block, loop, placement))
        return false;
    IrList outputs = schedule_nest_outputs(ctx, &move.nest);
    IrAccesses reads;
    if (!check_producer(&move, outputs) ||
        !schedule_need_accesses(schedule, move.loop->body, &reads))
        return false;
    IrKernelBody body = ir_open_body(ctx, move.loop->body);
    int first = 0;
    while (first < body.statements.count &&
           !uses_any_of(ctx, body.statements.items[first], outputs))
        first++;
    if (first == body.statements.count)
        return schedule_refuse(schedule, "nothing in loop '%s' reads from '%s'", loop->name, block);
    IrList stores = ir_collect(ctx, move.nest.top, IR_STORE);
    IrVector ranges = {0};
    for (int i = 0; i < move.sweep.box.count; i++)
        ir_push(ctx, &ranges, &needed_range(&move, stores, &reads, i)->node);
    const IrNode *placed = place_block(&move, ir_finish(ranges), IR_EMPTY);
    if (!insert_block(&move, &body, placed, first))
        return false;
    body.buffers = ir_list_concat(ctx, outputs, body.buffers);
    return finish_move(&move, loop_with_body(&move, body), outputs);
}

/* The spatial axis that dimension `dimension` of `load` is the first to be indexed by, or -1. */
static int loaded_axis(Move *move, const IrLoad *load, int dimension) {
    IrList axes = move->nest.block->axes;
    const IrNode *index = load->indices.items[dimension];
    int axis = ir_list_find(ir_axis_vars(move->ctx, axes), index);
    bool is_usable = axis >= 0 && ir_as_axis(axes.items[axis])->axis_kind == IR_AXIS_SPATIAL &&
                     ir_list_find(load->indices, index) == dimension;
    return is_usable ? axis : -1;
}

/* The consumer, placed so that `load` follows the tiles of `write`; NULL unless those tiles deal
 * out each of its instances exactly once. */
static const IrNode *follow_tiles(Move *move, const IrAccess *write, const IrLoad *load) {
    IrContext *ctx = move->ctx;
    IrSweep whole, tile;
    IrList inner = ir_list_slice(write->loops, move->depth, write->loops.count);
    if (!ir_sweep(ctx, move->around, write->loops, write->indices, write->conditions, &whole) ||
        ir_first_loops(move->depth) & ~whole.used ||
        !schedule_sweep(ctx, move->inside, inner, whole.values, whole.absorbed, &tile) ||
        tile.other.count)
        return NULL;
    IrList outer = ir_loop_vars(ctx, ir_list_slice(write->loops, 0, move->depth));
    IrList ranges = move->sweep.box;
    for (int i = 0; i < load->indices.count; i++) {
        int axis = loaded_axis(move, load, i);
        if (!uses_any_of(ctx, whole.values.items[i], outer))
            continue;
        if (axis < 0 || !schedule_covers(ctx, move->around, ir_as_range(whole.box.items[i]),
                                         ir_as_range(ranges.items[axis])))
            return NULL;
        ranges = ir_list_with(ctx, ranges, axis, tile.box.items[i]);
    }
    return place_block(move, ranges, tile.fixed);
}

static const IrNode *place_consumer(Move *move) {
    IrAccesses accesses;
    if (!schedule_need_accesses(move->schedule, move->nest.siblings.items[move->target], &accesses))
        return NULL;
    IrList loads = ir_collect(move->ctx, move->nest.top, IR_LOAD);
    VECTOR_EACH (const IrAccess, write, accesses) {
        if (!write->is_write || write->loops.count < move->depth ||
            ir_loop_at(write->loops, move->depth - 1)->var != move->loop->var)
            continue;
        IR_EACH (IrLoad, load, loads) {
            const IrNode *placed =
                load->buffer == write->buffer ? follow_tiles(move, write, load) : NULL;
            if (placed)
                return placed;
        }
    }
    schedule_refuse(move->schedule,
                    "no iteration of loop '%s' finishes a tile that '%s' reads by "
                    "its spatial axes",
                    move->loop->var->name, move->nest.block->name);
    return NULL;
}

/* Checks that the consumer, now within `nest`, meets the rest only earlier in the same iteration.
 */
static bool check_consumer(Move *move, const IrNode *nest) {
    IrContext *ctx = move->ctx;
    const char *name = move->nest.block->name;
    IrAccesses accesses = ir_accesses(ctx, nest);
    IrPairs pairs = ir_conflicting_pairs(ctx, move->around, &accesses);
    VECTOR_EACH (IrPair, pair, pairs) {
        bool is_first = pair->a->block && pair->a->block->name == name;
        if (is_first == (pair->b->block && pair->b->block->name == name))
            continue;
        bool is_unsafe = is_first;
        for (int i = 0; i < pair->depth && !is_unsafe; i++)
            is_unsafe = ir_may_differ(ctx, move->around, *pair, ir_first_loops(i), i);
        if (is_unsafe)
            return schedule_refuse(move->schedule,
                                   "moving '%s' may reverse a dependence between %s", name,
                                   ir_show_pair(ctx, *pair));
    }
    return true;
}

bool schedule_reverse_compute_at(Schedule *schedule, const char *block, const IrVar *loop,
                                 SchedulePlacement placement) {
    IrContext *ctx = schedule->ctx;
    Move move;
    if (!begin_move(&move, schedule, block, loop, placement))
        return false;
    if (move.target > move.nest.position)
        return schedule_refuse(schedule, "loop '%s' comes after '%s'", loop->name, block);
    if (ir_contains_kind(ctx, move.nest.block->body, IR_BLOCK) ||
        ir_contains_kind(ctx, move.nest.block->init, IR_BLOCK))
        return schedule_refuse(schedule, "'%s' holds other blocks", block);
    IrFootprint passed = ir_footprint_of_list(
        ctx, ir_list_slice(move.nest.siblings, move.target + 1, move.nest.position));
    const IrNode *placed =
        schedule_check_passing(schedule, &move.nest, &passed) ? place_consumer(&move) : NULL;
    if (!placed)
        return false;
    IrKernelBody body = ir_open_body(ctx, move.loop->body);
    if (!insert_block(&move, &body, placed, body.statements.count))
        return false;
    const IrNode *grown = loop_with_body(&move, body);
    const IrNode *target = move.nest.siblings.items[move.target];
    return check_consumer(&move, ir_substitute(ctx, target, &move.loop->node, grown)) &&
           finish_move(&move, grown, IR_EMPTY);
}
