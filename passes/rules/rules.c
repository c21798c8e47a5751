/* Offers a stage to the rules of list.h, until one takes it. */
#include "passes/rules/rules.h"

static Rule *const rules[] = {
#define RULE(name) rule_##name,
#include "passes/rules/list.h"
#undef RULE
};

void rule_split_groups(Scheduler *scheduler, Stage *stage) {
    IrContext *ctx = scheduler->ctx;
    Stage split = *stage;
    Contraction contraction;
    contraction_split_groups(ctx, scheduler->arith, &split);
    const IrAxis *filter = stage_last(stage->spatial), *member = stage_last(split.spatial);
    if (filter != member && contraction_match(ctx, &split, &contraction)) {
        int64_t lanes = target_lanes(scheduler->target, ir_dtype(stage->total)),
                size = ir_int_or(member->extent, 0);
        const IrLoad *input = rule_largest_load(ctx, contraction.left);
        const IrAxis *group = ir_as_axis(split.spatial.items[split.spatial.count - 2]);
        if (size < lanes && lanes % size == 0 && ir_int_or(filter->extent, 0) % lanes == 0 &&
            input && ir_int_or(rule_stride(scheduler, input, group), INT32_MAX) <= size &&
            rule_reads_only_weights(scheduler, contraction.right) &&
            rule_choose_flag(scheduler, stage, "choose_algorithm.whole_groups", true))
            return;
    }
    *stage = split;
}

bool rule_contraction(Scheduler *scheduler, Stage stage, const Contraction *tiled) {
    if (tiled && !rule_winograd(scheduler, &stage, NULL))
        rule_tile(scheduler, stage, *tiled);
    return tiled != NULL;
}

/* The tiler packs its operand whole and obeys the bound itself. Other rules get a shorter axis, and
 * so may move no work ahead of the loops that the bound depends on. */
static void rule_bounded(Scheduler *scheduler, Stage stage, const Contraction *tiled) {
    IrContext *ctx = scheduler->ctx;
    if (tiled) {
        rule_tile(scheduler, stage, *tiled);
        return;
    }
    const IrAxis *shorter = rule_axis(scheduler, stage.bounded->var->name, stage.bound);
    IrList *axes = stage.bounded == stage_last(stage.reduce) ? &stage.reduce : &stage.spatial;
    *axes = ir_list_with(ctx, *axes, axes->count - 1, &shorter->node);
    stage_substitute(ctx, &stage, IR_LIST(ctx, axis_var(stage.bounded)),
                     IR_LIST(ctx, axis_var(shorter)));
    stage.bounded = NULL;
    Scheduler inner = *scheduler;
    inner.weights = &(Map){0};
    rule_stage(&inner, stage);
}

void rule_stage(Scheduler *scheduler, Stage stage) {
    scheduler->ctx->span = stage.span;
    if (!stage.bounded)
        rule_split_groups(scheduler, &stage);
    Contraction contraction;
    bool tiles = stage.init && rule_tile_applies(scheduler, &stage, &contraction);
    if (stage.bounded) {
        rule_bounded(scheduler, stage, tiles ? &contraction : NULL);
        return;
    }
    bool is_taken = false;
    for (int i = 0; i < COUNT_OF(rules) && !is_taken; i++)
        is_taken = rules[i](scheduler, stage, tiles ? &contraction : NULL);
    IR_ASSERT(is_taken);
}
