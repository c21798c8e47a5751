#include "ir/intrinsics/gpu.h"

#include <math.h>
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
    [IR_GPU_LOAD_MATRICES] = {"ptx_load_matrices", 3},
    [IR_GPU_WARP_PRODUCT] = {"ptx_mma_sync", 4},
    [IR_GPU_ACTIVE_MASK] = {"tvm_warp_activemask", 0},
    [IR_GPU_ALLREDUCE] = {"tvm_thread_allreduce", -1},
    [IR_GPU_FILL_FRAGMENT] = {"tvm_fill_fragment", 6},
    [IR_GPU_LOAD_MATRIX] = {"tvm_load_matrix_sync", 8},
    [IR_GPU_STORE_MATRIX] = {"tvm_store_matrix_sync", 8},
    [IR_GPU_MULTIPLY] = {"tvm_mma_sync", 8},
    [IR_GPU_POINTER] = {"tvm_access_ptr", 5},
    [IR_GPU_COMMIT_COPIES] = {"ptx_commit_group", 0},
    [IR_GPU_AWAIT_COPIES] = {"ptx_wait_group", 1},
    [IR_GPU_POWER_OF_TWO] = {"ptx_ex2", 2},
    [IR_GPU_LARGER] = {"ptx_max", 3},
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
    if ((operation >= IR_GPU_SHUFFLE && operation <= IR_GPU_WARP_PRODUCT) ||
        operation >= IR_GPU_POWER_OF_TWO)
        return ir_dtype(arguments.items[operation == IR_GPU_WARP_PRODUCT ? 3 : 1]);
    return operation <= IR_GPU_ACTIVE_MASK || operation == IR_GPU_COMMIT_COPIES ? DTYPE_INT32
                                                                                : DTYPE_HANDLE;
}

const IrNode *ir_gpu_call(IrContext *ctx, IrGpuOperation operation, IrList arguments) {
    IrIntrinsic call = {.intrinsic = IR_INTRINSIC_OTHER,
                        .name = operations[operation].name,
                        .arguments = arguments};
    call.node.type = ir_scalar_type(ctx, result_of(operation, arguments));
    return ir_new_intrinsic(ctx, ctx->span, call);
}

static bool is_vector_of(const IrNode *node, int bytes) {
    return ir_is_scalar(node) && !dtype_is_bool(ir_dtype(node)) && ir_dtype(node).bits <= 16 &&
           dtype_bytes(ir_dtype(node)) == bytes;
}

bool ir_fits_warp_operation(const IrIntrinsic *call) {
    const IrNode *const *arguments = call->arguments.items;
    DType result = ir_dtype(&call->node);
    if (!is_vector_of(arguments[1], 16))
        return false;
    DType first = ir_dtype(arguments[1]);
    if (ir_gpu_operation(&call->node) == IR_GPU_LOAD_MATRICES)
        return dtype_equal(result, first) && ir_as_int(arguments[2]) &&
               (first.bits == 16 || ir_is_int(arguments[2], false));
    return is_vector_of(arguments[2], 8) && ir_dtype(arguments[2]).bits == first.bits &&
           arguments[3]->type == call->node.type && result.lanes == 4 && result.bits == 32;
}

bool ir_is_on_float32(const IrIntrinsic *call) {
    bool is_float32 = dtype_equal(ir_dtype(&call->node), DTYPE_FLOAT32);
    for (int i = 1; i < call->arguments.count; i++)
        is_float32 &= call->arguments.items[i]->type == call->node.type;
    return is_float32;
}

static bool is_all_zero_bits(const IrNode *value) {
    value = ir_as_broadcast(value) ? ir_as_broadcast(value)->value : value;
    const IrFloat *real = ir_as_float(value);
    return real ? real->value == 0 && !signbit(real->value) : ir_is_int(value, 0);
}

const IrLoad *ir_copied_load(IrContext *ctx, const IrNode *value, const IrNode **condition) {
    for (const IrSelect *choice; (choice = ir_as_select(value)); value = choice->if_true) {
        if (!ir_is_pure(choice->condition) || ir_dtype(choice->condition).lanes > 1 ||
            !is_all_zero_bits(choice->if_false))
            return NULL;
        *condition = ir_and(ctx, *condition, choice->condition);
    }
    const IrLoad *load = ir_as_load(value);
    return load && !load->mask && ir_is_pure(ir_array(ctx, load->indices)) ? load : NULL;
}
