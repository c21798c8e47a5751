/* Turns parameters of `main`, or of the function that `func_name` names, into constants:
 *     BindParams(steps=3, bias=[0.5, 1], w="weights.safetensors")
 * A value is a number, nested lists of numbers, or a tensor file that holds the parameter's name or
 * one tensor alone. The symbolic dimensions of such a parameter take their values too. */
#include <string.h>

#include "ir/attribute.h"
#include "ir/print.h"
#include "ir/types/relation.h"
#include "passes/graph/function.h"
#include "passes/graph/uses.h"
#include "passes/graph/weights/weights.h"
#include "passes/pass.h"
#include "support/tensor_file.h"

static _Noreturn void fail_to_bind(IrContext *ctx, const IrVar *parameter, const char *reason) {
    ir_fail(ctx, IR_NO_SPAN, "BindParams: cannot bind '%s' of type %s: %s", parameter->name,
            ir_show(ctx, IR_NODE(parameter->node.type)), reason);
}

/* `files` maps each path that was read to its tensors, since one file often holds every weight. */
static const IrNode *read_constant(IrContext *ctx, const IrVar *parameter, const char *path,
                                   Map *files) {
    NamedTensors *tensors = map_get(files, path);
    if (!tensors) {
        tensors = ARENA_NEW(ctx->arena, NamedTensors);
        map_put(ctx->arena, files, path, tensors);
        const char *error = tensor_file_read(ctx->arena, path, tensors);
        if (error)
            fail_to_bind(ctx, parameter, error);
    }
    VECTOR_EACH (NamedTensor, named, *tensors) {
        if (named->name && strcmp(named->name, parameter->name) != 0)
            continue;
        if (tensor_file_fault(named->tensor))
            fail_to_bind(ctx, parameter, tensor_file_fault(named->tensor));
        return ir_constant(ctx, named->tensor);
    }
    fail_to_bind(ctx, parameter, "the file has no tensor of that name");
}

static const IrNode *number_as(IrContext *ctx, const IrVar *parameter, DType dtype,
                               const IrNode *value) {
    const IrInt *integer = ir_as_int(value);
    if (dtype_is_float(dtype) && (integer || ir_as_float(value)))
        return ir_float(ctx, dtype, integer ? (double)integer->value : ir_as_float(value)->value);
    if (!integer || dtype_wrap(dtype, integer->value) != integer->value)
        fail_to_bind(ctx, parameter,
                     arena_format(ctx->arena, "%s is no %s", ir_show(ctx, value),
                                  dtype_name(ctx->arena, dtype)));
    return ir_int(ctx, dtype, integer->value);
}

static void gather_numbers(IrContext *ctx, const IrVar *parameter, const IrNode *value,
                           const int64_t *shape, int rank, IrVector *numbers) {
    if (rank == 0) {
        ir_push(ctx, numbers, number_as(ctx, parameter, ir_dtype(&parameter->node), value));
        return;
    }
    if (!ir_as_array(value) || ir_as_array(value)->items.count != shape[0])
        fail_to_bind(ctx, parameter, "the lists differ in length");
    IR_EACH (IrNode, item, ir_as_array(value)->items)
        gather_numbers(ctx, parameter, item, shape + 1, rank - 1, numbers);
}

static const IrNode *constant_from_lists(IrContext *ctx, const IrVar *parameter,
                                         const IrNode *value) {
    DType dtype = ir_dtype(&parameter->node);
    VECTOR(int64_t) shape = {0};
    for (const IrArray *list = ir_as_array(value); list;
         list = list->items.count ? ir_as_array(list->items.items[0]) : NULL)
        VECTOR_PUSH(ctx->arena, &shape, list->items.count);
    IrVector numbers = {0};
    gather_numbers(ctx, parameter, value, shape.items, shape.count, &numbers);
    Tensor *tensor = tensor_create(ctx->arena, dtype, shape.count, shape.items);
    char *address = tensor->data;
    IR_EACH (IrNode, number, numbers) {
        if (ir_as_float(number))
            dtype_store_float(dtype, address, ir_as_float(number)->value);
        else
            dtype_store_int(dtype, address, ir_as_int(number)->value);
        address += dtype_bytes(dtype);
    }
    return ir_constant(ctx, tensor);
}

static const IrNode *argument_for(IrContext *ctx, const IrVar *parameter, const IrNode *value,
                                  Map *files) {
    const IrType *type = parameter->node.type;
    if (type->type_kind == IR_TYPE_TENSOR && ir_as_string(value))
        return read_constant(ctx, parameter, ir_as_string(value)->text, files);
    if (type->type_kind == IR_TYPE_SHAPE && ir_as_array(value)) {
        IrVector dimensions = {0};
        IR_EACH (IrNode, item, ir_as_array(value)->items)
            ir_push(ctx, &dimensions, number_as(ctx, parameter, DTYPE_INT64, item));
        return ir_shape(ctx, ir_finish(dimensions));
    }
    if (dtype_is_void(type->dtype) || dtype_is_handle(type->dtype) ||
        !dtype_is_computable(type->dtype))
        fail_to_bind(ctx, parameter, "the value has no form of that type");
    return type->type_kind == IR_TYPE_SCALAR ? number_as(ctx, parameter, type->dtype, value)
                                             : constant_from_lists(ctx, parameter, value);
}

/* Maps the parameters that have a value to their arguments, and fills in symbolic dimensions. */
static Map find_arguments(const PassContext *pass, const IrFunction *function,
                          IrInstance *instance) {
    IrContext *ctx = pass->ctx;
    Map arguments = {0}, files = {0};
    IR_EACH (IrVar, parameter, function->parameters) {
        const IrNode *value = ir_attribute(pass->options, parameter->name);
        if (!value || !strcmp(parameter->name, "func_name"))
            continue;
        const IrNode *argument = argument_for(ctx, parameter, value, &files);
        const IrType *type = ir_parameter_type(ctx, argument);
        ir_instance_match(ctx, instance, ir_parameter_type(ctx, &parameter->node), type);
        if (ir_instance_fit(ctx, instance, type, parameter->node.type) == IR_FIT_NEVER)
            fail_to_bind(ctx, parameter,
                         arena_format(ctx->arena, "the value is %s", ir_show(ctx, IR_NODE(type))));
        map_put(ctx->arena, &arguments, parameter, argument);
    }
    return arguments;
}

static const IrFunction *bind(IrContext *ctx, const IrFunction *function, const Map *arguments,
                              const IrInstance *instance) {
    IrRewriter rewriter = {.ctx = ctx};
    VECTOR_EACH (MapEntry, entry, instance->values)
        ir_replace(&rewriter, entry->key, entry->value);
    IrVector kept = {0};
    int input_count = 0, written_count = graph_inputs(function).count;
    for (int i = 0; i < function->parameters.count; i++) {
        const IrNode *parameter = function->parameters.items[i];
        if (map_has(arguments, parameter)) {
            ir_replace(&rewriter, parameter, map_get(arguments, parameter));
            continue;
        }
        /* A scalar parameter that is also a bound dimension has become a literal. */
        if (map_has(&instance->values, parameter))
            continue;
        ir_push(ctx, &kept, parameter);
        input_count += i < written_count;
    }
    IrFunction draft = *function;
    draft.parameters = ir_finish(kept);
    if (graph_has_weights(function))
        draft.attributes =
            ir_with_attribute(ctx, draft.attributes, IR_KEY_NUM_INPUT, ir_int64(ctx, input_count));
    return graph_sharpen_types(ctx,
                               ir_as_function(ir_rewrite(&rewriter, ir_commit(ctx, &draft.node))));
}

/* Fails for a parameter that something else depends on. */
static void check_bindable(IrContext *ctx, const IrModule *module, const IrFunction *function,
                           const Map *arguments) {
    Map uses = graph_count_uses(ctx, &module->node),
        overwritten = graph_find_overwritten(ctx, module);
    VECTOR_EACH (MapEntry, entry, *arguments) {
        if (map_has(&uses, ir_global(ctx, function->name)))
            fail_to_bind(ctx, entry->key, "the module itself calls its function");
        if (map_has(&overwritten, entry->key))
            fail_to_bind(ctx, entry->key, "it may be written in place");
    }
    IR_EACH (IrVar, weight, graph_weights(function))
        if (map_has(arguments, weight) && ir_attribute(function->attributes, IR_KEY_TRANSFORM))
            fail_to_bind(ctx, weight, "bind weights before LiftTransformParams, not after");
}

static const IrModule *bind_params(const PassContext *pass, const IrModule *module) {
    IrContext *ctx = pass->ctx;
    if (!pass->options.count)
        return module;
    const char *name = ir_string_attribute(pass->options, "func_name");
    name = name ? name : "main";
    const IrFunction *function = ir_as_function(ir_find_function(ctx, module, name));
    if (!function)
        ir_fail(ctx, IR_NO_SPAN, "BindParams: no Relax function is named '%s'", name);
    IrInstance instance = {0};
    Map arguments = find_arguments(pass, function, &instance), names = {0};
    VECTOR_EACH (MapEntry, entry, arguments)
        map_add(ctx->arena, &names, ir_name(entry->key));
    IR_EACH (IrEntry, option, pass->options)
        if (strcmp(option->key, "func_name") != 0 && !map_has(&names, option->key))
            ir_report(ctx, IR_NO_SPAN, "warning", "BindParams: '%s' has no parameter named '%s'",
                      name, option->key);
    check_bindable(ctx, module, function, &arguments);
    IrModuleEditor editor = ir_edit_module(ctx, module);
    if (arguments.count)
        ir_editor_put(&editor, IR_NODE(bind(ctx, function, &arguments, &instance)));
    return ir_editor_finish(&editor);
}

const PassInfo pass_bind_params = {
    .name = "BindParams",
    .summary = "Replaces parameters with the given constants, as in (w=\"w.npy\", steps=3).",
    .options = "*",
    .on_module = bind_params,
};
