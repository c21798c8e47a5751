#include "ir/intrinsics/gpu.h"

#include <string.h>

#include "ir/attribute.h"
#include "ir/expression.h"
#include "ir/types/type.h"
#include "support/words.h"

bool ir_is_device_kernel(const IrPrimFunc *kernel) {
    return ir_int_attribute(kernel->attributes, IR_KEY_CALLING_CONVENTION, 0) ==
           IR_CALLING_CONVENTION_LAUNCH;
}

static const char *const tags[] = {"blockIdx.x",  "blockIdx.y",  "blockIdx.z",
                                   "threadIdx.x", "threadIdx.y", "threadIdx.z"};

IrDimension ir_dimension_of(const char *tag) {
    IrDimension dimension = IR_BLOCK_X;
    while (dimension < IR_NO_DIMENSION && (!tag || strcmp(tags[dimension], tag) != 0))
        dimension++;
    return dimension;
}

const char *ir_dimension_tag(IrDimension dimension) { return tags[dimension]; }

bool ir_is_shared(const IrBuffer *buffer) {
    return words_contain("shared shared.dyn", buffer->scope);
}

bool ir_is_fragment(const IrBuffer *buffer) {
    return words_contain("wmma.matrix_a wmma.matrix_b wmma.accumulator", buffer->scope);
}

static const struct {
    const char *name;
    int arity; /* -1 for any number. */
} operations[] = {
    [IR_GPU_BARRIER] = {"tvm_storage_sync", -1},
    [IR_GPU_SHUFFLE] = {"tvm_warp_shuffle", 5},
    [IR_GPU_SHUFFLE_UP] = {"tvm_warp_shuffle_up", 5},
    [IR_GPU_SHUFFLE_DOWN] = {"tvm_warp_shuffle_down", 5},
    [IR_GPU_SHUFFLE_XOR] = {"tvm_warp_shuffle_xor", 5},
    [IR_GPU_ACTIVE_MASK] = {"tvm_warp_activemask", 0},
    [IR_GPU_ALLREDUCE] = {"tvm_thread_allreduce", -1},
    [IR_GPU_FILL_FRAGMENT] = {"tvm_fill_fragment", 6},
    [IR_GPU_LOAD_MATRIX] = {"tvm_load_matrix_sync", 8},
    [IR_GPU_STORE_MATRIX] = {"tvm_store_matrix_sync", 8},
    [IR_GPU_MULTIPLY] = {"tvm_mma_sync", 8},
    [IR_GPU_POINTER] = {"tvm_access_ptr", 5},
};

IrGpuOperation ir_gpu_operation(const IrNode *node) {
    const IrIntrinsic *call = ir_as_intrinsic(node);
    if (!call || call->intrinsic != IR_INTRINSIC_OTHER)
        return IR_GPU_NONE;
    for (IrGpuOperation operation = 0; operation < IR_GPU_NONE; operation++) {
        int arity = operations[operation].arity;
        if (strcmp(operations[operation].name, call->name) == 0 &&
            (arity < 0 || arity == call->arguments.count))
            return operation;
    }
    return IR_GPU_NONE;
}

/* Text does not state the dtype, so this must be the one that the parser gives. */
static DType result_of(IrGpuOperation operation, IrList arguments) {
    if (operation >= IR_GPU_SHUFFLE && operation <= IR_GPU_SHUFFLE_XOR)
        return ir_dtype(arguments.items[1]);
    return operation <= IR_GPU_ACTIVE_MASK ? DTYPE_INT32 : DTYPE_HANDLE;
}

const IrNode *ir_gpu_call(IrContext *ctx, IrGpuOperation operation, IrList arguments) {
    IrIntrinsic call = {.intrinsic = IR_INTRINSIC_OTHER,
                        .name = operations[operation].name,
                        .arguments = arguments};
    call.node.type = ir_scalar_type(ctx, result_of(operation, arguments));
    return ir_new_intrinsic(ctx, ctx->span, call);
}
