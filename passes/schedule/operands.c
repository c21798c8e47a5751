#include "passes/schedule/operands.h"

#include "ir/analysis/digit.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"

const IrBuffer *schedule_need_operand(Schedule *schedule, const char *name, bool is_write,
                                      int64_t index) {
    IrContext *ctx = schedule->ctx;
    const IrBlock *block = schedule_need_block(schedule, name);
    if (!block)
        return NULL;
    IrList outside = ir_free_variables(ctx, &block->node), found = IR_EMPTY;
    IrFootprint footprint = ir_footprint(ctx, &block->node);
    IR_EACH (IrNode, node, ir_collect(ctx, &block->node, is_write ? IR_STORE : IR_LOAD)) {
        const IrBuffer *buffer = is_write ? ir_as_store(node)->buffer : ir_as_load(node)->buffer;
        bool is_accumulator = !is_write && block->init && map_has(&footprint.writes, buffer->data);
        if (!is_accumulator && ir_list_find(outside, &buffer->node) >= 0 &&
            ir_list_find(found, &buffer->node) < 0)
            found = ir_list_append(ctx, found, &buffer->node);
    }
    if (index >= 0 && index < found.count)
        return ir_as_buffer(found.items[index]);
    schedule_refuse(schedule, "'%s' %s %d buffer%s", name, is_write ? "writes" : "reads",
                    found.count, found.count == 1 ? "" : "s");
    return NULL;
}

bool schedule_overwrites_first(IrContext *ctx, const IrBlock *block, const IrStore *store) {
    const IrStore *first = block->init ? ir_as_store(block->init) : store;
    if (!first || first->mask || first->buffer != store->buffer ||
        !ir_list_same(first->indices, store->indices) ||
        ir_contains(ctx, first->value, &store->buffer->node))
        return false;
    IR_EACH (IrLoad, load, ir_collect(ctx, store->value, IR_LOAD))
        if (load->buffer == store->buffer && !ir_list_same(load->indices, store->indices))
            return false;
    IR_EACH (IrNode, index, store->indices)
        IR_EACH (IrAxis, axis, block->axes)
            if (!ir_is_known_index(index) ||
                (axis->axis_kind != IR_AXIS_SPATIAL && ir_contains(ctx, index, &axis->var->node)))
                return false;
    return true;
}

bool schedule_need_whole_domain(Schedule *schedule, ScheduleFormula *formula) {
    IrContext *ctx = schedule->ctx;
    const IrBlock *block = formula->nest.block;
    Arith *arith = schedule_facts(schedule, formula->nest.top);
    IrSweep sweep;
    if (!schedule_sweep_nest(schedule, arith, &formula->nest, &sweep))
        return false;
    formula->is_run = schedule_conjunction(ctx, sweep.fixed);
    for (int i = 0; i < block->axes.count; i++) {
        const IrAxis *axis = ir_as_axis(block->axes.items[i]);
        const IrRange *range = ir_as_range(sweep.box.items[i]);
        if (!ir_is_int(axis->min, 0) || !arith_prove_equal(arith, range->min, axis->min) ||
            !arith_prove_equal(arith, range->extent, axis->extent))
            return schedule_refuse(schedule, "the loops of '%s' run only part of axis '%s'",
                                   block->name, axis->var->name);
    }
    return true;
}

bool schedule_read_formula(Schedule *schedule, const char *name, ScheduleFormula *out) {
    IrContext *ctx = schedule->ctx;
    *out = (ScheduleFormula){0};
    if (!schedule_find_nest(schedule, name, &out->nest) ||
        !(out->store = schedule_need_store(schedule, out->nest.block)))
        return false;
    const IrBlock *block = out->nest.block;
    IrFootprint all = ir_footprint(ctx, schedule->function->body);
    const IrVar *aliased = ir_common_memory(&all.aliased, &out->nest.footprint.reads);
    if (aliased || (aliased = ir_common_memory(&all.aliased, &out->nest.footprint.writes)))
        return schedule_refuse(schedule, "'%s' has another view", aliased->name);
    if (!schedule_overwrites_first(ctx, block, out->store))
        return schedule_refuse(schedule, "'%s' does not define each element that it writes anew",
                               name);
    return schedule_need_whole_domain(schedule, out);
}

IrList schedule_axes_in(Schedule *schedule, const ScheduleFormula *formula,
                        const IrNode *expression, IrList *shape) {
    IrContext *ctx = schedule->ctx;
    Arith *arith = schedule_facts(schedule, formula->nest.top);
    IrList axes = *shape = IR_EMPTY;
    IR_EACH (IrAxis, axis, formula->nest.block->axes)
        if (ir_contains(ctx, expression, &axis->var->node)) {
            axes = ir_list_append(ctx, axes, &axis->node);
            *shape = ir_list_append(
                ctx, *shape, arith_simplify(arith, ir_binary_int(ctx, IR_MAX, axis->extent, 0)));
        }
    return axes;
}

bool schedule_map_axes(Schedule *schedule, const IrBlock *block, const IrLambda *map,
                       IrList *indices) {
    IrContext *ctx = schedule->ctx;
    if (map->parameters.count != block->axes.count)
        return schedule_refuse(schedule, "expected a map from the %d axes of '%s'",
                               block->axes.count, block->name);
    *indices = ir_substitute_in_list(ctx, ir_as_array(map->body)->items, map->parameters,
                                     ir_axis_vars(ctx, block->axes));
    for (int i = 0; i < indices->count; i++)
        *indices = ir_list_with(ctx, *indices, i, ir_without_index_casts(indices->items[i]));
    return true;
}

const IrNode *schedule_copy_nest(Schedule *schedule, const ScheduleFormula *formula,
                                 const char *name, IrList axes, const IrNode *store) {
    IrContext *ctx = schedule->ctx;
    Arith *arith = schedule_facts(schedule, formula->nest.top);
    IrList vars = ir_axis_vars(ctx, axes), own = IR_EMPTY;
    const IrNode *condition = formula->is_run;
    /* Where an axis that the copy lacks is empty, the block touches nothing. */
    IR_EACH (IrAxis, axis, formula->nest.block->axes) {
        const IrNode *has_values = ir_binary_int(ctx, IR_GT, axis->extent, 0);
        if (ir_list_find(vars, &axis->var->node) < 0 && !arith_prove(arith, has_values))
            condition = ir_and(ctx, condition, has_values);
    }
    IR_EACH (IrAxis, axis, axes) {
        const IrNode *extent = ir_cast(ctx, ir_dtype(&axis->var->node), axis->extent);
        own = ir_list_append(ctx, own,
                             &ir_stage_axis(ctx, axis->var->name, IR_AXIS_SPATIAL, extent)->node);
    }
    const IrNode *nest = ir_stage(ctx, schedule_fresh_name(schedule, name), own, NULL,
                                  ir_substitute_all(ctx, store, vars, ir_axis_vars(ctx, own)));
    const IrNode *block = ir_collect(ctx, nest, IR_BLOCK).items[0];
    IrBlock guarded = *ir_as_block(block);
    guarded.predicate = condition;
    return ir_substitute(ctx, nest, block, ir_commit(ctx, &guarded.node));
}
