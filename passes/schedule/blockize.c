/* Makes one block of a loop and the block within it, whose instances are the tiles:
 *     for o, i: block B(v = o * 4 + i)    =>    for o: block B_o(v_o = o):
 *                                                   for i: block B(v_i = i), at v_o * 4 + v_i
 * An init moves to the outer block, with loops of its own. Several neighbouring blocks can also be
 * put into one, which has no axes. */
#include "passes/schedule/primitives.h"

#include "ir/analysis/axes.h"
#include "ir/analysis/digit.h"
#include "ir/attribute.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/schedule/lookup.h"
#include "passes/schedule/nest.h"
#include "support/text.h"

typedef struct {
    Schedule *schedule;
    const IrBlock *block;
    IrList loops;
    IrSpace space; /* The variables of `loops` vary. */
    IrSweep tile;
    IrBlock outer, inner;
    IrRewriter to_parts; /* From each axis to its outer and inner parts. */
} Blocking;

static bool find_tile(Blocking *blocking, const IrFor *loop) {
    Schedule *schedule = blocking->schedule;
    IrContext *ctx = schedule->ctx;
    const IrNode *node = &loop->node;
    for (; ir_as_for(node); node = ir_as_for(node)->body) {
        blocking->loops = ir_list_append(ctx, blocking->loops, node);
        map_add(ctx->arena, &blocking->space.varying, ir_as_for(node)->var);
    }
    const IrBlock *block = blocking->block = ir_as_block(node);
    if (!block || blocking->loops.count >= IR_LOOP_SET_LIMIT)
        return schedule_refuse(schedule, "loop '%s' does not hold just one block", loop->var->name);
    IrVector values = {0};
    IR_EACH (IrAxis, axis, block->axes)
        ir_push(ctx, &values, axis->value);
    bool is_box = (!block->predicate || ir_is_pure(block->predicate)) &&
                  ir_sweep(ctx, blocking->space.arith, blocking->loops, ir_finish(values), IR_EMPTY,
                           &blocking->tile) &&
                  blocking->tile.used == ir_first_loops(blocking->loops.count);
    IR_EACH (IrRange, range, is_box ? blocking->tile.box : IR_EMPTY)
        is_box &= ir_int_or(range->extent, 0) > 0;
    if (!is_box)
        return schedule_refuse(schedule, "loop '%s' does not run a tile of '%s' of constant size",
                               loop->var->name, block->name);
    if (block->predicate && ir_varies(&blocking->space, block->predicate))
        return schedule_refuse(schedule, "the predicate of '%s' cuts its tiles", block->name);
    return true;
}

static const IrNode *axis_part(IrContext *ctx, const IrAxis *axis, const char *suffix,
                               const IrNode *extent, const IrNode *value) {
    DType dtype = ir_dtype(&axis->var->node);
    IrAxis part = {.min = ir_int(ctx, dtype, 0),
                   .extent = ir_cast(ctx, dtype, schedule_narrow(ctx, dtype, extent)),
                   .value = ir_cast(ctx, dtype, schedule_narrow(ctx, dtype, value)),
                   .var = ir_scalar_var(
                       ctx, arena_format(ctx->arena, "%s_%s", axis->var->name, suffix), dtype),
                   .axis_kind = axis->axis_kind};
    return ir_new_axis(ctx, axis->node.span, part);
}

static bool divide_axis(Blocking *blocking, const IrAxis *axis, const IrRange *range) {
    IrContext *ctx = blocking->schedule->ctx;
    const IrSpace *space = &blocking->space;
    const IrNode *tile = ir_exact_quotient(space, range->min, range->extent);
    if (!tile || !ir_is_int(axis->min, 0) || ir_varies(space, axis->extent))
        return schedule_refuse(blocking->schedule,
                               "the tiles of axis '%s' do not start at multiples of their size",
                               axis->var->name);
    const IrNode *count = arith_simplify(
        space->arith, ir_ceil_div(ctx, ir_cast(ctx, DTYPE_INT64, axis->extent), range->extent));
    const IrNode *outer = axis_part(ctx, axis, "o", count, tile);
    blocking->outer.axes = ir_list_append(ctx, blocking->outer.axes, outer);
    const IrNode *value =
        ir_mul_int(ctx, &ir_as_axis(outer)->var->node, ir_int_or(range->extent, 0));
    if (!ir_is_int(range->extent, 1)) {
        const IrNode *inner = axis_part(ctx, axis, "i", range->extent,
                                        ir_index_math(space, IR_SUB, axis->value, range->min));
        blocking->inner.axes = ir_list_append(ctx, blocking->inner.axes, inner);
        value = ir_add(ctx, value, &ir_as_axis(inner)->var->node);
    }
    ir_replace(&blocking->to_parts, &axis->var->node, value);
    return true;
}

/* Runs the inits of a whole tile ahead of its updates. */
static bool lift_init(Blocking *blocking) {
    Schedule *schedule = blocking->schedule;
    IrContext *ctx = schedule->ctx;
    const IrBlock *block = blocking->block;
    IrBlock init = {
        .name = schedule_fresh_name(schedule, arena_format(ctx->arena, "%s_init", block->name))};
    IrList loops = blocking->loops;
    bool is_separate = !block->allocations.count && !block->matches.count &&
                       !ir_uses_any(ctx, block->init, &blocking->space.varying) &&
                       !ir_uses_any(ctx, block->body, &blocking->space.varying) &&
                       ir_axis_kinds_hold(ctx, block);
    init.body = blocking->inner.init;
    IR_EACH (IrAxis, axis, blocking->inner.axes) {
        if (axis->axis_kind == IR_AXIS_SPATIAL) {
            init.axes = ir_list_append(ctx, init.axes, &axis->node);
            continue;
        }
        init.body = ir_substitute(ctx, init.body, &axis->var->node, axis->min);
        for (int i = loops.count - 1; i >= 0; i--)
            if (ir_contains(ctx, axis->value, &ir_loop_at(loops, i)->var->node))
                loops = ir_list_without(ctx, loops, i);
    }
    const IrNode *nest = schedule_wrap(ctx, loops, ir_new_block(ctx, block->node.span, init));
    IR_EACH (IrNode, var, ir_free_variables(ctx, nest))
        is_separate &= !map_has(&blocking->space.varying, var);
    blocking->outer.init = ir_clone(ctx, nest);
    blocking->inner.init = NULL;
    return is_separate ||
           schedule_refuse(schedule, "the init of '%s' cannot move ahead of its tile", block->name);
}

const char *schedule_blockize(Schedule *schedule, const IrVar *var) {
    IrContext *ctx = schedule->ctx;
    const IrFor *loop = schedule_need_loop(schedule, var);
    if (!loop)
        return NULL;
    Blocking blocking = {.schedule = schedule,
                         .space = {.ctx = ctx, .arith = schedule_facts(schedule, &loop->node)},
                         .to_parts = {.ctx = ctx}};
    if (!find_tile(&blocking, loop))
        return NULL;
    const IrBlock *block = blocking.block;
    const char *name = schedule_fresh_name(schedule, arena_format(ctx->arena, "%s_o", block->name));
    blocking.outer = (IrBlock){.node = block->node, .name = name, .predicate = block->predicate};
    for (int i = 0; i < block->axes.count; i++)
        if (!divide_axis(&blocking, ir_as_axis(block->axes.items[i]),
                         ir_as_range(blocking.tile.box.items[i])))
            return NULL;
    IrBlock contents = *block;
    contents.axes = contents.reads = contents.writes = IR_EMPTY;
    contents.predicate = NULL;
    contents.has_regions = false;
    contents = *ir_as_block(ir_rewrite(&blocking.to_parts, ir_commit(ctx, &contents.node)));
    contents.axes = blocking.inner.axes;
    blocking.inner = contents;
    if (block->init && !lift_init(&blocking))
        return NULL;
    blocking.outer.body = schedule_wrap(ctx, blocking.loops, ir_commit(ctx, &blocking.inner.node));
    schedule_replace(schedule, &loop->node, ir_commit(ctx, &blocking.outer.node));
    return name;
}

/* The neighbouring statements that hold just the blocks `names`, in that order; or none. `parent`
 * is on the path to the first of them. */
static IrList find_neighbours(Schedule *schedule, const IrNode *parent, IrList path, IrList names) {
    IrList statements = ir_as_sequence(parent) ? ir_as_sequence(parent)->statements : IR_EMPTY;
    int first = schedule_position_on_path(statements, path);
    IrList held = IR_EMPTY;
    for (int i = first; i >= 0 && i < statements.count; i++) {
        held = ir_list_concat(schedule->ctx, held,
                              schedule_child_blocks(schedule, statements.items[i]));
        if (ir_list_same(held, names))
            return ir_list_slice(statements, first, i + 1);
    }
    return IR_EMPTY;
}

static const char *group_name(Schedule *schedule, IrList names) {
    Text text = {.arena = schedule->ctx->arena};
    text_append(&text, "outer_");
    IR_EACH (IrString, name, names)
        text_format(&text, "%s_", name->text);
    return schedule_fresh_name(schedule, text_string(&text));
}

const char *schedule_group_blocks(Schedule *schedule, IrList names) {
    IrContext *ctx = schedule->ctx;
    IR_EACH (IrString, name, names)
        if (!schedule_need_block(schedule, name->text))
            return NULL;
    IrList path = IR_EMPTY, members = IR_EMPTY;
    if (names.count)
        path = schedule_path(schedule,
                             &schedule_block(schedule, ir_as_string(names.items[0])->text)->node);
    for (int i = path.count - 1; i >= 0 && !members.count; i--)
        members = find_neighbours(schedule, path.items[i], path, names);
    if (!members.count || ir_contains_kind(ctx, ir_sequence(ctx, members), IR_JUMP)) {
        schedule_refuse(schedule,
                        "expected blocks that follow one another, with no jump among them");
        return NULL;
    }
    IrBlock group = {.name = group_name(schedule, names), .body = ir_sequence(ctx, members)};
    IrVector replacements = {0};
    ir_push(ctx, &replacements, ir_new_block(ctx, members.items[0]->span, group));
    while (replacements.count < members.count)
        ir_push(ctx, &replacements, ir_nothing(ctx));
    schedule_edit(schedule, members, ir_finish(replacements), IR_EMPTY);
    return group.name;
}
