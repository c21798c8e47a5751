/* PrimFuncs as LLVM functions, calls of them, and the functions that parallel loops become. */
#include <string.h>

#include "codegen/cuda/device.h"
#include "ir/attribute.h"
#include "ir/statement.h"
#include "ir/type_relation.h"
#include "ir/walk.h"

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
                        strncmp(target->triple, "x86_64", 6) == 0 ? "x86-64" : "generic");
    emit_text_attribute(emitter, function, "tune-cpu", target->cpu);
    emit_text_attribute(emitter, function, "target-features", target->features);
    emit_text_attribute(emitter, function, "prefer-vector-width",
                        arena_format(emitter->ctx->arena, "%d", target->vector_bytes * 8));
}

/* Starts a function of the worker and `variables`. */
static LLVMValueRef begin_kernel(Emitter *emitter, const char *symbol, DType result,
                                 IrList variables, bool has_distinct_pointers) {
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

static IrWalkStep stop_at_pointer_copy(const IrNode *node, void *state) {
    (void)state;
    if (ir_as_let(node) && dtype_is_handle(ir_dtype(ir_as_let(node)->value)))
        return IR_WALK_STOP;
    return ir_is_statement(node) ? IR_WALK_ENTER : IR_WALK_SKIP;
}

bool emit_has_distinct_pointers(IrContext *ctx, const IrPrimFunc *kernel) {
    return ir_int_attribute(kernel->attributes, IR_KEY_NOALIAS, 0) &&
           ir_walk(ctx, kernel->body, stop_at_pointer_copy, NULL);
}

void emit_begin_prim_func(Emitter *emitter, const IrPrimFunc *kernel, const char *symbol,
                          bool has_distinct_pointers) {
    begin_kernel(emitter, symbol, result_dtype(kernel), kernel_variables(emitter->ctx, kernel),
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

/* The variables of the enclosing function that a loop needs, those in buffers' shapes included. */
static IrList captures_of(Emitter *emitter, const IrFor *loop) {
    IrContext *ctx = emitter->ctx;
    Map used = {0};
    IR_EACH (IrNode, free, ir_free_variables(ctx, &loop->node))
        map_add(ctx->arena, &used, free);
    IrVector captures = {0};
    for (int i = 0; i < used.count; i++) {
        const IrBuffer *buffer = ir_as_buffer(used.items[i].key);
        if (!buffer && map_has(&emitter->frame.values, used.items[i].key))
            ir_push(ctx, &captures, used.items[i].key);
        if (buffer)
            IR_EACH (IrNode, part,
                     ir_list_concat(ctx, ir_list_concat(ctx, buffer->shape, buffer->strides),
                                    IR_LIST(ctx, buffer->offset, IR_NODE(buffer->data))))
                IR_EACH (IrNode, free, ir_free_variables(ctx, part))
                    map_add(ctx->arena, &used, free);
    }
    return ir_finish(captures);
}

/* The loop over [min + begin, min + end), as a function of the last three of `variables`. */
static LLVMValueRef emit_loop_function(Emitter *emitter, const IrFor *loop, const char *symbol,
                                       IrList variables, const Frame *outer) {
    LLVMValueRef function =
        begin_kernel(emitter, symbol, DTYPE_VOID, variables, outer->has_distinct_pointers);
    emit_attribute(emitter, function, LLVMAttributeFunctionIndex, "noinline");
    emitter->frame.is_in_parallel = true;
    emitter->frame.arith = outer->arith;
    LLVMValueRef ends[2], min = emit_expression(emitter, variables.items[variables.count - 3]);
    for (int i = 0; i < 2; i++) {
        LLVMValueRef step = emit_expression(emitter, variables.items[variables.count - 2 + i]);
        ends[i] =
            LLVMBuildAdd(emitter->builder, min,
                         emit_conversion(emitter, step, DTYPE_INT64, ir_dtype(loop->min)), "");
    }
    emit_iterations(emitter, loop, ends[0], ends[1]);
    emit_return(emitter, NULL, DTYPE_VOID);
    return function;
}

/* The runtime's Task: unpacks the captures for the loop's function, whose parameters can then say
 * that pointers are distinct. */
static LLVMValueRef emit_task(Emitter *emitter, const char *symbol, LLVMTypeRef record,
                              IrList captures) {
    IrContext *ctx = emitter->ctx;
    IrList parameters = IR_LIST(ctx, IR_NODE(ir_scalar_var(ctx, "captures", DTYPE_HANDLE)),
                                IR_NODE(ir_scalar_var(ctx, "begin", DTYPE_INT64)),
                                IR_NODE(ir_scalar_var(ctx, "end", DTYPE_INT64)));
    LLVMValueRef task = begin_kernel(emitter, arena_format(ctx->arena, "%s.task", symbol),
                                     DTYPE_VOID, parameters, false);
    LlvmValues arguments = {0};
    VECTOR_PUSH(ctx->arena, &arguments, emitter->frame.worker);
    for (unsigned i = 0; i < (unsigned)captures.count; i++) {
        LLVMValueRef field =
            LLVMBuildStructGEP2(emitter->builder, record, LLVMGetParam(task, 1), i, "");
        VECTOR_PUSH(
            ctx->arena, &arguments,
            LLVMBuildLoad2(emitter->builder, LLVMStructGetTypeAtIndex(record, i), field, ""));
    }
    VECTOR_PUSH(ctx->arena, &arguments, LLVMGetParam(task, 2));
    VECTOR_PUSH(ctx->arena, &arguments, LLVMGetParam(task, 3));
    emit_call(emitter, symbol, emitter->nothing, arguments);
    emit_return(emitter, NULL, DTYPE_VOID);
    return task;
}

void emit_parallel_loop(Emitter *emitter, const IrFor *loop, LLVMValueRef min,
                        LLVMValueRef extent) {
    IrContext *ctx = emitter->ctx;
    LLVMBuilderRef builder = emitter->builder;
    const IrNode *start = IR_NODE(ir_scalar_var(ctx, "min", ir_dtype(loop->min)));
    IrList captures = ir_list_append(ctx, captures_of(emitter, loop), start);
    map_put(ctx->arena, &emitter->frame.values, start, min);
    LLVMTypeRef *types = ARENA_ARRAY(ctx->arena, LLVMTypeRef, captures.count);
    for (int i = 0; i < captures.count; i++)
        types[i] = emit_type(emitter, ir_dtype(captures.items[i]));
    LLVMTypeRef record =
        LLVMStructTypeInContext(emitter->llvm, types, (unsigned)captures.count, false);
    LLVMValueRef slot = emit_stack_slot(emitter, record);
    for (int i = 0; i < captures.count; i++)
        LLVMBuildStore(builder, emit_expression(emitter, captures.items[i]),
                       LLVMBuildStructGEP2(builder, record, slot, (unsigned)i, ""));

    size_t length;
    const char *symbol =
        arena_format(ctx->arena, "%s.loop%d", LLVMGetValueName2(emitter->frame.function, &length),
                     ++emitter->frame.parallel_count);
    Frame outer = emitter->frame;
    LLVMBasicBlockRef current = LLVMGetInsertBlock(builder);
    IrList range = IR_LIST(ctx, IR_NODE(ir_scalar_var(ctx, "begin", DTYPE_INT64)),
                           IR_NODE(ir_scalar_var(ctx, "end", DTYPE_INT64)));
    emit_loop_function(emitter, loop, symbol, ir_list_concat(ctx, captures, range), &outer);
    LLVMValueRef task = emit_task(emitter, symbol, record, captures);
    emitter->frame = outer;
    LLVMPositionBuilderAtEnd(builder, current);
    LLVMValueRef count = emit_conversion(emitter, extent, ir_dtype(loop->extent), DTYPE_INT64);
    emit_runtime_call(emitter, "parallel", emitter->nothing,
                      LLVM_VALUES(outer.worker, task, slot, count,
                                  emit_int64(emitter, emitter->options->target->threads)));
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
    if (arguments.count != kernel->parameters.count)
        ir_fail(ctx, IR_NO_SPAN, "'%s' takes %d arguments, but this call passes %d", kernel->name,
                kernel->parameters.count, arguments.count);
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
