/* Calls from Relax: of Relax functions, closures, PrimFuncs and C functions.
 *
 * An external function is the C function `int name(DLTensor *...)`, which takes its arguments and
 * then its results, flattened as in the module's own functions, and returns 0. */
#include "codegen/llvm/host.h"

#include "codegen/abi.h"
#include "ir/graph.h"
#include "ir/print.h"
#include "ir/types/relation.h"

LLVMValueRef host_declare_function(Emitter *emitter, const char *kind, const char *name) {
    LLVMTypeRef parameters[] = {emitter->pointer, emitter->pointer};
    return emit_declaration(emitter, emit_private_symbol(emitter, kind, name),
                            LLVMFunctionType(emitter->pointer, parameters, 2, false));
}

LLVMValueRef host_function_address(Emitter *emitter, const IrNode *function) {
    if (ir_as_extern(function))
        ir_fail(emitter->ctx, IR_NO_SPAN, "the external function '%s' can only be called",
                ir_as_extern(function)->symbol);
    if (ir_as_prim_func(function))
        map_add(emitter->ctx->arena, &emitter->adapters, function);
    return host_declare_function(emitter, "function", ir_name(function));
}

HostValues host_begin_function(Emitter *emitter, LLVMValueRef function, const char *name,
                               int count) {
    IrContext *ctx = emitter->ctx;
    emit_begin_function(emitter, function);
    emit_skip_optimization(emitter, function);
    IrVector types = {0};
    for (int i = 0; i < count; i++)
        ir_push(ctx, &types, IR_NODE(ir_object_type(ctx)));
    const char *subject = arena_format(ctx->arena, "the list of arguments of '%s'", name);
    return host_match(emitter, host_boxed(emitter, LLVMGetParam(function, 1)),
                      ir_tuple_type(ctx, ir_finish(types)), subject)
        ->fields;
}

const char *host_argument_subject(IrContext *ctx, const IrNode *function, const IrNode *parameter) {
    if (!ir_function_is_private(function))
        return arena_format(ctx->arena, "argument '%s'", ir_name(parameter));
    return arena_format(ctx->arena, "argument '%s' of '%s'", ir_name(parameter), ir_name(function));
}

/* R.call_tir passes its symbolic variables as one shape, and the kernel takes each alone. */
static HostValues spread_shapes(Emitter *emitter, HostValues arguments) {
    Arena *arena = emitter->ctx->arena;
    HostValues spread = {0};
    VECTOR_EACH (const HostValue *, argument, arguments) {
        if ((*argument)->kind != VALUE_SHAPE)
            VECTOR_PUSH(arena, &spread, *argument);
        else
            VECTOR_EACH (LLVMValueRef, extent, (*argument)->shape)
                VECTOR_PUSH(arena, &spread, host_scalar(emitter, DTYPE_INT64, *extent));
    }
    return spread;
}

static LLVMValueRef address_in_process(Emitter *emitter, uintptr_t address) {
    return LLVMConstIntToPtr(emit_int64(emitter, (int64_t)address), emitter->pointer);
}

static void call_in_process(Emitter *emitter, uintptr_t function, LlvmValues pointers) {
    LLVMTypeRef types[] = {emitter->pointer, emitter->pointer, emitter->pointer};
    LLVMBuildCall2(emitter->builder,
                   LLVMFunctionType(emitter->nothing, types, (unsigned)pointers.count, false),
                   address_in_process(emitter, function), pointers.items, (unsigned)pointers.count,
                   "");
}

static LLVMValueRef call_observed(Emitter *emitter, const IrPrimFunc *kernel) {
    const KernelObserver *observer = emitter->options->observer;
    if (!observer)
        return emit_bound_kernel_call(emitter, kernel, &emitter->frame.values);
    LLVMValueRef state = address_in_process(emitter, (uintptr_t)observer->state);
    LLVMValueRef subject = address_in_process(emitter, (uintptr_t)kernel);
    LlvmValues sizes = {0};
    IR_EACH (IrNode, variable, codegen_size_variables(emitter->ctx, kernel)) {
        /* Without a value, the call itself reports the error. */
        LLVMValueRef size = map_has(&emitter->frame.values, variable) ? emit_size(emitter, variable)
                                                                      : emit_int64(emitter, 0);
        VECTOR_PUSH(emitter->ctx->arena, &sizes, size);
    }
    call_in_process(emitter, (uintptr_t)observer->enter,
                    LLVM_VALUES(state, subject, emit_array(emitter, sizes)));
    LLVMValueRef result = emit_bound_kernel_call(emitter, kernel, &emitter->frame.values);
    call_in_process(emitter, (uintptr_t)observer->leave, LLVM_VALUES(state));
    return result;
}

static const HostValue *call_kernel(Emitter *emitter, const IrPrimFunc *kernel,
                                    HostValues arguments) {
    IrContext *ctx = emitter->ctx;
    arguments = spread_shapes(emitter, arguments);
    emit_require_argument_count(ctx, kernel, arguments.count);
    Patterns patterns = {0};
    for (int i = 0; i < arguments.count; i++) {
        const IrNode *parameter = kernel->parameters.items[i];
        const IrBuffer *buffer = ir_as_buffer(parameter);
        VECTOR_PUSH(ctx->arena, &patterns,
                    (Pattern){.value = arguments.items[i],
                              .type = buffer ? ir_parameter_type(ctx, parameter) : parameter->type,
                              .buffer = buffer,
                              .var = buffer ? NULL : parameter,
                              .subject = host_argument_subject(ctx, &kernel->node, parameter)});
    }
    /* The kernel's variables are bound afresh at each call. */
    Frame caller = emitter->frame;
    emitter->frame =
        (Frame){.function = caller.function, .worker = caller.worker, .arith = caller.arith};
    arguments = host_match_all(emitter, patterns);
    for (int i = 0; i < arguments.count; i++)
        if (patterns.items[i].buffer)
            map_put(ctx->arena, &emitter->frame.values, patterns.items[i].buffer->data,
                    arguments.items[i]->data);
    LLVMValueRef result = call_observed(emitter, kernel);
    emitter->frame = caller;
    return LLVMTypeOf(result) == emitter->nothing
               ? host_tuple(emitter, (HostValues){0})
               : host_scalar(emitter, kernel->result->dtype, result);
}

void host_emit_adapter(Emitter *emitter, const IrPrimFunc *kernel) {
    emitter->ctx->span = kernel->node.span;
    HostValues arguments =
        host_begin_function(emitter, host_function_address(emitter, &kernel->node), kernel->name,
                            kernel->parameters.count);
    LLVMBuildRet(emitter->builder, host_box(emitter, call_kernel(emitter, kernel, arguments)));
}

/* `boxes` gets the box of each argument, or NULL for a string. */
static void describe_for_c(Emitter *emitter, const HostValue *value, LlvmValues *arguments,
                           LlvmValues *boxes) {
    if (value->kind == VALUE_TUPLE) {
        VECTOR_EACH (const HostValue *, field, value->fields)
            describe_for_c(emitter, *field, arguments, boxes);
        return;
    }
    LLVMValueRef argument = value->data, box = NULL;
    if (value->kind != VALUE_STRING) {
        box = host_box(emitter, value);
        LLVMValueRef readable = host_readable_box(emitter, box);
        argument = host_runtime(emitter, "describe", emitter->pointer, LLVM_VALUES(readable));
    }
    VECTOR_PUSH(emitter->ctx->arena, arguments, argument);
    VECTOR_PUSH(emitter->ctx->arena, boxes, box);
}

/* On a GPU's host, the function works on copies. */
static void call_c(Emitter *emitter, const char *symbol, HostValues values) {
    Arena *arena = emitter->ctx->arena;
    LlvmValues arguments = {0}, boxes = {0};
    describe_for_c(emitter, host_tuple(emitter, values), &arguments, &boxes);
    const char *identifier = abi_identifier(arena, symbol);
    LLVMValueRef known = LLVMGetNamedFunction(emitter->module, identifier);
    if (known && !LLVMIsDeclaration(known))
        host_fail_symbol_clash(emitter, identifier);
    host_runtime(emitter, "release_threads", emitter->nothing, (LlvmValues){0});
    LLVMValueRef status = emit_call(emitter, identifier, emitter->int32, arguments);
    for (int i = 0; emitter->compilation->device && i < boxes.count; i++)
        if (boxes.items[i])
            host_runtime(emitter, "write_back", emitter->nothing,
                         LLVM_VALUES(boxes.items[i], arguments.items[i]));
    LLVMValueRef wide = emit_conversion(emitter, status, DTYPE_INT32, DTYPE_INT64);
    emit_check(emitter, LLVMBuildIsNull(emitter->builder, status, ""),
               arena_format(arena, "'%s'", symbol), " failed with status %ld", LLVM_VALUES(wide));
}

static const HostValue *allocate_outputs(Emitter *emitter, const IrType *type,
                                         HostValues *outputs) {
    Arena *arena = emitter->ctx->arena;
    if (type->type_kind == IR_TYPE_TUPLE || type->type_kind == IR_TYPE_OBJECT) {
        HostValues fields = {0};
        IR_EACH (IrType, field, type->fields) {
            const HostValue *output = allocate_outputs(emitter, field, outputs);
            VECTOR_PUSH(arena, &fields, output);
        }
        return host_tuple(emitter, fields);
    }
    if (type->type_kind != IR_TYPE_TENSOR || !type->has_shape || dtype_is_void(type->dtype))
        ir_fail(
            emitter->ctx, IR_NO_SPAN,
            "the results of an external function must be tensors of known shape and dtype, not %s",
            ir_show(emitter->ctx, &type->node));
    const HostValue *output = host_allocate(
        emitter, type->dtype, host_emit(emitter, ir_shape(emitter->ctx, type->shape))->shape, NULL);
    VECTOR_PUSH(arena, outputs, output);
    return output;
}

/* The function of the module that `callee` names; or an extern; or NULL for a closure. */
static const IrNode *resolve(Emitter *emitter, const IrNode *callee) {
    const IrModule *module = emitter->compilation->module;
    if (ir_as_global(callee))
        callee = ir_find_function(emitter->ctx, module, ir_name(callee));
    const char *symbol = ir_as_string(callee)   ? ir_as_string(callee)->text
                         : ir_as_extern(callee) ? ir_as_extern(callee)->symbol
                                                : NULL;
    if (!symbol)
        return callee->kind >= IR_FUNCTION ? callee : NULL;
    const IrNode *member = ir_find_function(emitter->ctx, module, symbol);
    return member ? member : ir_new_extern(emitter->ctx, IR_NO_SPAN, (IrExtern){.symbol = symbol});
}

/* Recursion is how Relax loops, so the memory of its calls must not pile up. */
static LLVMValueRef call_function(Emitter *emitter, const IrFunction *function,
                                  LLVMValueRef tuple) {
    bool reclaims = function->is_pure &&
                    host_function_address(emitter, &function->node) == emitter->frame.function;
    LLVMValueRef mark = reclaims ? host_runtime(emitter, "allocate", emitter->pointer,
                                                LLVM_VALUES(emit_int64(emitter, 1)))
                                 : NULL;
    LLVMValueRef result =
        emit_call(emitter, emit_private_symbol(emitter, "function", function->name),
                  emitter->pointer, LLVM_VALUES(emitter->frame.worker, tuple));
    return reclaims
               ? host_runtime(emitter, "keep_only", emitter->pointer, LLVM_VALUES(mark, result))
               : result;
}

const HostValue *host_call(Emitter *emitter, const IrNode *callee, HostValues arguments,
                           const IrType *result) {
    const IrNode *function = resolve(emitter, callee);
    if (ir_as_prim_func(function))
        return call_kernel(emitter, ir_as_prim_func(function), arguments);
    if (ir_as_extern(function))
        return host_call_with_outputs(emitter, function, arguments, result);
    LLVMValueRef tuple = host_box(emitter, host_tuple(emitter, arguments));
    if (function)
        return host_boxed(emitter, call_function(emitter, ir_as_function(function), tuple));
    LLVMValueRef closure = host_box(emitter, host_emit(emitter, callee));
    return host_boxed(
        emitter, host_runtime(emitter, "invoke", emitter->pointer, LLVM_VALUES(closure, tuple)));
}

const HostValue *host_call_with_outputs(Emitter *emitter, const IrNode *callee,
                                        HostValues arguments, const IrType *result) {
    /* The list may be a tuple's, so growing it must copy it. */
    arguments.capacity = arguments.count;
    const HostValue *outputs = allocate_outputs(emitter, result, &arguments);
    const IrExtern *external = ir_as_extern(resolve(emitter, callee));
    if (external)
        call_c(emitter, external->symbol, arguments);
    else
        host_call(emitter, callee, arguments, ir_object_type(emitter->ctx));
    return outputs;
}
