/* Small pieces of LLVM IR that the rest of the emitter is made of. */
#include <string.h>

#include "codegen/cuda/device.h"

static LLVMTypeRef element_type(Emitter *emitter, DType dtype, bool in_memory) {
    LLVMContextRef llvm = emitter->llvm;
    if (!dtype_is_computable(dtype))
        ir_fail(emitter->ctx, IR_NO_SPAN, "irc cannot compute with %s",
                dtype_name(emitter->ctx->arena, dtype));
    if (dtype_is_handle(dtype))
        return emitter->pointer;
    if (dtype_is_bool(dtype) && !in_memory)
        return emitter->int1;
    if (dtype.code == DTYPE_CODE_BFLOAT && !in_memory)
        return LLVMFloatTypeInContext(llvm);
    if (dtype.code != DTYPE_CODE_FLOAT)
        return LLVMIntTypeInContext(llvm, dtype.bits);
    emitter->uses_half |= dtype.bits == 16;
    return dtype.bits == 16   ? LLVMHalfTypeInContext(llvm)
           : dtype.bits == 32 ? LLVMFloatTypeInContext(llvm)
                              : LLVMDoubleTypeInContext(llvm);
}

static LLVMTypeRef with_lanes(LLVMTypeRef element, int lanes) {
    return lanes > 1 ? LLVMVectorType(element, (unsigned)lanes) : element;
}

LLVMTypeRef emit_type(Emitter *emitter, DType dtype) {
    return dtype_is_void(dtype) ? emitter->nothing
                                : with_lanes(element_type(emitter, dtype, false), dtype.lanes);
}

LLVMTypeRef emit_memory_type(Emitter *emitter, DType dtype) {
    return with_lanes(element_type(emitter, dtype, true), dtype.lanes);
}

LLVMValueRef emit_int64(Emitter *emitter, int64_t value) {
    return emit_integer_like(emitter->int64, value);
}

static bool is_vector(LLVMTypeRef type) { return LLVMGetTypeKind(type) == LLVMVectorTypeKind; }

LLVMValueRef emit_integer_like(LLVMTypeRef type, int64_t value) {
    if (!is_vector(type))
        return LLVMConstInt(type, (unsigned long long)value, true);
    /* Unlike LLVMConstReal, LLVMConstInt takes no vector type. */
    unsigned count = LLVMGetVectorSize(type);
    LLVMValueRef lanes[count];
    for (unsigned i = 0; i < count; i++)
        lanes[i] = emit_integer_like(LLVMGetElementType(type), value);
    return LLVMConstVector(lanes, count);
}

LLVMValueRef emit_float_like(LLVMTypeRef type, double value) { return LLVMConstReal(type, value); }

LLVMValueRef emit_splat(Emitter *emitter, LLVMValueRef value, int lanes) {
    if (lanes == 1 || is_vector(LLVMTypeOf(value)))
        return value;
    LLVMValueRef empty = LLVMGetPoison(with_lanes(LLVMTypeOf(value), lanes));
    LLVMValueRef first =
        LLVMBuildInsertElement(emitter->builder, empty, value, emit_int64(emitter, 0), "");
    return LLVMBuildShuffleVector(emitter->builder, first, empty,
                                  LLVMConstNull(with_lanes(emitter->int32, lanes)), "");
}

LLVMValueRef emit_global(Emitter *emitter, LLVMValueRef contents) {
    LLVMValueRef global = LLVMAddGlobal(emitter->module, LLVMTypeOf(contents), "");
    LLVMSetInitializer(global, contents);
    LLVMSetGlobalConstant(global, true);
    LLVMSetLinkage(global, LLVMPrivateLinkage);
    return global;
}

LLVMValueRef emit_string(Emitter *emitter, const char *text) {
    text = ir_intern(emitter->ctx, text);
    LLVMValueRef global = map_get(&emitter->constants, text);
    if (!global) {
        global = emit_global(emitter,
                             LLVMConstStringInContext2(emitter->llvm, text, strlen(text), false));
        LLVMSetAlignment(global, 1);
        map_put(emitter->ctx->arena, &emitter->constants, text, global);
    }
    return global;
}

LLVMValueRef emit_record(Emitter *emitter, LlvmValues fields) {
    LLVMValueRef contents =
        LLVMConstStructInContext(emitter->llvm, fields.items, (unsigned)fields.count, false);
    LLVMValueRef global = map_get(&emitter->constants, contents);
    if (!global) {
        global = emit_global(emitter, contents);
        LLVMSetAlignment(global, sizeof(int64_t));
        map_put(emitter->ctx->arena, &emitter->constants, contents, global);
    }
    return global;
}

LLVMValueRef emit_stack_slot(Emitter *emitter, LLVMTypeRef type) {
    LLVMBasicBlockRef current = LLVMGetInsertBlock(emitter->builder);
    LLVMPositionBuilderBefore(emitter->builder, LLVMGetBasicBlockTerminator(LLVMGetEntryBasicBlock(
                                                    emitter->frame.function)));
    LLVMValueRef slot = LLVMBuildAlloca(emitter->builder, type, "");
    LLVMPositionBuilderAtEnd(emitter->builder, current);
    return slot;
}

LLVMValueRef emit_offset(Emitter *emitter, LLVMValueRef pointer, LLVMValueRef bytes) {
    return LLVMBuildGEP2(emitter->builder, emitter->int8, pointer, &bytes, 1, "");
}

LLVMValueRef emit_array(Emitter *emitter, LlvmValues items) {
    bool is_constant = true;
    VECTOR_EACH (LLVMValueRef, item, items)
        is_constant = is_constant && LLVMIsConstant(*item);
    if (is_constant)
        return emit_record(emitter, items);
    LLVMValueRef array =
        emit_stack_slot(emitter, LLVMArrayType2(emitter->int64, (uint64_t)items.count));
    for (int64_t i = 0; i < items.count; i++)
        LLVMBuildStore(emitter->builder, items.items[i],
                       emit_offset(emitter, array, emit_int64(emitter, i * 8)));
    return array;
}

LLVMValueRef emit_load_at(Emitter *emitter, LLVMTypeRef type, LLVMValueRef pointer, size_t offset) {
    return LLVMBuildLoad2(emitter->builder, type,
                          emit_offset(emitter, pointer, emit_int64(emitter, (int64_t)offset)), "");
}

LLVMBasicBlockRef emit_block(Emitter *emitter, const char *name) {
    return LLVMAppendBasicBlockInContext(emitter->llvm, emitter->frame.function, name);
}

void emit_continue_in(Emitter *emitter, LLVMBasicBlockRef next) {
    LLVMMoveBasicBlockAfter(next, LLVMGetInsertBlock(emitter->builder));
    LLVMBuildBr(emitter->builder, next);
    LLVMPositionBuilderAtEnd(emitter->builder, next);
}

LLVMBasicBlockRef emit_begin_failure(Emitter *emitter, LLVMValueRef condition) {
    LLVMBasicBlockRef failure = emit_block(emitter, "failure"),
                      rest = emit_block(emitter, "checked");
    LLVMBuildCondBr(emitter->builder, condition, rest, failure);
    LLVMPositionBuilderAtEnd(emitter->builder, failure);
    return rest;
}

void emit_end_failure(Emitter *emitter, LLVMBasicBlockRef rest) {
    LLVMBuildUnreachable(emitter->builder);
    LLVMPositionBuilderAtEnd(emitter->builder, rest);
}

const char *emit_place(Emitter *emitter) {
    const char *location = ir_location(emitter->ctx, emitter->ctx->span);
    return location ? arena_format(emitter->ctx->arena, "%s: ", location) : "";
}

static LLVMTypeRef type_of_call(Emitter *emitter, LLVMTypeRef result, LlvmValues arguments,
                                bool is_variadic) {
    LLVMTypeRef *types = ARENA_ARRAY(emitter->ctx->arena, LLVMTypeRef, arguments.count);
    for (int i = 0; i < arguments.count; i++)
        types[i] = LLVMTypeOf(arguments.items[i]);
    return LLVMFunctionType(result, types, (unsigned)arguments.count, is_variadic);
}

void emit_failure(Emitter *emitter, const char *text, const char *format, LlvmValues numbers) {
    Arena *arena = emitter->ctx->arena;
    /* The text may be a user's, so it is an argument and never part of the format. */
    format = arena_format(arena, "%%s%s", format);
    if (emitter->is_on_device) {
        cuda_emit_failure(emitter, (DeviceCheck){format, text}, numbers);
        return;
    }
    LlvmValues arguments = emit_after_worker(emitter, LLVM_VALUES(emit_string(emitter, format)));
    LLVMTypeRef type = type_of_call(emitter, emitter->nothing, arguments, true);
    VECTOR_PUSH(arena, &arguments, emit_string(emitter, text));
    VECTOR_EACH (LLVMValueRef, number, numbers)
        VECTOR_PUSH(arena, &arguments, *number);
    LLVMValueRef fail =
        emit_declaration(emitter, emit_private_symbol(emitter, "runtime", "fail"), type);
    LLVMBuildCall2(emitter->builder, type, fail, arguments.items, (unsigned)arguments.count, "");
    LLVMBuildUnreachable(emitter->builder);
}

void emit_check(Emitter *emitter, LLVMValueRef condition, const char *text, const char *format,
                LlvmValues numbers) {
    if (condition == LLVMConstAllOnes(emitter->int1))
        return;
    LLVMBasicBlockRef rest = emit_begin_failure(emitter, condition);
    emit_failure(emitter, arena_format(emitter->ctx->arena, "%s%s", emit_place(emitter), text),
                 format, numbers);
    LLVMPositionBuilderAtEnd(emitter->builder, rest);
}

/* The dots keep it apart from every C identifier. */
const char *emit_private_symbol(const Emitter *emitter, const char *kind, const char *name) {
    return ir_intern(emitter->ctx, arena_format(emitter->ctx->arena, PRIVATE_OPENING "%s.%s.%s",
                                                emitter->options->prefix, kind, name));
}

LLVMValueRef emit_declaration(Emitter *emitter, const char *symbol, LLVMTypeRef type) {
    LLVMValueRef function = LLVMGetNamedFunction(emitter->module, symbol);
    return function ? function : LLVMAddFunction(emitter->module, symbol, type);
}

LLVMValueRef emit_call(Emitter *emitter, const char *symbol, LLVMTypeRef result,
                       LlvmValues arguments) {
    LLVMTypeRef type = type_of_call(emitter, result, arguments, false);
    return LLVMBuildCall2(emitter->builder, type, emit_declaration(emitter, symbol, type),
                          arguments.items, (unsigned)arguments.count, "");
}

LlvmValues emit_after_worker(Emitter *emitter, LlvmValues arguments) {
    LlvmValues all = {0};
    VECTOR_PUSH(emitter->ctx->arena, &all, emitter->frame.worker);
    VECTOR_EACH (LLVMValueRef, argument, arguments)
        VECTOR_PUSH(emitter->ctx->arena, &all, *argument);
    return all;
}

LLVMValueRef emit_runtime_call(Emitter *emitter, const char *name, LLVMTypeRef result,
                               LlvmValues arguments) {
    return emit_call(emitter, emit_private_symbol(emitter, "runtime", name), result, arguments);
}

LLVMValueRef emit_llvm_intrinsic(Emitter *emitter, const char *name, LLVMTypeRef *overloads,
                                 int overload_count, LlvmValues arguments) {
    unsigned id = LLVMLookupIntrinsicID(name, strlen(name));
    IR_ASSERT(id);
    LLVMValueRef function =
        LLVMGetIntrinsicDeclaration(emitter->module, id, overloads, (size_t)overload_count);
    return LLVMBuildCall2(emitter->builder, LLVMGlobalGetValueType(function), function,
                          arguments.items, (unsigned)arguments.count, "");
}

void emit_attribute(Emitter *emitter, LLVMValueRef function_or_call, LLVMAttributeIndex index,
                    const char *name) {
    unsigned kind = LLVMGetEnumAttributeKindForName(name, strlen(name));
    (LLVMIsACallInst(function_or_call) ? LLVMAddCallSiteAttribute : LLVMAddAttributeAtIndex)(
        function_or_call, index, LLVMCreateEnumAttribute(emitter->llvm, kind, 0));
}

void emit_text_attribute(Emitter *emitter, LLVMValueRef function, const char *key,
                         const char *value) {
    LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex,
                            LLVMCreateStringAttribute(emitter->llvm, key, (unsigned)strlen(key),
                                                      value, (unsigned)strlen(value)));
}

void emit_skip_optimization(Emitter *emitter, LLVMValueRef function) {
    emit_attribute(emitter, function, LLVMAttributeFunctionIndex, "noinline");
    emit_attribute(emitter, function, LLVMAttributeFunctionIndex, "optnone");
}

void emit_begin_function(Emitter *emitter, LLVMValueRef function) {
    emitter->frame = (Frame){.function = function,
                             .worker = LLVMGetFirstParam(function),
                             .arith = arith_create(emitter->ctx)};
    emit_attribute(emitter, function, LLVMAttributeFunctionIndex, "nounwind");
    /* The first block holds only the stack slots. */
    LLVMPositionBuilderAtEnd(emitter->builder, emit_block(emitter, "slots"));
    emit_continue_in(emitter, emit_block(emitter, "start"));
}
