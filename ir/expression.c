#include "ir/expression.h"

#include <math.h>

#include "ir/print.h"

const IrVar *ir_var(IrContext *ctx, const char *name, const IrType *type) {
    return ir_as_var(ir_new_var(ctx, ctx->span, (IrVar){.node.type = type, .name = name}));
}

const IrVar *ir_scalar_var(IrContext *ctx, const char *name, DType dtype) {
    return ir_var(ctx, name, ir_scalar_type(ctx, dtype));
}

const IrNode *ir_int(IrContext *ctx, DType dtype, int64_t value) {
    if (dtype_is_float(dtype))
        return ir_float(ctx, dtype, (double)value);
    IrInt literal = {.node.type = ir_scalar_type(ctx, dtype_element(dtype)), .value = value};
    return ir_broadcast(ctx, ir_new_int(ctx, IR_NO_SPAN, literal), dtype.lanes);
}

const IrNode *ir_float(IrContext *ctx, DType dtype, double value) {
    if (!dtype_is_float(dtype))
        return ir_int(ctx, dtype, dtype_truncate(dtype, value));
    IrFloat literal = {.node.type = ir_scalar_type(ctx, dtype_element(dtype)), .value = value};
    return ir_broadcast(ctx, ir_new_float(ctx, IR_NO_SPAN, literal), dtype.lanes);
}

const IrNode *ir_int64(IrContext *ctx, int64_t value) { return ir_int(ctx, DTYPE_INT64, value); }
const IrNode *ir_bool(IrContext *ctx, bool value) { return ir_int(ctx, DTYPE_BOOL, value); }

const IrNode *ir_lowest(IrContext *ctx, DType dtype) {
    if (dtype_is_float(dtype))
        return ir_float(ctx, dtype, -dtype_largest_float(dtype));
    return ir_int(ctx, dtype, dtype_is_signed(dtype) ? -(INT64_MAX >> (64 - dtype.bits)) - 1 : 0);
}

const IrNode *ir_highest(IrContext *ctx, DType dtype) {
    if (dtype_is_float(dtype))
        return ir_float(ctx, dtype, dtype_largest_float(dtype));
    return ir_int(ctx, dtype, dtype_is_signed(dtype) ? INT64_MAX >> (64 - dtype.bits) : -1);
}

bool ir_get_int(const IrNode *node, int64_t *value) {
    if (ir_as_int(node))
        *value = ir_as_int(node)->value;
    return ir_as_int(node) != NULL;
}

bool ir_is_int(const IrNode *node, int64_t value) {
    return ir_as_int(node) && ir_as_int(node)->value == value;
}

int64_t ir_int_or(const IrNode *node, int64_t fallback) {
    return ir_as_int(node) ? ir_as_int(node)->value : fallback;
}

const IrOperatorInfo *ir_operator_info(IrOperator op) {
    static const IrOperatorInfo operators[IR_OPERATOR_COUNT] = {
        [IR_ADD] = {"+", "add", "Add"},
        [IR_SUB] = {"-", "subtract", "Sub"},
        [IR_MUL] = {"*", "multiply", "Mul"},
        [IR_DIV] = {"/", "truncdiv", "Div"},
        [IR_MOD] = {NULL, "truncmod", "Mod"},
        [IR_FLOOR_DIV] = {"//", "floordiv", "FloorDiv"},
        [IR_FLOOR_MOD] = {"%", "floormod", "FloorMod"},
        [IR_MIN] = {NULL, "min", "Min"},
        [IR_MAX] = {NULL, "max", "Max"},
        [IR_EQ] = {"==", "equal", "EQ"},
        [IR_NE] = {"!=", "not_equal", "NE"},
        [IR_LT] = {"<", "less", "LT"},
        [IR_LE] = {"<=", "less_equal", "LE"},
        [IR_GT] = {">", "greater", "GT"},
        [IR_GE] = {">=", "greater_equal", "GE"},
        [IR_AND] = {"and", "logical_and", "And"},
        [IR_OR] = {"or", "logical_or", "Or"},
        [IR_BIT_AND] = {NULL, "bitwise_and", "bitwise_and"},
        [IR_BIT_OR] = {NULL, "bitwise_or", "bitwise_or"},
        [IR_BIT_XOR] = {NULL, "bitwise_xor", "bitwise_xor"},
        [IR_SHIFT_LEFT] = {NULL, "shift_left", "shift_left"},
        [IR_SHIFT_RIGHT] = {NULL, "shift_right", "shift_right"},
    };
    return &operators[op];
}

const IrBinary *ir_as_operation(const IrNode *node, IrOperator op) {
    const IrBinary *binary = ir_as_binary(node);
    return binary && binary->op == op ? binary : NULL;
}

static DType checked_dtype(IrContext *ctx, const IrNode *value) {
    if (!ir_is_scalar(value))
        ir_fail(ctx, IR_NO_SPAN, "expected a scalar, but got %s", ir_show(ctx, value));
    return ir_dtype(value);
}

/* Whether arithmetic on the two is done in `a`, lanes aside. */
static bool outranks(DType a, DType b) {
    if (dtype_is_float(a) != dtype_is_float(b))
        return dtype_is_float(a);
    if (dtype_is_bool(a) || dtype_is_bool(b))
        return dtype_is_bool(b);
    if ((a.code == DTYPE_CODE_FLOAT) != (b.code == DTYPE_CODE_FLOAT))
        return a.code == DTYPE_CODE_FLOAT;
    return a.bits != b.bits ? a.bits > b.bits : dtype_is_unsigned(a);
}

DType ir_promote(IrContext *ctx, DType a, DType b) {
    if (dtype_equal(a, b))
        return a;
    if (dtype_is_void(a) || dtype_is_void(b) || dtype_is_handle(a) != dtype_is_handle(b) ||
        (a.lanes != b.lanes && a.lanes != 1 && b.lanes != 1))
        ir_fail(ctx, IR_NO_SPAN, "cannot combine %s with %s", dtype_name(ctx->arena, a),
                dtype_name(ctx->arena, b));
    return dtype_with_lanes(outranks(a, b) ? a : b, a.lanes > b.lanes ? a.lanes : b.lanes);
}

static bool fold_division(IrOperator op, bool is_unsigned, int64_t a, int64_t b, int64_t *result) {
    if (b == 0 || (!is_unsigned && a == INT64_MIN && b == -1))
        return false;
    int64_t quotient = is_unsigned ? (int64_t)((uint64_t)a / (uint64_t)b) : a / b;
    int64_t remainder = is_unsigned ? (int64_t)((uint64_t)a % (uint64_t)b) : a % b;
    if (op >= IR_FLOOR_DIV && !is_unsigned && remainder && (remainder < 0) != (b < 0)) {
        quotient -= 1;
        remainder += b;
    }
    *result = op == IR_DIV || op == IR_FLOOR_DIV ? quotient : remainder;
    return true;
}

/* Returns false where the result is undefined. */
static bool fold_integers(IrOperator op, DType dtype, int64_t a, int64_t b, int64_t *result) {
    bool is_unsigned = !dtype_is_signed(dtype);
    if (op >= IR_DIV && op <= IR_FLOOR_MOD)
        return fold_division(op, is_unsigned, a, b, result);
    uint64_t x = (uint64_t)a, y = (uint64_t)b;
    if (op >= IR_SHIFT_LEFT && y >= dtype.bits)
        return false;
    bool less = is_unsigned ? x < y : a < b;
    const uint64_t results[IR_OPERATOR_COUNT] = {
        [IR_ADD] = x + y,
        [IR_SUB] = x - y,
        [IR_MUL] = x * y,
        [IR_MIN] = less ? x : y,
        [IR_MAX] = less ? y : x,
        [IR_EQ] = x == y,
        [IR_NE] = x != y,
        [IR_LT] = less,
        [IR_LE] = less || x == y,
        [IR_GT] = !less && x != y,
        [IR_GE] = !less,
        [IR_AND] = x & y,
        [IR_OR] = x | y,
        [IR_BIT_AND] = x & y,
        [IR_BIT_OR] = x | y,
        [IR_BIT_XOR] = x ^ y,
        [IR_SHIFT_LEFT] = x << (y & 63),
        [IR_SHIFT_RIGHT] = is_unsigned ? x >> (y & 63) : (uint64_t)(a >> (y & 63)),
    };
    *result = (int64_t)results[op];
    return true;
}

/* Folds `value op literal`, and for a commutative operator also the reverse; or returns NULL. */
static const IrNode *fold_identity(IrContext *ctx, IrOperator op, const IrNode *value,
                                   const IrNode *literal) {
    const IrNode *element = ir_as_broadcast(literal) ? ir_as_broadcast(literal)->value : literal;
    bool may_drop = !(value->effects & IR_HAS_EFFECT);
    if (ir_is_int(element, 0)) {
        if (op == IR_ADD || op == IR_SUB || op == IR_OR || op >= IR_BIT_OR)
            return value;
        return (op == IR_MUL || op == IR_AND) && may_drop ? literal : NULL;
    }
    if (!ir_is_int(element, 1))
        return NULL;
    if (op == IR_MUL || op == IR_DIV || op == IR_FLOOR_DIV || op == IR_AND)
        return value;
    if ((op == IR_MOD || op == IR_FLOOR_MOD) && may_drop)
        return ir_int(ctx, ir_dtype(value), 0);
    return op == IR_OR && may_drop ? literal : NULL;
}

const IrNode *ir_binary(IrContext *ctx, IrOperator op, const IrNode *left, const IrNode *right) {
    DType dtype = ir_promote(ctx, checked_dtype(ctx, left), checked_dtype(ctx, right));
    left = ir_cast(ctx, dtype, left);
    right = ir_cast(ctx, dtype, right);
    bool is_logical = op == IR_AND || op == IR_OR;
    /* Arithmetic on bools is left as it is written. */
    if (is_logical ? dtype_is_bool(dtype) : dtype_is_integer(dtype)) {
        int64_t a, b, result;
        if (ir_get_int(left, &a) && ir_get_int(right, &b) &&
            fold_integers(op, dtype, a, b, &result))
            return ir_int(ctx, ir_is_comparison(op) ? DTYPE_BOOL : dtype, result);
        const IrNode *folded = fold_identity(ctx, op, left, right);
        if (!folded && (op == IR_ADD || op == IR_MUL || is_logical))
            folded = fold_identity(ctx, op, right, left);
        if (folded)
            return folded;
    }
    return ir_new_binary(ctx, IR_NO_SPAN, (IrBinary){.op = op, .left = left, .right = right});
}

const IrNode *ir_binary_int(IrContext *ctx, IrOperator op, const IrNode *left, int64_t right) {
    return ir_binary(ctx, op, left, ir_int(ctx, checked_dtype(ctx, left), right));
}

const IrNode *ir_add_int(IrContext *ctx, const IrNode *left, int64_t right) {
    bool subtracts = right < 0 && right != INT64_MIN;
    return ir_binary_int(ctx, subtracts ? IR_SUB : IR_ADD, left, subtracts ? -right : right);
}

const IrNode *ir_mul_int(IrContext *ctx, const IrNode *left, int64_t right) {
    return ir_binary_int(ctx, IR_MUL, left, right);
}

const IrNode *ir_ceil_div(IrContext *ctx, const IrNode *left, const IrNode *right) {
    return ir_floor_div(ctx, ir_add(ctx, left, ir_add_int(ctx, right, -1)), right);
}

const IrNode *ir_product(IrContext *ctx, IrList factors) {
    const IrNode *product = ir_int64(ctx, 1);
    IR_EACH (IrNode, factor, factors)
        product = ir_mul(ctx, product, ir_cast(ctx, DTYPE_INT64, factor));
    return product;
}

const IrNode *ir_and(IrContext *ctx, const IrNode *left, const IrNode *right) {
    if (!left || !right)
        return left ? left : right;
    return ir_binary(ctx, IR_AND, left, right);
}

const IrNode *ir_not(IrContext *ctx, const IrNode *value) {
    if (ir_as_int(value) && dtype_is_bool(ir_dtype(value)))
        return ir_bool(ctx, !ir_as_int(value)->value);
    return ir_new_not(ctx, IR_NO_SPAN, (IrNot){.value = value});
}

void ir_split_conjunction(IrContext *ctx, const IrNode *condition, IrVector *parts) {
    const IrBinary *both = ir_as_operation(condition, IR_AND);
    if (both) {
        ir_split_conjunction(ctx, both->left, parts);
        ir_split_conjunction(ctx, both->right, parts);
    } else if (condition) {
        ir_push(ctx, parts, condition);
    }
}

static const IrNode *cast_literal(IrContext *ctx, DType dtype, const IrNode *value) {
    if (ir_as_float(value)) {
        double number = ir_as_float(value)->value;
        return dtype_is_float(dtype) || isfinite(number) ? ir_float(ctx, dtype, number) : NULL;
    }
    int64_t number = ir_as_int(value)->value;
    if (!dtype_is_float(dtype))
        return ir_int(ctx, dtype, number);
    /* Going through a double would round a large integer twice. */
    bool is_unsigned = dtype_is_unsigned(ir_dtype(value));
    long double exact = is_unsigned ? (long double)(uint64_t)number : (long double)number;
    return ir_float(ctx, dtype, dtype.bits == 32 ? (double)(float)exact : (double)exact);
}

const IrNode *ir_cast(IrContext *ctx, DType dtype, const IrNode *value) {
    DType from = checked_dtype(ctx, value);
    if (dtype.lanes == 1 && from.lanes > 1)
        dtype.lanes = from.lanes;
    if (dtype_equal(from, dtype))
        return value;
    if (dtype.lanes > 1 &&
        (from.lanes == 1 || (from.lanes == dtype.lanes && ir_as_broadcast(value)))) {
        const IrNode *element = from.lanes == 1 ? value : ir_as_broadcast(value)->value;
        return ir_broadcast(ctx, ir_cast(ctx, dtype_element(dtype), element), dtype.lanes);
    }
    const IrRamp *ramp = ir_as_ramp(value);
    if (ramp && dtype_is_signed(from) && dtype_is_signed(dtype) && from.bits >= 32 &&
        dtype.bits > from.bits && from.lanes == dtype.lanes)
        return ir_ramp(ctx, ir_cast(ctx, dtype_element(dtype), ramp->base), ramp->stride,
                       ramp->lanes);
    bool is_literal = (ir_as_int(value) || ir_as_float(value)) && !dtype_is_handle(dtype) &&
                      !dtype_is_void(dtype);
    const IrNode *folded = is_literal ? cast_literal(ctx, dtype, value) : NULL;
    if (folded)
        return folded;
    return ir_new_cast(ctx, IR_NO_SPAN,
                       (IrCast){.node.type = ir_scalar_type(ctx, dtype), .value = value});
}

static const IrNode *choose(IrContext *ctx, IrSelect select) {
    DType dtype =
        ir_promote(ctx, checked_dtype(ctx, select.if_true), checked_dtype(ctx, select.if_false));
    if (dtype.lanes == 1)
        dtype.lanes = checked_dtype(ctx, select.condition).lanes;
    select.if_true = ir_cast(ctx, dtype, select.if_true);
    select.if_false = ir_cast(ctx, dtype, select.if_false);
    int64_t known;
    if (ir_get_int(select.condition, &known))
        return known ? select.if_true : select.if_false;
    return ir_new_select(ctx, IR_NO_SPAN, select);
}

const IrNode *ir_select(IrContext *ctx, const IrNode *condition, const IrNode *if_true,
                        const IrNode *if_false) {
    return choose(ctx,
                  (IrSelect){.condition = condition, .if_true = if_true, .if_false = if_false});
}

const IrNode *ir_if_then_else(IrContext *ctx, const IrNode *condition, const IrNode *if_true,
                              const IrNode *if_false) {
    return choose(ctx, (IrSelect){.condition = condition,
                                  .if_true = if_true,
                                  .if_false = if_false,
                                  .is_lazy = true});
}

const IrNode *ir_ramp(IrContext *ctx, const IrNode *base, const IrNode *stride, int lanes) {
    if (lanes == 1)
        return base;
    stride = ir_cast(ctx, checked_dtype(ctx, base), stride);
    return ir_new_ramp(ctx, IR_NO_SPAN, (IrRamp){.base = base, .stride = stride, .lanes = lanes});
}

const IrNode *ir_broadcast(IrContext *ctx, const IrNode *value, int lanes) {
    if (checked_dtype(ctx, value).lanes == lanes)
        return value;
    return ir_new_broadcast(ctx, IR_NO_SPAN, (IrBroadcast){.value = value, .lanes = lanes});
}

const IrNode *ir_load(IrContext *ctx, const IrBuffer *buffer, IrList indices) {
    return ir_new_load(ctx, IR_NO_SPAN, (IrLoad){.buffer = buffer, .indices = indices});
}

const IrNode *ir_intrinsic(IrContext *ctx, IrIntrinsicKind intrinsic, IrList arguments) {
    IrSignature signature = ir_intrinsic_info(intrinsic)->signature;
    IR_ASSERT(signature != IR_SIGNATURE_GIVEN);
    if (signature == IR_SIGNATURE_DOT)
        return ir_new_intrinsic(ctx, IR_NO_SPAN,
                                (IrIntrinsic){.intrinsic = intrinsic, .arguments = arguments});
    DType dtype = arguments.count ? checked_dtype(ctx, arguments.items[0]) : DTYPE_VOID;
    IR_EACH (IrNode, argument, arguments)
        dtype = ir_promote(ctx, dtype, checked_dtype(ctx, argument));
    bool wants_float = signature == IR_SIGNATURE_FLOAT || signature == IR_SIGNATURE_TEST;
    if (wants_float && (dtype_is_integer(dtype) || dtype_is_bool(dtype)))
        dtype = dtype_with_lanes(DTYPE_FLOAT32, dtype.lanes);
    IrVector converted = {0};
    IR_EACH (IrNode, argument, arguments)
        ir_push(ctx, &converted, ir_cast(ctx, dtype, argument));
    return ir_new_intrinsic(
        ctx, IR_NO_SPAN, (IrIntrinsic){.intrinsic = intrinsic, .arguments = ir_finish(converted)});
}

const IrNode *ir_math(IrContext *ctx, IrIntrinsicKind intrinsic, const IrNode *argument) {
    return ir_intrinsic(ctx, intrinsic, (IrList){&argument, 1});
}

const IrNode *ir_typed_intrinsic(IrContext *ctx, IrIntrinsicKind intrinsic, DType result,
                                 IrList arguments) {
    return ir_new_intrinsic(ctx, IR_NO_SPAN,
                            (IrIntrinsic){.node.type = ir_scalar_type(ctx, result),
                                          .intrinsic = intrinsic,
                                          .arguments = arguments});
}
