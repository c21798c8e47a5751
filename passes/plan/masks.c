/* Skips the columns that a mask hides from a whole block of rows, as a causal mask does:
 *     score[i, j] = select(j <= i, ..., -inf)          only for j up to the block's last row
 *     weight[i, j] = exp(score[i, j] - peak[i])        the same, since the rest are 0
 *     out[i, c] = sum(weight[i, j] * value[j, c])      the same, since 0 adds nothing
 * A *tail* is the one value that a temporary would have in all the columns past the bound. */
#include <math.h>

#include "ir/traversal/walk.h"
#include "passes/lower/conditions.h"
#include "passes/rules/rules.h"

/* The number of columns outside which `condition` fails in every `row`, or NULL. */
static const IrNode *visible_columns(Scheduler *scheduler, const IrNode *condition,
                                     const IrAxis *row, const IrAxis *column) {
    IrContext *ctx = scheduler->ctx;
    Map ranges = {0};
    map_put(ctx->arena, &ranges, row->var, ir_range(ctx, row->min, row->extent));
    IrVector parts = {0};
    ir_split_conjunction(ctx, condition, &parts);
    IR_EACH (IrNode, part, parts) {
        const IrNode *slack = lower_slack(ctx, part), *stride, *count;
        if (!slack || !arith_split_linear(scheduler->arith, slack, column->var, &stride, &count) ||
            !ir_is_int(stride, -1))
            continue;
        count = arith_interval(scheduler->arith, count, &ranges).max;
        if (count)
            return count;
    }
    return NULL;
}

/* The literal that `value` has where its loads give their tails, or NULL. An operand that is not
 * finite could make it NaN instead, but it then spoils the columns that are kept as well. */
static const IrNode *tail_of(IrContext *ctx, const IrNode *value, const Map *tails) {
    const IrBinary *binary = ir_as_binary(value);
    const IrIntrinsic *call = ir_as_intrinsic(value);
    if (ir_as_load(value))
        return map_get(tails, ir_as_load(value)->buffer);
    const IrNode *first = binary ? binary->left : call ? call->arguments.items[0] : NULL;
    const IrFloat *tail = first ? ir_as_float(tail_of(ctx, first, tails)) : NULL;
    if (!tail)
        return NULL;
    if (call)
        return call->intrinsic == IR_INTRINSIC_EXP && tail->value == -INFINITY
                   ? ir_float(ctx, ir_dtype(value), 0)
                   : NULL;
    bool absorbs =
        binary->op == IR_MUL ? tail->value == 0 : binary->op <= IR_SUB && tail->value == -INFINITY;
    return absorbs ? &tail->node : NULL;
}

/* Finds the one axis of the stage that runs along the columns of the buffers that have tails, or
 * NULL if it reads none. Returns false if it reads them in any other way. */
static bool find_column(IrContext *ctx, const Stage *stage, const Map *tails, const IrAxis **out) {
    IrList axes = ir_list_concat(ctx, stage->spatial, stage->reduce);
    *out = NULL;
    IR_EACH (IrLoad, load, stage_loads(ctx, stage, NULL)) {
        if (!map_has(tails, load->buffer))
            continue;
        int position = ir_list_find(ir_axis_vars(ctx, axes), ir_list_last(load->indices));
        const IrAxis *axis = position < 0 ? NULL : ir_as_axis(axes.items[position]);
        if (!axis || (*out && axis != *out) || axis->extent != ir_list_last(load->buffer->shape))
            return false;
        *out = axis;
    }
    return true;
}

static bool may_have_tail(const Pipeline *pipeline, const Stage *stage, const IrAxis *column) {
    return column && pipeline_is_temporary(pipeline, stage->output) &&
           ir_list_last(stage->indices) == axis_var(column);
}

/* Finds the column of each stage after `mask`. Returns false if one needs the hidden columns. */
static bool follow_tails(IrContext *ctx, const Pipeline *pipeline, const Stage *mask,
                         const IrNode *fill, const IrAxis **columns) {
    Map tails = {0};
    map_put(ctx->arena, &tails, mask->output, fill);
    for (int i = (int)(mask - pipeline->stages.items) + 1; i < pipeline->stages.count; i++) {
        const Stage *stage = &pipeline->stages.items[i];
        if (!find_column(ctx, stage, &tails, &columns[i]))
            return false;
        if (!columns[i])
            continue;
        const IrNode *tail = tail_of(ctx, stage->value, &tails);
        if (tail && !stage->init && may_have_tail(pipeline, stage, columns[i]))
            map_put(ctx->arena, &tails, stage->output, tail);
        else if (stage->reduce.count != 1 || stage_last(stage->reduce) != columns[i] ||
                 tail != ir_reduction_identity(ctx, stage->reduction, ir_dtype(stage->total)))
            return false;
    }
    return true;
}

/* Whole vectors need no masks, and one column keeps the NaN of a row that is all hidden. */
static const IrNode *rounded_bound(Scheduler *scheduler, const IrNode *count, const Stage *mask) {
    IrContext *ctx = scheduler->ctx;
    const IrNode *lanes = ir_int64(ctx, target_lanes(scheduler->target, mask->output->dtype));
    count = ir_mul(ctx, ir_ceil_div(ctx, ir_binary_int(ctx, IR_MAX, count, 1), lanes), lanes);
    return arith_simplify(scheduler->arith, ir_min(ctx, count, stage_last(mask->spatial)->extent));
}

void rule_skip_masked_tail(Scheduler *scheduler, Pipeline *pipeline, const IrAxis *row) {
    IrContext *ctx = scheduler->ctx;
    VECTOR_EACH (Stage, mask, pipeline->stages) {
        const IrSelect *select = ir_as_select(mask->init ? mask->finish : mask->value);
        const IrAxis *column = stage_last(mask->spatial);
        if (scheduler->strict_float || !select || !ir_as_float(select->if_false) ||
            mask->spatial.count != 2 || mask->spatial.items[0] != &row->node ||
            !may_have_tail(pipeline, mask, column))
            continue;
        const IrNode *count = visible_columns(scheduler, select->condition, row, column);
        const IrAxis **columns = ARENA_ARRAY(ctx->arena, const IrAxis *, pipeline->stages.count);
        if (!count || !follow_tails(ctx, pipeline, mask, select->if_false, columns))
            continue;
        const IrNode *bound = rounded_bound(scheduler, count, mask);
        columns[mask - pipeline->stages.items] = column;
        for (int i = 0; i < pipeline->stages.count; i++) {
            pipeline->stages.items[i].bounded = columns[i];
            pipeline->stages.items[i].bound = bound;
        }
        return;
    }
}
