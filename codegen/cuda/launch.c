/* The host's side of code for a GPU. Every PrimFunc takes pointers into the GPU's memory, and is
 * one of three kinds: a device kernel, which is launched; a launcher, which runs on the host and
 * calls others; or else a plain one, which runs on the host over copies of its buffers. */
#include <llvm-c/Target.h>

#include "codegen/cuda/device.h"
#include "codegen/llvm/host.h"
#include "ir/graph.h"
#include "ir/statement.h"
#include "ir/traversal/walk.h"
#include "ir/types/signature.h"

enum { OPERAND_WORDS = sizeof(Operand) / sizeof(int64_t), CONSTANT_ALIGNMENT = 256 };

bool cuda_is_launcher(IrContext *ctx, const IrModule *module, const IrPrimFunc *kernel) {
    /* Nothing tells how much there is to copy behind a bare pointer. */
    IR_EACH (IrNode, parameter, kernel->parameters)
        if (!ir_as_buffer(parameter) && dtype_is_handle(ir_dtype(parameter)))
            return true;
    IR_EACH (IrIntrinsic, call, ir_collect(ctx, kernel->body, IR_INTRINSIC)) {
        bool is_external = call->intrinsic == IR_INTRINSIC_CALL_EXTERN ||
                           call->intrinsic == IR_INTRINSIC_CALL_PURE_EXTERN;
        const IrString *symbol =
            is_external && call->arguments.count ? ir_as_string(call->arguments.items[0]) : NULL;
        if (symbol && ir_find_function(ctx, module, symbol->text))
            return true;
    }
    return ir_contains_kind(ctx, kernel->body, IR_CALL);
}

/* The runtime's Operand for each variable of the kernel. `launched` may be NULL. */
static LLVMValueRef emit_operands(Emitter *emitter, const IrPrimFunc *kernel, LlvmValues values,
                                  const DeviceKernel *launched) {
    IrContext *ctx = emitter->ctx;
    IrSlots slots = ir_entry_point(ctx, emitter->compilation->module, &kernel->node).inputs;
    LLVMValueRef operands = emit_stack_slot(
        emitter, LLVMArrayType2(emitter->int64, (uint64_t)values.count * OPERAND_WORDS));
    for (int i = 0; i < values.count; i++) {
        const IrBuffer *buffer = i < slots.count ? ir_as_buffer(kernel->parameters.items[i]) : NULL;
        int64_t alignment =
            buffer && launched ? map_get_int(&launched->alignments, buffer->data) : 0;
        LLVMValueRef zero = emit_int64(emitter, 0), bytes = zero;
        if (buffer && (alignment || !launched))
            bytes = emit_size(
                emitter, ir_mul_int(ctx, ir_buffer_span(ctx, buffer), dtype_bytes(buffer->dtype)));
        if (LLVMABISizeOfType(LLVMGetModuleDataLayout(emitter->module),
                              LLVMTypeOf(values.items[i])) > sizeof(int64_t))
            ir_fail(ctx, IR_NO_SPAN, "'%s' cannot take a vector as a parameter on a GPU",
                    kernel->name);
        LLVMValueRef fields[OPERAND_WORDS] = {
            values.items[i], bytes, emit_int64(emitter, alignment),
            emit_int64(emitter, buffer && slots.items[i].is_written), zero};
        for (int64_t field = 0; field < OPERAND_WORDS; field++)
            LLVMBuildStore(
                emitter->builder, fields[field],
                emit_offset(emitter, operands,
                            emit_int64(emitter, ((int64_t)i * OPERAND_WORDS + field) * 8)));
    }
    return operands;
}

static LLVMValueRef emit_launch(Emitter *emitter, const IrPrimFunc *kernel, LlvmValues values) {
    const DeviceKernel *launched = map_get(&emitter->compilation->device->kernels, kernel);
    LLVMValueRef extents[IR_NO_DIMENSION];
    for (int i = 0; i < IR_NO_DIMENSION; i++) {
        const IrFor *loop = launched->loops[i];
        if (loop && !ir_is_pure(loop->extent))
            ir_fail(emitter->ctx, loop->node.span, "the extent of %s must not be read from memory",
                    loop->thread);
        extents[i] = loop ? emit_size(emitter, loop->extent) : emit_int64(emitter, 1);
    }
    LLVMValueRef sizes = emit_array(emitter, (LlvmValues){extents, IR_NO_DIMENSION, 0}),
                 operands = emit_operands(emitter, kernel, values, launched);
    return host_runtime(emitter, "launch", emitter->nothing,
                        LLVM_VALUES(emit_int64(emitter, launched->index), sizes, operands,
                                    emit_int64(emitter, values.count)));
}

static LLVMValueRef emit_call_on_copies(Emitter *emitter, const IrPrimFunc *kernel,
                                        LlvmValues values) {
    LLVMValueRef operands = emit_operands(emitter, kernel, values, NULL),
                 count = emit_int64(emitter, values.count);
    host_runtime(emitter, "bring_to_host", emitter->nothing, LLVM_VALUES(operands, count));
    for (int i = 0; i < kernel->parameters.count; i++)
        if (ir_as_buffer(kernel->parameters.items[i]))
            values.items[i] =
                emit_load_at(emitter, emitter->pointer, operands, i * sizeof(Operand));
    LLVMValueRef result = emit_direct_kernel_call(emitter, kernel, values);
    host_runtime(emitter, "return_to_gpu", emitter->nothing, LLVM_VALUES(operands, count));
    return result;
}

LLVMValueRef cuda_emit_call(Emitter *emitter, const IrPrimFunc *kernel, const Map *bound) {
    LlvmValues values = emit_kernel_arguments(emitter, kernel, bound);
    if (!ir_is_device_kernel(kernel) &&
        cuda_is_launcher(emitter->ctx, emitter->compilation->module, kernel))
        return emit_direct_kernel_call(emitter, kernel, values);
    /* Sizes and extents are written in the callee's variables. */
    Frame caller = emitter->frame;
    emitter->frame = (Frame){.function = caller.function,
                             .worker = caller.worker,
                             .arith = arith_create(emitter->ctx),
                             .values = *bound};
    LLVMValueRef result = ir_is_device_kernel(kernel)
                              ? emit_launch(emitter, kernel, values)
                              : emit_call_on_copies(emitter, kernel, values);
    emitter->frame = caller;
    return result;
}

LLVMValueRef cuda_emit_remote_access(Emitter *emitter, LLVMValueRef address, LLVMTypeRef type,
                                     LLVMValueRef value) {
    LLVMValueRef slot = emit_stack_slot(emitter, type);
    LLVMValueRef bytes = emit_int64(
        emitter, (int64_t)LLVMStoreSizeOfType(LLVMGetModuleDataLayout(emitter->module), type));
    if (value)
        LLVMBuildStore(emitter->builder, value, slot);
    host_runtime(emitter, value ? "store_remote" : "load_remote", emitter->nothing,
                 LLVM_VALUES(address, slot, bytes));
    return LLVMBuildLoad2(emitter->builder, type, slot, "");
}

LLVMValueRef cuda_emit_constant(Emitter *emitter, const Tensor *tensor) {
    Device *device = emitter->compilation->device;
    if (!map_has(&device->constant_offsets, tensor)) {
        map_put_int(emitter->ctx->arena, &device->constant_offsets, tensor,
                    device->constant_bytes + 1);
        device->constant_bytes +=
            ((int64_t)tensor_byte_count(tensor) + CONSTANT_ALIGNMENT - 1) & -CONSTANT_ALIGNMENT;
    }
    int64_t offset = map_get_int(&device->constant_offsets, tensor) - 1;
    return host_runtime(emitter, "gpu_constant", emitter->pointer,
                        LLVM_VALUES(emit_int64(emitter, offset)));
}

static void add_record(Emitter *emitter, LlvmValues *list, LlvmValues fields) {
    VECTOR_PUSH(emitter->ctx->arena, list, emit_record(emitter, fields));
}

void cuda_emit_image(Emitter *emitter, CodegenBytes ptx) {
    const Device *device = emitter->compilation->device;
    LlvmValues kernels = {0}, constants = {0}, checks = {0};
    VECTOR_EACH (const MapEntry, entry, device->kernels) {
        const DeviceKernel *kernel = entry->value;
        add_record(emitter, &kernels,
                   LLVM_VALUES(emit_string(emitter, kernel->symbol),
                               emit_int64(emitter, kernel->shared_bytes),
                               emit_int64(emitter, kernel->checks)));
    }
    VECTOR_EACH (const MapEntry, entry, device->constant_offsets)
        add_record(emitter, &constants,
                   LLVM_VALUES(emit_tensor_data(emitter, entry->key),
                               emit_int64(emitter, (int64_t)tensor_byte_count(entry->key)),
                               emit_int64(emitter, (intptr_t)entry->value - 1)));
    VECTOR_EACH (const DeviceCheck, check, device->checks)
        add_record(
            emitter, &checks,
            LLVM_VALUES(emit_string(emitter, check->format), emit_string(emitter, check->text)));
    LLVMValueRef fields[] = {
        emit_global(emitter, LLVMConstStringInContext2(emitter->llvm, ptx.data, ptx.size, false)),
        emit_record(emitter, kernels),
        emit_record(emitter, constants),
        emit_record(emitter, checks),
        emit_int64(emitter, kernels.count),
        emit_int64(emitter, constants.count),
        emit_int64(emitter, device->constant_bytes)};
    LLVMValueRef image = LLVMGetNamedGlobal(emitter->module, "irc_image");
    LLVMSetInitializer(
        image, LLVMConstNamedStruct(LLVMGlobalGetValueType(image), fields, COUNT_OF(fields)));
    LLVMSetLinkage(image, LLVMPrivateLinkage);
}
