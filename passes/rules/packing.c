/* Copies operands into the order that a rule reads them in. */
#include "ir/traversal/walk.h"
#include "passes/rules/rules.h"

/* A copy with an element for each step may be this many times as large as the weight. */
enum { MOST_GROWTH = 4 };

const IrNode *rule_pack(Scheduler *scheduler, const char *name, const IrNode *value, IrList axes) {
    IrContext *ctx = scheduler->ctx;
    Scheduler packer =
        plan_reads_only_weights(scheduler, value) ? rule_ahead(scheduler) : *scheduler;
    return rule_add_stage(&packer, stage_of(ctx, name, value, axes_used_by(ctx, value, axes)));
}

void rule_pack_weights(Scheduler *scheduler, Stage *stage, IrList axes, int64_t run_length) {
    IrContext *ctx = scheduler->ctx;
    IR_EACH (IrLoad, load, operand_sure_loads(ctx, stage->value))
        if (plan_reads_only_weights(scheduler, &load->node) &&
            ir_contains(ctx, &load->node, axis_var(axes_last(axes))) &&
            operand_run_length(scheduler->arith, &load->node, axes) < run_length &&
            size_estimate(ctx, axes_used_by(ctx, &load->node, axes)) <=
                MOST_GROWTH * size_estimate(ctx, load->buffer->shape))
            stage->value = ir_substitute(ctx, stage->value, &load->node,
                                         rule_pack(scheduler, "packed", &load->node, axes));
}
