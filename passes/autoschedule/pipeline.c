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

static bool is_temporary(const Pipeline *pipeline, const IrBuffer *buffer) {
    return ir_list_find(pipeline->temporaries, &buffer->node) >= 0;
}

/* Makes `map` a reduction with an epilogue, if it reads each of the reduction's results once. */
static bool fuse_epilogue(Scheduler *scheduler, const Stage *reduction, Stage *map) {
    IrContext *ctx = scheduler->ctx;
    IrList loads = stage_loads(ctx, map, reduction->output);
    if (map->init || loads.count != 1 || map->spatial.count != reduction->spatial.count)
        return false;
    IrList indices = ir_as_load(loads.items[0])->indices, unused = map->spatial;
    IrVector vars = {0};
    IR_EACH (IrAxis, axis, reduction->spatial) {
        const IrNode *index = arith_simplify(
            scheduler->arith,
            ir_cast(ctx, DTYPE_INT64, indices.items[stage_position(reduction->indices, axis)]));
        int position = ir_list_find(ir_axis_vars(ctx, unused), index);
        if (position < 0 || ir_as_axis(unused.items[position])->extent != axis->extent)
            return false;
        unused = ir_list_without(ctx, unused, position);
        ir_push(ctx, &vars, index);
    }
    /* An epilogue that transposes would turn the reduction's vectors against its operands. */
    if (vars.count && vars.items[vars.count - 1] != axis_var(stage_last(map->spatial)))
        return false;
    if (!rule_choose_flag(scheduler, map, "fuse_stages.as_epilogue", true))
        return false;
    Stage fused = *reduction;
    stage_substitute(ctx, &fused, ir_axis_vars(ctx, reduction->spatial), ir_finish(vars));
    fused.finish = ir_substitute(ctx, map->value, loads.items[0], fused.finish);
    fused.output = map->output;
    fused.indices = map->indices;
    fused.spatial = map->spatial;
    *map = fused;
    return true;
}

static void fuse_epilogues(Scheduler *scheduler, Pipeline *pipeline) {
    Map readers = pipeline_readers(scheduler->ctx, pipeline);
    VECTOR_EACH (Stage, stage, pipeline->stages) {
        int reader = pipeline_only_reader(&readers, stage->output);
        if (stage->init && reader >= 0 && is_temporary(pipeline, stage->output) &&
            fuse_epilogue(scheduler, stage, &pipeline->stages.items[reader]))
            stage->output = NULL;
    }
    pipeline_compact(pipeline);
}

/* Whether the stage surrounds a load with a constant. */
static bool is_padding(const Stage *stage) {
    const IrSelect *select = ir_as_select(stage->value);
    return !stage->init && select && ir_as_load(select->if_true) && select->if_false->size == 1 &&
           ir_is_pure(select->condition);
}

/* Lets windows read through their padding. */
static void absorb_paddings(Scheduler *scheduler, Pipeline *pipeline) {
    Map readers = pipeline_readers(scheduler->ctx, pipeline);
    VECTOR_EACH (Stage, stage, pipeline->stages) {
        int reader = pipeline_only_reader(&readers, stage->output);
        if (!is_padding(stage) || reader < 0 || !is_temporary(pipeline, stage->output) ||
            !pipeline->stages.items[reader].init)
            continue;
        Stage window = pipeline->stages.items[reader];
        Contraction contraction;
        contraction_split_groups(scheduler->ctx, scheduler->arith, &window);
        if (!rule_tile_applies(scheduler, &window, &contraction) &&
            rule_reduce_absorbs(scheduler, &window, stage) &&
            rule_choose_flag(scheduler, stage, "fuse_stages.into_window", true)) {
            stage_inline(scheduler->ctx, &pipeline->stages.items[reader], stage);
            stage->output = NULL;
        }
    }
    pipeline_compact(pipeline);
}

static void schedule_in_turn(Scheduler *scheduler, const Pipeline *pipeline) {
    Map readers = pipeline_readers(scheduler->ctx, pipeline);
    for (int i = 0; i < pipeline->stages.count; i++) {
        const Stage *stage = &pipeline->stages.items[i];
        bool pads_next = is_padding(stage) && is_temporary(pipeline, stage->output) &&
                         pipeline_only_reader(&readers, stage->output) == i + 1;
        /* Winograd's transform reads through the padding. */
        if (pads_next && rule_winograd(scheduler, stage + 1, stage))
            stage = &pipeline->stages.items[++i];
        else
            rule_stage(scheduler, *stage);
        if (is_temporary(pipeline, stage->output))
            ir_push(scheduler->ctx, &scheduler->section->buffers, &stage->output->node);
    }
}

/* The dimension at which every load of `buffer` by `reader` has just the variable of `axis`, or -1.
 */
static int shared_dimension(Scheduler *scheduler, const Stage *reader, const IrAxis *axis,
                            const IrBuffer *buffer) {
    IrContext *ctx = scheduler->ctx;
    int shared = -1;
    IR_EACH (IrLoad, load, stage_loads(ctx, reader, buffer)) {
        int dimension = load->indices.count - 1;
        while (dimension >= 0 &&
               arith_simplify(scheduler->arith,
                              ir_cast(ctx, DTYPE_INT64, load->indices.items[dimension])) !=
                   axis_var(axis))
            dimension--;
        if (dimension < 0 || (shared >= 0 && dimension != shared))
            return -1;
        shared = dimension;
    }
    return shared;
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

/* Finds, for every stage, the axis that runs in step with `axis` of the last one. */
static bool find_shared_axes(Scheduler *scheduler, const Pipeline *pipeline, const IrAxis *axis,
                             const IrAxis **axes) {
    Map readers = pipeline_readers(scheduler->ctx, pipeline);
    const Stage *stages = pipeline->stages.items;
    int last = pipeline->stages.count - 1;
    axes[last] = axis;
    for (int i = last - 1; i >= 0; i--) {
        const StagePositions *positions = map_get(&readers, stages[i].output);
        int dimension = -1;
        for (int j = 0; positions && j < positions->count; j++) {
            int reader = positions->items[j],
                found =
                    shared_dimension(scheduler, &stages[reader], axes[reader], stages[i].output);
            if (found < 0 || (j && found != dimension))
                return false;
            dimension = found;
        }
        int position = dimension < 0 ? -1
                                     : ir_list_find(ir_axis_vars(scheduler->ctx, stages[i].spatial),
                                                    stages[i].indices.items[dimension]);
        axes[i] = position < 0 ? NULL : ir_as_axis(stages[i].spatial.items[position]);
        if (!axes[i] || axes[i]->extent != axis->extent)
            return false;
    }
    for (int i = 0; i <= last; i++)
        if (!can_spare(scheduler, &stages[i], axes[i]))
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
        if (find_shared_axes(scheduler, pipeline, axis, axes) &&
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
    Map readers = pipeline_readers(ctx, &pipeline), written = {0};
    double work = 0;
    VECTOR_EACH (const Stage, stage, pipeline.stages) {
        map_add(ctx->arena, &written, stage->output);
        work += rule_work(ctx, stage);
    }
    IR_EACH (IrNode, buffer, pipeline.temporaries)
        if (!map_has(&written, buffer) && map_has(&readers, buffer))
            ir_push(ctx, &scheduler->section->buffers, buffer);
    fuse_epilogues(scheduler, &pipeline);
    absorb_paddings(scheduler, &pipeline);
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
