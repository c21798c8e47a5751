/* Integer quotients and remainders. */
#include "codegen/llvm/emitter.h"

#include "ir/traversal/walk.h"

static LLVMValueRef signed_division(Emitter *emitter, IrOperator op, LLVMValueRef a,
                                    LLVMValueRef b) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMTypeRef type = LLVMTypeOf(a);
    LLVMValueRef quotient = LLVMBuildSDiv(builder, a, b, ""), zero = LLVMConstNull(type);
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
        result = signed_division(emitter, binary->op, a, b);
    } else {
        result = LLVMBuildBinOp(builder, is_quotient ? LLVMUDiv : LLVMURem, a, b, "");
    }
    return is_special ? LLVMBuildSelect(builder, is_special, special, result, "") : result;
}
