/* Computes a kernel's temporaries where they are used, when that repeats little or no work:
 *     for i: T[i] = A[i] + 1
 *     for i: B[i] = T[i] * 2        =>        for i: B[i] = (A[i] + 1) * 2
 * This is what makes a fused kernel faster than its parts. */
#include "ir/traversal/walk.h"
#include "passes/graph/overlap.h"
#include "passes/pass.h"
#include "passes/rules/rules.h"

enum { SIZE_LIMIT = 1500 };

/* Whether the stage only renames elements, or is a literal. */
static bool is_free(IrContext *ctx, const Stage *stage) {
    const IrLoad *load = ir_as_load(stage->value);
    if (load)
        IR_EACH (IrNode, index, load->indices)
            if (!ir_is_pure(index) || ir_contains_kind(ctx, index, IR_BINARY))
                return false;
    return load || stage->value->size == 1;
}

/* Whether the stage can finish the last reduction before it, which costs no pass over memory. */
static bool is_epilogue(const Pipeline *pipeline, const Stage *stage) {
    const Stage *before = stage > pipeline->stages.items ? stage - 1 : NULL;
    while (before && before > pipeline->stages.items && !before->init)
        before--;
    return before && before->init && ir_list_same(before->output->shape, stage->output->shape);
}

/* Whether the stage takes each of its rows from one of two buffers, as a growing cache does. */
static bool chooses_rows(IrContext *ctx, const Stage *stage) {
    const IrSelect *select = ir_as_select(stage->value);
    return select && ir_as_load(select->if_true) && ir_as_load(select->if_false) &&
           ir_is_pure(select->condition) && stage->indices.count &&
           ir_as_var(ir_list_last(stage->indices)) &&
           !ir_contains(ctx, select->condition, ir_list_last(stage->indices));
}

/* The right operand of a contraction is packed, or else has few uses. */
static bool is_right_operand(IrContext *ctx, const Stage *reader, const IrBuffer *buffer) {
    Contraction contraction;
    return contraction_match(ctx, reader, &contraction) &&
           !ir_contains(ctx, contraction.left, &buffer->node) &&
           ir_contains(ctx, contraction.right, &buffer->node);
}

static bool is_worth_inlining(IrContext *ctx, const Pipeline *pipeline, const Stage *producer,
                              const StagePositions *readers) {
    if (is_free(ctx, producer))
        return true;
    if (readers->count == 1 && chooses_rows(ctx, producer) &&
        is_right_operand(ctx, &pipeline->stages.items[readers->items[0]], producer->output))
        return true;
    if (readers->count > 1 && is_epilogue(pipeline, producer))
        return false;
    double evaluations = 0, cost = rule_cost(ctx, producer->value);
    VECTOR_EACH (const int, position, *readers) {
        const Stage *reader = &pipeline->stages.items[*position];
        int sites = stage_loads(ctx, reader, producer->output).count;
        /* A contraction reads its operands many times over. */
        double each = size_estimate(ctx, reader->spatial) * size_estimate(ctx, reader->reduce);
        if (reader->value->size + (uint64_t)sites * producer->value->size > SIZE_LIMIT ||
            (reader->init && each > size_estimate(ctx, producer->spatial)))
            return false;
        evaluations += sites * each;
    }
    /* Storing an element costs about as much as two operations, and each load of it as one. */
    double elements = size_estimate(ctx, producer->spatial);
    return evaluations * cost <= elements * (cost + 2) + evaluations;
}

static void add_reader(IrContext *ctx, StagePositions *positions, int position) {
    VECTOR_EACH (const int, known, *positions)
        if (*known == position)
            return;
    VECTOR_PUSH(ctx->arena, positions, position);
}

/* Hands what the stage at `position` loads over to its readers. */
static void inline_stage(IrContext *ctx, Pipeline *pipeline, Map *readers, int position) {
    Stage *producer = &pipeline->stages.items[position];
    const StagePositions *consumers = map_get(readers, producer->output);
    IR_EACH (IrLoad, load, stage_loads(ctx, producer, NULL)) {
        StagePositions *positions = map_get(readers, load->buffer);
        for (int i = 0; i < positions->count; i++)
            if (positions->items[i] == position)
                positions->items[i--] = positions->items[--positions->count];
        for (int i = 0; consumers && i < consumers->count; i++)
            add_reader(ctx, positions, consumers->items[i]);
    }
    for (int i = 0; consumers && i < consumers->count; i++)
        stage_inline(ctx, &pipeline->stages.items[consumers->items[i]], producer);
    producer->output = NULL;
}

static void simplify_loads(IrContext *ctx, Arith *arith, Stage *stage) {
    IR_EACH (IrLoad, load, stage_loads(ctx, stage, NULL))
        stage_substitute(ctx, stage, IR_LIST(ctx, &load->node),
                         IR_LIST(ctx, arith_simplify(arith, &load->node)));
}

/* A small stage that only an epilogue reads, such as the deviation of a batch norm, moves ahead of
 * the others if it needs none of them. The reduction and its padding then stay together. */
static void hoist_side_stages(IrContext *ctx, Pipeline *pipeline) {
    Map readers = pipeline_readers(ctx, pipeline), written = {0};
    Stages ahead = {0}, rest = {0};
    VECTOR_EACH (const Stage, stage, pipeline->stages) {
        int reader = pipeline_only_reader(&readers, stage->output);
        bool is_aside = !stage->init && reader >= 0 && !pipeline->stages.items[reader].init &&
                        is_epilogue(pipeline, &pipeline->stages.items[reader]);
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
    Map readers = pipeline_readers(ctx, &pipeline), temporaries = {0};
    IR_EACH (IrNode, buffer, pipeline.temporaries)
        map_add(ctx->arena, &temporaries, buffer);
    int count = pipeline.stages.count;
    /* From the end, so that the branches of a diamond have met before its top is judged. */
    for (int i = count - 1; i >= 0; i--) {
        Stage *stage = &pipeline.stages.items[i];
        const StagePositions *positions = map_get(&readers, stage->output);
        /* TVM writes even a reshape that moves nothing with divisions. */
        if (ir_as_load(stage->value))
            simplify_loads(ctx, arith, stage);
        if (map_has(&temporaries, stage->output) && !stage->init &&
            (!positions || is_worth_inlining(ctx, &pipeline, stage, positions)))
            inline_stage(ctx, &pipeline, &readers, i);
    }
    pipeline_compact(&pipeline);
    if (pipeline.stages.count == count)
        return &kernel->node;
    VECTOR_EACH (Stage, stage, pipeline.stages)
        simplify_loads(ctx, arith, stage);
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
