/* TVM-FFI's exports: __tvm_ffi_main for PREFIX_main. Each hands the runtime an FfiFunction. */
#include "codegen/llvm/host.h"

#include <string.h>

static void describe_slots(Emitter *emitter, LlvmValues *fields, IrSlots slots) {
    Arena *arena = emitter->ctx->arena;
    VECTOR_EACH (const IrSlot, slot, slots) {
        const IrType *type = slot->type;
        bool is_number = type->type_kind == IR_TYPE_SCALAR && !dtype_is_handle(type->dtype);
        ValueKind kind = is_number                          ? VALUE_SCALAR
                         : type->type_kind == IR_TYPE_SHAPE ? VALUE_SHAPE
                                                            : VALUE_TENSOR;
        VECTOR_PUSH(arena, fields, emit_int64(emitter, kind));
        VECTOR_PUSH(arena, fields, emit_int64(emitter, pack_dtype(type->dtype)));
        VECTOR_PUSH(arena, fields, emit_string(emitter, slot->name));
    }
}

static LLVMValueRef describe_function(Emitter *emitter, const IrEntryPoint *entry,
                                      LLVMValueRef description, AbiRole role) {
    IrSlots inputs = role == ABI_PREPARE ? (IrSlots){0} : entry->inputs,
            weights = role == ABI_RUN ? (IrSlots){0} : entry->weights,
            results = role == ABI_PREPARE ? (IrSlots){0} : entry->results;
    LlvmValues fields = {0};
    describe_slots(emitter, &fields, inputs);
    describe_slots(emitter, &fields, weights);
    describe_slots(emitter, &fields, results);
    return emit_record(
        emitter, LLVM_VALUES(description, emit_int64(emitter, inputs.count + weights.count),
                             emit_int64(emitter, results.count), emit_record(emitter, fields)));
}

static void emit_export(Emitter *emitter, const char *name, const char *action,
                        LLVMValueRef description, Map *exports) {
    const char *symbol = arena_format(emitter->ctx->arena, "__tvm_ffi%s", name);
    /* An unused handle, the arguments, their number, and the result. */
    LLVMTypeRef types[] = {emitter->pointer, emitter->pointer, emitter->int32, emitter->pointer};
    LLVMValueRef function = host_begin_export(emitter, symbol, types, COUNT_OF(types), exports);
    LlvmValues arguments = LLVM_VALUES(description, LLVMGetParam(function, 1),
                                       LLVMGetParam(function, 2), LLVMGetParam(function, 3));
    LLVMBuildRet(emitter->builder, emit_runtime_call(emitter, action, emitter->int32, arguments));
}

void host_emit_ffi_export(Emitter *emitter, const IrEntryPoint *entry, LLVMValueRef description,
                          AbiRole role, Map *exports) {
    static const char *const actions[] = {
        [ABI_CALL] = "ffi_call", [ABI_PREPARE] = "ffi_prepare", [ABI_RUN] = "ffi_run"};
    const char *prefix = emitter->options->prefix;
    const char *c_symbol =
        abi_symbol(emitter->ctx, emitter->compilation->module, prefix, entry->function, role);
    emit_export(emitter, c_symbol + strlen(prefix), actions[role],
                describe_function(emitter, entry, description, role), exports);
}

void host_emit_ffi_state(Emitter *emitter, Map *exports) {
    emit_export(
        emitter, "_state_create", "ffi_state_create",
        describe_function(emitter, &(IrEntryPoint){0}, LLVMConstNull(emitter->pointer), ABI_CALL),
        exports);
}
