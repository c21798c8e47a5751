/* Folds per-channel arithmetic into the convolution or matmul before it:
 *     (conv(x, w) - mean) * scale + bias    =>    conv(x, w * scale) + (-mean * scale + bias)
 * The weights and every factor and term must be known ahead of the calls, so that
 * LiftTransformParams or FoldConstant takes the new arithmetic away.
 *
 * Each link of a chain is rebuilt from the contraction; the rewriter drops all but the last. */
#include <string.h>

#include "ir/attribute.h"
#include "passes/graph/operators.h"

/* A value as `contraction * scale + shift`. Either of the two may be NULL. */
typedef struct {
    const IrCall *contraction;
    const IrNode *result; /* The variable of the contraction. */
    int channel_axis, weight_axis;
    const IrNode *scale, *shift;
} Chain;

/* The position of a letter in a layout; -1 if the layout splits an axis. */
static int layout_axis(const IrCall *call, const char *key, char letter) {
    const char *layout = ir_string_attribute(call->attributes, key);
    const char *found = layout && !strpbrk(layout, "0123456789") ? strchr(layout, letter) : NULL;
    return found ? (int)(found - layout) : -1;
}

static bool is_convolution(const IrCall *call) {
    const IrNode *node = &call->node;
    if (OP_IS_ANY(node, "R.nn.conv1d_transpose", "R.nn.conv2d_transpose"))
        return ir_int_attribute(call->attributes, "groups", 1) == 1;
    return OP_IS_ANY(node, "R.nn.conv1d", "R.nn.conv2d", "R.nn.conv3d");
}

static bool start_chain(GraphRewriter *rewriter, const IrNode *value, Chain *chain) {
    const IrCall *call = graph_producer(rewriter, value, NULL);
    if (!call || (!op_as_call(&call->node, "R.matmul") && !is_convolution(call)))
        return false;
    const IrNode *weight = call->arguments.items[1];
    *chain = (Chain){call, value, call->node.type->rank - 1, weight->type->rank - 1, NULL, NULL};
    if (is_convolution(call)) {
        chain->channel_axis = layout_axis(call, "out_layout", 'C');
        chain->weight_axis = layout_axis(call, "kernel_layout", 'O');
    }
    return chain->channel_axis >= 0 && chain->weight_axis >= 0 && weight->type->rank >= 2 &&
           value->type == call->node.type && graph_element_count(value->type) != 0 &&
           graph_is_wide_float(ir_dtype(weight)) &&
           dtype_equal(ir_dtype(weight), ir_dtype(value)) &&
           graph_is_known_ahead(rewriter, weight) &&
           !graph_is_known_ahead(rewriter, call->arguments.items[0]);
}

static bool find_chain(GraphRewriter *rewriter, const IrNode *value, Chain *chain) {
    const Chain *known = map_get(rewriter->state, value);
    if (known)
        *chain = *known;
    return graph_has_one_use(rewriter, value) && (known || start_chain(rewriter, value, chain));
}

static bool is_per_channel(GraphRewriter *rewriter, const Chain *chain, const IrNode *operand) {
    if (!ir_is_tensor(operand) || !graph_is_known_ahead(rewriter, operand))
        return false;
    IrList shape = operand->type->shape, result = chain->result->type->shape;
    int skipped = result.count - shape.count;
    for (int i = 0; i < shape.count; i++)
        if (!ir_is_int(shape.items[i], 1) && (i + skipped != chain->channel_axis ||
                                              shape.items[i] != result.items[chain->channel_axis]))
            return false;
    return skipped >= 0;
}

/* Adds one link, of the operator `op`. */
static void extend_chain(GraphRewriter *rewriter, Chain *chain, const char *op,
                         const IrNode *operand) {
    bool is_scaling = !strcmp(op, "R.multiply") || !strcmp(op, "R.divide");
    if (chain->shift)
        chain->shift = GRAPH_EMIT_CALL(rewriter, "shift", op, chain->shift, operand);
    else if (!is_scaling)
        chain->shift = strcmp(op, "R.add")
                           ? GRAPH_EMIT_CALL(rewriter, "shift", "R.negative", operand)
                           : operand;
    if (!is_scaling)
        return;
    if (!chain->scale && !strcmp(op, "R.multiply")) {
        chain->scale = operand;
        return;
    }
    const IrNode *one = graph_number(rewriter->ctx, ir_dtype(operand), 1);
    chain->scale =
        GRAPH_EMIT_CALL(rewriter, "scale", op, chain->scale ? chain->scale : one, operand);
}

static const IrNode *build_chain(GraphRewriter *rewriter, const Chain *chain) {
    IrContext *ctx = rewriter->ctx;
    const IrNode *product = chain->result;
    if (chain->scale) {
        IrList arguments = chain->contraction->arguments;
        const IrNode *weight = arguments.items[1];
        const IrNode *scale = graph_atom(
            rewriter, "scale",
            graph_along_axis(rewriter, chain->scale, chain->weight_axis, weight->type->rank));
        const char *name = ir_as_var(weight) ? ir_name(weight) : "weight";
        weight = GRAPH_EMIT_CALL(rewriter, arena_format(ctx->arena, "%s_scaled", name),
                                 "R.multiply", weight, scale);
        product =
            graph_call_again(ctx, chain->contraction, ir_list_with(ctx, arguments, 1, weight));
    }
    if (!chain->shift)
        return product;
    product = graph_atom(rewriter, ir_name(chain->result), product);
    return op_call(ctx, "R.add", IR_LIST(ctx, product, chain->shift), IR_EMPTY);
}

static const struct {
    const char *op;
    bool commutes;
} links[] = {{"R.add", true}, {"R.subtract", false}, {"R.multiply", true}, {"R.divide", false}};

static const IrNode *fold_link(GraphRewriter *rewriter, const IrBinding *binding, const char *op,
                               const IrNode *value, const IrNode *operand, Chain chain) {
    extend_chain(rewriter, &chain, op, operand);
    map_put(rewriter->ctx->arena, rewriter->state, binding->var,
            arena_copy(rewriter->ctx->arena, &chain, sizeof chain));
    bool is_lone_shift = value == chain.result && !chain.scale;
    return is_lone_shift ? NULL : build_chain(rewriter, &chain);
}

static const IrNode *fold(GraphRewriter *rewriter, const IrBinding *binding) {
    for (int i = 0; i < COUNT_OF(links); i++) {
        const IrCall *call = graph_match(rewriter, binding, links[i].op);
        for (int side = 0; call && side <= links[i].commutes; side++) {
            const IrNode *value = call->arguments.items[side];
            const IrNode *operand = call->arguments.items[1 - side];
            Chain chain;
            if (find_chain(rewriter, value, &chain) && is_per_channel(rewriter, &chain, operand))
                return fold_link(rewriter, binding, links[i].op, value, operand, chain);
        }
    }
    return NULL;
}

static const IrModule *fold_scale_and_shift(const PassContext *pass, const IrModule *module) {
    if (pass->strict_float)
        return module;
    return graph_rewrite(pass, module, (GraphRules){.rule = fold, .state = &(Map){0}});
}

const PassInfo pass_fold_scale_and_shift = {
    .name = "FoldScaleAndShift",
    .aliases = "FoldBatchnormToConv2D",
    .summary = "Folds per-channel arithmetic into the weights and bias of a convolution or matmul.",
    .on_module = fold_scale_and_shift,
};
