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
    IrVector overwritten; /* The inputs that some kernel writes in place. */
    IrVector temporaries, statements;
} Merger;

static bool is_tuple_operation(const IrNode *value) {
    return value->kind == IR_VAR || value->kind == IR_TUPLE || value->kind == IR_FIELD ||
           value->kind == IR_CONSTANT;
}

/* Binds a call as if it gave only its fresh outputs. The others are among its arguments. */
static bool bind_call(IrContext *ctx, const IrModule *module, const IrNode *value,
                      KernelBinding *out) {
    if (!ir_as_kernel_call(value) || !ir_as_kernel_call(value)->inplace.count)
        return kernel_bind_call(ctx, module, value, out);
    IrKernelCall call = *ir_as_kernel_call(value);
    IrList types = ir_output_types(ctx, value->type), fresh = IR_EMPTY;
    for (int i = 0; i < types.count; i++)
        if (ir_is_int(call.inplace.items[i], -1))
            fresh = ir_list_append(ctx, fresh, types.items[i]);
    call.node.type = ir_tuple_type(ctx, fresh);
    call.inplace = IR_EMPTY;
    return kernel_bind(ctx, ir_find_function(ctx, module, call.kernel->name), &call, out);
}

bool kernels_can_merge(IrContext *ctx, const IrModule *module, const IrFunction *function) {
    bool has_kernel = false;
    IR_EACH (IrBinding, binding, function->body->bindings) {
        KernelBinding call;
        if (binding->is_cast || ir_is_scalar(&binding->var->node))
            return false;
        if (is_tuple_operation(binding->value))
            continue;
        if (!bind_call(ctx, module, binding->value, &call) ||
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

/* The tensors that a call gives: its `fresh` ones, and the arguments that it overwrites. */
static IrList results_of(Merger *merger, const IrKernelCall *call, IrList fresh) {
    IrContext *ctx = merger->ctx;
    for (int i = 0; i < call->inplace.count; i++) {
        int64_t position = ir_int_or(call->inplace.items[i], -1);
        if (position < 0)
            continue;
        const IrNode *tensor = ir_rewrite(&merger->values, call->arguments.items[position]);
        fresh = ir_list_insert(ctx, fresh, i, tensor);
        if (ir_list_find(ir_finish(merger->inputs), tensor) >= 0 &&
            ir_list_find(ir_finish(merger->overwritten), tensor) < 0)
            ir_push(ctx, &merger->overwritten, tensor);
    }
    return fresh;
}

/* Appends the kernel's body, and returns the value of the call. */
static const IrNode *append_kernel(Merger *merger, const IrNode *value) {
    IrContext *ctx = merger->ctx;
    KernelBinding call;
    bool is_bound = bind_call(ctx, merger->builder.module->original, value, &call);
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
    IrList results = results_of(merger, ir_as_kernel_call(value), ir_finish(outputs));
    return ir_is_tensor(value) ? results.items[0] : ir_tuple(ctx, results);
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

/* Makes the call's last results the overwritten inputs. Those may overlap the other inputs, which
 * mattered less while each kernel stood alone. */
static const IrNode *in_place(Merger *merger, IrKernelCall call, int fresh_count) {
    IrContext *ctx = merger->ctx;
    IrModuleEditor *editor = merger->builder.module;
    while (call.inplace.count < fresh_count)
        call.inplace = ir_list_append(ctx, call.inplace, ir_int64(ctx, -1));
    IR_EACH (IrNode, tensor, merger->overwritten)
        call.inplace =
            ir_list_append(ctx, call.inplace, ir_int64(ctx, ir_list_find(call.arguments, tensor)));
    ir_editor_put(editor, ir_function_with_attribute(ctx, ir_editor_find(editor, call.kernel->name),
                                                     IR_KEY_NOALIAS, NULL));
    return ir_commit(ctx, &call.node);
}

/* Returns `result` in terms of what the call gives. */
static const IrNode *emit_call(Merger *merger, const char *name, IrVector fresh,
                               const IrNode *result) {
    IrContext *ctx = merger->ctx;
    IrKernelBody body = {ir_finish(merger->temporaries), ir_finish(merger->statements)};
    IrList outputs = ir_finish(fresh);
    IR_EACH (IrNode, tensor, merger->overwritten) {
        outputs = ir_list_append(ctx, outputs, IR_NODE(ir_var(ctx, "output", tensor->type)));
        result = ir_substitute(ctx, result, tensor, ir_list_last(outputs));
    }
    const IrNode *all = outputs.count == 1 ? outputs.items[0] : ir_tuple(ctx, outputs);
    const IrNode *call = ir_call_new_kernel(
        merger->builder.module, name, ir_finish(merger->inputs), buffers_of(merger, merger->inputs),
        buffers_of(merger, fresh), ir_close_body(ctx, body), all->type);
    if (merger->overwritten.count)
        call = in_place(merger, *ir_as_kernel_call(call), fresh.count);
    if (outputs.count == 1) {
        ir_emit_as(&merger->builder, ir_as_var(all), call);
        return result;
    }
    const IrNode *tuple = ir_emit(&merger->builder, "outputs", call);
    for (int i = 0; i < outputs.count; i++)
        ir_emit_as(&merger->builder, ir_as_var(outputs.items[i]), ir_field(ctx, tuple, i));
    return result;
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
    if (outputs.count + merger.overwritten.count > 0)
        result = emit_call(&merger, function->name, outputs, result);
    return ir_finish_scope(&merger.builder, result);
}
