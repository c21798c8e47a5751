/* Parallel loops. Each becomes a function of a range of iterations, which the runtime shares out.
 */
#include "codegen/llvm/emitter.h"
#include "ir/expression.h"
#include "ir/traversal/walk.h"
#include "passes/plan/cost/work.h"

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
        emit_begin_kernel(emitter, symbol, DTYPE_VOID, variables, outer->has_distinct_pointers);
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
    LLVMValueRef task = emit_begin_kernel(emitter, arena_format(ctx->arena, "%s.task", symbol),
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

/* Zero leaves the number to OpenMP. */
static LLVMValueRef emit_thread_count(Emitter *emitter, const IrFor *loop) {
    IrContext *ctx = emitter->ctx;
    const IrNode *threads = ir_int64(ctx, emitter->options->target->threads),
                 *repays = work_repays_threads(ctx, emitter->frame.arith, loop);
    return emit_expression(emitter,
                           repays ? ir_select(ctx, repays, threads, ir_int64(ctx, 1)) : threads);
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
    emit_runtime_call(
        emitter, "parallel", emitter->nothing,
        LLVM_VALUES(outer.worker, task, slot, count, emit_thread_count(emitter, loop)));
}
