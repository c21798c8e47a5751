/* Steps that give a block other axes: transform_block_layout and reorder_block_iter_var.
 *     for i, j: B[i, j], by lambda i, j: (i * 8 + j,)    =>    for v: B[v // 8, v % 8] */
#include "passes/schedule/primitives.h"

#include "ir/analysis/axes.h"
#include "ir/attribute.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/schedule/index_map.h"
#include "passes/schedule/operands.h"

/* The axes that are not spatial and have several values, in order. */
static IrList ordered_axes(IrContext *ctx, IrList axes) {
    IrVector found = {0};
    IR_EACH (IrAxis, axis, axes)
        if (axis->axis_kind != IR_AXIS_SPATIAL && !ir_is_int(axis->extent, 1))
            ir_push(ctx, &found, &axis->var->node);
    return ir_finish(found);
}

/* The kind of the axes that `index` is made of. Returns false if it mixes kinds. */
static bool find_kind(IrContext *ctx, const IrBlock *block, const IrNode *index, IrAxisKind *kind) {
    int used = 0;
    *kind = IR_AXIS_SPATIAL;
    IR_EACH (IrAxis, axis, block->axes) {
        if (ir_is_int(axis->extent, 1) || !ir_contains(ctx, index, &axis->var->node))
            continue;
        if (used++ && *kind != axis->axis_kind)
            return false;
        *kind = axis->axis_kind;
    }
    return true;
}

static bool make_axes(Schedule *schedule, Arith *arith, const IrBlock *block, IndexMap map,
                      IrList *axes) {
    IrContext *ctx = schedule->ctx;
    IrList box, ordered = IR_EMPTY;
    if (!index_map_image(ctx, arith, map, &box))
        return schedule_refuse(schedule, "the index map does not take the axes of '%s' onto a box",
                               block->name);
    DType dtype = block->axes.count ? ir_dtype(map.vars.items[0]) : DTYPE_INT32;
    IR_EACH (IrRange, range, box) {
        const IrNode *index = map.indices.items[axes->count];
        IrAxisKind kind;
        if (!ir_is_int(range->min, 0) || !find_kind(ctx, block, index, &kind))
            return schedule_refuse(schedule, "each new axis must start at 0 and be of one kind");
        if (kind != IR_AXIS_SPATIAL)
            ordered = ir_list_append(ctx, ordered, index);
        const IrAxis *axis = ir_stage_axis(ctx, arena_format(ctx->arena, "v%d", axes->count), kind,
                                           schedule_narrow(ctx, dtype, range->extent));
        *axes = ir_list_append(ctx, *axes, &axis->node);
    }
    return ir_list_same(ordered, ordered_axes(ctx, block->axes)) ||
           (!schedule->strict_float && ir_axis_kinds_hold(ctx, block)) ||
           schedule_refuse(schedule, "the order of the reduction in '%s' could change",
                           block->name);
}

/* Makes `rewriter` write the block's axes in terms of `axes`. */
static bool bind_old_axes(IrRewriter *rewriter, Arith *arith, IndexMap map, IrList axes) {
    IrContext *ctx = rewriter->ctx;
    IrList values;
    if (!index_map_invert(ctx, arith, map, ir_axis_vars(ctx, axes), &values))
        return false;
    IR_EACH (IrAxis, axis, axes)
        arith_bind_range(arith, axis->var, axis->min, axis->extent);
    for (int i = 0; i < values.count; i++) {
        DType dtype = ir_dtype(map.vars.items[i]);
        const IrNode *value = schedule_narrow(ctx, dtype, arith_simplify(arith, values.items[i]));
        ir_replace(rewriter, map.vars.items[i], ir_cast(ctx, dtype, value));
    }
    return true;
}

static const IrNode *with_own_loops(IrContext *ctx, IrBlock block, IrList axes) {
    IrVector bound = {0}, loops = {0};
    IR_EACH (IrAxis, axis, axes) {
        IrAxis draft = *axis;
        const IrVar *var = ir_scalar_var(ctx, arena_format(ctx->arena, "ax%d", bound.count),
                                         ir_dtype(axis->value));
        draft.value = &var->node;
        ir_push(ctx, &bound, ir_commit(ctx, &draft.node));
        ir_push(ctx, &loops, ir_loop(ctx, IR_LOOP_SERIAL, var, axis->extent, ir_nothing(ctx)));
    }
    block.axes = ir_finish(bound);
    return schedule_wrap(ctx, ir_finish(loops), ir_commit(ctx, &block.node));
}

bool schedule_transform_block_layout(Schedule *schedule, const char *name, const IrLambda *lambda) {
    IrContext *ctx = schedule->ctx;
    ScheduleFormula formula = {0};
    if (!schedule_find_nest(schedule, name, &formula.nest) ||
        !schedule_need_whole_domain(schedule, &formula))
        return false;
    const IrBlock *block = formula.nest.block;
    IndexMap map = {.vars = ir_axis_vars(ctx, block->axes)};
    if (!schedule_map_axes(schedule, block, lambda, &map.indices))
        return false;
    if (!map.vars.count && !map.indices.count)
        return true;
    IR_EACH (IrAxis, axis, block->axes)
        map.domain =
            ir_list_append(ctx, map.domain, IR_NODE(ir_range(ctx, axis->min, axis->extent)));
    Arith *arith = schedule_facts(schedule, formula.nest.top);
    IR_EACH (IrAxis, axis, block->axes)
        if (!arith_prove(arith, ir_le(ctx, axis->min, axis->extent)))
            return schedule_refuse(schedule, "the extent of '%s' may be negative", axis->var->name);
    IrList axes = IR_EMPTY;
    IrRewriter rewriter = {
        .ctx = ctx,
        .state = arith,
        .on = {[IR_LOAD] = schedule_tidy_access, [IR_STORE] = schedule_tidy_access}};
    if (!make_axes(schedule, arith, block, map, &axes))
        return false;
    if (!bind_old_axes(&rewriter, arith, map, axes))
        return schedule_refuse(schedule, "the index map has no inverse that irc can find");
    IrBlock contents = *block;
    contents.axes = contents.reads = contents.writes = IR_EMPTY;
    contents.has_regions = false;
    contents.predicate = formula.is_run;
    contents = *ir_as_block(ir_rewrite(&rewriter, ir_commit(ctx, &contents.node)));
    schedule_replace(schedule, formula.nest.top, with_own_loops(ctx, contents, axes));
    return true;
}

bool schedule_reorder_axes(Schedule *schedule, const char *name, IrList order) {
    IrContext *ctx = schedule->ctx;
    const IrBlock *block = schedule_need_block(schedule, name);
    if (!block)
        return false;
    IrBlock draft = *block;
    draft.axes = IR_EMPTY;
    IR_EACH (IrNode, item, order) {
        int64_t position = ir_int_or(item, -1);
        if (position >= 0 && position < block->axes.count &&
            ir_list_find(draft.axes, block->axes.items[position]) < 0)
            draft.axes = ir_list_append(ctx, draft.axes, block->axes.items[position]);
    }
    if (draft.axes.count != order.count || order.count != block->axes.count)
        return schedule_refuse(schedule, "expected each position of the %d axes of '%s' once",
                               block->axes.count, name);
    IR_EACH (IrAxis, axis, block->axes)
        IR_EACH (IrAxis, other, block->axes)
            if (ir_contains(ctx, ir_array(ctx, IR_LIST(ctx, axis->min, axis->extent, axis->value)),
                            &other->var->node))
                return schedule_refuse(schedule, "axis '%s' depends on '%s'", axis->var->name,
                                       other->var->name);
    schedule_replace(schedule, &block->node, ir_commit(ctx, &draft.node));
    return true;
}
