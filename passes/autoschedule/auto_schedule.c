/* Gives each kernel that has no schedule one for the CPU. A kernel made of stages goes to the rules
 * of rules.h. In any other, each stage does so alone, and the remaining loops become parallel or
 * vector loops where the primitives can show that to be legal. */
#include "ir/attribute.h"
#include "ir/graph.h"
#include "ir/walk.h"
#include "passes/autoschedule/overlap.h"
#include "passes/autoschedule/rules.h"
#include "passes/autoschedule/weights.h"
#include "passes/schedule/primitives.h"

static IrWalkStep stop_at_schedule(const IrNode *node, void *state) {
    (void)state;
    if (ir_as_for(node) &&
        (ir_as_for(node)->loop_kind != IR_LOOP_SERIAL || ir_as_for(node)->attributes.count))
        return IR_WALK_STOP;
    return ir_is_statement(node) ? IR_WALK_ENTER : IR_WALK_SKIP;
}

/* Other views of a buffer could hide a dependence from a stage. */
static bool has_views(IrContext *ctx, const IrPrimFunc *kernel) {
    return ir_contains_kind(ctx, kernel->body, IR_DECLARE) ||
           ir_contains_kind(ctx, kernel->body, IR_MATCH);
}

static void schedule_loops_as_written(Scheduler *scheduler, const IrPrimFunc *kernel,
                                      IrList buffers, const IrNode *statement) {
    enum { SIZE_LIMIT = 2000 };
    IrContext *ctx = scheduler->ctx;
    IrPrimFunc alone = *kernel;
    alone.parameters = ir_list_concat(ctx, kernel->parameters, buffers);
    alone.body = statement;
    if (!ir_as_for(statement) || statement->size > SIZE_LIMIT) {
        ir_push(ctx, &scheduler->section->statements, statement);
        return;
    }
    Schedule schedule = schedule_create(ctx, ir_as_prim_func(ir_commit(ctx, &alone.node)));
    schedule.strict_float = scheduler->strict_float;
    const IrFor *outer = ir_as_for(statement);
    while (ir_is_int(outer->extent, 1) && ir_as_for(outer->body))
        outer = ir_as_for(outer->body);
    IR_EACH (IrFor, loop, ir_collect(ctx, statement, IR_FOR))
        if (ir_int_or(loop->extent, INT32_MAX) >= 8 && !ir_contains_kind(ctx, loop->body, IR_FOR))
            schedule_vectorize(&schedule, loop->var);
    if (ir_contains_kind(ctx, outer->body, IR_FOR) &&
        rule_is_worth_threads(scheduler, rule_statement_work(ctx, statement)))
        schedule_parallel(&schedule, outer->var);
    ir_push(ctx, &scheduler->section->statements, schedule.function->body);
}

static void schedule_stages(Scheduler *scheduler, Pipeline pipeline, const IrNode *original) {
    const IrNode *is_written = pipeline_is_written(scheduler->ctx, &pipeline);
    Section section = {0};
    Scheduler inner = rule_enter(scheduler, &section, false);
    rule_pipeline(&inner, pipeline);
    rule_append(scheduler, section, is_written, original);
}

static void schedule_each(Scheduler *scheduler, const IrPrimFunc *kernel) {
    IrContext *ctx = scheduler->ctx;
    IrKernelBody body = ir_open_body(ctx, kernel->body);
    ir_push_all(ctx, &scheduler->section->buffers, body.buffers);
    /* A weight's packing moves to the top, which a write to that weight would forbid. */
    scheduler->weights = &(Map){0};
    IR_EACH (IrNode, statement, body.statements) {
        Stage stage;
        int mark = arith_mark(scheduler->arith);
        if (stage_read(ctx, scheduler->arith, statement, &stage))
            schedule_stages(scheduler, (Pipeline){.stages = {&stage, 1, 1}}, statement);
        else
            schedule_loops_as_written(
                scheduler, kernel, body.statements.count < 64 ? body.buffers : IR_EMPTY, statement);
        arith_restore(scheduler->arith, mark);
    }
    scheduler->weights = NULL;
}

static const IrNode *schedule_kernel(const PassContext *pass, const Map *weights,
                                     const IrPrimFunc *kernel) {
    IrContext *ctx = pass->ctx;
    ctx->span = kernel->node.span;
    Section ahead = {0}, rest = {0};
    Scheduler scheduler = {.ctx = ctx,
                           .arith = arith_create(ctx),
                           .target = pass->target,
                           .strict_float = pass->strict_float,
                           .weights = weights,
                           .ahead = &ahead,
                           .section = &rest,
                           .choices = &(Choices){.ctx = ctx}};
    arith_enter(scheduler.arith, &kernel->node);
    Pipeline pipeline;
    if (pipeline_read(ctx, scheduler.arith, kernel, &pipeline)) {
        VECTOR_EACH (const Stage, stage, pipeline.stages)
            if (map_has(weights, stage->output))
                return &kernel->node;
        schedule_stages(&scheduler, pipeline, kernel->body);
    } else {
        schedule_each(&scheduler, kernel);
    }
    return rule_close_kernel(&scheduler, kernel);
}

static const IrModule *run(const PassContext *pass, const IrModule *module) {
    IrContext *ctx = pass->ctx;
    Map weights = find_weight_buffers(pass, module),
        overlapping = find_overlapping_kernels(ctx, module);
    IrModuleEditor editor = ir_edit_module(ctx, module);
    IR_EACH (IrNode, function, module->functions) {
        const IrPrimFunc *kernel = ir_as_prim_func(function);
        if (kernel && !ir_int_attribute(kernel->attributes, IR_KEY_IS_SCHEDULED, 0) &&
            ir_walk(ctx, kernel->body, stop_at_schedule, NULL) && !has_views(ctx, kernel) &&
            !map_has(&overlapping, kernel))
            ir_editor_put(&editor, schedule_kernel(pass, &weights, kernel));
    }
    return ir_editor_finish(&editor);
}

const PassInfo pass_auto_schedule = {
    .name = "AutoSchedule",
    .summary = "Tiles, vectorises and parallelises each kernel that has no schedule.",
    .on_module = run,
};
