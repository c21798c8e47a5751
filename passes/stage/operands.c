/* How a stage's loads move through memory, and the order of axes that follows from that. */
#include "passes/rules/rules.h"

#include <math.h>

#include "ir/attribute.h"
#include "ir/traversal/walk.h"

const IrNode *rule_stride(Scheduler *scheduler, const IrLoad *load, const IrAxis *axis) {
    const IrNode *stride, *rest;
    const IrNode *offset = ir_buffer_offset(scheduler->ctx, load->buffer, load->indices);
    return arith_split_linear(scheduler->arith, offset, axis->var, &stride, &rest) ? stride : NULL;
}

bool rule_runs_along(Scheduler *scheduler, const IrLoad *load, const IrAxis *axis) {
    const IrNode *stride = rule_stride(scheduler, load, axis);
    return stride ? ir_is_int(stride, 1)
                  : load->indices.count &&
                        ir_contains(scheduler->ctx, ir_list_last(load->indices), axis_var(axis));
}

typedef struct {
    Scheduler *scheduler;
    const IrAxis *outer, *inner;
} Merge;

static IrWalkStep stop_at_uneven_use(const IrNode *node, void *state) {
    const Merge *merge = state;
    if (!ir_as_load(node))
        return node == axis_var(merge->outer) || node == axis_var(merge->inner) ? IR_WALK_STOP
                                                                                : IR_WALK_ENTER;
    Scheduler *scheduler = merge->scheduler;
    const IrNode *outer = rule_stride(scheduler, ir_as_load(node), merge->outer),
                 *inner = rule_stride(scheduler, ir_as_load(node), merge->inner);
    bool is_even = outer && inner &&
                   arith_prove_equal(scheduler->arith, outer,
                                     ir_mul(scheduler->ctx, inner, merge->inner->extent));
    return is_even ? IR_WALK_SKIP : IR_WALK_STOP;
}

IrList rule_merge_axes(Scheduler *scheduler, Stage *stage, IrList axes) {
    IrContext *ctx = scheduler->ctx;
    for (int i = axes.count - 2; i >= 0; i--) {
        IrList pair = ir_list_slice(axes, i, i + 2);
        Merge merge = {scheduler, ir_as_axis(pair.items[0]), ir_as_axis(pair.items[1])};
        if (!ir_walk(ctx, stage_formulas(ctx, stage), stop_at_uneven_use, &merge) ||
            !ir_walk(ctx, ir_load(ctx, stage->output, stage->indices), stop_at_uneven_use, &merge))
            continue;
        const IrAxis *both =
            rule_axis(scheduler, merge.outer->var->name, rule_count(scheduler, pair));
        stage_substitute(ctx, stage, ir_axis_vars(ctx, pair),
                         rule_digits(scheduler, pair, axis_var(both)));
        axes = ir_list_with(ctx, ir_list_without(ctx, axes, i), i, &both->node);
    }
    return axes;
}

/* The last dimension of `load` that `axis` indexes, or -1. */
static int dimension_of(IrContext *ctx, const IrLoad *load, const IrNode *axis) {
    int dimension = load->indices.count - 1;
    while (dimension >= 0 &&
           !ir_contains(ctx, load->indices.items[dimension], axis_var(ir_as_axis(axis))))
        dimension--;
    return dimension;
}

IrList rule_order_axes(Scheduler *scheduler, IrList axes, const IrLoad *load) {
    IrContext *ctx = scheduler->ctx;
    if (!load || scheduler->strict_float)
        return axes;
    IrVector ordered = {0};
    for (int dimension = -1; dimension < load->indices.count; dimension++)
        IR_EACH (IrNode, axis, axes)
            if (dimension_of(ctx, load, axis) == dimension)
                ir_push(ctx, &ordered, axis);
    return ir_finish(ordered);
}

const IrLoad *rule_largest_load(IrContext *ctx, const IrNode *node) {
    const IrLoad *largest = NULL;
    IR_EACH (IrLoad, load, ir_collect(ctx, node, IR_LOAD))
        if (!largest ||
            size_estimate(ctx, load->buffer->shape) > size_estimate(ctx, largest->buffer->shape))
            largest = load;
    return largest;
}

const IrLoad *rule_main_operand(IrContext *ctx, const Stage *stage) {
    IrVector busiest = {0};
    double most = 0;
    IR_EACH (IrNode, load, ir_collect(ctx, stage->value, IR_LOAD)) {
        double steps = 1;
        IR_EACH (IrAxis, axis, ir_list_concat(ctx, stage->spatial, stage->reduce))
            if (ir_contains(ctx, load, axis_var(axis)))
                steps *= size_estimate(ctx, IR_LIST(ctx, axis->extent));
        if (steps > most)
            busiest = (IrVector){0};
        most = fmax(most, steps);
        if (steps == most)
            ir_push(ctx, &busiest, load);
    }
    return rule_largest_load(ctx, ir_array(ctx, ir_finish(busiest)));
}

bool rule_find_crossing(Scheduler *scheduler, const Stage *stage, int lanes, Crossing *out) {
    const IrLoad *load = rule_largest_load(scheduler->ctx, stage->value);
    const IrAxis *along = stage_last(stage->spatial);
    /* A load under a condition may not be made for every element. */
    if (!load || load->buffer->strides.count ||
        ir_contains_kind(scheduler->ctx, stage->value, IR_SELECT))
        return false;
    const IrNode *stride = rule_stride(scheduler, load, along);
    if (!stride || ir_int_or(stride, INT32_MAX) <= 2 || ir_int_or(along->extent, 0) < lanes)
        return false;
    IR_EACH (IrAxis, axis, stage->spatial)
        if (ir_is_int(rule_stride(scheduler, load, axis), 1) &&
            ir_int_or(axis->extent, 0) >= lanes) {
            *out = (Crossing){load, axis, along, lanes};
            return true;
        }
    return false;
}

bool rule_reads_only_weights(const Scheduler *scheduler, const IrNode *node) {
    IR_EACH (IrLoad, load, ir_collect(scheduler->ctx, node, IR_LOAD))
        if (!map_has(scheduler->weights, load->buffer))
            return false;
    return true;
}

const IrNode *rule_narrow_value(const IrNode *node) {
    const IrCast *cast = ir_as_cast(node);
    return cast && ir_dtype(cast->value).bits < ir_dtype(node).bits ? cast->value : node;
}
