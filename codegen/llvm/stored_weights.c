/* What the code knows of its weights file: the header to expect, and where each weight lies. */
#include "codegen/llvm/host.h"

#include "codegen/weights_file.h"
#include "passes/graph/weights/weights.h"

LLVMValueRef host_weights_header(Emitter *emitter) {
    const WeightsFile *file = emitter->options->weights_file;
    if (!file)
        return LLVMConstNull(emitter->pointer);
    LLVMValueRef padding =
        LLVMConstNull(LLVMArrayType2(emitter->int8, sizeof file->header.padding));
    return emit_record(emitter, LLVM_VALUES(emit_int64(emitter, file->header.magic),
                                            emit_int64(emitter, file->header.build),
                                            emit_int64(emitter, file->header.bytes), padding));
}

/* The runtime's Value, as a constant. */
static LLVMValueRef emit_value(Emitter *emitter, ValueKind kind, DType dtype, int64_t count,
                               LLVMValueRef data, LLVMValueRef shape) {
    return emit_record(emitter, LLVM_VALUES(emit_int64(emitter, kind),
                                            emit_int64(emitter, pack_dtype(dtype)),
                                            emit_int64(emitter, count), data, shape,
                                            LLVMConstNull(emitter->pointer)));
}

static LLVMValueRef emit_shape(Emitter *emitter, const Tensor *tensor) {
    LlvmValues extents = {0};
    for (int axis = 0; axis < tensor->rank; axis++)
        VECTOR_PUSH(emitter->ctx->arena, &extents, emit_int64(emitter, tensor->shape[axis]));
    return emit_record(emitter, extents);
}

/* Takes as many weights from `next` as `type` has when it is flattened. Shapes and numbers are part
 * of the code, since the host reads them even if the file goes to a GPU. */
static LLVMValueRef emit_stored(Emitter *emitter, const IrType *type, const StoredWeight **next) {
    LLVMValueRef none = LLVMConstNull(emitter->pointer);
    if (type->type_kind == IR_TYPE_TUPLE) {
        LlvmValues fields = {0};
        IR_EACH (IrType, field, type->fields)
            VECTOR_PUSH(emitter->ctx->arena, &fields, emit_stored(emitter, field, next));
        return emit_value(emitter, VALUE_TUPLE, (DType){0}, fields.count,
                          emit_record(emitter, fields), none);
    }
    const StoredWeight *weight = (*next)++;
    const Tensor *tensor = weight->tensor;
    if (type->type_kind == IR_TYPE_SHAPE)
        return emit_value(emitter, VALUE_SHAPE, (DType){0}, tensor->shape[0], none,
                          emit_tensor_data(emitter, tensor));
    if (type->type_kind == IR_TYPE_SCALAR)
        return emit_value(emitter, VALUE_SCALAR, tensor->dtype, 0,
                          emit_tensor_data(emitter, tensor), none);
    return emit_value(emitter, VALUE_TENSOR, tensor->dtype, tensor->rank,
                      emit_int64(emitter, (int64_t)weight->offset), emit_shape(emitter, tensor));
}

LLVMValueRef host_stored_weights(Emitter *emitter, const IrNode *function) {
    IrContext *ctx = emitter->ctx;
    const WeightsFile *file = emitter->options->weights_file;
    const StoredWeight *weights = file ? map_get(&file->weights, ir_name(function)) : NULL;
    if (!weights)
        return LLVMConstNull(emitter->pointer);
    IrList types = ir_types_of(ctx, graph_weights(ir_as_function(function)));
    return emit_stored(emitter, ir_tuple_type(ctx, types), &weights);
}

void host_emit_loader(Emitter *emitter, Map *exports) {
    const char *symbol = abi_loader_symbol(emitter->ctx->arena, emitter->options->prefix);
    LLVMTypeRef types[] = {emitter->pointer, emitter->pointer};
    LLVMValueRef function = host_begin_export(emitter, symbol, types, COUNT_OF(types), exports);
    LlvmValues arguments = LLVM_VALUES(host_weights_header(emitter), LLVMGetParam(function, 0),
                                       LLVMGetParam(function, 1));
    LLVMBuildRet(emitter->builder,
                 emit_runtime_call(emitter, "load_weights", emitter->int32, arguments));
}
