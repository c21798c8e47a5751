/* What a Scheduler keeps for the rules: their decisions, and the statements that they write. */
#include "passes/rules/rules.h"

#include "ir/attribute.h"

int64_t rule_choose(const Scheduler *scheduler, const Stage *stage, const char *name,
                    int64_t preferred, Candidates candidates) {
    return choices_ask(scheduler->section == scheduler->ahead ? NULL : scheduler->choices,
                       stage->name, name, preferred, candidates);
}

bool rule_choose_flag(const Scheduler *scheduler, const Stage *stage, const char *name,
                      bool preferred) {
    return rule_choose(scheduler, stage, name, preferred, CANDIDATES(0, 1));
}

/* Rules reuse an axis in several loops, and each loop needs a variable of its own. */
void rule_emit(Scheduler *scheduler, const IrNode *statement) {
    ir_push(scheduler->ctx, &scheduler->section->statements, ir_clone(scheduler->ctx, statement));
}

Scheduler rule_enter(const Scheduler *scheduler, Section *section, bool is_parallel) {
    Scheduler inner = *scheduler;
    inner.section = section;
    inner.is_in_parallel = is_parallel;
    return inner;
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
    ir_push_all(ctx, &scheduler->section->buffers, ir_finish(section.buffers));
    ir_push_all(ctx, &scheduler->section->statements, ir_finish(section.statements));
}

const IrNode *rule_close_kernel(const Scheduler *scheduler, const IrPrimFunc *kernel) {
    IrContext *ctx = scheduler->ctx;
    Section ahead = *scheduler->ahead, rest = *scheduler->section;
    ir_push_all(ctx, &ahead.buffers, ir_finish(rest.buffers));
    ir_push_all(ctx, &ahead.statements, ir_finish(rest.statements));
    IrPrimFunc result = *kernel;
    result.body = rule_close(ctx, ahead);
    result.attributes =
        ir_with_attribute(ctx, kernel->attributes, IR_KEY_IS_SCHEDULED, ir_bool(ctx, true));
    return ir_commit(ctx, &result.node);
}
