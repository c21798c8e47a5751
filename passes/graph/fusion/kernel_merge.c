#include "passes/graph/fusion/kernel_merge.h"

#include "ir/attribute.h"
#include "ir/statement.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/graph/kernel_call.h"

/* The function is evaluated on values that are trees of tuples. Each tensor in one is a parameter,
 * a constant, or a variable that stands for a parameter's field or for a kernel's output. */
typedef struct {
    IrContext *ctx;
    IrScopeBuilder builder; /* Reads the fields of tuple parameters. */
    IrRewriter values;
    Map buffers; /* By tensor. */
    IrVector inputs, products;
    IrVector temporaries, statements;
} Merger;

static bool is_tuple_operation(const IrNode *value) {
    return value->kind == IR_VAR || value->kind == IR_TUPLE || value->kind == IR_FIELD ||
           value->kind == IR_CONSTANT;
}

bool kernels_can_merge(IrContext *ctx, const IrModule *module, const IrFunction *function) {
    bool has_kernel = false;
    IR_EACH (IrBinding, binding, function->body->bindings) {
        KernelBinding call;
        if (binding->is_cast || ir_is_scalar(&binding->var->node))
            return false;
        if (is_tuple_operation(binding->value))
            continue;
        if (!kernel_bind_call(ctx, module, binding->value, &call) ||
            ir_int_attribute(call.kernel->attributes, IR_KEY_IS_SCHEDULED, 0))
            return false;
        has_kernel = true;
    }
    return has_kernel;
}

static const IrBuffer *new_buffer(Merger *merger, const IrNode *tensor, const char *name) {
    const IrBuffer *buffer =
        ir_buffer(merger->ctx, name, ir_dtype(tensor), tensor->type->shape, NULL);
    map_put(merger->ctx->arena, &merger->buffers, tensor, buffer);
    return buffer;
}

static const IrBuffer *input_buffer(Merger *merger, const IrNode *tensor) {
    if (map_has(&merger->buffers, tensor))
        return map_get(&merger->buffers, tensor);
    ir_push(merger->ctx, &merger->inputs, tensor);
    return new_buffer(merger, tensor, tensor->kind == IR_VAR ? ir_name(tensor) : "constant");
}

/* Appends the kernel's body, and returns the value of the call. */
static const IrNode *append_kernel(Merger *merger, const IrNode *value) {
    IrContext *ctx = merger->ctx;
    KernelBinding call;
    bool is_bound = kernel_bind_call(ctx, merger->builder.module->original, value, &call);
    IR_ASSERT(is_bound);
    IrRewriter inliner = {.ctx = ctx, .renews_definitions = true};
    VECTOR_EACH (MapEntry, entry, call.instance.values)
        ir_replace(&inliner, entry->key, ir_cast(ctx, ir_dtype(entry->key), entry->value));
    IrVector outputs = {0};
    for (int i = 0; i < call.operands.count; i++) {
        const IrNode *parameter = call.kernel->parameters.items[i];
        const IrNode *operand = call.operands.items[i];
        if (parameter->kind != IR_BUFFER) {
            ir_replace(&inliner, parameter, ir_cast(ctx, ir_dtype(parameter), operand));
            continue;
        }
        const IrBuffer *buffer;
        if (operand->kind == IR_TYPE) {
            const IrNode *output = IR_NODE(ir_var(ctx, "output", ir_as_type(operand)));
            ir_push(ctx, &outputs, output);
            ir_push(ctx, &merger->products, output);
            buffer = new_buffer(merger, output, ir_name(parameter));
        } else {
            buffer = input_buffer(merger, ir_rewrite(&merger->values, operand));
        }
        ir_replace(&inliner, parameter, &buffer->node);
        ir_replace(&inliner, &ir_as_buffer(parameter)->data->node, &buffer->data->node);
    }
    IrKernelBody body = ir_open_body(ctx, ir_rewrite(&inliner, call.kernel->body));
    ir_push_all(ctx, &merger->temporaries, body.buffers);
    ir_push_all(ctx, &merger->statements, body.statements);
    return ir_is_tensor(value) ? outputs.items[0] : ir_tuple(ctx, ir_finish(outputs));
}

static const IrNode *evaluate(Merger *merger, const IrBinding *binding) {
    if (binding->value->kind == IR_KERNEL_CALL)
        return append_kernel(merger, binding->value);
    const IrField *field = ir_as_field(binding->value);
    if (!field)
        return ir_rewrite(&merger->values, binding->value);
    const IrNode *value =
        ir_field(merger->ctx, ir_rewrite(&merger->values, field->tuple), field->index);
    return ir_is_atom(value) ? value : ir_emit(&merger->builder, binding->var->name, value);
}

static IrList buffers_of(const Merger *merger, IrVector tensors) {
    IrVector buffers = {0};
    IR_EACH (IrNode, tensor, tensors)
        ir_push(merger->ctx, &buffers, map_get(&merger->buffers, tensor));
    return ir_finish(buffers);
}

static void emit_call(Merger *merger, const char *name, IrVector outputs) {
    IrContext *ctx = merger->ctx;
    IrKernelBody body = {ir_finish(merger->temporaries), ir_finish(merger->statements)};
    const IrNode *result =
        outputs.count == 1 ? outputs.items[0] : ir_tuple(ctx, ir_finish(outputs));
    const IrNode *call = ir_call_new_kernel(
        merger->builder.module, name, ir_finish(merger->inputs), buffers_of(merger, merger->inputs),
        buffers_of(merger, outputs), ir_close_body(ctx, body), result->type);
    if (outputs.count == 1) {
        ir_emit_as(&merger->builder, ir_as_var(result), call);
        return;
    }
    const IrNode *tuple = ir_emit(&merger->builder, "outputs", call);
    for (int i = 0; i < outputs.count; i++)
        ir_emit_as(&merger->builder, ir_as_var(outputs.items[i]), ir_field(ctx, tuple, i));
}

const IrScope *kernels_merge(IrModuleEditor *editor, const IrFunction *function) {
    IrContext *ctx = editor->ctx;
    Merger merger = {.ctx = ctx, .builder = {.ctx = ctx, .module = editor}, .values = {.ctx = ctx}};
    IR_EACH (IrBinding, binding, function->body->bindings) {
        ctx->span = binding->node.span;
        ir_replace(&merger.values, &binding->var->node, evaluate(&merger, binding));
    }
    const IrNode *result = ir_rewrite(&merger.values, function->body->result);
    Map returned = {0};
    IR_EACH (IrNode, var, ir_free_variables(ctx, result))
        map_add(ctx->arena, &returned, var);
    IrVector outputs = {0};
    IR_EACH (IrNode, product, merger.products)
        if (map_has(&returned, product))
            ir_push(ctx, &outputs, product);
        else
            ir_push(ctx, &merger.temporaries, map_get(&merger.buffers, product));
    if (outputs.count > 0)
        emit_call(&merger, function->name, outputs);
    return ir_finish_scope(&merger.builder, result);
}
