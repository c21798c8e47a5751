#include "ir/ops/gradient.h"

#include "ir/attribute.h"
#include "ir/ops/op.h"

static const char operator_name[] = "R.call_tir_with_grad";

const IrNode *op_with_gradient(IrContext *ctx, const IrKernelCall *call, const char *name,
                               const IrNode *options) {
    const IrType *type = call->node.type;
    IrList outputs = type->fields.count > 1 ? type->fields : IR_LIST(ctx, IR_NODE(type));
    IrList arguments = IR_LIST(ctx, IR_NODE(call->kernel), ir_tuple(ctx, call->arguments),
                               ir_array(ctx, outputs), ir_string(ctx, name), options,
                               call->trailing.count ? ir_shape(ctx, call->trailing) : ir_none(ctx));
    return op_apply(ctx, call->node.span, op_find(operator_name), arguments, IR_EMPTY);
}

const IrKernelCall *op_without_gradient(IrContext *ctx, const IrNode *node) {
    const IrCall *call = op_as_call(node, operator_name);
    if (!call)
        return NULL;
    const IrTuple *arguments = ir_as_tuple(call->arguments.items[1]);
    const IrShape *trailing = ir_as_shape(ir_attribute(call->attributes, "tir_vars"));
    IR_ASSERT(arguments);
    IrKernelCall draft = {.node.type = node->type,
                          .kernel = ir_as_global(call->arguments.items[0]),
                          .arguments = arguments->fields,
                          .trailing = trailing ? trailing->dimensions : IR_EMPTY};
    return ir_as_kernel_call(ir_new_kernel_call(ctx, node->span, draft));
}
