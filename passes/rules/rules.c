#include "passes/rules/rules.h"

#include "passes/rules/cpu/rules.h"
#include "passes/rules/gpu/rules.h"

static void rule_serial_loop(Scheduler *scheduler, const Group *group) {
    const IrNode *body = rule_loop_body(scheduler, &group->loop);
    rule_emit(scheduler, rule_nest(scheduler, IR_LOOP_SERIAL, group->loop.axes, body));
}

/* Decisions are about the larger sizes. */
static void rule_by_size(Scheduler *scheduler, const Group *group) {
    Section sections[2] = {0};
    for (int i = 0; i < 2; i++) {
        Scheduler inner = rule_enter(scheduler, &sections[i], scheduler->is_in_parallel);
        inner.choices = i ? scheduler->choices : NULL;
        rule_group(&inner, &group->by_size.groups[i]);
    }
    rule_append(scheduler, sections[0], group->by_size.is_small,
                rule_close(scheduler->ctx, sections[1]));
}

static const struct {
    Rule *cpu, *gpu;
} rules[METHOD_COUNT] = {
#define RULE(method, cpu, gpu) [method] = {cpu, gpu},
#include "passes/rules/list.h"
#undef RULE
};

void rule_group(Scheduler *scheduler, const Group *group) {
    Rule *rule = scheduler->target->gpu ? rules[group->method].gpu : rules[group->method].cpu;
    IR_ASSERT(rule);
    scheduler->ctx->span = group->stage.span;
    if (group->method >= METHOD_SHARED_LOOP ||
        size_estimate(scheduler->ctx, group->stage.spatial) > 0)
        rule(scheduler, group);
}

void rule_plan(Scheduler *scheduler, const Plan *plan) {
    ir_push_all(scheduler->ctx, &scheduler->section->buffers, plan->buffers);
    VECTOR_EACH (const Group, group, plan->groups)
        rule_group(scheduler, group);
}

static const IrNode *add_group(Scheduler *scheduler, Group group, const Stage *stage) {
    ir_push(scheduler->ctx, &scheduler->section->buffers, &stage->output->node);
    rule_group(scheduler, &group);
    return stage_result(scheduler->ctx, stage);
}

const IrNode *rule_add_stage(Scheduler *scheduler, Stage stage) {
    return add_group(scheduler, plan_stage(scheduler, stage), &stage);
}

const IrNode *rule_add_stage_by(Scheduler *scheduler, Method method, Stage stage) {
    return add_group(scheduler, (Group){method, stage}, &stage);
}
