/* Schedules the stages of a kernel together. A reduction takes the map after it as its epilogue,
 * and stages that work on independent rows or heads go through them one at a time, in the cache:
 *     max[i]; exp[i, j]; sum[i]; out[i, j]    =>    parallel for i: max; exp[j]; sum; out[i, j] */
#include "ir/rewrite.h"
#include "ir/walk.h"
#include "passes/autoschedule/rules.h"

void rule_stage(Scheduler *scheduler, Stage stage) {
    Contraction contraction;
    scheduler->ctx->span = stage.span;
    contraction_split_groups(scheduler->ctx, scheduler->arith, &stage);
    if (!stage.init)
        rule_map(scheduler, stage);
    else if (!rule_tile_applies(scheduler, &stage, &contraction))
        rule_reduce(scheduler, stage);
    else if (!rule_winograd(scheduler, &stage, NULL))
        rule_tile(scheduler, stage, contraction);
}

static bool absorbs_padding(Scheduler *scheduler, const Stage *reduction, const Stage *padding) {
    Stage window = *reduction;
    Contraction contraction;
    contraction_split_groups(scheduler->ctx, scheduler->arith, &window);
    return !rule_tile_applies(scheduler, &window, &contraction) &&
           rule_reduce_absorbs(scheduler, &window, padding);
}

static void schedule_in_turn(Scheduler *scheduler, const Pipeline *pipeline) {
    Map readers = pipeline_readers(scheduler->ctx, pipeline);
    for (int i = 0; i < pipeline->stages.count; i++) {
        const Stage *stage = &pipeline->stages.items[i];
        bool pads_next = stage_is_padding(stage) &&
                         pipeline_is_temporary(pipeline, stage->output) &&
                         pipeline_only_reader(&readers, stage->output) == i + 1;
        /* Winograd's transform reads through the padding. */
        if (pads_next && rule_winograd(scheduler, stage + 1, stage))
            stage = &pipeline->stages.items[++i];
        else
            rule_stage(scheduler, *stage);
        if (pipeline_is_temporary(pipeline, stage->output))
            ir_push(scheduler->ctx, &scheduler->section->buffers, &stage->output->node);
    }
}

/* Whether the stage is as fast when it runs for one value of `axis` at a time. */
static bool can_spare(Scheduler *scheduler, const Stage *stage, const IrAxis *axis) {
    Contraction contraction;
    if (rule_tile_applies(scheduler, stage, &contraction))
        return ir_list_find(contraction.batch, &axis->node) >= 0 &&
               !rule_reads_only_weights(scheduler, contraction.right);
    const IrLoad *operand = rule_largest_load(scheduler->ctx, stage->value);
    bool is_contiguous = operand && ir_is_int(rule_stride(scheduler, operand, axis), 1);
    return axis != stage_last(stage->spatial) || !is_contiguous ||
           stage->spatial.count + stage->reduce.count == 1;
}

static bool can_all_spare(Scheduler *scheduler, const Pipeline *pipeline, const IrAxis **axes) {
    for (int i = 0; i < pipeline->stages.count; i++)
        if (!can_spare(scheduler, &pipeline->stages.items[i], axes[i]))
            return false;
    return true;
}

typedef struct {
    const IrBuffer *whole, *part;
    int dimension;
} Slice;

static const IrNode *load_slice(IrRewriter *rewriter, const IrNode *node) {
    const Slice *slice = rewriter->state;
    const IrLoad *load = ir_as_load(ir_rewrite_children(rewriter, node));
    if (load->buffer != slice->whole)
        return &load->node;
    return ir_load(rewriter->ctx, slice->part,
                   ir_list_without(rewriter->ctx, load->indices, slice->dimension));
}

/* Fixes each stage's axis at `value`. A temporary then holds only the one slice. */
static void fix_axes(Scheduler *scheduler, Pipeline *pipeline, const IrAxis **axes,
                     const IrNode *value) {
    IrContext *ctx = scheduler->ctx;
    for (int i = 0; i < pipeline->stages.count; i++) {
        Stage *stage = &pipeline->stages.items[i];
        int dimension = stage_position(stage->indices, axes[i]),
            place = ir_list_find(pipeline->temporaries, &stage->output->node);
        stage->spatial =
            ir_list_without(ctx, stage->spatial, ir_list_find(stage->spatial, &axes[i]->node));
        stage_substitute(ctx, stage, IR_LIST(ctx, axis_var(axes[i])), IR_LIST(ctx, value));
        if (place < 0)
            continue;
        const IrBuffer *whole = stage->output;
        stage->output = ir_buffer(ctx, whole->name, whole->dtype,
                                  ir_list_without(ctx, whole->shape, dimension), whole->scope);
        stage->indices = ir_list_without(ctx, stage->indices, dimension);
        pipeline->temporaries =
            ir_list_with(ctx, pipeline->temporaries, place, &stage->output->node);
        Slice slice = {whole, stage->output, dimension};
        for (Stage *reader = stage + 1; reader < pipeline->stages.items + pipeline->stages.count;
             reader++)
            stage_rewrite(
                &(IrRewriter){.ctx = ctx, .state = &slice, .on = {[IR_LOAD] = load_slice}}, reader);
    }
}

/* Takes the axes that all stages share out of them, and returns those. */
static IrList share_axes(Scheduler *scheduler, Pipeline *pipeline) {
    enum { STAGE_LIMIT = 32 };
    int count = pipeline->stages.count;
    if (count < 2 || count > STAGE_LIMIT)
        return IR_EMPTY;
    IrVector shared = {0};
    const IrAxis *axes[STAGE_LIMIT];
    IrList candidates = pipeline->stages.items[count - 1].spatial;
    IR_EACH (IrAxis, axis, ir_list_slice(candidates, 0, candidates.count - 1))
        if (rule_find_shared_axes(scheduler, pipeline, axis, axes) &&
            can_all_spare(scheduler, pipeline, axes) &&
            rule_choose_flag(scheduler, &pipeline->stages.items[count - 1],
                             arena_format(scheduler->ctx->arena, "fuse_stages.share_axis%d",
                                          ir_list_find(candidates, &axis->node)),
                             true)) {
            fix_axes(scheduler, pipeline, axes, axis_var(axis));
            ir_push(scheduler->ctx, &shared, &axis->node);
        }
    return ir_finish(shared);
}

void rule_pipeline(Scheduler *scheduler, Pipeline pipeline) {
    IrContext *ctx = scheduler->ctx;
    double work = 0;
    VECTOR_EACH (const Stage, stage, pipeline.stages)
        work += rule_work(ctx, stage);
    rule_keep_unwritten(scheduler, &pipeline);
    rule_fuse_epilogues(scheduler, &pipeline, false);
    rule_absorb_paddings(scheduler, &pipeline, absorbs_padding);
    IrList shared = share_axes(scheduler, &pipeline);
    if (!shared.count) {
        schedule_in_turn(scheduler, &pipeline);
        return;
    }
    Section section = {0};
    Scheduler inner = rule_enter(scheduler, &section, true);
    inner.weights = &(Map){0}; /* Work that depends on the shared axes cannot move ahead of them. */
    schedule_in_turn(&inner, &pipeline);
    rule_emit(scheduler,
              rule_task_nest(scheduler, &pipeline.stages.items[pipeline.stages.count - 1], shared,
                             work, rule_close(ctx, section)));
}
