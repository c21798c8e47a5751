/* Moves the widening of a narrow tensor into the product or the lookup that reads it:
 *     w = R.dequantize(q, scale, zero); y = R.matmul(x, w)    =>    y = R.call_tir(cls.matmul, (x,
 * q, scale, zero)) It runs before work on weights is lifted or folded, which would store `w` in
 * full.
 *
 * A weight's decoder always moves. That of an input would run again for each use of an element, so
 * it moves only into a product that is then one of integers, or a kernel that reads elements about
 * once. Quantised tensors then stay narrow between kernels. */
#include <string.h>

#include "ir/attribute.h"
#include "ir/traversal/walk.h"
#include "passes/graph/fusion/decoders.h"
#include "passes/plan/cost/cost.h"
#include "passes/stage/operands.h"
#include "passes/stage/quantized.h"
#include "passes/stage/window.h"

/* A smaller weight saves too few bytes to repay its decoding. */
enum { SMALLEST_NARROW_WEIGHT = 1 << 12 };
/* A norm or a softmax reads each element this often. */
enum { MOST_READS = 3 };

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

/* The pipeline's one reduction, if that combines two operands. Or else NULL. */
static const Stage *only_product(IrContext *ctx, const Pipeline *pipeline) {
    const Stage *product = NULL;
    VECTOR_EACH (const Stage, stage, pipeline->stages) {
        if (stage->init && (product || !contraction_combines_operands(ctx, stage)))
            return NULL;
        product = stage->init ? stage : product;
    }
    return product;
}

/* Whether the pipeline reads the buffer only as a product's operand, or at indices from memory. */
static bool multiplies_or_looks_up(IrContext *ctx, const Pipeline *pipeline,
                                   const IrBuffer *buffer) {
    const Stage *product = only_product(ctx, pipeline);
    VECTOR_EACH (const Stage, stage, pipeline->stages)
        IR_EACH (IrLoad, load, stage_loads(ctx, stage, buffer))
            if (stage != product && ir_is_pure(ir_array(ctx, load->indices)))
                return false;
    return true;
}

static bool reads_sparingly(IrContext *ctx, const Pipeline *pipeline, const Stage *decoder) {
    double reads = 0;
    VECTOR_EACH (const Stage, stage, pipeline->stages) {
        if (window_is_padding(stage) || (stage->init && contraction_combines_operands(ctx, stage)))
            return false;
        reads += stage_loads(ctx, stage, decoder->output).count * cost_evaluations(ctx, stage);
    }
    return reads <= MOST_READS * size_estimate(ctx, decoder->spatial);
}

/* A product converts narrow floats as it loads or packs them. A window would do so for each tap. */
static bool takes_narrow_floats(IrContext *ctx, const Pipeline *pipeline, const Stage *decoder) {
    const IrNode *stored = operand_narrow(decoder->value);
    bool has_product = false;
    VECTOR_EACH (const Stage, stage, pipeline->stages) {
        if (window_slides(ctx, stage, stage->value, stage->spatial))
            return false;
        has_product |= stage->init && contraction_combines_operands(ctx, stage);
    }
    return has_product && ir_as_load(stored) && dtype_is_float(ir_dtype(stored));
}

static bool is_worth_moving(GraphRewriter *rewriter, const Pipeline *pipeline,
                            const IrNode *operand, const Stage *decoder) {
    IrContext *ctx = rewriter->ctx;
    if (!graph_is_known_ahead(rewriter, operand))
        return reads_sparingly(ctx, pipeline, decoder) ||
               takes_narrow_floats(ctx, pipeline, decoder);
    return size_estimate(ctx, decoder->spatial) >= SMALLEST_NARROW_WEIGHT &&
           multiplies_or_looks_up(ctx, pipeline, decoder->output);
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
        if (is_worth_moving(rewriter, &original, operand, &decoder))
            VECTOR_PUSH(ctx->arena, &worthy, decoder);
    }
    Pipeline fused = with_decoders(decoders->arith, &original, all);
    const Stage *product = only_product(ctx, &fused);
    if (all.count && product &&
        !(rewriter->pass->strict_float && dtype_is_float(ir_dtype(product->total))) &&
        quantized_match_product(decoders->arith, product, NULL, &(QuantizedProduct){0}))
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
