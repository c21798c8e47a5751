/* The functions that TensorIR expressions call as T.name(...). */
#ifndef IRC_IR_INTRINSICS_INTRINSIC_H
#define IRC_IR_INTRINSICS_INTRINSIC_H

#include <stdbool.h>

typedef enum {
    IR_SIGNATURE_FLOAT,     /* Floats of one dtype, giving that dtype. */
    IR_SIGNATURE_NUMBER,    /* Any one dtype, giving that dtype. */
    IR_SIGNATURE_INTEGER,   /* An integer or a bool, giving that dtype. */
    IR_SIGNATURE_TEST,      /* A float, giving a bool. */
    IR_SIGNATURE_REDUCTION, /* A vector, giving one element; the order is unspecified. */
    IR_SIGNATURE_DOT,       /* Two vectors of narrow integers and one of totals, giving that. */
    IR_SIGNATURE_GIVEN,     /* The maker states the result. */
} IrSignature;

// clang-format off
/* X(KIND, name, arguments or -1 for any number, signature, effects) */
#define IR_INTRINSICS(X) \
    X(EXP, "exp", 1, FLOAT, 0) X(EXP2, "exp2", 1, FLOAT, 0) X(EXP10, "exp10", 1, FLOAT, 0) \
    X(LOG, "log", 1, FLOAT, 0) X(LOG2, "log2", 1, FLOAT, 0) X(LOG10, "log10", 1, FLOAT, 0) \
    X(LOG1P, "log1p", 1, FLOAT, 0) X(SQRT, "sqrt", 1, FLOAT, 0) X(RSQRT, "rsqrt", 1, FLOAT, 0) \
    X(ERF, "erf", 1, FLOAT, 0) X(SIGMOID, "sigmoid", 1, FLOAT, 0) X(POW, "pow", 2, FLOAT, 0) \
    X(SIN, "sin", 1, FLOAT, 0) X(COS, "cos", 1, FLOAT, 0) X(TAN, "tan", 1, FLOAT, 0) \
    X(ASIN, "asin", 1, FLOAT, 0) X(ACOS, "acos", 1, FLOAT, 0) X(ATAN, "atan", 1, FLOAT, 0) \
    X(SINH, "sinh", 1, FLOAT, 0) X(COSH, "cosh", 1, FLOAT, 0) X(TANH, "tanh", 1, FLOAT, 0) \
    X(ASINH, "asinh", 1, FLOAT, 0) X(ACOSH, "acosh", 1, FLOAT, 0) X(ATANH, "atanh", 1, FLOAT, 0) \
    X(ATAN2, "atan2", 2, FLOAT, 0) X(HYPOT, "hypot", 2, FLOAT, 0) X(FMOD, "fmod", 2, FLOAT, 0) \
    X(COPYSIGN, "copysign", 2, FLOAT, 0) X(NEXTAFTER, "nextafter", 2, FLOAT, 0) \
    X(FLOOR, "floor", 1, FLOAT, 0) X(CEIL, "ceil", 1, FLOAT, 0) X(TRUNC, "trunc", 1, FLOAT, 0) \
    X(ROUND, "round", 1, FLOAT, 0) X(NEARBYINT, "nearbyint", 1, FLOAT, 0) \
    X(FABS, "fabs", 1, FLOAT, 0) X(FMA, "fma", 3, FLOAT, 0) \
    X(ISNAN, "isnan", 1, TEST, 0) X(ISINF, "isinf", 1, TEST, 0) X(ISFINITE, "isfinite", 1, TEST, 0) \
    X(BITWISE_NOT, "bitwise_not", 1, INTEGER, 0) X(POPCOUNT, "popcount", 1, INTEGER, 0) \
    X(CLZ, "clz", 1, INTEGER, 0) X(LIKELY, "likely", 1, NUMBER, 0) \
    /* Its argument, which the writer promises to be the same in all threads of a GPU block. */ \
    X(THREAD_INVARIANT, "tvm_thread_invariant", 1, NUMBER, 0) \
    /* The float minimum and maximum give NaN if any lane is NaN. */ \
    X(REDUCE_ADD, "vector_reduce_add", 1, REDUCTION, 0) \
    X(REDUCE_MUL, "vector_reduce_mul", 1, REDUCTION, 0) \
    X(REDUCE_MIN, "vector_reduce_min", 1, REDUCTION, 0) \
    X(REDUCE_MAX, "vector_reduce_max", 1, REDUCTION, 0) \
    /* Adds to each total the products of the lanes that share its bits. For an int16 total, the sum
     * of those two products saturates first. */ \
    X(DOT, "vector_dot", 3, DOT, 0) \
    X(REINTERPRET, "reinterpret", 1, GIVEN, 0) \
    /* The threads that a CPU's parallel loops share, as an int64. */ \
    X(THREAD_COUNT, "thread_count", 0, GIVEN, IR_READS_MEMORY) \
    /* See ir/intrinsics/index_check.h. */ \
    X(CHECKED_INDEX, "checked_index", 4, GIVEN, IR_READS_MEMORY) \
    /* These two take a load, whose element is named but not read. A prefetch has no result, and
     * its element may lie outside the buffer. */ \
    X(ADDRESS_OF, "address_of", 1, GIVEN, IR_HAS_EFFECT) \
    X(PREFETCH, "prefetch_element", 1, GIVEN, IR_HAS_EFFECT) \
    /* The first argument is the C function's name. */ \
    X(CALL_EXTERN, "call_extern", -1, GIVEN, IR_HAS_EFFECT) \
    X(CALL_PURE_EXTERN, "call_pure_extern", -1, GIVEN, IR_READS_MEMORY) \
    /* Any other name: it is read and printed, but irc cannot run it. */ \
    X(OTHER, "", -1, GIVEN, IR_HAS_EFFECT)
// clang-format on

#define IR_INTRINSIC_NAME(KIND, name, arity, signature, effects) IR_INTRINSIC_##KIND,
typedef enum { IR_INTRINSICS(IR_INTRINSIC_NAME) } IrIntrinsicKind;

typedef struct {
    const char *name;
    int arity;
    IrSignature signature;
    int effects;
} IrIntrinsicInfo;

/* Whether code generation turns it, for float32, into a polynomial that runs in vectors. */
static inline bool ir_intrinsic_is_polynomial(IrIntrinsicKind intrinsic) {
    return intrinsic == IR_INTRINSIC_EXP || intrinsic == IR_INTRINSIC_LOG ||
           intrinsic == IR_INTRINSIC_TANH || intrinsic == IR_INTRINSIC_ERF ||
           intrinsic == IR_INTRINSIC_SIGMOID;
}

const IrIntrinsicInfo *ir_intrinsic_info(IrIntrinsicKind intrinsic);
/* Returns IR_INTRINSIC_OTHER for a name that is not in the table. */
IrIntrinsicKind ir_find_intrinsic(const char *name);

#endif
