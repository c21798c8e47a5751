/* Finds which stages of a kernel can run together, for the rules of any target. */
#include "passes/rules/rules.h"

/* Makes `map` a reduction with an epilogue, if it reads each of the reduction's results once. */
static bool fuse_epilogue(Scheduler *scheduler, const Stage *reduction, Stage *map,
                          bool may_transpose) {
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
    if (!may_transpose && vars.count &&
        vars.items[vars.count - 1] != axis_var(stage_last(map->spatial)))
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

void rule_fuse_epilogues(Scheduler *scheduler, Pipeline *pipeline, bool may_transpose) {
    Map readers = pipeline_readers(scheduler->ctx, pipeline);
    VECTOR_EACH (Stage, stage, pipeline->stages) {
        int reader = pipeline_only_reader(&readers, stage->output);
        if (stage->init && reader >= 0 && pipeline_is_temporary(pipeline, stage->output) &&
            fuse_epilogue(scheduler, stage, &pipeline->stages.items[reader], may_transpose))
            stage->output = NULL;
    }
    pipeline_compact(pipeline);
}

void rule_absorb_paddings(Scheduler *scheduler, Pipeline *pipeline, RuleAbsorbs *absorbs) {
    Map readers = pipeline_readers(scheduler->ctx, pipeline);
    VECTOR_EACH (Stage, stage, pipeline->stages) {
        int reader = pipeline_only_reader(&readers, stage->output);
        if (!stage_is_padding(stage) || reader < 0 ||
            !pipeline_is_temporary(pipeline, stage->output) || !pipeline->stages.items[reader].init)
            continue;
        if ((!absorbs || absorbs(scheduler, &pipeline->stages.items[reader], stage)) &&
            rule_choose_flag(scheduler, stage, "fuse_stages.into_window", true)) {
            stage_inline(scheduler->ctx, &pipeline->stages.items[reader], stage);
            stage->output = NULL;
        }
    }
    pipeline_compact(pipeline);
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

bool rule_find_shared_axes(Scheduler *scheduler, const Pipeline *pipeline, const IrAxis *axis,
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
    return true;
}

void rule_keep_unwritten(Scheduler *scheduler, const Pipeline *pipeline) {
    IrContext *ctx = scheduler->ctx;
    Map readers = pipeline_readers(ctx, pipeline), written = {0};
    VECTOR_EACH (const Stage, stage, pipeline->stages)
        map_add(ctx->arena, &written, stage->output);
    IR_EACH (IrNode, buffer, pipeline->temporaries)
        if (!map_has(&written, buffer) && map_has(&readers, buffer))
            ir_push(ctx, &scheduler->section->buffers, buffer);
}
