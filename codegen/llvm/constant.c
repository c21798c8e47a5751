/* The elements of constant tensors. Small ones are globals of the LLVM module. Large ones are only
 * declared there, and the linker or the JIT supplies them. */
#include "codegen/cuda/device.h"
#include "support/words.h"

/* A module with no constant of this size needs no second object. */
enum { LARGE_BYTES = 64 << 10 };

static bool is_x86(const Emitter *emitter) {
    return words_has_prefix(emitter->options->target->triple, "x86_64");
}

/* Code reaches ordinary data by 32-bit offsets, which must also span all that lies between. Only
 * x86-64 has a section that linkers put out of the way. */
static void require_room(Emitter *emitter) {
    enum { MOST_ORDINARY_MEGABYTES = 2000 };
    if (!is_x86(emitter) && emitter->compilation->constants.size >> 20 >= MOST_ORDINARY_MEGABYTES)
        ir_fail(emitter->ctx, IR_NO_SPAN,
                "a program for aarch64 cannot hold %d MiB of constants; put the weights in a "
                "file of their own with --emit=obj,header,weights",
                MOST_ORDINARY_MEGABYTES);
}

static LLVMValueRef define_inside(Emitter *emitter, const Tensor *tensor) {
    size_t bytes = tensor_byte_count(tensor);
    LLVMValueRef global =
        emit_global(emitter, LLVMConstStringInContext2(emitter->llvm, tensor->data, bytes, true));
    LLVMSetAlignment(global, bytes >= CACHE_LINE ? CACHE_LINE : sizeof(int64_t));
    if (bytes >= LARGE_BYTES && is_x86(emitter))
        LLVMSetSection(global, ".lrodata");
    return global;
}

static LLVMValueRef declare_outside(Emitter *emitter, const Tensor *tensor) {
    Arena *arena = emitter->ctx->arena;
    const Constant *constant = constants_add(arena, &emitter->compilation->outside, tensor);
    return LLVMAddGlobal(emitter->module, emitter->int8,
                         constants_symbol(arena, emitter->options->prefix, constant));
}

static const Tensor *first_with_same_bytes(Emitter *emitter, const Tensor *tensor) {
    return constants_add(emitter->ctx->arena, &emitter->compilation->constants, tensor)->tensor;
}

LLVMValueRef emit_tensor_data(Emitter *emitter, const Tensor *tensor) {
    tensor = first_with_same_bytes(emitter, tensor);
    require_room(emitter);
    LLVMValueRef global = map_get(&emitter->constants, tensor);
    if (!global) {
        bool is_inside =
            tensor_byte_count(tensor) < LARGE_BYTES || emitter->compilation->holds_constants;
        global = is_inside ? define_inside(emitter, tensor) : declare_outside(emitter, tensor);
        map_put(emitter->ctx->arena, &emitter->constants, tensor, global);
    }
    return global;
}

LLVMValueRef emit_constant_data(Emitter *emitter, const Tensor *tensor) {
    if (emitter->compilation->device)
        return cuda_emit_constant(emitter, first_with_same_bytes(emitter, tensor));
    LLVMValueRef global = emit_tensor_data(emitter, tensor);
    if (!LLVMIsDeclaration(global))
        return global;
    /* It may lie at any distance from the code, so its whole address is kept in memory. The load is
     * volatile, or LLVM would turn it back into an offset. */
    LLVMValueRef address =
        emit_load_at(emitter, emitter->pointer, emit_record(emitter, LLVM_VALUES(global)), 0);
    LLVMSetVolatile(address, true);
    return address;
}
