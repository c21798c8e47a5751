/* Hands attention the keys and values of a grouped model before their heads are repeated:
 *     R.nn.attention(q, R.repeat(k, 3, axis=2), R.repeat(v, 3, axis=2))
 *  => R.nn.attention(q, k, v)
 * The operator shares each head among neighbouring query heads itself, so the copies are not
 * needed. PyTorch's form of the repetition is a broadcast_to and a reshape, often under a
 * permutation. */
#include "ir/attribute.h"
#include "passes/graph/operators.h"

enum { KEYS = 1, VALUES = 2, HEAD_AXIS = 2 };

/* The operand of a broadcast_to that stretches only `axis`, if `tensor` comes from one. */
static const IrNode *before_broadcast(GraphRewriter *rewriter, const IrNode *tensor, int axis) {
    const IrCall *broadcast = graph_producer(rewriter, tensor, "R.broadcast_to");
    if (!broadcast)
        return NULL;
    const IrNode *source = broadcast->arguments.items[0];
    IrList narrow =
        ir_list_with(rewriter->ctx, tensor->type->shape, axis, ir_int64(rewriter->ctx, 1));
    return graph_shapes_agree(rewriter->ctx, source->type->shape, narrow) ? source : NULL;
}

/* Looks through a reshape that merges `axis` with a broadcast one after it. */
static const IrNode *before_merging(GraphRewriter *rewriter, const IrCall *reshape, int axis) {
    IrContext *ctx = rewriter->ctx;
    const IrNode *wide = reshape->arguments.items[0];
    IrList merged = reshape->node.type->shape;
    if (wide->type->rank != merged.count + 1 || ir_list_find(merged, ir_int64(ctx, 0)) >= 0)
        return NULL;
    IrList shape = ir_list_without(ctx, wide->type->shape, axis + 1);
    const IrNode *source = before_broadcast(rewriter, wide, axis + 1);
    if (!source ||
        !graph_shapes_agree(ctx, ir_list_with(ctx, shape, axis, merged.items[axis]), merged))
        return NULL;
    return graph_atom(rewriter, "heads", graph_reshape(rewriter, source, shape));
}

/* A tensor that gives `tensor` when each element is repeated along `axis`; or NULL. */
static const IrNode *before_repeating(GraphRewriter *rewriter, const IrNode *tensor, int axis) {
    const IrCall *call = graph_producer(rewriter, tensor, NULL);
    const IrNode *value = IR_NODE(call);
    if (op_as_call(value, "R.reshape"))
        return before_merging(rewriter, call, axis);
    if (op_as_call(value, "R.repeat")) {
        int64_t written = ir_int_attribute(call->attributes, "axis", INT64_MAX);
        return written == axis || written == axis - tensor->type->rank ? call->arguments.items[0]
                                                                       : NULL;
    }
    if (!op_as_call(value, "R.permute_dims"))
        return before_broadcast(rewriter, tensor, axis);
    IrList axes = graph_permutation(rewriter->ctx, call);
    const IrNode *source = before_repeating(rewriter, call->arguments.items[0],
                                            (int)ir_as_int(axes.items[axis])->value);
    return source ? graph_atom(rewriter, ir_name(tensor), graph_permute(rewriter, source, axes))
                  : NULL;
}

static int64_t head_count(const IrNode *tensor) {
    return tensor ? ir_int_or(tensor->type->shape.items[HEAD_AXIS], 0) : 0;
}

static const IrNode *share_heads(GraphRewriter *rewriter, const IrBinding *binding) {
    IrContext *ctx = rewriter->ctx;
    const IrCall *call = graph_match(rewriter, binding, "R.nn.attention");
    call = call ? call : graph_match(rewriter, binding, "R.nn.attention_bias");
    call = call ? call : graph_match(rewriter, binding, "R.nn.masked_attention");
    if (!call)
        return NULL;
    IrList arguments = call->arguments;
    const IrNode *keys = before_repeating(rewriter, arguments.items[KEYS], HEAD_AXIS);
    const IrNode *values = before_repeating(rewriter, arguments.items[VALUES], HEAD_AXIS);
    int64_t heads = head_count(keys);
    if (heads == 0 || heads != head_count(values) || head_count(arguments.items[KEYS]) % heads != 0)
        return NULL;
    arguments = ir_list_with(ctx, ir_list_with(ctx, arguments, KEYS, keys), VALUES, values);
    return graph_call_again(ctx, call, arguments);
}

static const IrModule *share_attention_heads(const PassContext *pass, const IrModule *module) {
    return graph_rewrite(pass, module, (GraphRules){.rule = share_heads});
}

const PassInfo pass_share_attention_heads = {
    .name = "ShareAttentionHeads",
    .summary = "Gives attention its keys and values from before their heads were repeated.",
    .on_module = share_attention_heads,
};
