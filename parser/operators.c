/* Python's operators: on plain numbers as in Python, on scalars as in TensorIR, and on tensors as
 * calls of Relax operators. */
#include <math.h>
#include <string.h>

#include "ir/ops/op.h"
#include "parser/grammar.h"
#include "parser/translator.h"

typedef struct {
    const char *text;
    IrOperator op;
    const char *on_tensors;
} Infix;

static const Infix infixes[] = {
    {"+", IR_ADD, "R.add"},
    {"-", IR_SUB, "R.subtract"},
    {"*", IR_MUL, "R.multiply"},
    {"/", IR_DIV, "R.divide"},
    {"//", IR_FLOOR_DIV, "R.floor_divide"},
    {"%", IR_FLOOR_MOD, "R.mod"},
    {"==", IR_EQ, "R.equal"},
    {"!=", IR_NE, "R.not_equal"},
    {"<", IR_LT, "R.less"},
    {"<=", IR_LE, "R.less_equal"},
    {">", IR_GT, "R.greater"},
    {">=", IR_GE, "R.greater_equal"},
    {"and", IR_AND, "R.logical_and"},
    {"or", IR_OR, "R.logical_or"},
    {"&", IR_BIT_AND, "R.bitwise_and"},
    {"|", IR_BIT_OR, "R.bitwise_or"},
    {"^", IR_BIT_XOR, "R.bitwise_xor"},
    {"<<", IR_SHIFT_LEFT, "R.left_shift"},
    {">>", IR_SHIFT_RIGHT, "R.right_shift"},
};

/* Whether the token is the operator `text`, or the assignment that updates with it. */
static bool spells(const Token *token, const char *text) {
    size_t length = token_length(token) - (token->kind == TOKEN_UPDATE);
    return strlen(text) == length && memcmp(token->text, text, length) == 0;
}

bool operator_truth(Value value, bool *truth) {
    if (value_is_number(value))
        *truth = value.kind == VALUE_REAL ? value.real != 0 : value.integer != 0;
    else if (value.kind == VALUE_STRING)
        *truth = *value.text != '\0';
    else if (value.kind == VALUE_NONE)
        *truth = false;
    else
        return false;
    return true;
}

static Value boolean(bool truth) { return (Value){.kind = VALUE_BOOL, .integer = truth}; }
static Value real(double number) { return (Value){.kind = VALUE_REAL, .real = number}; }

/* `order` is negative, zero or positive, or NaN for unordered. */
static Value compare(IrOperator op, double order) {
    const bool results[] = {[IR_EQ] = order == 0, [IR_NE] = order != 0, [IR_LT] = order < 0,
                            [IR_LE] = order <= 0, [IR_GT] = order > 0,  [IR_GE] = order >= 0};
    return boolean(results[op]);
}

/* Python's %, which is exact and has the sign of `b`. */
static double floored_remainder(double a, double b) {
    double rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : copysign(rest, b);
}

static Value fold_reals(IrContext *ctx, IrOperator op, double a, double b) {
    switch (op) {
    case IR_ADD:
        return real(a + b);
    case IR_SUB:
        return real(a - b);
    case IR_MUL:
        return real(a * b);
    case IR_DIV:
        return real(a / b);
    case IR_FLOOR_DIV:
        return real(round((a - floored_remainder(a, b)) / b));
    case IR_FLOOR_MOD:
        return real(floored_remainder(a, b));
    default:
        if (!ir_is_comparison(op))
            ir_fail(ctx, ctx->span, "this operator needs integers");
        return compare(op, a == b ? 0 : a - b);
    }
}

static WideInteger multiply(IrContext *ctx, WideInteger a, WideInteger b) {
    WideInteger product;
    if (__builtin_mul_overflow(a, b, &product))
        product = (WideInteger)UINT64_MAX + 1;
    return value_of_integer(ctx, ctx->span, product).integer;
}

static WideInteger fold_integers(IrContext *ctx, IrOperator op, WideInteger a, WideInteger b) {
    if ((op == IR_SHIFT_LEFT || op == IR_SHIFT_RIGHT) && b < 0)
        ir_fail(ctx, ctx->span, "this shifts by a negative count");
    int shift = b < 64 ? (int)(b & 63) : 64;
    switch (op) {
    case IR_ADD:
        return a + b;
    case IR_SUB:
        return a - b;
    case IR_MUL:
        return multiply(ctx, a, b);
    case IR_FLOOR_DIV:
        return a / b - (a % b != 0 && (a < 0) != (b < 0));
    case IR_FLOOR_MOD:
        return (a % b + b) % b;
    case IR_SHIFT_LEFT:
        return multiply(ctx, a, (WideInteger)1 << shift);
    case IR_SHIFT_RIGHT:
        return a >> shift;
    case IR_BIT_XOR:
        return a ^ b;
    case IR_AND:
    case IR_BIT_AND:
        return a & b;
    default:
        return a | b;
    }
}

static Value fold_numbers(IrContext *ctx, IrOperator op, Value left, Value right) {
    bool divides = op == IR_DIV || op == IR_FLOOR_DIV || op == IR_FLOOR_MOD;
    if (divides && value_real(ctx, right) == 0)
        ir_fail(ctx, ctx->span, "this divides by zero");
    if (left.kind == VALUE_REAL || right.kind == VALUE_REAL || op == IR_DIV)
        return fold_reals(ctx, op, value_real(ctx, left), value_real(ctx, right));
    if (ir_is_comparison(op))
        return compare(op, (double)(left.integer - right.integer));
    WideInteger result = fold_integers(ctx, op, left.integer, right.integer);
    bool is_logical =
        left.kind == VALUE_BOOL && right.kind == VALUE_BOOL && op >= IR_AND && op <= IR_BIT_XOR;
    return is_logical ? boolean(result) : value_of_integer(ctx, ctx->span, result);
}

static Value join_lists(IrContext *ctx, Value left, Value right, int64_t repeats) {
    ValueList items = {0};
    if (left.items.count > 0 && repeats > SYNTAX_DEPTH_LIMIT / left.items.count + 1)
        ir_fail(ctx, ctx->span, "this list is too large");
    for (int64_t i = 0; i < repeats && left.items.count > 0; i++)
        VECTOR_EACH (Value, item, left.items)
            VECTOR_PUSH(ctx->arena, &items, *item);
    if (right.kind == VALUE_LIST)
        VECTOR_EACH (Value, item, right.items)
            VECTOR_PUSH(ctx->arena, &items, *item);
    return value_of_list(ctx, ctx->span, items);
}

static bool is_tensor(Value value) { return value_node(value) && ir_is_tensor(value.node); }

/* A Python number beside a tensor is a constant of the tensor's dtype. */
static const IrNode *tensor_operand(Translator *self, Value value, Value other) {
    if (!value_is_number(value))
        return relax_atom(self, relax_value(self, value));
    return ir_scalar_constant(self->ctx, value_literal(self->ctx, value, ir_dtype(other.node)));
}

static Value apply_to_tensors(Translator *self, const char *name, Value left, Value right) {
    IrList operands =
        IR_LIST(self->ctx, tensor_operand(self, left, right), tensor_operand(self, right, left));
    return VALUE_OF(op_call(self->ctx, name, operands, IR_EMPTY));
}

const IrNode *operator_scalar(Translator *self, IrOperator op, Value left, Value right) {
    const IrNode *operands[2];
    convert_pair(self, (Value[]){left, right}, operands);
    /* In a comparison, unlike in arithmetic, a Python number takes the other side's dtype. */
    for (int i = 0; i < 2 && ir_is_comparison(op); i++) {
        Value number = i ? right : left;
        DType other = dtype_element(ir_dtype(operands[1 - i]));
        if (value_is_number(number) && !dtype_is_handle(other) && value_fits(number, other))
            operands[i] = value_literal(self->ctx, number, other);
    }
    return ir_binary(self->ctx, op, operands[0], operands[1]);
}

static Value power(Translator *self, Value base, Value exponent) {
    IrContext *ctx = self->ctx;
    if (is_tensor(base) || is_tensor(exponent))
        return apply_to_tensors(self, "R.power", base, exponent);
    if (!value_is_number(base) || !value_is_number(exponent))
        ir_fail(ctx, ctx->span, "'**' does not apply to scalars; write T.pow(x, y)");
    if (base.kind == VALUE_REAL || exponent.kind == VALUE_REAL || exponent.integer < 0)
        return real(pow(value_real(ctx, base), value_real(ctx, exponent)));
    WideInteger result = 1;
    for (int64_t i = value_integer(ctx, exponent, 0, 64); i > 0; i--)
        result = multiply(ctx, result, base.integer);
    return value_of_integer(ctx, ctx->span, result);
}

static Value apply_infix(Translator *self, const Infix *infix, Value left, Value right) {
    IrContext *ctx = self->ctx;
    IrOperator op = infix->op;
    if (value_is_number(left) && value_is_number(right))
        return fold_numbers(ctx, op, left, right);
    if (left.kind == VALUE_STRING && right.kind == VALUE_STRING && (op == IR_EQ || op == IR_NE))
        return compare(op, strcmp(left.text, right.text) != 0);
    if (left.kind == VALUE_LIST && right.kind == VALUE_LIST && op == IR_ADD)
        return join_lists(ctx, left, right, 1);
    if (left.kind == VALUE_LIST && right.kind == VALUE_INTEGER && op == IR_MUL)
        return join_lists(ctx, left, right, value_integer(ctx, right, INT64_MIN, INT64_MAX));
    if (is_tensor(left) || is_tensor(right))
        return apply_to_tensors(self, infix->on_tensors, left, right);
    const IrNode *result = operator_scalar(self, op, left, right);
    if (op == IR_DIV && !dtype_is_float(ir_dtype(result)))
        ir_fail(ctx, ctx->span,
                "'/' on integers is ambiguous; write '//' to round down, or T.truncdiv to round "
                "toward zero");
    return VALUE_OF(result);
}

Value operator_binary(Translator *self, const Token *token, Value left, Value right) {
    for (int i = 0; i < COUNT_OF(infixes); i++)
        if (spells(token, infixes[i].text))
            return apply_infix(self, &infixes[i], left, right);
    if (spells(token, "**"))
        return power(self, left, right);
    if (spells(token, "@") && is_tensor(left))
        return apply_to_tensors(self, "R.matmul", left, right);
    ir_fail(self->ctx, token->span, "the operator '%.*s' has no meaning in TVMScript",
            (int)token_length(token), token->text);
}

static Value negate(Translator *self, Value operand) {
    IrContext *ctx = self->ctx;
    if (operand.kind == VALUE_REAL) {
        operand.real = -operand.real;
        return operand;
    }
    if (value_is_number(operand))
        return value_of_integer(ctx, ctx->span, -operand.integer);
    const IrNode *scalar = convert_scalar(self, operand);
    if (ir_as_float(scalar))
        return VALUE_OF(ir_float(ctx, ir_dtype(scalar), -ir_as_float(scalar)->value));
    return VALUE_OF(ir_mul_int(ctx, scalar, -1));
}

Value operator_unary(Translator *self, const Token *token, Value operand) {
    IrContext *ctx = self->ctx;
    bool truth;
    if (token->kind == '+')
        return operand;
    if (is_tensor(operand)) {
        const char *name = token->kind == '-'   ? "R.negative"
                           : token->kind == '~' ? "R.bitwise_not"
                                                : "R.logical_not";
        return VALUE_OF(op_call(ctx, name, IR_LIST(ctx, operand.node), IR_EMPTY));
    }
    if (token->kind == '-')
        return negate(self, operand);
    if (token->kind == TOKEN_NOT)
        return operator_truth(operand, &truth)
                   ? boolean(!truth)
                   : VALUE_OF(ir_not(ctx, convert_condition(self, operand)));
    if (operand.kind == VALUE_INTEGER)
        return value_of_integer(ctx, ctx->span, ~operand.integer);
    return VALUE_OF(ir_math(ctx, IR_INTRINSIC_BITWISE_NOT, convert_scalar(self, operand)));
}
