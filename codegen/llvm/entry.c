/* The C functions of codegen/abi.h. Each hands a description of itself to the runtime. */
#include "codegen/llvm/host.h"

#include "codegen/abi.h"
#include "codegen/dlpack.h"
#include "ir/types/signature.h"
#include "ir/types/vdevice.h"
#include "support/text.h"

/* With `placed`, the module, a tensor's letter tells its virtual device. */
static void spell(IrContext *ctx, Text *text, const IrType *type, const IrModule *placed) {
    static const char letters[] = {
        [IR_TYPE_OBJECT] = VALUE_TENSOR, [IR_TYPE_SCALAR] = VALUE_SCALAR,
        [IR_TYPE_TENSOR] = VALUE_TENSOR, [IR_TYPE_SHAPE] = VALUE_SHAPE,
        [IR_TYPE_TUPLE] = VALUE_TUPLE,   [IR_TYPE_CALLABLE] = VALUE_TENSOR};
    bool is_handle = type->type_kind == IR_TYPE_SCALAR && dtype_is_handle(type->dtype);
    int device = placed && type->type_kind == IR_TYPE_TENSOR
                     ? ir_vdevice_type(ctx, placed, type->device)
                     : 0;
    text_format(text, "%c",
                device == DL_DEVICE_CPU    ? VALUE_ON_HOST
                : device == DL_DEVICE_CUDA ? VALUE_ON_GPU
                : is_handle                ? VALUE_TENSOR
                                           : letters[type->type_kind]);
    if (type->type_kind != IR_TYPE_TUPLE)
        return;
    IR_EACH (IrType, field, type->fields)
        spell(ctx, text, field, placed);
    text_append(text, ")");
}

static char *spelling_of(IrContext *ctx, const IrType *type, const IrModule *placed) {
    Text text = {.arena = ctx->arena};
    spell(ctx, &text, type, placed);
    return text.data;
}

static const char *input_spelling(IrContext *ctx, const IrEntryPoint *entry) {
    char *spelling = spelling_of(ctx, ir_tuple_type(ctx, entry->input_types), NULL);
    const IrPrimFunc *kernel = ir_as_prim_func(entry->function);
    for (int i = 0; kernel && i < kernel->parameters.count; i++)
        if (ir_as_buffer(kernel->parameters.items[i]))
            spelling[i + 1] = VALUE_STRIDED;
    return spelling;
}

/* Weights with no transform are still checked when they are prepared. */
static LLVMValueRef emit_weight_check(Emitter *emitter, const IrEntryPoint *entry) {
    IrContext *ctx = emitter->ctx;
    LLVMValueRef function = host_declare_function(emitter, "weights", ir_name(entry->function));
    HostValues arguments = host_begin_function(emitter, function, ir_name(entry->function), 1);
    Pattern pattern = {.value = arguments.items[0],
                       .type = ir_tuple_type(ctx, entry->weight_types),
                       .subject = "the weights"};
    IrList parameters = ir_as_function(entry->function)->parameters;
    IR_EACH (
        IrNode, weight,
        ir_list_slice(parameters, entry->input_types.count + entry->states.count, parameters.count))
        VECTOR_PUSH(ctx->arena, &pattern.field_subjects,
                    host_argument_subject(ctx, entry->function, weight));
    host_match_all(emitter, (Patterns){&pattern, 1, 0});
    LLVMBuildRet(emitter->builder, pattern.value->box);
    return function;
}

static void add_names(Emitter *emitter, LlvmValues *names, const char *role, IrSlots slots) {
    Arena *arena = emitter->ctx->arena;
    VECTOR_EACH (const IrSlot, slot, slots)
        VECTOR_PUSH(arena, names,
                    emit_string(emitter, arena_format(arena, "%s '%s'", role, slot->name)));
}

/* An array of the runtime's StateTensor. */
static LLVMValueRef describe_states(Emitter *emitter, const IrEntryPoint *entry) {
    Arena *arena = emitter->ctx->arena;
    LlvmValues states = {0};
    VECTOR_EACH (const IrState, state, entry->states) {
        LlvmValues dimensions = {0};
        for (const IrStateDimension *from = state->dimensions;
             from < state->dimensions + state->type->rank; from++) {
            VECTOR_PUSH(arena, &dimensions, emit_int64(emitter, from->input));
            VECTOR_PUSH(arena, &dimensions, emit_int64(emitter, from->axis));
            VECTOR_PUSH(arena, &dimensions, emit_int64(emitter, from->size));
        }
        VECTOR_PUSH(arena, &states, host_dtype_bits(emitter, state->type->dtype));
        VECTOR_PUSH(arena, &states, emit_int64(emitter, state->type->rank));
        VECTOR_PUSH(arena, &states, emit_record(emitter, dimensions));
    }
    return states.count ? emit_record(emitter, states) : LLVMConstNull(emitter->pointer);
}

/* The runtime's Entry. */
static LLVMValueRef describe_entry(Emitter *emitter, const IrEntryPoint *entry) {
    IrContext *ctx = emitter->ctx;
    LlvmValues names = {0};
    add_names(emitter, &names, "argument", entry->inputs);
    add_names(emitter, &names, "argument", entry->weights);
    add_names(emitter, &names, "result", entry->results);
    LLVMValueRef transform = entry->transform
                                 ? host_function_address(emitter, &entry->transform->node)
                             : entry->has_weights ? emit_weight_check(emitter, entry)
                                                  : LLVMConstNull(emitter->pointer);
    const IrFunction *graph = ir_as_function(entry->function);
    const IrModule *placed = emitter->compilation->device ? emitter->compilation->module : NULL;
    const char *results = graph ? spelling_of(ctx, ir_entry_result_type(ctx, entry), placed)
                          : entry->results.count ? "P"
                                                 : "()";
    return emit_record(
        emitter,
        LLVM_VALUES(
            host_function_address(emitter, entry->function), transform,
            emit_string(emitter, input_spelling(ctx, entry)),
            emit_string(emitter, spelling_of(ctx, ir_tuple_type(ctx, entry->weight_types), NULL)),
            emit_string(emitter, results), emit_record(emitter, names),
            host_weights_header(emitter), host_stored_weights(emitter, entry->function),
            describe_states(emitter, entry), emit_int64(emitter, entry->states.count)));
}

_Noreturn void host_fail_symbol_clash(Emitter *emitter, const char *symbol) {
    ir_fail(emitter->ctx, IR_NO_SPAN, "the module both calls and defines the C function '%s'",
            symbol);
}

LLVMValueRef host_begin_export(Emitter *emitter, const char *symbol, LLVMTypeRef *types, int count,
                               Map *exports) {
    if (LLVMGetNamedFunction(emitter->module, symbol))
        host_fail_symbol_clash(emitter, symbol);
    LLVMValueRef function = LLVMAddFunction(
        emitter->module, symbol, LLVMFunctionType(emitter->int32, types, (unsigned)count, false));
    map_add(emitter->ctx->arena, exports, ir_intern(emitter->ctx, symbol));
    emit_begin_function(emitter, function);
    emit_skip_optimization(emitter, function);
    return function;
}

/* All of its parameters are pointers. */
static LLVMValueRef begin_export(Emitter *emitter, const char *symbol, int count, Map *exports) {
    LLVMTypeRef *types = ARENA_ARRAY(emitter->ctx->arena, LLVMTypeRef, count);
    for (int i = 0; i < count; i++)
        types[i] = emitter->pointer;
    return host_begin_export(emitter, symbol, types, count, exports);
}

static void emit_role(Emitter *emitter, const IrEntryPoint *entry, LLVMValueRef description,
                      AbiRole role, Map *exports) {
    static const char *const actions[] = {
        [ABI_CALL] = "call", [ABI_PREPARE] = "prepare", [ABI_RUN] = "run", [ABI_RESULT] = "call"};
    IrContext *ctx = emitter->ctx;
    const char *symbol = abi_symbol(ctx, emitter->compilation->module, emitter->options->prefix,
                                    entry->function, role);
    LLVMValueRef twin = begin_export(
        emitter, arena_format(ctx->arena, "%s%s", symbol, ABI_ARRAY_SUFFIX), 1, exports);
    LLVMBuildRet(emitter->builder,
                 emit_runtime_call(emitter, actions[role], emitter->int32,
                                   LLVM_VALUES(description, LLVMGetFirstParam(twin))));

    int count = (role == ABI_PREPARE || role == ABI_RUN) +
                (role != ABI_RUN) * entry->weights.count +
                (role != ABI_PREPARE) *
                    ((entry->states.count > 0) + entry->inputs.count + entry->results.count);
    LlvmValues parameters = {ARENA_ARRAY(ctx->arena, LLVMValueRef, count), count, count};
    LLVMGetParams(begin_export(emitter, symbol, count, exports), parameters.items);
    LLVMValueRef array = emit_array(emitter, parameters);
    LLVMBuildRet(emitter->builder, emit_runtime_call(emitter, actions[role], emitter->int32,
                                                     LLVM_VALUES(description, array)));
}

void host_emit_entry_point(Emitter *emitter, const IrNode *function, Map *exports) {
    emitter->ctx->span = function->span;
    IrEntryPoint entry = ir_entry_point(emitter->ctx, emitter->compilation->module, function);
    LLVMValueRef description = describe_entry(emitter, &entry);
    IrEntryPoint plain = abi_plain_entry(entry);
    LLVMValueRef plain_description = description;
    if (abi_whole_call(&entry) == ABI_RESULT) {
        emit_role(emitter, &entry, description, ABI_RESULT, exports);
        plain_description = describe_entry(emitter, &plain);
    }
    for (AbiRole role = ABI_CALL; role <= (entry.has_weights ? ABI_RUN : ABI_CALL); role++) {
        emit_role(emitter, &plain, plain_description, role, exports);
        if (emitter->options->exports_ffi)
            host_emit_ffi_export(emitter, &entry, description, role, exports);
    }
}
