/* Integer quotients and remainders. */
#include "codegen/llvm/emitter.h"

#include "ir/traversal/walk.h"

/* A float64 of 1.5 * 2^52 counts in ones, so adding an integer below 2^51 to its value adds that to
 * its bits. This converts vectors of int64, for which most CPUs have no instruction. */
static const double shifter = 0x1.8p52;
static const int64_t shifter_bits = 0x4338000000000000, shifter_reach = INT64_C(1) << 51;

/* For integers of up to 32 bits. */
static LLVMValueRef narrow_quotient(Emitter *emitter, DType dtype, LLVMValueRef a, LLVMValueRef b) {
    LLVMBuilderRef builder = emitter->builder;
    DType real = dtype_with_lanes(dtype.bits > 16 ? DTYPE_FLOAT64 : DTYPE_FLOAT32, dtype.lanes);
    LLVMValueRef quotient = LLVMBuildFDiv(builder, emit_conversion(emitter, a, dtype, real),
                                          emit_conversion(emitter, b, dtype, real), "");
    return LLVMBuildCast(builder, dtype_is_signed(dtype) ? LLVMFPToSI : LLVMFPToUI, quotient,
                         LLVMTypeOf(a), "");
}

/* For 64-bit integers within the shifter's reach. */
static LLVMValueRef wide_quotient(Emitter *emitter, DType dtype, LLVMValueRef a, LLVMValueRef b) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMTypeRef whole = LLVMTypeOf(a),
                real = emit_type(emitter, dtype_with_lanes(DTYPE_FLOAT64, dtype.lanes));
    LLVMValueRef bits = emit_integer_like(whole, shifter_bits),
                 value = emit_float_like(real, shifter), operands[] = {a, b};
    for (int i = 0; i < 2; i++)
        operands[i] = LLVMBuildFSub(
            builder,
            LLVMBuildBitCast(builder, LLVMBuildAdd(builder, operands[i], bits, ""), real, ""),
            value, "");
    LLVMValueRef quotient =
        emit_llvm_intrinsic(emitter, "llvm.trunc", &real, 1,
                            LLVM_VALUES(LLVMBuildFDiv(builder, operands[0], operands[1], "")));
    return LLVMBuildSub(
        builder, LLVMBuildBitCast(builder, LLVMBuildFAdd(builder, quotient, value, ""), whole, ""),
        bits, "");
}

static LLVMValueRef are_within_reach(Emitter *emitter, DType dtype, LLVMValueRef a,
                                     LLVMValueRef b) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMTypeRef type = LLVMTypeOf(a);
    LLVMValueRef below = emit_integer_like(type, dtype_is_signed(dtype) ? shifter_reach / 2 : 0);
    LLVMValueRef both = LLVMBuildOr(builder, LLVMBuildAdd(builder, a, below, ""),
                                    LLVMBuildAdd(builder, b, below, ""), "");
    LLVMValueRef fits =
        LLVMBuildICmp(builder, LLVMIntULT, both, emit_integer_like(type, shifter_reach), "");
    type = LLVMTypeOf(fits);
    return emit_llvm_intrinsic(emitter, "llvm.vector.reduce.and", &type, 1, LLVM_VALUES(fits));
}

/* Rounds toward zero. A CPU divides integers one lane at a time, but floats all at once. If a float
 * holds both operands, the quotient's rounding cannot carry it to the next whole number. */
static LLVMValueRef truncated_quotient(Emitter *emitter, DType dtype, LLVMValueRef a,
                                       LLVMValueRef b) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMOpcode division = dtype_is_signed(dtype) ? LLVMSDiv : LLVMUDiv;
    if (emitter->is_on_device || dtype.lanes == 1 || LLVMIsConstant(b))
        return LLVMBuildBinOp(builder, division, a, b, "");
    if (dtype.bits <= 32)
        return narrow_quotient(emitter, dtype, a, b);
    LLVMBasicBlockRef blocks[] = {emit_block(emitter, "small"), emit_block(emitter, "large")},
                      join = emit_block(emitter, "divided");
    LLVMBuildCondBr(builder, are_within_reach(emitter, dtype, a, b), blocks[0], blocks[1]);
    LLVMValueRef values[2];
    for (int i = 0; i < 2; i++) {
        LLVMPositionBuilderAtEnd(builder, blocks[i]);
        values[i] =
            i ? LLVMBuildBinOp(builder, division, a, b, "") : wide_quotient(emitter, dtype, a, b);
        emit_continue_in(emitter, join);
    }
    LLVMValueRef result = LLVMBuildPhi(builder, LLVMTypeOf(a), "");
    LLVMAddIncoming(result, values, blocks, 2);
    return result;
}

static LLVMValueRef unsigned_division(Emitter *emitter, const IrBinary *binary, bool is_quotient,
                                      LLVMValueRef a, LLVMValueRef b) {
    LLVMBuilderRef builder = emitter->builder;
    DType dtype = ir_dtype(binary->left);
    if (emitter->is_on_device || dtype.lanes == 1 || LLVMIsConstant(b))
        return LLVMBuildBinOp(builder, is_quotient ? LLVMUDiv : LLVMURem, a, b, "");
    LLVMValueRef quotient = truncated_quotient(emitter, dtype, a, b);
    return is_quotient ? quotient
                       : LLVMBuildSub(builder, a, LLVMBuildMul(builder, quotient, b, ""), "");
}

static LLVMValueRef signed_division(Emitter *emitter, const IrBinary *binary, LLVMValueRef a,
                                    LLVMValueRef b) {
    IrOperator op = binary->op;
    LLVMBuilderRef builder = emitter->builder;
    LLVMTypeRef type = LLVMTypeOf(a);
    LLVMValueRef quotient = truncated_quotient(emitter, ir_dtype(binary->left), a, b),
                 zero = LLVMConstNull(type);
    LLVMValueRef remainder = LLVMBuildSub(builder, a, LLVMBuildMul(builder, quotient, b, ""), "");
    if (op == IR_DIV || op == IR_MOD)
        return op == IR_DIV ? quotient : remainder;
    LLVMValueRef signs_differ =
        LLVMBuildICmp(builder, LLVMIntSLT, LLVMBuildXor(builder, remainder, b, ""), zero, "");
    LLVMValueRef rounded_up =
        LLVMBuildAnd(builder, LLVMBuildIsNotNull(builder, remainder, ""), signs_differ, "");
    if (op == IR_FLOOR_DIV)
        return LLVMBuildAdd(builder, quotient, LLVMBuildSExt(builder, rounded_up, type, ""), "");
    return LLVMBuildAdd(builder, remainder, LLVMBuildSelect(builder, rounded_up, b, zero, ""), "");
}

/* (2^64 - 1) / divisor. LLVM moves a division out of a loop only if every iteration is sure to run
 * it, but it moves any call of a function that cannot trap. */
static LLVMValueRef reciprocal(Emitter *emitter, LLVMValueRef divisor) {
    static const char symbol[] = PRIVATE_OPENING "reciprocal";
    if (!LLVMGetNamedFunction(emitter->module, symbol)) {
        LLVMValueRef function = emit_declaration(
            emitter, symbol, LLVMFunctionType(emitter->int64, &emitter->int64, 1, false));
        const char *attributes[] = {"memory", "nounwind", "speculatable", "willreturn"};
        for (int i = 0; i < COUNT_OF(attributes); i++)
            emit_attribute(emitter, function, LLVMAttributeFunctionIndex, attributes[i]);
        LLVMBuilderRef builder = emitter->builder;
        LLVMBasicBlockRef caller = LLVMGetInsertBlock(builder);
        LLVMPositionBuilderAtEnd(builder,
                                 LLVMAppendBasicBlockInContext(emitter->llvm, function, ""));
        LLVMValueRef one = emit_int64(emitter, 1);
        LLVMValueRef positive = emit_llvm_intrinsic(emitter, "llvm.umax", &emitter->int64, 1,
                                                    LLVM_VALUES(LLVMGetFirstParam(function), one));
        LLVMBuildRet(builder, LLVMBuildUDiv(builder, emit_int64(emitter, -1), positive, ""));
        LLVMPositionBuilderAtEnd(builder, caller);
    }
    return emit_call(emitter, symbol, emitter->int64, LLVM_VALUES(divisor));
}

/* Rounds down, for a positive `b`. A negative `a` is complemented before and after. The product
 * with the reciprocal is at most 1 too low, since `a` is then below 2^63. */
static LLVMValueRef quotient_by_size(Emitter *emitter, LLVMValueRef a, LLVMValueRef b,
                                     bool may_be_negative) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMTypeRef word = emitter->int64, wide = LLVMInt128TypeInContext(emitter->llvm);
    LLVMValueRef sign = may_be_negative ? LLVMBuildAShr(builder, a, emit_int64(emitter, 63), "")
                                        : LLVMConstNull(word);
    a = LLVMBuildXor(builder, a, sign, "");
    LLVMValueRef product =
        LLVMBuildMul(builder, LLVMBuildZExt(builder, a, wide, ""),
                     LLVMBuildZExt(builder, reciprocal(emitter, b), wide, ""), "");
    LLVMValueRef guess = LLVMBuildTrunc(
        builder, LLVMBuildLShr(builder, product, LLVMConstInt(wide, 64, false), ""), word, "");
    LLVMValueRef rest = LLVMBuildSub(builder, a, LLVMBuildMul(builder, guess, b, ""), "");
    LLVMValueRef is_low = LLVMBuildICmp(builder, LLVMIntUGE, rest, b, "");
    return LLVMBuildXor(builder,
                        LLVMBuildAdd(builder, guess, LLVMBuildZExt(builder, is_low, word, ""), ""),
                        sign, "");
}

/* A position is often divided by a symbolic size, which stays the same throughout a loop. */
static bool divides_by_size(Emitter *emitter, const IrBinary *binary, LLVMValueRef b) {
    return !emitter->is_on_device && !LLVMIsConstant(b) &&
           dtype_equal(ir_dtype(binary->right), DTYPE_INT64) && ir_is_pure(binary->right) &&
           (binary->op == IR_FLOOR_DIV || binary->op == IR_FLOOR_MOD);
}

LLVMValueRef emit_integer_division(Emitter *emitter, const IrBinary *binary, LLVMValueRef a,
                                   LLVMValueRef b) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMTypeRef type = LLVMTypeOf(a);
    bool is_quotient = binary->op == IR_DIV || binary->op == IR_FLOOR_DIV;
    bool is_signed = dtype_is_signed(ir_dtype(binary->left));
    ArithBounds divisor = arith_bounds(emitter->frame.arith, binary->right);
    LLVMValueRef is_special = NULL, special = LLVMConstNull(type);
    if (!LLVMIsConstant(b) || divisor.min < 1) {
        is_special = LLVMBuildIsNull(builder, b, "");
        if (is_signed && divisor.min < 0) {
            LLVMValueRef negates = LLVMBuildICmp(builder, LLVMIntEQ, b, LLVMConstAllOnes(type), "");
            is_special = LLVMBuildOr(builder, is_special, negates, "");
            special = is_quotient ? LLVMBuildMul(builder, a, b, "") : special;
        }
        b = LLVMBuildSelect(builder, is_special, emit_integer_like(type, 1), b, "");
    }
    bool may_be_negative = is_signed && arith_bounds(emitter->frame.arith, binary->left).min < 0;
    LLVMValueRef result;
    if (divisor.min >= 0 && divides_by_size(emitter, binary, b)) {
        result = quotient_by_size(emitter, a, b, may_be_negative);
        if (!is_quotient)
            result = LLVMBuildSub(builder, a, LLVMBuildMul(builder, result, b, ""), "");
    } else if (may_be_negative || (is_signed && divisor.min < 0)) {
        result = signed_division(emitter, binary, a, b);
    } else {
        result = unsigned_division(emitter, binary, is_quotient, a, b);
    }
    return is_special ? LLVMBuildSelect(builder, is_special, special, result, "") : result;
}
