#include "passes/graph/operators.h"

#include <math.h>

#include "ir/attribute.h"
#include "ir/types/relation.h"

const IrNode *graph_atom(GraphRewriter *rewriter, const char *name, const IrNode *value) {
    return ir_is_atom(value) ? value : graph_emit(rewriter, name, value);
}

const IrNode *graph_call_again(IrContext *ctx, const IrCall *call, IrList arguments) {
    return op_apply(ctx, call->node.span, call->op, arguments, call->attributes);
}

const IrNode *graph_number(IrContext *ctx, DType dtype, double value) {
    return ir_scalar_constant(ctx, ir_float(ctx, dtype, value));
}

const IrNode *graph_allocation(IrContext *ctx, const IrType *type) {
    const IrNode *dtype = ir_string(ctx, dtype_name(ctx->arena, type->dtype));
    IrList arguments = IR_LIST(ctx, ir_shape(ctx, type->shape), dtype, ir_int64(ctx, 0));
    IrCall call = *ir_as_call(op_call(ctx, "R.builtin.alloc_tensor", arguments, IR_EMPTY));
    call.node.type = type; /* Keeps the virtual device. */
    return ir_commit(ctx, &call.node);
}

bool graph_is_power_of_two(double value) { return frexp(value, &(int){0}) == 0.5; }

static int axis_at(IrList axes, int index) { return (int)ir_as_int(axes.items[index])->value; }

IrList graph_permutation(IrContext *ctx, const IrCall *call) {
    const IrArray *written = ir_as_array(ir_attribute(call->attributes, "axes"));
    int rank = call->node.type->rank;
    IrVector axes = {0};
    for (int i = 0; i < rank; i++) {
        int axis = written ? axis_at(written->items, i) : rank - 1 - i;
        ir_push(ctx, &axes, ir_int64(ctx, axis < 0 ? axis + rank : axis));
    }
    return ir_finish(axes);
}

/* Whether a permutation moves only axes of extent 1. */
static bool keeps_order(IrList shape, IrList axes) {
    int last = -1;
    for (int i = 0; i < axes.count; i++) {
        int axis = axis_at(axes, i);
        if (ir_is_int(shape.items[axis], 1))
            continue;
        if (axis < last)
            return false;
        last = axis;
    }
    return true;
}

const IrNode *graph_reshaped_operand(IrContext *ctx, const IrCall *call) {
    if (!call)
        return NULL;
    if (OP_IS_ANY(&call->node, "R.reshape", "R.flatten", "R.squeeze", "R.expand_dims",
                  "R.nn.batch_flatten"))
        return call->arguments.items[0];
    if (!op_as_call(&call->node, "R.permute_dims"))
        return NULL;
    const IrNode *operand = call->arguments.items[0];
    return keeps_order(operand->type->shape, graph_permutation(ctx, call)) ? operand : NULL;
}

static IrFit fit_shapes(IrContext *ctx, IrList a, IrList b) {
    return ir_type_fit(ctx, ir_shape_type(ctx, a), ir_shape_type(ctx, b));
}

bool graph_shapes_agree(IrContext *ctx, IrList a, IrList b) {
    return fit_shapes(ctx, a, b) == IR_FIT_ALWAYS;
}

static bool may_hold_as_many(IrContext *ctx, IrList a, IrList b) {
    return fit_shapes(ctx, IR_LIST(ctx, ir_product(ctx, a)), IR_LIST(ctx, ir_product(ctx, b))) !=
           IR_FIT_NEVER;
}

const IrNode *graph_reshape(GraphRewriter *rewriter, const IrNode *tensor, IrList shape) {
    IrContext *ctx = rewriter->ctx;
    const IrNode *source = graph_reshaped_operand(ctx, graph_producer(rewriter, tensor, NULL));
    if (graph_shapes_agree(ctx, tensor->type->shape, shape))
        return tensor;
    /* A pair of reshapes that is sure to fail has to do so when it runs. */
    if (source && may_hold_as_many(ctx, source->type->shape, shape))
        return graph_reshape(rewriter, source, shape);
    return op_call(ctx, "R.reshape", IR_LIST(ctx, tensor, ir_shape(ctx, shape)), IR_EMPTY);
}

const IrNode *graph_merge_reshapes(GraphRewriter *rewriter, const IrBinding *binding) {
    IrContext *ctx = rewriter->ctx;
    const IrCall *call = graph_match(rewriter, binding, NULL);
    const IrNode *operand = graph_reshaped_operand(ctx, call);
    if (!operand)
        return NULL;
    const IrType *type = call->node.type;
    if (graph_types_agree(ctx, operand->type, type))
        return operand;
    /* R.reshape reads a literal 0 as "the operand's extent". */
    if (ir_list_find(type->shape, ir_int64(ctx, 0)) >= 0)
        return NULL;
    bool follows_reshape = graph_reshaped_operand(ctx, graph_producer(rewriter, operand, NULL));
    return follows_reshape || op_as_call(&call->node, "R.permute_dims")
               ? graph_reshape(rewriter, operand, type->shape)
               : NULL;
}

const IrNode *graph_along_axis(GraphRewriter *rewriter, const IrNode *tensor, int axis, int rank) {
    IrContext *ctx = rewriter->ctx;
    if (tensor->type->rank == 0)
        return tensor;
    IrVector shape = {0};
    for (int i = axis; i < rank; i++)
        ir_push(ctx, &shape, i == axis ? ir_product(ctx, tensor->type->shape) : ir_int64(ctx, 1));
    return graph_reshape(rewriter, tensor, ir_finish(shape));
}

const IrNode *graph_permute(GraphRewriter *rewriter, const IrNode *tensor, IrList axes) {
    IrContext *ctx = rewriter->ctx;
    const IrCall *earlier = graph_producer(rewriter, tensor, "R.permute_dims");
    IrList inner = earlier ? graph_permutation(ctx, earlier) : IR_EMPTY;
    IrVector merged = {0};
    bool is_identity = true;
    for (int i = 0; i < axes.count; i++) {
        ir_push(ctx, &merged, earlier ? inner.items[axis_at(axes, i)] : axes.items[i]);
        is_identity &= ir_is_int(merged.items[i], i);
    }
    const IrNode *source = earlier ? earlier->arguments.items[0] : tensor;
    if (is_identity)
        return source;
    return op_call(ctx, "R.permute_dims", IR_LIST(ctx, source),
                   IR_LIST(ctx, ir_entry(ctx, "axes", ir_array(ctx, ir_finish(merged)))));
}
