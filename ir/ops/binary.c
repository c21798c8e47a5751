/* Operators on matching elements of several tensors, which broadcast but never promote. */
#include <math.h>

#include "ir/ops/stage.h"

enum { LARGEST_MULTIPLIED_POWER = 8 };

static const IrType *broadcast_type(Op *op, DType dtype) {
    IrList shape = op->inputs[0].shape;
    bool has_tensor = ir_is_tensor(op->arguments.items[0]);
    for (int i = 1; i < op->input_count; i++) {
        shape = op_broadcast(op, shape, op->inputs[i].shape);
        has_tensor |= ir_is_tensor(op->arguments.items[i]);
    }
    return has_tensor ? ir_tensor_type(op->ctx, dtype, shape) : ir_scalar_type(op->ctx, dtype);
}

static const IrType *arithmetic_type(Op *op) {
    return broadcast_type(op, op_common_dtype(op, 0, op->input_count));
}

static const IrType *comparison_type(Op *op) {
    op_common_dtype(op, 0, 2);
    return broadcast_type(op, DTYPE_BOOL);
}

static const IrType *where_type(Op *op) {
    DType condition = op->inputs[0].dtype;
    if (!dtype_is_bool(condition) && !dtype_is_void(condition))
        op_fail(op, "the condition must hold bools, not %s", op_show_dtype(op, condition));
    return broadcast_type(op, op_common_dtype(op, 1, 3));
}

/* A bool counts as 0 or 1, and the store turns the result back. */
static const IrNode *as_number(IrContext *ctx, const IrNode *value) {
    return dtype_is_bool(ir_dtype(value)) ? ir_cast(ctx, DTYPE_UINT8, value) : value;
}

/* Here and below, `variant` is the IrOperator. */
static const IrNode *operator_map(Op *op, const IrNode *const *x) {
    return ir_binary(op->ctx, op->info->variant, as_number(op->ctx, x[0]),
                     as_number(op->ctx, x[1]));
}

static const IrNode *combiner_map(Op *op, const IrNode *const *x) {
    return op_combine(op->ctx, op->info->variant, x[0], x[1]);
}

static const IrNode *logical_map(Op *op, const IrNode *const *x) {
    IrContext *ctx = op->ctx;
    return ir_binary(ctx, op->info->variant, ir_cast(ctx, DTYPE_BOOL, x[0]),
                     ir_cast(ctx, DTYPE_BOOL, x[1]));
}

static bool is_remainder(IrOperator operation) {
    return operation == IR_MOD || operation == IR_FLOOR_MOD;
}

static const IrNode *zero_with_sign_of(IrContext *ctx, const IrNode *value) {
    return ir_intrinsic(ctx, IR_INTRINSIC_COPYSIGN, IR_LIST(ctx, op_number(ctx, value, 0), value));
}

/* The floor of a / b, from a `whole` number that may be off by a rounding. */
static const IrNode *floored_quotient(IrContext *ctx, const IrNode *a, const IrNode *b,
                                      const IrNode *whole) {
    const IrNode *quotient = ir_div(ctx, a, b), *below = ir_math(ctx, IR_INTRINSIC_FLOOR, whole);
    const IrNode *nearest = ir_select(ctx, op_with(ctx, IR_GT, ir_sub(ctx, whole, below), 0.5),
                                      op_with(ctx, IR_ADD, below, 1), below);
    nearest =
        ir_select(ctx, op_with(ctx, IR_EQ, whole, 0), zero_with_sign_of(ctx, quotient), nearest);
    return ir_select(ctx, op_with(ctx, IR_EQ, b, 0), quotient, nearest);
}

/* As in NumPy, the floored quotient comes from the exact remainder. Flooring the rounded quotient
 * would make 1 // 0.1 equal 10, though 0.1 is stored as a little more than a tenth. */
static const IrNode *divide_floats(IrContext *ctx, IrOperator operation, const IrNode *a,
                                   const IrNode *b) {
    if (operation == IR_DIV)
        return ir_div(ctx, a, b);
    a = op_widen(ctx, a);
    b = op_widen(ctx, b);
    const IrNode *rest = ir_intrinsic(ctx, IR_INTRINSIC_FMOD, IR_LIST(ctx, a, b));
    if (operation == IR_MOD)
        return rest;
    const IrNode *is_exact = op_with(ctx, IR_EQ, rest, 0);
    const IrNode *signs_differ =
        ir_ne(ctx, op_with(ctx, IR_LT, rest, 0), op_with(ctx, IR_LT, b, 0));
    if (operation == IR_FLOOR_MOD)
        return ir_select(ctx, is_exact, zero_with_sign_of(ctx, b),
                         ir_select(ctx, signs_differ, ir_add(ctx, rest, b), rest));
    const IrNode *truncated = ir_div(ctx, ir_sub(ctx, a, rest), b);
    return floored_quotient(ctx, a, b,
                            ir_select(ctx, ir_and(ctx, ir_not(ctx, is_exact), signs_differ),
                                      op_with(ctx, IR_SUB, truncated, 1), truncated));
}

/* A processor traps on a division by 0 and may on one by -1, so neither is made. Dividing by 0
 * gives 0, as in NumPy. */
static const IrNode *division_map(Op *op, const IrNode *const *x) {
    IrContext *ctx = op->ctx;
    IrOperator operation = op->info->variant;
    const IrNode *a = as_number(ctx, x[0]), *b = as_number(ctx, x[1]);
    if (dtype_is_float(ir_dtype(a)))
        return divide_floats(ctx, operation, a, b);
    const IrNode *may_trap = op_with(ctx, IR_EQ, b, 0);
    if (dtype_is_signed(ir_dtype(b)))
        may_trap = ir_or(ctx, may_trap, op_with(ctx, IR_EQ, b, -1));
    const IrNode *result =
        ir_binary(ctx, operation, a, ir_select(ctx, may_trap, op_number(ctx, b, 1), b));
    return is_remainder(operation) ? result : ir_select(ctx, may_trap, ir_mul(ctx, a, b), result);
}

/* A count outside the dtype's width shifts every bit out, as in NumPy. */
static const IrNode *shift_map(Op *op, const IrNode *const *x) {
    IrContext *ctx = op->ctx;
    const IrNode *a = as_number(ctx, x[0]), *count = as_number(ctx, x[1]);
    int last = ir_dtype(a).bits - 1;
    const IrNode *fits = op_with(ctx, IR_LE, count, last);
    if (dtype_is_signed(ir_dtype(a)))
        fits = ir_and(ctx, op_with(ctx, IR_GE, count, 0), fits);
    const IrNode *shifted = ir_binary(ctx, op->info->variant, a,
                                      ir_select(ctx, fits, count, op_number(ctx, count, last)));
    bool keeps_sign = op->info->variant == IR_SHIFT_RIGHT && dtype_is_signed(ir_dtype(a));
    return keeps_sign ? shifted : ir_select(ctx, fits, shifted, op_number(ctx, a, 0));
}

static const IrNode *multiplied_power(IrContext *ctx, const IrNode *base, int exponent) {
    if (exponent <= 1)
        return exponent ? base : op_number(ctx, base, 1);
    const IrNode *half = multiplied_power(ctx, base, exponent / 2);
    const IrNode *even = ir_mul(ctx, half, half);
    return exponent % 2 ? ir_mul(ctx, even, base) : even;
}

static const IrNode *has_bit(IrContext *ctx, const IrNode *value, int bit) {
    return op_with(ctx, IR_NE, op_with(ctx, IR_BIT_AND, value, bit), 0);
}

/* Six bits of exponent overflow every base but -1, 0 and 1, for which only the parity matters. A
 * negative exponent gives the truncated reciprocal. */
static const IrNode *integer_power(IrContext *ctx, const IrNode *base, const IrNode *exponent) {
    const IrNode *one = op_number(ctx, base, 1), *result = one, *factor = base;
    const IrNode *parity = op_with(ctx, IR_BIT_OR, op_with(ctx, IR_BIT_AND, exponent, 1), 62);
    const IrNode *bits = ir_select(ctx, op_with(ctx, IR_LT, exponent, 64), exponent, parity);
    for (int bit = 1; bit < 64; bit *= 2, factor = ir_mul(ctx, factor, factor))
        result = ir_mul(ctx, result, ir_select(ctx, has_bit(ctx, bits, bit), factor, one));
    if (!dtype_is_signed(ir_dtype(base)))
        return result;
    const IrNode *is_large =
        ir_or(ctx, op_with(ctx, IR_LT, base, -1), op_with(ctx, IR_GT, base, 1));
    return ir_select(ctx, ir_and(ctx, op_with(ctx, IR_LT, exponent, 0), is_large),
                     op_number(ctx, base, 0), result);
}

static const IrNode *power_map(Op *op, const IrNode *const *x) {
    IrContext *ctx = op->ctx;
    const IrNode *base = op_widen(ctx, as_number(ctx, x[0]));
    bool is_float = dtype_is_float(ir_dtype(base));
    double literal;
    if (op_get_number(x[1], &literal) && literal == trunc(literal)) {
        if (literal >= 0 && literal <= LARGEST_MULTIPLIED_POWER)
            return multiplied_power(ctx, base, (int)literal);
        if (is_float && literal < 0 && literal >= -2)
            return multiplied_power(ctx, ir_div(ctx, op_number(ctx, base, 1), base), (int)-literal);
    }
    const IrNode *exponent = ir_cast(ctx, ir_dtype(base), x[1]);
    return is_float ? ir_intrinsic(ctx, IR_INTRINSIC_POW, IR_LIST(ctx, base, exponent))
                    : integer_power(ctx, base, exponent);
}

static const IrNode *atan2_map(Op *op, const IrNode *const *x) {
    IrContext *ctx = op->ctx;
    return ir_intrinsic(ctx, IR_INTRINSIC_ATAN2,
                        IR_LIST(ctx, op_widen(ctx, x[0]), op_widen(ctx, x[1])));
}

static const IrNode *log_add_exp_map(Op *op, const IrNode *const *x) {
    IrContext *ctx = op->ctx;
    const IrNode *a = op_widen(ctx, x[0]), *b = op_widen(ctx, x[1]);
    /* Equal infinities have no difference. */
    const IrNode *gap = ir_select(ctx, ir_eq(ctx, a, b), op_number(ctx, a, 0), ir_sub(ctx, a, b));
    const IrNode *below = op_with(ctx, IR_MUL, ir_math(ctx, IR_INTRINSIC_FABS, gap), -1);
    return ir_add(ctx, ir_max(ctx, a, b),
                  ir_math(ctx, IR_INTRINSIC_LOG1P, ir_math(ctx, IR_INTRINSIC_EXP, below)));
}

static const IrNode *where_map(Op *op, const IrNode *const *x) {
    return ir_select(op->ctx, x[0], x[1], x[2]);
}

static const IrNode *fma_map(Op *op, const IrNode *const *x) {
    return op_combine(op->ctx, IR_ADD, op_combine(op->ctx, IR_MUL, x[0], x[1]), x[2]);
}

#define PAIR "x1: operand, x2: operand"
#define ARITHMETIC(rule, operation) PAIR, arithmetic_type, .map = rule, .variant = operation
#define COMPARISON(operation) PAIR, comparison_type, .map = operator_map, .variant = operation

OP_FAMILY(binary) = {
    {"R.add", ARITHMETIC(combiner_map, IR_ADD)},
    {"R.subtract", ARITHMETIC(operator_map, IR_SUB)},
    {"R.multiply", ARITHMETIC(combiner_map, IR_MUL)},
    {"R.divide", ARITHMETIC(division_map, IR_DIV)},
    {"R.floor_divide", ARITHMETIC(division_map, IR_FLOOR_DIV)},
    {"R.mod", ARITHMETIC(division_map, IR_MOD)},
    {"R.floor_mod", ARITHMETIC(division_map, IR_FLOOR_MOD)},
    {"R.minimum", ARITHMETIC(combiner_map, IR_MIN)},
    {"R.maximum", ARITHMETIC(combiner_map, IR_MAX)},
    {"R.power", PAIR, arithmetic_type, .map = power_map},
    {"R.atan2", PAIR, arithmetic_type, .map = atan2_map, .traits = OP_FLOATS},
    {"R.log_add_exp", PAIR, arithmetic_type, .map = log_add_exp_map, .traits = OP_FLOATS},
    {"R.equal", COMPARISON(IR_EQ)},
    {"R.not_equal", COMPARISON(IR_NE)},
    {"R.less", COMPARISON(IR_LT)},
    {"R.less_equal", COMPARISON(IR_LE)},
    {"R.greater", COMPARISON(IR_GT)},
    {"R.greater_equal", COMPARISON(IR_GE)},
    {"R.logical_and", ARITHMETIC(logical_map, IR_AND)},
    {"R.logical_or", ARITHMETIC(logical_map, IR_OR)},
    {"R.logical_xor", ARITHMETIC(logical_map, IR_NE)},
    {"R.bitwise_and", ARITHMETIC(operator_map, IR_BIT_AND), .traits = OP_INTEGERS},
    {"R.bitwise_or", ARITHMETIC(operator_map, IR_BIT_OR), .traits = OP_INTEGERS},
    {"R.bitwise_xor", ARITHMETIC(operator_map, IR_BIT_XOR), .traits = OP_INTEGERS},
    {"R.left_shift", ARITHMETIC(shift_map, IR_SHIFT_LEFT), .traits = OP_INTEGERS},
    {"R.right_shift", ARITHMETIC(shift_map, IR_SHIFT_RIGHT), .traits = OP_INTEGERS},
    {"R.where", "condition, x1, x2", where_type, .map = where_map},
    {"R.ewise_fma", "x1, x2, x3", arithmetic_type, .map = fma_map},
    {0},
};
