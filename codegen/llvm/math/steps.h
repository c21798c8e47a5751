/* The steps that inline functions are written in. Each works alike on scalars and vectors. */
#ifndef IRC_CODEGEN_LLVM_MATH_STEPS_H
#define IRC_CODEGEN_LLVM_MATH_STEPS_H

#include <llvm-c/Core.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct {
    LLVMBuilderRef builder;
    LLVMModuleRef module;
    LLVMTypeRef floats, integers;
    bool has_avx512;
} Emitter;

/* Coefficients from the constant term up. */
typedef struct {
    int count;
    double terms[10];
} Polynomial;

static inline LLVMTypeRef element_of(LLVMTypeRef type) {
    return LLVMGetTypeKind(type) == LLVMVectorTypeKind ? LLVMGetElementType(type) : type;
}

/* The builder folds these into a constant. */
static inline LLVMValueRef splat(const Emitter *emitter, LLVMTypeRef type, LLVMValueRef scalar) {
    if (element_of(type) == type)
        return scalar;
    LLVMValueRef zeros = LLVMConstNull(emitter->integers);
    LLVMValueRef first = LLVMBuildInsertElement(emitter->builder, LLVMGetPoison(type), scalar,
                                                LLVMConstNull(element_of(emitter->integers)), "");
    return LLVMBuildShuffleVector(emitter->builder, first, first, zeros, "");
}

static inline LLVMValueRef real(const Emitter *emitter, double value) {
    return splat(emitter, emitter->floats, LLVMConstReal(element_of(emitter->floats), value));
}

static inline LLVMValueRef integer(const Emitter *emitter, uint64_t value) {
    return splat(emitter, emitter->integers,
                 LLVMConstInt(element_of(emitter->integers), value, false));
}

static inline LLVMValueRef apply(const Emitter *emitter, LLVMOpcode op, LLVMValueRef a,
                                 LLVMValueRef b) {
    return LLVMBuildBinOp(emitter->builder, op, a, b, "");
}

static inline LLVMValueRef reinterpret(const Emitter *emitter, LLVMTypeRef type,
                                       LLVMValueRef value) {
    return LLVMBuildBitCast(emitter->builder, value, type, "");
}

static inline LLVMValueRef call(const Emitter *emitter, const char *name, LLVMTypeRef overload,
                                LLVMValueRef *arguments) {
    LLVMValueRef function = LLVMGetIntrinsicDeclaration(
        emitter->module, LLVMLookupIntrinsicID(name, strlen(name)), &overload, overload != NULL);
    return LLVMBuildCall2(emitter->builder, LLVMGlobalGetValueType(function), function, arguments,
                          LLVMCountParams(function), "");
}

static inline LLVMValueRef multiply_add(const Emitter *emitter, LLVMValueRef a, LLVMValueRef b,
                                        LLVMValueRef c) {
    return call(emitter, "llvm.fmuladd", emitter->floats, (LLVMValueRef[]){a, b, c});
}

/* `x` compared with `bound` ? then : otherwise. */
static inline LLVMValueRef choose(const Emitter *emitter, LLVMValueRef x,
                                  LLVMRealPredicate comparison, double bound, LLVMValueRef then,
                                  LLVMValueRef otherwise) {
    LLVMValueRef holds = LLVMBuildFCmp(emitter->builder, comparison, x, real(emitter, bound), "");
    return LLVMBuildSelect(emitter->builder, holds, then, otherwise, "");
}

/* Keeps NaN. */
static inline LLVMValueRef clamp(const Emitter *emitter, LLVMValueRef x, double low, double high) {
    x = choose(emitter, x, LLVMRealOLT, low, real(emitter, low), x);
    return choose(emitter, x, LLVMRealOGT, high, real(emitter, high), x);
}

static inline LLVMValueRef evaluate(const Emitter *emitter, const Polynomial *polynomial,
                                    LLVMValueRef x) {
    LLVMValueRef total = real(emitter, polynomial->terms[polynomial->count - 1]);
    for (int i = polynomial->count - 2; i >= 0; i--)
        total = multiply_add(emitter, total, x, real(emitter, polynomial->terms[i]));
    return total;
}

static inline LLVMValueRef sum(const Emitter *emitter, LLVMValueRef a, LLVMValueRef b) {
    return apply(emitter, LLVMFAdd, a, b);
}

static inline LLVMValueRef difference(const Emitter *emitter, LLVMValueRef a, LLVMValueRef b) {
    return apply(emitter, LLVMFSub, a, b);
}

static inline LLVMValueRef product(const Emitter *emitter, LLVMValueRef a, LLVMValueRef b) {
    return apply(emitter, LLVMFMul, a, b);
}

static inline LLVMValueRef quotient(const Emitter *emitter, LLVMValueRef a, LLVMValueRef b) {
    return apply(emitter, LLVMFDiv, a, b);
}

static inline LLVMValueRef magnitude(const Emitter *emitter, LLVMValueRef x) {
    return call(emitter, "llvm.fabs", emitter->floats, &x);
}

static inline LLVMValueRef square_root(const Emitter *emitter, LLVMValueRef x) {
    return call(emitter, "llvm.sqrt", emitter->floats, &x);
}

static inline LLVMValueRef with_sign_of(const Emitter *emitter, LLVMValueRef x, LLVMValueRef sign) {
    return call(emitter, "llvm.copysign", emitter->floats, (LLVMValueRef[]){x, sign});
}

/* x * (1 + x^2 * tail(x^2)), which keeps the sign of a zero. */
static inline LLVMValueRef odd_series(const Emitter *emitter, const Polynomial *tail,
                                      LLVMValueRef x) {
    LLVMValueRef square = product(emitter, x, x);
    return product(
        emitter, x,
        multiply_add(emitter, evaluate(emitter, tail, square), square, real(emitter, 1)));
}

/* The same emitter for float64 and int64. */
static inline Emitter widened(const Emitter *emitter) {
    LLVMContextRef llvm = LLVMGetModuleContext(emitter->module);
    Emitter wide = {emitter->builder, emitter->module, LLVMDoubleTypeInContext(llvm),
                    LLVMInt64TypeInContext(llvm)};
    if (element_of(emitter->floats) != emitter->floats) {
        wide.floats = LLVMVectorType(wide.floats, LLVMGetVectorSize(emitter->floats));
        wide.integers = LLVMVectorType(wide.integers, LLVMGetVectorSize(emitter->floats));
    }
    return wide;
}

/* A float of another width as one of the emitter's. */
static inline LLVMValueRef converted(const Emitter *emitter, LLVMValueRef x) {
    return LLVMBuildFPCast(emitter->builder, x, emitter->floats, "");
}

#endif
