/* Keeps quantised tensors in integers while they are only moved, joined or pooled to their maximum:
 *     R.reshape(R.dequantize(q, s, z), shape)     =>    R.dequantize(R.reshape(q, shape), s, z)
 *     R.quantize(R.dequantize(q, s, z), s, z)     =>    q
 * The scale and the zero point must be literals. No result changes. */
#include <float.h>

#include "ir/attribute.h"
#include "passes/graph/operators.h"

typedef struct {
    const IrNode *scale, *zero; /* Literals. */
} Grid;

/* Under such a scale, all 8-bit levels have distinct finite values, in their order. */
static bool read_grid(IrContext *ctx, const IrCall *call, Grid *out) {
    *out = (Grid){ir_constant_literal(ctx, call->arguments.items[1]),
                  ir_constant_literal(ctx, call->arguments.items[2])};
    const IrFloat *scale = ir_as_float(out->scale);
    return scale && ir_as_int(out->zero) && ir_dtype(out->zero).bits == 8 &&
           scale->value >= FLT_MIN && scale->value <= FLT_MAX / 512;
}

/* The R.dequantize that gives `tensor` from 8-bit levels, or NULL. */
static const IrCall *decoding_of(GraphRewriter *rewriter, const IrNode *tensor, Grid *grid) {
    const IrCall *call = graph_producer(rewriter, tensor, "R.dequantize");
    return call && read_grid(rewriter->ctx, call, grid) && graph_is_wide_float(ir_dtype(tensor)) &&
                   dtype_is_integer(ir_dtype(call->arguments.items[0])) &&
                   ir_dtype(call->arguments.items[0]).bits == 8
               ? call
               : NULL;
}

static bool are_same(Grid a, Grid b) { return a.scale == b.scale && a.zero == b.zero; }

static const IrNode *cancel(GraphRewriter *rewriter, const IrCall *quantize) {
    Grid from, to;
    const IrCall *decoding = decoding_of(rewriter, quantize->arguments.items[0], &from);
    if (!decoding || !read_grid(rewriter->ctx, quantize, &to) || !are_same(from, to))
        return NULL;
    const IrNode *levels = decoding->arguments.items[0];
    return dtype_equal(ir_dtype(levels), ir_dtype(&quantize->node)) ? levels : NULL;
}

/* A window of nothing but padding has another maximum in integers. */
static bool has_empty_window(const IrCall *pool) {
    IrList sizes = ir_list_attribute(pool->attributes, "pool_size"),
           padding = ir_list_attribute(pool->attributes, "padding");
    for (int i = 0; i < padding.count; i++)
        if (ir_int_or(padding.items[i], INT32_MAX) >= ir_int_or(sizes.items[i % sizes.count], 0))
            return true;
    IR_EACH (IrNode, dilation, ir_list_attribute(pool->attributes, "dilation"))
        if (!ir_is_int(dilation, 1))
            return true;
    return false;
}

static bool only_picks_elements(const IrCall *call) {
    if (OP_IS_ANY(&call->node, "R.nn.max_pool1d", "R.nn.max_pool2d", "R.nn.max_pool3d"))
        return !has_empty_window(call);
    return OP_IS_ANY(&call->node, "R.reshape", "R.flatten", "R.squeeze", "R.expand_dims",
                     "R.permute_dims", "R.strided_slice", "R.concat");
}

static const IrNode *sink(GraphRewriter *rewriter, const IrCall *call) {
    IrContext *ctx = rewriter->ctx;
    const IrTuple *parts = ir_as_tuple(graph_resolve(rewriter, call->arguments.items[0]));
    const IrCall *decoding = NULL;
    IrVector levels = {0};
    Grid first = {0}, grid;
    IR_EACH (IrNode, part, parts ? parts->fields : ir_list_slice(call->arguments, 0, 1)) {
        decoding = decoding_of(rewriter, part, &grid);
        if (!decoding || (levels.count && (!are_same(first, grid) ||
                                           !dtype_equal(ir_dtype(levels.items[0]),
                                                        ir_dtype(decoding->arguments.items[0])))))
            return NULL;
        first = grid;
        ir_push(ctx, &levels, decoding->arguments.items[0]);
    }
    if (!decoding)
        return NULL;
    const IrNode *operand = parts ? ir_tuple(ctx, ir_finish(levels)) : levels.items[0];
    const IrNode *moved =
        graph_emit(rewriter, "levels",
                   graph_call_again(ctx, call, ir_list_with(ctx, call->arguments, 0, operand)));
    IrCall after = *decoding;
    after.attributes = ir_with_attribute(ctx, after.attributes, "axis", ir_int64(ctx, -1));
    return graph_call_again(ctx, &after, ir_list_with(ctx, after.arguments, 0, moved));
}

static const IrNode *rewrite(GraphRewriter *rewriter, const IrBinding *binding) {
    const IrCall *call = graph_match(rewriter, binding, NULL);
    if (op_as_call(IR_NODE(call), "R.quantize"))
        return cancel(rewriter, call);
    return call && only_picks_elements(call) ? sink(rewriter, call) : NULL;
}

static const IrModule *run(const PassContext *pass, const IrModule *module) {
    return graph_rewrite(pass, module, (GraphRules){.rule = rewrite});
}

const PassInfo pass_sink_dequantize = {
    .name = "SinkDequantize",
    .summary = "Reshapes, joins and pools quantised tensors as integers, and cancels round trips.",
    .on_module = run,
};
