/* T.vector_dot: one of the target's instructions, or else plain arithmetic. */
#include <string.h>

#include "codegen/llvm/emitter.h"
#include "passes/target/dots.h"

/* Whether the instruction takes the call's operands, with the one at `first` as its first. */
static bool fits(const DotInstruction *instruction, const IrIntrinsic *call, int first) {
    DType total = ir_dtype(&call->node);
    for (int i = 0; i < 2; i++)
        if (!dtype_equal(dot_operand(instruction, i),
                         dtype_element(ir_dtype(call->arguments.items[i ^ first]))))
            return false;
    return instruction->name && instruction->vector_bytes == dtype_bytes(total) &&
           dtype_equal(dot_total(instruction), dtype_element(total));
}

/* Passes a vector through an empty instruction that LLVM can neither move nor see through. It would
 * otherwise regroup a tile's integer additions, and keep so many products alive that totals spill.
 */
static LLVMValueRef pinned(Emitter *emitter, LLVMValueRef vector) {
    static const char constraints[] = "=v,0";
    LLVMTypeRef type = LLVMTypeOf(vector), signature = LLVMFunctionType(type, &type, 1, false);
    LLVMValueRef nothing = LLVMGetInlineAsm(signature, "", 0, constraints, strlen(constraints),
                                            true, false, LLVMInlineAsmDialectATT, false);
    LLVMValueRef call = LLVMBuildCall2(emitter->builder, signature, nothing, &vector, 1, "");
    /* It touches no memory. */
    emit_attribute(emitter, call, LLVMAttributeFunctionIndex, "memory");
    return call;
}

/* ARM's intrinsics are overloaded, and x86's may declare their bytes as words. */
static LLVMValueRef call_instruction(Emitter *emitter, const DotInstruction *instruction,
                                     LLVMValueRef first, LLVMValueRef second, LLVMValueRef total) {
    LLVMTypeRef overloads[] = {LLVMTypeOf(total), LLVMTypeOf(first)}, parameters[3];
    unsigned id = LLVMLookupIntrinsicID(instruction->name, strlen(instruction->name));
    int overload_count = LLVMIntrinsicIsOverloaded(id) ? COUNT_OF(overloads) : 0;
    LLVMGetParamTypes(LLVMIntrinsicGetType(emitter->llvm, id, overloads, (size_t)overload_count),
                      parameters);
    LlvmValues arguments =
        instruction->takes_total ? LLVM_VALUES(total, first, second) : LLVM_VALUES(first, second);
    for (int i = 0; i < arguments.count; i++)
        arguments.items[i] =
            LLVMBuildBitCast(emitter->builder, arguments.items[i], parameters[i], "");
    LLVMValueRef result =
        emit_llvm_intrinsic(emitter, instruction->name, overloads, overload_count, arguments);
    return instruction->takes_total
               ? result
               : pinned(emitter, LLVMBuildAdd(emitter->builder, total, result, ""));
}

/* Lanes `first`, `first` + `stride`, and so on. One lane is a scalar. */
static LLVMValueRef every_nth(Emitter *emitter, LLVMValueRef vector, int first, int stride,
                              int count) {
    LLVMValueRef *order = ARENA_ARRAY(emitter->ctx->arena, LLVMValueRef, count);
    for (int i = 0; i < count; i++)
        order[i] = emit_integer_like(emitter->int32, first + i * stride);
    if (count == 1)
        return LLVMBuildExtractElement(emitter->builder, vector, order[0], "");
    return LLVMBuildShuffleVector(emitter->builder, vector, vector,
                                  LLVMConstVector(order, (unsigned)count), "");
}

static LLVMValueRef plain_dot(Emitter *emitter, const IrIntrinsic *call, LlvmValues values) {
    LLVMBuilderRef builder = emitter->builder;
    DType total = ir_dtype(&call->node);
    LLVMValueRef wide[2];
    for (int i = 0; i < 2; i++) {
        DType dtype = ir_dtype(call->arguments.items[i]);
        wide[i] = emit_conversion(emitter, values.items[i], dtype,
                                  dtype_with_lanes(DTYPE_INT32, dtype.lanes));
    }
    LLVMValueRef products = LLVMBuildMul(builder, wide[0], wide[1], "");
    int members = ir_dtype(call->arguments.items[0]).lanes / total.lanes;
    LLVMValueRef sum = every_nth(emitter, products, 0, members, total.lanes);
    for (int i = 1; i < members; i++)
        sum = LLVMBuildAdd(builder, sum, every_nth(emitter, products, i, members, total.lanes), "");
    if (total.bits == 16) {
        LLVMTypeRef type = LLVMTypeOf(sum);
        sum = emit_llvm_intrinsic(emitter, "llvm.smax", &type, 1,
                                  LLVM_VALUES(sum, emit_integer_like(type, INT16_MIN)));
        sum = emit_llvm_intrinsic(emitter, "llvm.smin", &type, 1,
                                  LLVM_VALUES(sum, emit_integer_like(type, INT16_MAX)));
        sum = LLVMBuildTrunc(builder, sum, emit_type(emitter, total), "");
    }
    return LLVMBuildAdd(builder, values.items[2], sum, "");
}

LLVMValueRef emit_dot(Emitter *emitter, const IrIntrinsic *call, LlvmValues values) {
    const DotInstruction *instruction = NULL;
    while (emit_has_features(emitter) &&
           (instruction = target_next_dot(emitter->options->target, instruction)))
        for (int first = 0; first < 2; first++)
            if (fits(instruction, call, first))
                return call_instruction(emitter, instruction, values.items[first],
                                        values.items[!first], values.items[2]);
    return plain_dot(emitter, call, values);
}
