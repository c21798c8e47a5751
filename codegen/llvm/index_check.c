/* Checks of indices: T.checked_index, and those of --check-bounds. */
#include "codegen/cuda/device.h"

static int lanes_of(LLVMValueRef value) {
    LLVMTypeRef type = LLVMTypeOf(value);
    return LLVMGetTypeKind(type) == LLVMVectorTypeKind ? (int)LLVMGetVectorSize(type) : 1;
}

static LLVMValueRef reduce_lanes(Emitter *emitter, const char *name, LLVMValueRef value) {
    LLVMTypeRef type = LLVMTypeOf(value);
    return lanes_of(value) == 1 ? value
                                : emit_llvm_intrinsic(emitter, name, &type, 1, LLVM_VALUES(value));
}

static LLVMValueRef any_lane(Emitter *emitter, LLVMValueRef mask) {
    return reduce_lanes(emitter, "llvm.vector.reduce.or", mask);
}

LLVMValueRef emit_mask_for(Emitter *emitter, LLVMValueRef mask, int lanes) {
    return !mask || lanes_of(mask) == lanes ? mask
                                            : emit_splat(emitter, any_lane(emitter, mask), lanes);
}

/* The lanes of `mask`, or with NULL of all, in which a 64-bit position is outside [0, extent). */
static LLVMValueRef find_strays(Emitter *emitter, LLVMValueRef position, LLVMValueRef extent,
                                LLVMValueRef mask) {
    int lanes = lanes_of(position);
    LLVMValueRef strays = LLVMBuildICmp(emitter->builder, LLVMIntUGE, position,
                                        emit_splat(emitter, extent, lanes), "");
    return mask ? LLVMBuildAnd(emitter->builder, strays, emit_mask_for(emitter, mask, lanes), "")
                : strays;
}

/* The index in one of those lanes, for the message. */
static LLVMValueRef stray_index(Emitter *emitter, LLVMValueRef index, LLVMValueRef strays) {
    if (lanes_of(index) == 1)
        return index;
    LLVMValueRef others = LLVMConstAllOnes(LLVMTypeOf(index));
    return reduce_lanes(emitter, "llvm.vector.reduce.umin",
                        LLVMBuildSelect(emitter->builder, strays, index, others, ""));
}

void emit_bounds_check(Emitter *emitter, const IrBuffer *buffer, IrList indices,
                       LLVMValueRef mask) {
    const char *text =
        arena_format(emitter->ctx->arena, "buffer '%s' is accessed out of bounds", buffer->name);
    for (int axis = 0; axis < indices.count; axis++) {
        LLVMValueRef index = emit_size(emitter, indices.items[axis]),
                     extent = emit_size(emitter, buffer->shape.items[axis]),
                     strays = find_strays(emitter, index, extent, mask);
        index = stray_index(emitter, index, strays);
        emit_check(emitter, LLVMBuildNot(emitter->builder, any_lane(emitter, strays), ""), text,
                   ": index %ld on axis %ld, whose extent is %ld",
                   LLVM_VALUES(index, emit_int64(emitter, axis), extent));
    }
}

/* Evenly spaced lanes are in bounds if the first and the last are, which takes no vectors to tell.
 */
static LLVMValueRef has_strays(Emitter *emitter, IrIndexCheck check, LLVMValueRef strays) {
    IrContext *ctx = emitter->ctx;
    const IrRamp *ramp = ir_as_ramp(check.index);
    if (!ramp || !ir_as_int(ramp->stride) || check.wraps || emitter->frame.mask)
        return any_lane(emitter, strays);
    const IrNode *first = ir_cast(ctx, DTYPE_INT64, ramp->base),
                 *span = ir_mul_int(ctx, ir_cast(ctx, DTYPE_INT64, ramp->stride), ramp->lanes - 1);
    LLVMValueRef extent = emit_expression(emitter, check.extent), ends[2];
    for (int i = 0; i < 2; i++)
        ends[i] = find_strays(
            emitter, emit_expression(emitter, i ? ir_add(ctx, first, span) : first), extent, NULL);
    return LLVMBuildOr(emitter->builder, ends[0], ends[1], "");
}

LLVMValueRef emit_checked_index(Emitter *emitter, IrIndexCheck check) {
    LLVMBuilderRef builder = emitter->builder;
    Frame *frame = &emitter->frame;
    /* Until it is checked, the index is data, whose arithmetic may wrap. */
    bool is_in_address = frame->is_in_address;
    frame->is_in_address = false;
    const IrNode *checked = ir_checked_value(emitter->ctx, check);
    LLVMValueRef index = emit_size(emitter, check.index),
                 extent = emit_expression(emitter, check.extent),
                 value = emit_expression(emitter, checked),
                 strays = find_strays(emitter, emit_size(emitter, checked), extent, frame->mask),
                 passes = LLVMBuildNot(builder, has_strays(emitter, check, strays), "");
    frame->is_in_address = is_in_address;

    LLVMBasicBlockRef rest = emit_begin_failure(emitter, passes);
    index = stray_index(emitter, index, strays);
    if (!emitter->is_on_device) {
        emit_failure(emitter, check.subject, IR_INDEX_FAILURE, LLVM_VALUES(index, extent));
        LLVMPositionBuilderAtEnd(builder, rest);
        return value;
    }
    cuda_emit_bad_index(emitter, check.subject, index, extent);
    emit_continue_in(emitter, rest);
    return LLVMBuildSelect(builder, strays, LLVMConstNull(LLVMTypeOf(value)), value, "");
}
