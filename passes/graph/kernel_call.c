#include "passes/graph/kernel_call.h"

#include "ir/graph.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"

static bool call_always_fits(IrContext *ctx, IrList parameters, IrList argument_types,
                             IrInstance *instance) {
    *instance = (IrInstance){0};
    if (parameters.count != argument_types.count)
        return false;
    for (int i = 0; i < parameters.count; i++)
        ir_instance_match(ctx, instance, ir_parameter_type(ctx, parameters.items[i]),
                          ir_as_type(argument_types.items[i]));
    for (int i = 0; i < parameters.count; i++)
        if (ir_instance_fit(ctx, instance, ir_as_type(argument_types.items[i]),
                            ir_parameter_type(ctx, parameters.items[i])) != IR_FIT_ALWAYS)
            return false;
    return true;
}

static bool is_return(const IrNode *node) {
    return ir_as_jump(node) && ir_as_jump(node)->jump_kind == IR_JUMP_RETURN;
}

static bool is_plain_parameter(const IrNode *parameter, const IrType *operand) {
    const IrBuffer *buffer = ir_as_buffer(parameter);
    if (!buffer)
        return operand->type_kind == IR_TYPE_SCALAR && !dtype_is_handle(operand->dtype);
    return buffer->strides.count == 0 && !buffer->offset && operand->has_shape;
}

bool kernel_bind(IrContext *ctx, const IrNode *kernel, const IrKernelCall *call,
                 KernelBinding *out) {
    out->kernel = ir_as_prim_func(kernel);
    out->operands = ir_list_concat(ctx, call->arguments, ir_output_types(ctx, call->node.type));
    out->operands = ir_list_concat(ctx, out->operands, call->trailing);
    if (!out->kernel || call->inplace.count > 0 ||
        out->kernel->parameters.count != out->operands.count)
        return false;
    IrVector types = {0};
    IR_EACH (IrNode, operand, out->operands) {
        const IrType *type = ir_as_type(operand);
        type = type ? type : ir_parameter_type(ctx, operand);
        if (!is_plain_parameter(out->kernel->parameters.items[types.count], type))
            return false;
        ir_push(ctx, &types, &type->node);
    }
    if (!call_always_fits(ctx, out->kernel->parameters, ir_finish(types), &out->instance))
        return false;
    /* Any other variable is bound by a T.match_buffer, which cannot take the caller's values. */
    IR_EACH (IrNode, symbol, ir_free_variables(ctx, kernel))
        if (!map_has(&out->instance.values, symbol))
            return false;
    return !ir_has_statement(ctx, out->kernel->body, is_return);
}

bool kernel_bind_call(IrContext *ctx, const IrModule *module, const IrNode *value,
                      KernelBinding *out) {
    const IrKernelCall *call = ir_as_kernel_call(value);
    return call && kernel_bind(ctx, ir_find_function(ctx, module, call->kernel->name), call, out);
}

const IrPrimFunc *kernel_instantiate(IrContext *ctx, const KernelBinding *bound) {
    IrRewriter rewriter = {.ctx = ctx};
    VECTOR_EACH (const MapEntry, entry, bound->instance.values)
        if (entry->value)
            ir_replace(&rewriter, entry->key, ir_cast(ctx, ir_dtype(entry->key), entry->value));
    IrPrimFunc kernel = *bound->kernel;
    IrVector buffers = {0};
    for (int i = 0; i < kernel.parameters.count; i++) {
        const IrNode *parameter = kernel.parameters.items[i];
        if (ir_as_var(parameter))
            ir_replace(&rewriter, parameter,
                       ir_cast(ctx, ir_dtype(parameter), bound->operands.items[i]));
    }
    IR_EACH (IrNode, parameter, kernel.parameters)
        ir_push(ctx, &buffers,
                ir_as_buffer(parameter) ? ir_rewrite(&rewriter, parameter) : parameter);
    kernel.parameters = ir_finish(buffers);
    kernel.body = ir_rewrite(&rewriter, kernel.body);
    return ir_as_prim_func(ir_commit(ctx, &kernel.node));
}
