/* The intrinsics of ir/intrinsics/gpu.h: barriers, shuffles and pointers. */
#include <llvm-c/Target.h>
#include <string.h>

#include "codegen/cuda/device.h"
#include "support/words.h"

void cuda_emit_barrier(Emitter *emitter) {
    if (LLVM_VERSION_MAJOR < 21)
        cuda_intrinsic(emitter, "barrier0", (LlvmValues){0});
    else
        cuda_intrinsic(emitter, "barrier.cta.sync.aligned.all",
                       LLVM_VALUES(LLVMConstNull(emitter->int32)));
}

void cuda_emit_warp_barrier(Emitter *emitter) {
    cuda_intrinsic(emitter, "bar.warp.sync", LLVM_VALUES(LLVMConstAllOnes(emitter->int32)));
}

/* LLVM's declarations do not say that a whole warp must run one and the same instruction, and it
 * would copy them into both arms of a branch on the thread. */
LLVMValueRef cuda_keep_together(Emitter *emitter, LLVMValueRef call) {
    emit_attribute(emitter, LLVMGetCalledValue(call), LLVMAttributeFunctionIndex, "convergent");
    return call;
}

static void emit_scoped_barrier(Emitter *emitter, const IrIntrinsic *call) {
    const IrString *scope = call->arguments.count ? ir_as_string(call->arguments.items[0]) : NULL;
    if (!scope || !words_contain("shared shared.dyn warp", scope->text))
        ir_fail(
            emitter->ctx, IR_NO_SPAN,
            "T.%s takes \"shared\", \"shared.dyn\" or \"warp\": blocks cannot wait for each other",
            call->name);
    if (strcmp(scope->text, "warp") == 0)
        cuda_emit_warp_barrier(emitter);
    else
        cuda_emit_barrier(emitter);
}

static LLVMValueRef word_argument(Emitter *emitter, const IrIntrinsic *call, int index) {
    return LLVMBuildTrunc(emitter->builder, emit_integer_argument(emitter, call, index),
                          emitter->int32, "");
}

/* The instruction's last operand has the lanes outside a segment of `width` in its second byte, and
 * in its first the last lane that a source may have, or for a shuffle upward the first. */
static LLVMValueRef segment_bits(Emitter *emitter, LLVMValueRef width, IrGpuOperation operation) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef outside =
        LLVMBuildSub(builder, emit_integer_like(emitter->int32, IR_WARP_SIZE), width, "");
    return LLVMBuildOr(
        builder, LLVMBuildShl(builder, outside, emit_integer_like(emitter->int32, 8), ""),
        emit_integer_like(emitter->int32, operation == IR_GPU_SHUFFLE_UP ? 0 : IR_WARP_SIZE - 1),
        "");
}

/* A value moves as 32-bit words. */
static LLVMValueRef emit_shuffle(Emitter *emitter, const IrIntrinsic *call,
                                 IrGpuOperation operation) {
    static const char *const names[] = {[IR_GPU_SHUFFLE] = "shfl.sync.idx.i32",
                                        [IR_GPU_SHUFFLE_UP] = "shfl.sync.up.i32",
                                        [IR_GPU_SHUFFLE_DOWN] = "shfl.sync.down.i32",
                                        [IR_GPU_SHUFFLE_XOR] = "shfl.sync.bfly.i32"};
    LLVMBuilderRef builder = emitter->builder;
    DType dtype = ir_dtype(&call->node);
    if (dtype_is_handle(dtype))
        ir_fail(emitter->ctx, IR_NO_SPAN, "T.%s moves only numbers", call->name);
    LLVMValueRef mask = word_argument(emitter, call, 0),
                 value = emit_expression(emitter, call->arguments.items[1]),
                 source = word_argument(emitter, call, 2),
                 segment = segment_bits(emitter, word_argument(emitter, call, 3), operation);
    LLVMTypeRef type = LLVMTypeOf(value);
    unsigned bits = (unsigned)LLVMSizeOfTypeInBits(LLVMGetModuleDataLayout(emitter->module), type),
             count = (bits + 31) / 32;
    LLVMTypeRef exact = LLVMIntTypeInContext(emitter->llvm, bits),
                padded = LLVMIntTypeInContext(emitter->llvm, count * 32);
    value = LLVMBuildZExt(builder, LLVMBuildBitCast(builder, value, exact, ""), padded, "");
    value = LLVMBuildBitCast(builder, value, LLVMVectorType(emitter->int32, count), "");
    for (unsigned i = 0; i < count; i++) {
        LLVMValueRef word = LLVMBuildExtractElement(builder, value, emit_int64(emitter, i), "");
        word = cuda_intrinsic(emitter, names[operation], LLVM_VALUES(mask, word, source, segment));
        value = LLVMBuildInsertElement(builder, value, word, emit_int64(emitter, i), "");
    }
    value = LLVMBuildTrunc(builder, LLVMBuildBitCast(builder, value, padded, ""), exact, "");
    return LLVMBuildBitCast(builder, value, type, "");
}

static LLVMValueRef emit_pointer(Emitter *emitter, const IrIntrinsic *call) {
    const IrNode *annotation = call->arguments.items[0], *data = call->arguments.items[1];
    if (!ir_is_scalar(annotation) || !ir_is_scalar(data) || !dtype_is_handle(ir_dtype(data)))
        ir_fail(emitter->ctx, IR_NO_SPAN, "T.%s takes a type annotation and then a buffer's data",
                call->name);
    LLVMValueRef offset = emit_integer_argument(emitter, call, 2);
    return LLVMBuildGEP2(emitter->builder, emit_memory_type(emitter, ir_dtype(annotation)),
                         emit_expression(emitter, data), &offset, 1, "");
}

static LLVMValueRef emit_arithmetic(Emitter *emitter, const IrIntrinsic *call) {
    if (!ir_is_on_float32(call))
        ir_fail(emitter->ctx, IR_NO_SPAN, "T.%s takes \"float32\", and then values of that dtype",
                call->name);
    LlvmValues values = emit_each(emitter, ir_list_slice(call->arguments, 1, call->arguments.count),
                                  emit_expression);
    LLVMTypeRef type = LLVMTypeOf(values.items[0]);
    return values.count == 1 ? cuda_intrinsic(emitter, "ex2.approx.ftz.f", values)
                             : emit_llvm_intrinsic(emitter, "llvm.maxnum", &type, 1, values);
}

LLVMValueRef cuda_emit_operation(Emitter *emitter, const IrIntrinsic *call) {
    IrGpuOperation operation = ir_gpu_operation(&call->node);
    /* The passes that place barriers do not look into callees, nor does the interpreter. */
    if (operation <= IR_GPU_ACTIVE_MASK && !emitter->compilation->device->kernel)
        ir_fail(emitter->ctx, IR_NO_SPAN, "T.%s must stand in the GPU kernel, not in its callee",
                call->name);
    if (operation >= IR_GPU_SHUFFLE && operation <= IR_GPU_SHUFFLE_XOR)
        return emit_shuffle(emitter, call, operation);
    if (operation == IR_GPU_LOAD_MATRICES || operation == IR_GPU_WARP_PRODUCT)
        return cuda_emit_warp_operation(emitter, call);
    if (operation == IR_GPU_POWER_OF_TWO || operation == IR_GPU_LARGER)
        return emit_arithmetic(emitter, call);
    if (operation == IR_GPU_ACTIVE_MASK)
        return cuda_intrinsic(emitter, "activemask", (LlvmValues){0});
    if (operation == IR_GPU_POINTER)
        return emit_pointer(emitter, call);
    if (operation == IR_GPU_BARRIER)
        emit_scoped_barrier(emitter, call);
    else if (operation >= IR_GPU_FILL_FRAGMENT && operation <= IR_GPU_MULTIPLY)
        cuda_emit_matrix_operation(emitter, call);
    else if (operation == IR_GPU_COMMIT_COPIES || operation == IR_GPU_AWAIT_COPIES)
        cuda_emit_copy_group(emitter, call);
    else
        ir_fail(emitter->ctx, IR_NO_SPAN, "T.%s cannot be compiled for a GPU", call->name);
    return LLVMConstNull(emit_type(emitter, ir_dtype(&call->node)));
}
