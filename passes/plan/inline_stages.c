/* Computes a kernel's temporaries where they are used, when that repeats little or no work:
 *     for i: T[i] = A[i] + 1
 *     for i: B[i] = T[i] * 2        =>        for i: B[i] = (A[i] + 1) * 2
 * This is what makes a fused kernel faster than its parts. */
#include "ir/traversal/walk.h"
#include "passes/graph/overlap.h"
#include "passes/pass.h"
#include "passes/plan/steps.h"

/* A small stage that only an epilogue reads, such as the deviation of a batch norm, moves ahead of
 * the others if it needs none of them. The reduction and its padding then stay together. */
static void hoist_side_stages(IrContext *ctx, Pipeline *pipeline) {
    Map readers = pipeline_readers(ctx, pipeline), written = {0};
    Stages ahead = {0}, rest = {0};
    VECTOR_EACH (const Stage, stage, pipeline->stages) {
        int reader = pipeline_only_reader(&readers, stage->output);
        bool is_aside = !stage->init && reader >= 0 && !pipeline->stages.items[reader].init &&
                        plan_could_be_epilogue(pipeline, &pipeline->stages.items[reader]);
        IR_EACH (IrLoad, load, stage_loads(ctx, stage, NULL))
            is_aside &= !map_has(&written, load->buffer);
        map_add(ctx->arena, &written, stage->output);
        VECTOR_PUSH(ctx->arena, is_aside ? &ahead : &rest, *stage);
    }
    VECTOR_EACH (const Stage, stage, rest)
        VECTOR_PUSH(ctx->arena, &ahead, *stage);
    pipeline->stages = ahead;
}

static const IrNode *inline_stages(IrContext *ctx, const IrPrimFunc *kernel) {
    ctx->span = kernel->node.span;
    Arith *arith = arith_create(ctx);
    arith_enter(arith, &kernel->node);
    Pipeline pipeline;
    if (!ir_as_allocate(kernel->body) || !pipeline_read(ctx, arith, kernel, &pipeline))
        return &kernel->node;
    Map readers = pipeline_readers(ctx, &pipeline);
    int count = pipeline.stages.count;
    /* From the end, so that the branches of a diamond have met before its top is judged. */
    for (int i = count - 1; i >= 0; i--) {
        Stage *stage = &pipeline.stages.items[i];
        /* TVM writes even a reshape that moves nothing with divisions. */
        if (ir_as_load(stage->value))
            stage_simplify_loads(arith, stage);
        if (plan_inlines(ctx, &pipeline, &readers, i, 0))
            pipeline_inline(ctx, &pipeline, &readers, i);
    }
    pipeline_compact(&pipeline);
    if (pipeline.stages.count == count)
        return &kernel->node;
    VECTOR_EACH (Stage, stage, pipeline.stages)
        stage_simplify_loads(arith, stage);
    hoist_side_stages(ctx, &pipeline);
    IrPrimFunc result = *kernel;
    result.body = pipeline_write(ctx, &pipeline);
    return ir_commit(ctx, &result.node);
}

static const IrModule *run(const PassContext *pass, const IrModule *module) {
    IrContext *ctx = pass->ctx;
    Map overlapping = find_overlapping_kernels(ctx, module);
    IrModuleEditor editor = ir_edit_module(ctx, module);
    IR_EACH (IrNode, function, module->functions)
        if (ir_as_prim_func(function) && !map_has(&overlapping, function))
            ir_editor_put(&editor, inline_stages(ctx, ir_as_prim_func(function)));
    return ir_editor_finish(&editor);
}

const PassInfo pass_inline_stages = {
    .name = "InlineStages",
    .summary = "Computes a kernel's temporaries where they are used, if that repeats little work.",
    .on_module = run,
};
