#include "passes/graph/fusion/decoders.h"

#include "ir/traversal/walk.h"
#include "passes/graph/kernel_call.h"
#include "passes/graph/operators.h"
#include "passes/plan/weights.h"
#include "passes/stage/kernel_pattern.h"
#include "passes/stage/operands.h"

enum { LONGEST_CHAIN = 12, LARGEST_CODE_TABLE = 256 };

static const IrBuffer *buffer_of(Decoders *decoders, const IrNode *tensor) {
    IrContext *ctx = decoders->rewriter->ctx;
    if (!map_has(&decoders->buffers, tensor)) {
        const IrBuffer *buffer = ir_buffer(ctx, ir_as_var(tensor) ? ir_name(tensor) : "constant",
                                           ir_dtype(tensor), tensor->type->shape, NULL);
        arith_assume_shape(decoders->arith, buffer->shape);
        map_put(ctx->arena, &decoders->buffers, tensor, buffer);
        map_put(ctx->arena, &decoders->tensors, buffer, tensor);
    }
    return map_get(&decoders->buffers, tensor);
}

static bool bind(Decoders *decoders, const IrNode *value, KernelBinding *out) {
    IrModuleEditor *module =
        ir_as_call(value) ? &decoders->scratch : decoders->rewriter->builder.module;
    IrScopeBuilder builder = {.ctx = decoders->rewriter->ctx, .module = module};
    if (ir_as_call(value))
        value = op_legalize(&builder, ir_as_call(value));
    const IrKernelCall *call = ir_as_kernel_call(value);
    return call && !builder.bindings.count &&
           kernel_bind(builder.ctx, ir_editor_find(module, call->kernel->name), call, out);
}

bool decoders_read_call(Decoders *decoders, const IrNode *value, Pipeline *out, IrList *outputs) {
    IrContext *ctx = decoders->rewriter->ctx;
    KernelBinding bound;
    if (!bind(decoders, value, &bound))
        return false;
    const IrPrimFunc *kernel = kernel_instantiate(ctx, &bound);
    arith_enter(decoders->arith, &kernel->node);
    if (!pipeline_read(ctx, decoders->arith, kernel, out))
        return false;
    IrVector parameters = {0}, buffers = {0};
    *outputs = IR_EMPTY;
    for (int i = 0; i < bound.operands.count; i++) {
        const IrNode *operand = bound.operands.items[i], *parameter = kernel->parameters.items[i];
        if (ir_as_type(operand)) {
            *outputs = ir_list_append(ctx, *outputs, parameter);
        } else if (ir_as_buffer(parameter)) {
            ir_push(ctx, &parameters, parameter);
            ir_push(ctx, &buffers, &buffer_of(decoders, operand)->node);
        }
    }
    VECTOR_EACH (Stage, stage, out->stages) {
        if (ir_list_find(ir_finish(parameters), &stage->output->node) >= 0)
            return false;
        stage_substitute(ctx, stage, ir_finish(parameters), ir_finish(buffers));
    }
    return true;
}

/* A small table of codes, such as the 16 values of a 4-bit float, is part of a decoding. */
static bool looks_up(IrContext *ctx, const IrPrimFunc *kernel) {
    IR_EACH (IrLoad, load, ir_collect(ctx, kernel->body, IR_LOAD))
        IR_EACH (IrNode, index, load->indices)
            if (!ir_is_pure(index) && size_estimate(ctx, load->buffer->shape) > LARGEST_CODE_TABLE)
                return true;
    return false;
}

/* The binding's call, if it computes each element from a few others. Or else NULL. */
static const IrNode *as_map(Decoders *decoders, const IrBinding *binding) {
    GraphRewriter *rewriter = decoders->rewriter;
    if (!binding || binding->is_cast || !graph_is_shaped_tensor(&binding->var->node))
        return NULL;
    const IrCall *call = graph_match(rewriter, binding, NULL);
    KernelBinding bound;
    bool is_map = call ? op_is_elementwise(call->op) ||
                             graph_reshaped_operand(rewriter->ctx, call) ||
                             OP_IS_ANY(&call->node, "R.dequantize", "R.dequantize_blocks",
                                       "R.unpack_bits", "R.permute_dims", "R.strided_slice",
                                       "R.concat", "R.repeat", "R.broadcast_to")
                       : ir_as_kernel_call(binding->value) &&
                             graph_is_movable(rewriter->ctx, rewriter->pass->module,
                                              &rewriter->overwritten, binding) &&
                             bind(decoders, binding->value, &bound) &&
                             kernel_pattern(rewriter->ctx, bound.kernel) <= KERNEL_INJECTIVE &&
                             !looks_up(rewriter->ctx, bound.kernel);
    return is_map ? binding->value : NULL;
}

static double own_bytes(IrContext *ctx, const IrNode *tensor) {
    return graph_is_shaped_tensor(tensor)
               ? size_estimate(ctx, tensor->type->shape) * dtype_bytes(ir_dtype(tensor))
               : 0;
}

static double stored_bytes(Decoders *decoders, const IrNode *tensor, int depth);

/* The bytes of the narrowest tensors that the binding can be computed from by maps, or else its
 * own. */
static double source_bytes(Decoders *decoders, const IrBinding *binding, int depth) {
    IrContext *ctx = decoders->rewriter->ctx;
    const IrNode *map = depth < LONGEST_CHAIN ? as_map(decoders, binding) : NULL;
    double own = own_bytes(ctx, &binding->var->node), bytes = 0, given = 0;
    IR_EACH (IrNode, operand, map ? graph_operands(ctx, map) : IR_EMPTY) {
        bytes += stored_bytes(decoders, operand, depth + 1);
        given += own_bytes(ctx, operand);
    }
    /* A step that narrows or combines decoded tensors is their reader. */
    return map && plan_repays_decoding(bytes, own) && !plan_repays_decoding(own, given) ? bytes
                                                                                        : own;
}

static double stored_bytes(Decoders *decoders, const IrNode *tensor, int depth) {
    IrContext *ctx = decoders->rewriter->ctx;
    const IrBinding *binding = map_get(&decoders->rewriter->definitions, tensor);
    if (!map_has(&decoders->stored_bytes, tensor)) {
        double bytes = binding ? source_bytes(decoders, binding, depth) : own_bytes(ctx, tensor);
        map_put(ctx->arena, &decoders->stored_bytes, tensor,
                arena_copy(ctx->arena, &bytes, sizeof bytes));
    }
    return *(double *)map_get(&decoders->stored_bytes, tensor);
}

bool decoders_go_on(Decoders *decoders, const IrBinding *binding) {
    return source_bytes(decoders, binding, 0) <
           own_bytes(decoders->rewriter->ctx, &binding->var->node);
}

bool decoders_may_give(Decoders *decoders, const IrNode *tensor) {
    return stored_bytes(decoders, tensor, 0) < own_bytes(decoders->rewriter->ctx, tensor);
}

static bool read_chain(Decoders *decoders, const IrNode *tensor, int *budget, Stage *out) {
    IrContext *ctx = decoders->rewriter->ctx;
    Pipeline pipeline;
    IrList outputs;
    const IrBinding *binding = map_get(&decoders->rewriter->definitions, tensor);
    if (--*budget < 0 || !decoders_read_call(decoders, binding->value, &pipeline, &outputs) ||
        outputs.count != 1 || &pipeline_last(&pipeline)->output->node != outputs.items[0])
        return false;
    *out = *pipeline_last(&pipeline);
    for (int i = pipeline.stages.count - 2; i >= 0; i--)
        stage_inline(ctx, out, &pipeline.stages.items[i]);
    out->output = buffer_of(decoders, tensor);
    IR_EACH (IrLoad, load, stage_loads(ctx, out, NULL)) {
        const IrNode *source = map_get(&decoders->tensors, load->buffer);
        Stage earlier;
        if (!source)
            return false;
        if (!decoders_may_give(decoders, source) || !stage_loads(ctx, out, load->buffer).count)
            continue;
        if (!read_chain(decoders, source, budget, &earlier))
            return false;
        stage_inline(ctx, out, &earlier);
    }
    return true;
}

/* The choice between two formulas of one form, as that form of choices. */
static const IrNode *merged_choice(IrContext *ctx, const IrNode *condition, const IrNode *first,
                                   const IrNode *second) {
    const IrCast *casts[] = {ir_as_cast(first), ir_as_cast(second)};
    const IrBinary *steps[] = {ir_as_binary(first), ir_as_binary(second)};
    if (first == second)
        return first;
    if (casts[0] && casts[1] && casts[0]->value->type == casts[1]->value->type)
        return ir_cast(ctx, ir_dtype(first),
                       merged_choice(ctx, condition, casts[0]->value, casts[1]->value));
    if (steps[0] && steps[1] && steps[0]->op == steps[1]->op &&
        steps[0]->left->type == steps[1]->left->type && !ir_is_pure(first))
        return ir_binary(ctx, steps[0]->op,
                         merged_choice(ctx, condition, steps[0]->left, steps[1]->left),
                         merged_choice(ctx, condition, steps[0]->right, steps[1]->right));
    return ir_if_then_else(ctx, condition, first, second);
}

/* A concatenation of decoded tensors is then the decoding of concatenated ones. */
static const IrNode *merge_choices(IrRewriter *rewriter, const IrNode *node) {
    node = ir_rewrite_children(rewriter, node);
    const IrSelect *choice = ir_as_select(node);
    return choice && choice->is_lazy && ir_is_pure(choice->condition)
               ? merged_choice(rewriter->ctx, choice->condition, choice->if_true, choice->if_false)
               : node;
}

/* A map that only repeats its operand, as a broadcast does, widens nothing. */
static bool converts(IrContext *ctx, const IrNode *formula) {
    IR_EACH (IrCast, cast, ir_collect(ctx, formula, IR_CAST))
        if (!ir_is_pure(cast->value) && !dtype_is_bool(ir_dtype(cast->value)))
            return true;
    IR_EACH (IrBinary, step, ir_collect(ctx, formula, IR_BINARY))
        if (step->op == IR_SHIFT_RIGHT && !ir_is_pure(step->left))
            return true;
    return false;
}

bool decoders_read(Decoders *decoders, const IrNode *tensor, Stage *out) {
    IrContext *ctx = decoders->rewriter->ctx;
    int budget = LONGEST_CHAIN * LONGEST_CHAIN;
    if (!decoders_may_give(decoders, tensor) || !read_chain(decoders, tensor, &budget, out))
        return false;
    IrRewriter widener = operand_widener(decoders->arith);
    stage_rewrite(&widener, out);
    stage_rewrite(&(IrRewriter){.ctx = ctx, .on = {[IR_SELECT] = merge_choices}}, out);
    return converts(ctx, out->value) && plan_is_cheap_decoding(ctx, out->value);
}
