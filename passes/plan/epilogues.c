/* Lets a reduction finish its totals with the map that reads them, which saves a pass over memory:
 *     sum[i, j] = a[i, k] * b[k, j]; out[i, j] = max(sum[i, j], 0)
 *     =>    out[i, j] = max(total, 0) */
#include "passes/plan/steps.h"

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
    /* A CPU's vectors must run the same way in both. */
    if (!scheduler->target->gpu && vars.count &&
        vars.items[vars.count - 1] != axis_var(axes_last(map->spatial)))
        return false;
    if (!plan_choose_flag(scheduler, map, "fuse_stages.as_epilogue", true))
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

void plan_epilogues(Scheduler *scheduler, Pipeline *pipeline) {
    Map readers = pipeline_readers(scheduler->ctx, pipeline);
    VECTOR_EACH (Stage, stage, pipeline->stages) {
        int reader = pipeline_only_reader(&readers, stage->output);
        if (stage->init && reader >= 0 && pipeline_is_temporary(pipeline, stage->output) &&
            fuse_epilogue(scheduler, stage, &pipeline->stages.items[reader]))
            stage->output = NULL;
    }
    pipeline_compact(pipeline);
}

bool plan_could_be_epilogue(const Pipeline *pipeline, const Stage *stage) {
    const Stage *before = stage > pipeline->stages.items ? stage - 1 : NULL;
    while (before && before > pipeline->stages.items && !before->init)
        before--;
    return before && before->init && ir_list_same(before->output->shape, stage->output->shape);
}
