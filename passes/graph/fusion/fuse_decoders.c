/* Moves the widening of a narrow tensor into the product or the lookup that reads it, where the
 * planner wants that:
 *     w = R.dequantize(q, scale, zero); y = R.matmul(x, w)
 *         =>    y = R.call_tir(cls.matmul, (x, q, scale, zero))
 * It runs before work on weights is lifted or folded, which would store `w` in full. */
#include <string.h>

#include "ir/attribute.h"
#include "ir/traversal/walk.h"
#include "passes/graph/fusion/decoders.h"
#include "passes/plan/decoding.h"
#include "passes/stage/quantized.h"
#include "passes/stage/window.h"

/* Makes a stage that pads the decoded tensor with zeros pad its levels with the zero point, and has
 * its readers decode those. */
static void pad_levels(Arith *arith, Pipeline *pipeline, Stage *padding, const Stage *decoder) {
    IrContext *ctx = arith_context(arith);
    const IrSelect *choice = ir_as_select(padding->value);
    const IrLoad *load = ir_as_load(choice->if_true);
    Quantized parts;
    Stage decoded = *padding;
    decoded.value = stage_element(ctx, decoder, load->indices);
    if (load->buffer != decoder->output || !pipeline_is_temporary(pipeline, padding->output) ||
        choice->if_false != ir_int(ctx, load->buffer->dtype, 0) ||
        !quantized_match(arith, decoded.value, &parts))
        return;
    DType dtype = ir_dtype(parts.level);
    Stage levels = stage_of(ctx, padding->name,
                            ir_if_then_else(ctx, choice->condition, parts.level,
                                            arith_simplify(arith, ir_cast(ctx, dtype, parts.zero))),
                            padding->spatial);
    levels.indices = padding->indices;
    levels.output = ir_buffer(ctx, padding->output->name, dtype, padding->output->shape, NULL);
    const IrNode *constants = ir_substitute(ctx, decoded.value, parts.level, ir_int(ctx, dtype, 0));
    if (axes_appear_in(ctx, constants, padding->spatial) ||
        !arith_bounds_within(arith_bounds(arith, parts.zero), parts.range))
        return;
    decoded.value = ir_substitute(ctx, decoded.value, parts.level, stage_result(ctx, &levels));
    *padding = levels;
    pipeline->temporaries = ir_list_append(ctx, pipeline->temporaries, &levels.output->node);
    VECTOR_EACH (Stage, reader, pipeline->stages)
        stage_inline(ctx, reader, &decoded);
}

static Pipeline with_decoders(Arith *arith, const Pipeline *original, Stages decoders) {
    IrContext *ctx = arith_context(arith);
    Pipeline pipeline = pipeline_copy(ctx, original);
    VECTOR_EACH (const Stage, decoder, decoders)
        VECTOR_EACH (Stage, stage, pipeline.stages) {
            if (window_is_padding(stage))
                pad_levels(arith, &pipeline, stage, decoder);
            stage_inline(ctx, stage, decoder);
        }
    VECTOR_EACH (Stage, stage, pipeline.stages)
        stage_simplify_loads(arith, stage);
    return pipeline;
}

static const IrNode *call_pipeline(Decoders *decoders, const IrNode *original,
                                   const Pipeline *pipeline, IrList outputs) {
    IrContext *ctx = decoders->rewriter->ctx;
    IrVector arguments = {0}, inputs = {0};
    Map readers = pipeline_readers(ctx, pipeline);
    VECTOR_EACH (const MapEntry, read, readers)
        if (map_has(&decoders->tensors, read->key)) {
            ir_push(ctx, &arguments, map_get(&decoders->tensors, read->key));
            ir_push(ctx, &inputs, read->key);
        }
    const char *name = ir_as_call(original) ? strrchr(op_name(ir_as_call(original)->op), '.') + 1
                                            : ir_as_kernel_call(original)->kernel->name;
    IrModuleEditor *editor = decoders->rewriter->builder.module;
    const IrNode *call = ir_call_new_kernel(editor, name, ir_finish(arguments), ir_finish(inputs),
                                            outputs, pipeline_write(ctx, pipeline), original->type);
    /* Other kernels read the same tensors, and each needs buffers of its own. */
    ir_editor_put(editor,
                  ir_clone(ctx, ir_editor_find(editor, ir_as_kernel_call(call)->kernel->name)));
    return call;
}

static bool is_candidate(Decoders *decoders, const IrBinding *binding) {
    GraphRewriter *rewriter = decoders->rewriter;
    if (binding->is_cast ||
        !(graph_match(rewriter, binding, NULL) || ir_as_kernel_call(binding->value)) ||
        !graph_is_movable(rewriter->ctx, rewriter->pass->module, &rewriter->overwritten, binding) ||
        graph_is_known_ahead(rewriter, binding->value))
        return false;
    IR_EACH (IrNode, operand, graph_operands(rewriter->ctx, binding->value))
        if (decoders_may_give(decoders, operand))
            return !decoders_go_on(decoders, binding);
    return false;
}

static const IrNode *fuse(GraphRewriter *rewriter, const IrBinding *binding) {
    IrContext *ctx = rewriter->ctx;
    Decoders *decoders = rewriter->state;
    Pipeline original;
    IrList outputs;
    if (!is_candidate(decoders, binding) ||
        !decoders_read_call(decoders, binding->value, &original, &outputs))
        return NULL;
    Stages all = {0}, worthy = {0};
    IR_EACH (IrNode, operand, graph_operands(ctx, binding->value)) {
        Stage decoder;
        if (!map_has(&decoders->buffers, operand) || !decoders_read(decoders, operand, &decoder))
            continue;
        VECTOR_PUSH(ctx->arena, &all, decoder);
        if (plan_takes_decoder(ctx, &original, &decoder, graph_is_known_ahead(rewriter, operand)))
            VECTOR_PUSH(ctx->arena, &worthy, decoder);
    }
    Pipeline fused = with_decoders(decoders->arith, &original, all);
    Scheduler scheduler = plan_scheduler(rewriter->pass, decoders->arith);
    if (all.count && plan_is_integer_product(&scheduler, &fused))
        return call_pipeline(decoders, binding->value, &fused, outputs);
    fused = with_decoders(decoders->arith, &original, worthy);
    return worthy.count ? call_pipeline(decoders, binding->value, &fused, outputs) : NULL;
}

static void start_function(GraphRewriter *rewriter) {
    Decoders *decoders = rewriter->state;
    *decoders = (Decoders){rewriter, arith_create(rewriter->ctx), decoders->scratch};
}

static const IrModule *run(const PassContext *pass, const IrModule *module) {
    Decoders decoders = {.scratch = ir_edit_module(pass->ctx, module)};
    const IrModule *fused = graph_rewrite(
        pass, module, (GraphRules){.rule = fuse, .prepare = start_function, .state = &decoders});
    if (fused->functions.count == module->functions.count)
        return fused;
    IrModuleEditor editor = ir_edit_module(pass->ctx, fused);
    ir_editor_remove_unused(&editor);
    return ir_editor_finish(&editor);
}

const PassInfo pass_fuse_decoders = {
    .name = "FuseDecoders",
    .summary = "Has products and lookups read narrow tensors as they are stored, and decode them.",
    .on_module = run,
};
