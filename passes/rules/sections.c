/* Collects the statements that the rules write. */
#include "passes/rules/rules.h"

#include "ir/attribute.h"
#include "passes/rules/index_casts.h"

/* Rules reuse an axis in several loops, and each loop needs a variable of its own. */
void rule_emit(Scheduler *scheduler, const IrNode *statement) {
    ir_push(scheduler->ctx, &scheduler->section->statements, ir_clone(scheduler->ctx, statement));
}

Scheduler rule_enter(const Scheduler *scheduler, Section *section, bool is_in_parallel) {
    Scheduler inner = *scheduler;
    inner.section = section;
    inner.is_in_parallel = is_in_parallel;
    return inner;
}

Scheduler rule_ahead(const Scheduler *scheduler) {
    Scheduler ahead = rule_enter(scheduler, scheduler->ahead, scheduler->ahead->is_in_parallel);
    ahead.choices = NULL;
    ahead.groups = IR_EMPTY;
    return ahead;
}

static void append_section(IrContext *ctx, Section *to, Section from) {
    ir_push_all(ctx, &to->buffers, ir_finish(from.buffers));
    ir_push_all(ctx, &to->statements, ir_finish(from.statements));
}

const IrNode *rule_loop_body(Scheduler *scheduler, const PlannedLoop *loop) {
    Section body = {0}, ahead = {.is_in_parallel = scheduler->is_in_parallel};
    Scheduler inner = plan_enter(scheduler, loop);
    inner.section = &body;
    inner.ahead = &ahead;
    rule_plan(&inner, &loop->body);
    append_section(scheduler->ctx, scheduler->section, ahead);
    return rule_close(scheduler->ctx, body);
}

const IrNode *rule_close(IrContext *ctx, Section section) {
    return ir_close_body(ctx,
                         (IrKernelBody){ir_finish(section.buffers), ir_finish(section.statements)});
}

void rule_append(Scheduler *scheduler, Section section, const IrNode *is_written,
                 const IrNode *original) {
    IrContext *ctx = scheduler->ctx;
    if (!ir_is_int(is_written, 1)) {
        const IrNode *choice =
            ir_if(ctx, is_written, rule_close(ctx, section), ir_clone(ctx, original));
        ir_push(ctx, &scheduler->section->statements, choice);
        return;
    }
    append_section(ctx, scheduler->section, section);
}

const IrNode *rule_close_kernel(const Scheduler *scheduler, const IrPrimFunc *kernel) {
    IrContext *ctx = scheduler->ctx;
    Section ahead = *scheduler->ahead;
    append_section(ctx, &ahead, *scheduler->section);
    IrPrimFunc result = *kernel;
    result.body = without_narrowing_casts(ctx, rule_close(ctx, ahead));
    result.attributes =
        ir_with_attribute(ctx, kernel->attributes, IR_KEY_IS_SCHEDULED, ir_bool(ctx, true));
    return ir_commit(ctx, &result.node);
}
