/* ldmatrix and mma.sync. Both take and give a thread's part of a matrix as 32-bit words. */
#include "codegen/cuda/device.h"

enum { WORDS = 4 };

static LLVMValueRef join_words(Emitter *emitter, LLVMValueRef words, DType dtype) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef vector =
        LLVMGetPoison(LLVMVectorType(LLVMStructGetTypeAtIndex(LLVMTypeOf(words), 0), WORDS));
    for (unsigned i = 0; i < WORDS; i++)
        vector =
            LLVMBuildInsertElement(builder, vector, LLVMBuildExtractValue(builder, words, i, ""),
                                   emit_int64(emitter, i), "");
    return emit_from_memory(
        emitter, LLVMBuildBitCast(builder, vector, emit_memory_type(emitter, dtype), ""), dtype);
}

static LLVMValueRef emit_load_matrices(Emitter *emitter, const IrIntrinsic *call) {
    const IrLoad *row = ir_as_load(call->arguments.items[1]);
    DType dtype = ir_dtype(&call->node);
    if (!row || row->mask || !ir_is_shared(row->buffer) ||
        !cuda_is_aligned_vector(emitter, ir_place_of(&row->node), dtype))
        ir_fail(emitter->ctx, IR_NO_SPAN, "T.%s needs an aligned vector of shared memory",
                call->name);
    LLVMValueRef address =
        cuda_emit_vector_address(emitter, ir_place_of(&row->node), NULL, SHARED_SPACE);
    LLVMTypeRef type = LLVMTypeOf(address);
    LLVMValueRef words =
        emit_llvm_intrinsic(emitter,
                            ir_is_int(call->arguments.items[2], false)
                                ? "llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4.b16"
                                : "llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4.trans.b16",
                            &type, 1, LLVM_VALUES(address));
    cuda_label_access(emitter, words, row->buffer->name);
    return join_words(emitter, cuda_keep_together(emitter, words), dtype);
}

/* Appends the words of `value` that belong to one of `steps` instructions. */
static void add_words(Emitter *emitter, LlvmValues *words, LLVMValueRef value, DType dtype,
                      int step, int steps) {
    LLVMBuilderRef builder = emitter->builder;
    int count = dtype_bytes(dtype) / (int)sizeof(uint32_t);
    LLVMTypeRef type = dtype.code == DTYPE_CODE_FLOAT
                           ? emit_type(emitter, dtype_with_lanes(dtype, 32 / dtype.bits))
                           : emitter->int32;
    value = LLVMBuildBitCast(builder, emit_to_memory(emitter, value, dtype),
                             LLVMVectorType(emitter->int32, (unsigned)count), "");
    for (int i = step * count / steps; i < (step + 1) * count / steps; i++) {
        LLVMValueRef word = LLVMBuildExtractElement(builder, value, emit_int64(emitter, i), "");
        VECTOR_PUSH(emitter->ctx->arena, words, LLVMBuildBitCast(builder, word, type, ""));
    }
}

static LLVMValueRef emit_product(Emitter *emitter, const IrIntrinsic *call) {
    Arena *arena = emitter->ctx->arena;
    const Gpu *gpu = emitter->options->target->gpu;
    IrList operands = ir_list_slice(call->arguments, 1, call->arguments.count);
    DType left = ir_dtype(operands.items[0]), right = ir_dtype(operands.items[1]),
          total = ir_dtype(&call->node);
    const GpuMultiply *multiply =
        target_gpu_multiply(gpu, dtype_element(left), dtype_element(right), dtype_element(total));
    if (!multiply)
        ir_fail(emitter->ctx, IR_NO_SPAN, "the tensor cores of sm_%d cannot sum %s times %s in %s",
                gpu->architecture, dtype_name(arena, dtype_element(left)),
                dtype_name(arena, dtype_element(right)), dtype_name(arena, dtype_element(total)));
    LlvmValues values = emit_each(emitter, operands, emit_expression);
    LLVMValueRef sums = values.items[2];
    for (int step = 0, steps = 2 * left.lanes / multiply->depth; step < steps; step++) {
        LlvmValues words = {0};
        add_words(emitter, &words, values.items[0], left, step, steps);
        add_words(emitter, &words, values.items[1], right, step, steps);
        add_words(emitter, &words, sums, total, 0, 1);
        sums = join_words(
            emitter, cuda_keep_together(emitter, cuda_intrinsic(emitter, multiply->name, words)),
            total);
    }
    return sums;
}

LLVMValueRef cuda_emit_warp_operation(Emitter *emitter, const IrIntrinsic *call) {
    bool is_load = ir_gpu_operation(&call->node) == IR_GPU_LOAD_MATRICES;
    if (!ir_fits_warp_operation(call))
        ir_fail(emitter->ctx, IR_NO_SPAN, "T.%s takes its dtype, %s", call->name,
                is_load ? "16 bytes of that dtype, and a literal that transposes 16-bit elements"
                        : "16 bytes of a, 8 bytes of b, and four totals of that dtype");
    return is_load ? emit_load_matrices(emitter, call) : emit_product(emitter, call);
}
