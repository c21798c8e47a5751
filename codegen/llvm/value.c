/* Relax values, in registers and in boxes. */
#include "codegen/llvm/host.h"

const HostValue *host_value(Emitter *emitter, HostValue value) {
    return arena_copy(emitter->ctx->arena, &value, sizeof value);
}

const HostValue *host_boxed(Emitter *emitter, LLVMValueRef box) {
    return host_value(emitter, (HostValue){.box = box});
}

const HostValue *host_tuple(Emitter *emitter, HostValues fields) {
    return host_value(emitter, (HostValue){.kind = VALUE_TUPLE, .fields = fields});
}

const HostValue *host_scalar(Emitter *emitter, DType dtype, LLVMValueRef number) {
    return host_value(emitter, (HostValue){.kind = VALUE_SCALAR, .dtype = dtype, .data = number});
}

LLVMValueRef host_dtype_bits(Emitter *emitter, DType dtype) {
    return emit_int64(emitter, pack_dtype(dtype));
}

LLVMValueRef host_runtime(Emitter *emitter, const char *name, LLVMTypeRef result,
                          LlvmValues arguments) {
    return emit_runtime_call(emitter, name, result, emit_after_worker(emitter, arguments));
}

LLVMValueRef host_box(Emitter *emitter, const HostValue *value) {
    if (value->box)
        return value->box;
    LLVMValueRef data = value->data ? value->data : LLVMConstNull(emitter->pointer),
                 shape = LLVMConstNull(emitter->pointer);
    if (value->kind == VALUE_TUPLE || value->kind == VALUE_CLOSURE) {
        LlvmValues boxes = {0};
        VECTOR_EACH (const HostValue *, field, value->fields) {
            LLVMValueRef box = host_box(emitter, *field);
            VECTOR_PUSH(emitter->ctx->arena, &boxes, box);
        }
        shape = data;
        data = emit_array(emitter, boxes);
    } else if (value->kind == VALUE_SCALAR) {
        data = emit_stack_slot(emitter, emit_memory_type(emitter, value->dtype));
        LLVMBuildStore(emitter->builder, emit_to_memory(emitter, value->data, value->dtype), data);
    } else if (value->shape.count) {
        shape = emit_array(emitter, value->shape);
    }
    LLVMValueRef count = emit_int64(emitter, value->shape.count + value->fields.count);
    return host_runtime(emitter, "box", emitter->pointer,
                        LLVM_VALUES(emit_int64(emitter, value->kind),
                                    host_dtype_bits(emitter, value->dtype), count, data, shape));
}

LLVMValueRef host_readable_box(Emitter *emitter, LLVMValueRef box) {
    return emitter->compilation->device
               ? host_runtime(emitter, "readable", emitter->pointer, LLVM_VALUES(box))
               : box;
}

const HostValue *host_field(Emitter *emitter, const HostValue *tuple, int index) {
    if (tuple->kind == VALUE_TUPLE && index >= 0 && index < tuple->fields.count)
        return tuple->fields.items[index];
    LLVMValueRef box = host_box(emitter, tuple);
    return host_boxed(emitter, host_runtime(emitter, "field", emitter->pointer,
                                            LLVM_VALUES(box, emit_int64(emitter, index))));
}

LLVMValueRef host_byte_count(Emitter *emitter, DType dtype, LlvmValues shape) {
    int64_t bytes = dtype_bytes(dtype);
    bool is_constant = true;
    VECTOR_EACH (LLVMValueRef, extent, shape)
        is_constant = is_constant && LLVMIsAConstantInt(*extent) &&
                      LLVMConstIntGetSExtValue(*extent) >= 0 &&
                      !__builtin_mul_overflow(bytes, LLVMConstIntGetSExtValue(*extent), &bytes);
    if (is_constant)
        return emit_int64(emitter, bytes);
    LLVMValueRef extents = emit_array(emitter, shape);
    return host_runtime(emitter, "count_bytes", emitter->int64,
                        LLVM_VALUES(emit_string(emitter, emit_place(emitter)),
                                    emit_int64(emitter, dtype_bytes(dtype)),
                                    emit_int64(emitter, shape.count), extents));
}
