/* Asynchronous copies from global to shared memory, which take no registers. A store that the GPU
 * cannot make so is made at once, which keeps the same promise. */
#include "codegen/cuda/device.h"

enum { SMALLEST_COPY = 4 };

bool cuda_is_aligned_vector(Emitter *emitter, IrPlace place, DType dtype) {
    const IrNode *offset = arith_simplify(
        emitter->frame.arith, ir_buffer_offset(emitter->ctx, place.buffer, place.indices));
    const IrRamp *ramp = ir_as_ramp(offset);
    unsigned bytes = (unsigned)dtype_bytes(dtype);
    return place.buffer->dtype.lanes == 1 && ir_is_pure(offset) &&
           (dtype.lanes == 1 || (ramp && ir_is_int(ramp->stride, 1))) &&
           cuda_alignment(emitter, place.buffer, ramp ? ramp->base : offset, bytes) == bytes;
}

LLVMValueRef cuda_emit_vector_address(Emitter *emitter, IrPlace place, LLVMValueRef condition,
                                      unsigned space) {
    if (emitter->options->check_bounds)
        emit_bounds_check(emitter, place.buffer, place.indices, condition);
    return LLVMBuildAddrSpaceCast(emitter->builder,
                                  emit_address(emitter, place.buffer, place.indices),
                                  LLVMPointerTypeInContext(emitter->llvm, space), "");
}

static bool is_parameter(Emitter *emitter, const IrBuffer *buffer) {
    return LLVMIsAArgument(emit_expression(emitter, &buffer->node)) != NULL;
}

bool cuda_emit_asynchronous_copy(Emitter *emitter, const IrStore *store) {
    const IrNode *condition = NULL;
    const IrLoad *load = ir_copied_load(emitter->ctx, store->value, &condition);
    DType dtype = ir_dtype(store->value);
    int bytes = dtype_bytes(dtype);
    if (!emitter->options->target->gpu->copies_asynchronously || !load || store->mask ||
        !emitter->compilation->device->kernel || !ir_is_shared(store->buffer) ||
        !is_parameter(emitter, load->buffer) || bytes < SMALLEST_COPY || dtype_is_bool(dtype))
        return false;
    IrPlace target = ir_place_of(&store->node), source = ir_place_of(&load->node);
    if (!cuda_is_aligned_vector(emitter, target, dtype) ||
        !cuda_is_aligned_vector(emitter, source, dtype))
        return false;
    /* The instruction reads this many bytes, and fills the rest with zeros. */
    LLVMValueRef size = emit_integer_like(emitter->int32, bytes),
                 exists = condition ? emit_expression(emitter, condition) : NULL;
    if (exists)
        size = LLVMBuildSelect(emitter->builder, exists, size, LLVMConstNull(emitter->int32), "");
    LLVMValueRef to = cuda_emit_vector_address(emitter, target, NULL, SHARED_SPACE),
                 from = cuda_emit_vector_address(emitter, source, exists, GLOBAL_SPACE);
    /* Only a whole vector can go round the first level of the cache. */
    const char *name = arena_format(emitter->ctx->arena, "cp.async.%s.shared.global.%d.s",
                                    bytes == GPU_VECTOR_BYTES ? "cg" : "ca", bytes);
    cuda_label_access(emitter, cuda_intrinsic(emitter, name, LLVM_VALUES(to, from, size)),
                      store->buffer->name);
    return true;
}

void cuda_emit_copy_group(Emitter *emitter, const IrIntrinsic *call) {
    int64_t count = call->arguments.count ? ir_int_or(call->arguments.items[0], -1) : 0;
    if (count < 0 || count > INT32_MAX)
        ir_fail(emitter->ctx, IR_NO_SPAN, "T.%s takes a literal count of groups", call->name);
    if (!emitter->options->target->gpu->copies_asynchronously)
        return;
    if (call->arguments.count)
        cuda_intrinsic(emitter, "cp.async.wait.group",
                       LLVM_VALUES(emit_integer_like(emitter->int32, count)));
    else
        cuda_intrinsic(emitter, "cp.async.commit.group", (LlvmValues){0});
}
