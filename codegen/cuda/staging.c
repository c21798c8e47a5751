/* Brings a matrix whose stride wmma does not take through a tile of shared memory. Each warp has a
 * tile of its own, so only its lanes wait for each other. */
#include "codegen/cuda/device.h"
#include "support/integer.h"

enum {
    PIECE_BYTES = 16,    /* What a lane copies at once. Every line and stride is a multiple. */
    LINE_ALIGNMENT = 32, /* The largest fragment of one thread. */
    TILE_BYTES = 1024,   /* The largest matrix, with its lines aligned so. */
};

static int64_t count_warps(const DeviceKernel *kernel) {
    int64_t threads = 1;
    for (int i = IR_THREAD_X; i < IR_NO_DIMENSION; i++)
        if (kernel->loops[i])
            threads *= ir_int_or(kernel->loops[i]->extent, BLOCK_THREAD_LIMIT);
    return (int_min(threads, BLOCK_THREAD_LIMIT) + IR_WARP_SIZE - 1) / IR_WARP_SIZE;
}

/* The thread's number in its block. A warp is a run of these. */
static LLVMValueRef emit_thread_number(Emitter *emitter) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef number = emit_int64(emitter, 0);
    for (int i = IR_NO_DIMENSION - 1; i >= IR_THREAD_X; i--) {
        const IrFor *loop = emitter->compilation->device->kernel->loops[i];
        if (!loop)
            continue;
        number = LLVMBuildMul(builder, number, emit_size(emitter, loop->extent), "");
        number = LLVMBuildAdd(builder, number,
                              cuda_read_register(emitter, "tid", (IrDimension)i, DTYPE_INT64), "");
    }
    return number;
}

static LLVMValueRef with_constant(Emitter *emitter, LLVMOpcode opcode, LLVMValueRef value,
                                  int64_t constant) {
    return LLVMBuildBinOp(emitter->builder, opcode, value, emit_int64(emitter, constant), "");
}

bool cuda_reserve_staging(Emitter *emitter) {
    DeviceKernel *kernel = emitter->compilation->device->kernel;
    if (kernel->needs_staging)
        return kernel->staging_offset >= 0;
    kernel->needs_staging = true;
    kernel->staging_offset = cuda_reserve_shared(emitter, count_warps(kernel) * TILE_BYTES);
    if (kernel->staging_offset < 0)
        ir_report(
            emitter->ctx, emitter->ctx->span, "warning",
            "the PTX ISA wants this stride to be a multiple of %d bytes, and shared memory has "
            "no room for an aligned copy",
            LINE_ALIGNMENT);
    return kernel->staging_offset >= 0;
}

MatrixPlace cuda_staging_tile(Emitter *emitter, MatrixPlace like) {
    const DeviceKernel *kernel = emitter->compilation->device->kernel;
    like.name = "wmma_staging";
    LLVMValueRef warp = with_constant(emitter, LLVMUDiv, emit_thread_number(emitter), IR_WARP_SIZE);
    like.address = emit_offset(emitter, cuda_shared_address(emitter, kernel->staging_offset),
                               with_constant(emitter, LLVMMul, warp, TILE_BYTES));
    like.stride =
        emit_int64(emitter, int_max(like.line_length, LINE_ALIGNMENT / like.element_bytes));
    return like;
}

static int pieces_in_line(MatrixPlace place) {
    return place.line_length * place.element_bytes / PIECE_BYTES;
}

static LLVMValueRef piece_address(Emitter *emitter, MatrixPlace place, LLVMValueRef piece) {
    LLVMValueRef line = with_constant(emitter, LLVMUDiv, piece, pieces_in_line(place)),
                 within = with_constant(emitter, LLVMURem, piece, pieces_in_line(place)),
                 stride = with_constant(emitter, LLVMMul, place.stride, place.element_bytes);
    LLVMValueRef start =
        emit_offset(emitter, place.address, LLVMBuildMul(emitter->builder, line, stride, ""));
    return emit_offset(emitter, start, with_constant(emitter, LLVMMul, within, PIECE_BYTES));
}

static void copy_piece(Emitter *emitter, MatrixPlace to, MatrixPlace from, LLVMValueRef piece) {
    LLVMTypeRef type =
        LLVMVectorType(LLVMIntTypeInContext(emitter->llvm, (unsigned)from.element_bytes * 8),
                       (unsigned)(PIECE_BYTES / from.element_bytes));
    LLVMValueRef load =
        LLVMBuildLoad2(emitter->builder, type, piece_address(emitter, from, piece), "");
    LLVMValueRef store = LLVMBuildStore(emitter->builder, load, piece_address(emitter, to, piece));
    LLVMSetAlignment(load, PIECE_BYTES);
    LLVMSetAlignment(store, PIECE_BYTES);
    cuda_label_access(emitter, load, from.name);
    cuda_label_access(emitter, store, to.name);
}

void cuda_emit_matrix_copy(Emitter *emitter, MatrixPlace to, MatrixPlace from) {
    LLVMValueRef lane = with_constant(emitter, LLVMURem, emit_thread_number(emitter), IR_WARP_SIZE);
    int pieces = from.lines * pieces_in_line(from);
    cuda_emit_warp_barrier(emitter);
    for (int first = 0; first < pieces; first += IR_WARP_SIZE) {
        LLVMValueRef piece = with_constant(emitter, LLVMAdd, lane, first);
        LLVMBasicBlockRef copy = emit_block(emitter, "piece"), next = emit_block(emitter, "copied");
        LLVMBuildCondBr(
            emitter->builder,
            LLVMBuildICmp(emitter->builder, LLVMIntULT, piece, emit_int64(emitter, pieces), ""),
            copy, next);
        LLVMPositionBuilderAtEnd(emitter->builder, copy);
        copy_piece(emitter, to, from, piece);
        emit_continue_in(emitter, next);
    }
    cuda_emit_warp_barrier(emitter);
}
