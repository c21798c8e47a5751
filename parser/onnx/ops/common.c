#include "parser/onnx/ops/common.h"

#include "ir/ops/define.h"

const IrNode *onnx_along(OnnxNode *node, const IrNode *vector, int axis, int rank) {
    IrList ones = op_repeat(node->ctx, ir_int64(node->ctx, 1), rank);
    if (vector->type->rank != 1)
        onnx_fail(node, "expected a vector, but got a tensor of rank %d", vector->type->rank);
    return onnx_as_shape(node, vector,
                         ir_list_with(node->ctx, ones, axis, vector->type->shape.items[0]));
}

const IrNode *onnx_item_for(OnnxNode *node, IrList axes, int axis, IrList values,
                            const IrNode *fallback) {
    for (int i = 0; i < values.count; i++)
        fallback = ir_select(node->ctx, ir_binary_int(node->ctx, IR_EQ, axes.items[i], axis),
                             values.items[i], fallback);
    return onnx_simplify(node, fallback);
}

IrList onnx_around_axis(OnnxNode *node, IrList shape, const IrNode *axis) {
    static const IrOperator relations[] = {IR_GT, IR_EQ, IR_LT};
    IrContext *ctx = node->ctx;
    IrVector parts = {0};
    for (int part = 0; part < COUNT_OF(relations); part++) {
        const IrNode *size = ir_int64(ctx, 1);
        for (int i = 0; i < shape.count; i++)
            size = ir_select(ctx, ir_binary_int(ctx, relations[part], axis, i),
                             ir_mul(ctx, size, shape.items[i]), size);
        ir_push(ctx, &parts, onnx_size(node, size));
    }
    return ir_finish(parts);
}

const IrNode *onnx_one_integer(OnnxNode *node, const char *name) {
    IrList integers = onnx_integers(node, name);
    if (integers.count != 1)
        onnx_fail(node, "'%s' must be one integer", name);
    return integers.items[0];
}

const IrNode *onnx_as_shape(OnnxNode *node, const IrNode *tensor, IrList shape) {
    IrContext *ctx = node->ctx;
    if (ir_list_same(tensor->type->shape, shape))
        return tensor;
    if (ir_list_find(shape, ir_int64(ctx, 0)) < 0)
        return ONNX(node, "R.reshape($, $)", tensor, shape);
    /* In R.reshape a literal 0 may copy a dimension, so an empty result is made afresh. */
    onnx_require(node, ir_binary_int(ctx, IR_EQ, ir_product(ctx, tensor->type->shape), 0),
                 "the new shape has no elements, but the input has");
    return ONNX(node, "R.zeros($, $)", shape, ir_dtype(tensor));
}
