/* PrimFuncs as LLVM functions, and calls of them. */
#include <string.h>

#include "codegen/cuda/device.h"
#include "ir/attribute.h"
#include "ir/statement.h"
#include "ir/traversal/walk.h"
#include "ir/types/relation.h"

/* A kernel takes the worker, its parameters, and then the variables that their shapes bind. */
static IrList kernel_variables(IrContext *ctx, const IrPrimFunc *kernel) {
    IrVector variables = {0};
    Map seen = {0};
    IR_EACH (IrNode, parameter, kernel->parameters) {
        map_add(ctx->arena, &seen, ir_identity_of(parameter));
        ir_push(ctx, &variables, ir_identity_of(parameter));
    }
    IR_EACH (IrNode, parameter, kernel->parameters)
        IR_EACH (IrNode, symbol, ir_symbols_bound_by(ctx, parameter))
            if (map_add(ctx->arena, &seen, symbol))
                ir_push(ctx, &variables, symbol);
    return ir_finish(variables);
}

IrList codegen_size_variables(IrContext *ctx, const IrPrimFunc *kernel) {
    IrVector sizes = {0};
    IR_EACH (IrNode, variable, kernel_variables(ctx, kernel))
        if (dtype_is_integer(ir_dtype(variable)) && ir_dtype(variable).lanes == 1)
            ir_push(ctx, &sizes, variable);
    return ir_finish(sizes);
}

static DType result_dtype(const IrPrimFunc *kernel) {
    return kernel->result ? kernel->result->dtype : DTYPE_VOID;
}

/* Only kernels use the CPU's newer instructions, so that the code which checks for them runs
 * anywhere. */
static void name_cpu(Emitter *emitter, LLVMValueRef function) {
    const Target *target = emitter->options->target;
    /* As "target-cpu", the name would bring in features that the runtime does not look for. */
    emit_text_attribute(emitter, function, "target-cpu",
                        words_has_prefix(target->triple, "x86_64") ? "x86-64" : "generic");
    emit_text_attribute(emitter, function, "tune-cpu", target->cpu);
    emit_text_attribute(emitter, function, "target-features", target->features);
    emit_text_attribute(emitter, function, "prefer-vector-width",
                        arena_format(emitter->ctx->arena, "%d", target->vector_bytes * 8));
}

LLVMValueRef emit_begin_kernel(Emitter *emitter, const char *symbol, DType result, IrList variables,
                               bool has_distinct_pointers) {
    LLVMTypeRef *types = ARENA_ARRAY(emitter->ctx->arena, LLVMTypeRef, variables.count + 1);
    types[0] = emitter->pointer;
    for (int i = 0; i < variables.count; i++)
        types[i + 1] = emit_type(emitter, ir_dtype(variables.items[i]));
    LLVMValueRef function = emit_declaration(
        emitter, symbol,
        LLVMFunctionType(emit_type(emitter, result), types, (unsigned)variables.count + 1, false));
    if (!emitter->is_on_device)
        name_cpu(emitter, function);
    emit_begin_function(emitter, function);
    emitter->frame.has_distinct_pointers = has_distinct_pointers;
    emitter->frame.result = result;
    for (int i = 0; i < variables.count; i++) {
        LLVMValueRef value = LLVMGetParam(function, (unsigned)i + 1);
        LLVMSetValueName2(value, ir_name(variables.items[i]), strlen(ir_name(variables.items[i])));
        map_put(emitter->ctx->arena, &emitter->frame.values, variables.items[i], value);
        if (has_distinct_pointers && types[i + 1] == emitter->pointer)
            emit_attribute(emitter, function, (unsigned)i + 2, "noalias");
    }
    return function;
}

void emit_return(Emitter *emitter, LLVMValueRef value, DType dtype) {
    DType result = emitter->frame.result;
    if (dtype_is_void(result))
        LLVMBuildRetVoid(emitter->builder);
    else
        LLVMBuildRet(emitter->builder, dtype_is_void(dtype)
                                           ? LLVMConstNull(emit_type(emitter, result))
                                           : emit_conversion(emitter, value, dtype, result));
}

bool emit_has_distinct_pointers(IrContext *ctx, const IrPrimFunc *kernel) {
    return ir_int_attribute(kernel->attributes, IR_KEY_NOALIAS, 0) &&
           !ir_copies_pointer(ctx, kernel->body);
}

void emit_begin_prim_func(Emitter *emitter, const IrPrimFunc *kernel, const char *symbol,
                          bool has_distinct_pointers) {
    emit_begin_kernel(emitter, symbol, result_dtype(kernel), kernel_variables(emitter->ctx, kernel),
                      has_distinct_pointers);
    arith_enter(emitter->frame.arith, &kernel->node);
}

void emit_kernel(Emitter *emitter, const IrPrimFunc *kernel) {
    IrContext *ctx = emitter->ctx;
    ctx->span = kernel->node.span;
    emit_begin_prim_func(emitter, kernel, emit_private_symbol(emitter, "kernel", kernel->name),
                         emit_has_distinct_pointers(ctx, kernel));
    emitter->frame.is_launcher =
        emitter->compilation->device && cuda_is_launcher(ctx, emitter->compilation->module, kernel);
    emit_statement(emitter, kernel->body);
    emit_return(emitter, NULL, DTYPE_VOID);
}

void emit_require_argument_count(IrContext *ctx, const IrPrimFunc *kernel, int count) {
    if (count != kernel->parameters.count)
        ir_fail(ctx, IR_NO_SPAN, "'%s' takes %d arguments, but this call passes %d", kernel->name,
                kernel->parameters.count, count);
}

LlvmValues emit_kernel_arguments(Emitter *emitter, const IrPrimFunc *kernel, const Map *bound) {
    IrContext *ctx = emitter->ctx;
    LlvmValues values = {0};
    IR_EACH (IrNode, variable, kernel_variables(ctx, kernel)) {
        if (!map_has(bound, variable))
            ir_fail(ctx, IR_NO_SPAN, "this call does not tell '%s' the value of '%s'", kernel->name,
                    ir_name(variable));
        VECTOR_PUSH(ctx->arena, &values, (LLVMValueRef)map_get(bound, variable));
    }
    return values;
}

LLVMValueRef emit_direct_kernel_call(Emitter *emitter, const IrPrimFunc *kernel,
                                     LlvmValues values) {
    const char *symbol = emitter->is_on_device
                             ? cuda_callee_symbol(emitter, kernel)
                             : emit_private_symbol(emitter, "kernel", kernel->name);
    return emit_call(emitter, symbol, emit_type(emitter, result_dtype(kernel)),
                     emit_after_worker(emitter, values));
}

LLVMValueRef emit_bound_kernel_call(Emitter *emitter, const IrPrimFunc *kernel, const Map *bound) {
    if (emitter->compilation->device && !emitter->is_on_device)
        return cuda_emit_call(emitter, kernel, bound);
    return emit_direct_kernel_call(emitter, kernel, emit_kernel_arguments(emitter, kernel, bound));
}

LLVMValueRef emit_nested_kernel_call(Emitter *emitter, const IrPrimFunc *kernel, IrList arguments) {
    IrContext *ctx = emitter->ctx;
    emit_require_argument_count(ctx, kernel, arguments.count);
    Map bound = {0};
    for (int i = 0; i < arguments.count; i++) {
        const IrNode *argument = ir_identity_of(arguments.items[i]),
                     *parameter = ir_identity_of(kernel->parameters.items[i]);
        const IrBuffer *actual = ir_as_buffer(arguments.items[i]),
                       *formal = ir_as_buffer(kernel->parameters.items[i]);
        LLVMValueRef value = emit_expression(emitter, argument);
        map_put(ctx->arena, &bound, parameter,
                emit_conversion(emitter, value,
                                ir_is_scalar(argument) ? ir_dtype(argument) : DTYPE_HANDLE,
                                ir_dtype(parameter)));
        for (int axis = 0;
             actual && formal && axis < actual->shape.count && axis < formal->shape.count; axis++) {
            const IrNode *symbol = formal->shape.items[axis];
            if (ir_as_var(symbol))
                map_put(ctx->arena, &bound, symbol,
                        emit_expression(emitter,
                                        ir_cast(ctx, ir_dtype(symbol), actual->shape.items[axis])));
        }
    }
    if (!emitter->is_on_device)
        emit_runtime_call(emitter, "check_stack", emitter->nothing,
                          LLVM_VALUES(emitter->frame.worker));
    return emit_bound_kernel_call(emitter, kernel, &bound);
}
