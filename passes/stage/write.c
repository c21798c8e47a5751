/* Writes stages back as plain blocks of TensorIR, which can be read as stages again. */
#include "passes/stage/pipeline.h"

static const IrNode *write_stage(IrContext *ctx, Stage stage) {
    IrList old = ir_list_concat(ctx, stage.spatial, stage.reduce);
    IrVector axes = {0};
    IR_EACH (IrAxis, axis, old)
        ir_push(ctx, &axes,
                IR_NODE(ir_stage_axis(ctx, axis->var->name,
                                      axes.count < stage.spatial.count ? IR_AXIS_SPATIAL
                                                                       : IR_AXIS_REDUCE,
                                      axis->extent)));
    stage_substitute(ctx, &stage, ir_axis_vars(ctx, old), ir_axis_vars(ctx, ir_finish(axes)));
    const IrNode *value = stage.value, *init = NULL;
    if (stage.init) {
        init = ir_store(ctx, stage.output, stage.indices, stage.init);
        value = ir_combine(ctx, stage.reduction, ir_load(ctx, stage.output, stage.indices), value);
    }
    return ir_stage(ctx, stage.name, ir_finish(axes), init,
                    ir_store(ctx, stage.output, stage.indices, value));
}

static const IrNode *has_terms(IrContext *ctx, const Stage *stage) {
    const IrNode *condition = ir_bool(ctx, true);
    IR_EACH (IrAxis, axis, stage->reduce)
        condition = ir_and(ctx, condition, ir_binary_int(ctx, IR_GT, axis->extent, 0));
    return condition;
}

static const IrNode *is_written(IrContext *ctx, const Stage *stage) {
    return stage->fills_when_empty ? ir_bool(ctx, true) : has_terms(ctx, stage);
}

const IrNode *pipeline_is_written(IrContext *ctx, const Pipeline *pipeline) {
    const IrNode *condition = ir_bool(ctx, true);
    VECTOR_EACH (const Stage, stage, pipeline->stages)
        condition = ir_and(ctx, condition, is_written(ctx, stage));
    return condition;
}

static const IrNode *write_guard(IrContext *ctx, Stage stage) {
    const IrNode *is_empty = ir_not(ctx, has_terms(ctx, &stage));
    if (!stage.fills_when_empty || ir_is_int(is_empty, 0))
        return ir_nothing(ctx);
    Stage fill = {"empty",       stage.span,    stage.output,
                  stage.indices, stage.spatial, .value = stage.init};
    return ir_new_if(ctx, ctx->span, (IrIf){.condition = is_empty, .then = write_stage(ctx, fill)});
}

const IrNode *stage_write(IrContext *ctx, const Stage *stage) {
    IrSpan outer = ctx->span;
    ctx->span = stage->span;
    const IrNode *guard = write_guard(ctx, *stage), *nest = write_stage(ctx, *stage);
    ctx->span = outer;
    return ir_sequence(ctx, IR_LIST(ctx, guard, nest));
}

const IrNode *pipeline_write(IrContext *ctx, const Pipeline *pipeline) {
    IrVector statements = {0}, buffers = {0};
    Map written = {0};
    VECTOR_EACH (const Stage, stage, pipeline->stages) {
        ir_push(ctx, &statements, stage_write(ctx, stage));
        map_add(ctx->arena, &written, stage->output);
    }
    Map readers = pipeline_readers(ctx, pipeline);
    IR_EACH (IrNode, buffer, pipeline->temporaries)
        if (map_has(&written, buffer) || map_has(&readers, buffer))
            ir_push(ctx, &buffers, buffer);
    return ir_close_body(ctx, (IrKernelBody){ir_finish(buffers), ir_finish(statements)});
}
