#include "passes/graph/continuity.h"

#include <math.h>

#include "ir/interp/scalar.h"

/* How many operations deep an expression is examined. An activation function has far fewer. */
enum { DEPTH_LIMIT = 12 };
/* Arms that differ by this share of their size differ by a few roundings of float32. */
static const double ARM_TOLERANCE = 1e-6;

static const IrNode *resolve(const Map *formulas, const IrNode *node) {
    while (map_has(formulas, node))
        node = map_get(formulas, node);
    return node;
}

static bool is_float(const IrNode *node) {
    return ir_is_scalar(node) && dtype_is_float(ir_dtype(node));
}

/* ---- Single operations ---- */

typedef enum { ANY_SIGN, NOT_NEGATIVE, POSITIVE } Sign;

static Sign sign_of(const Map *formulas, const IrNode *node, int depth) {
    node = resolve(formulas, node);
    const IrIntrinsic *call = ir_as_intrinsic(node);
    const IrBinary *binary = ir_as_binary(node);
    if (ir_as_float(node))
        return (Sign)((ir_as_float(node)->value >= 0) + (ir_as_float(node)->value > 0));
    if (call && (call->intrinsic == IR_INTRINSIC_EXP || call->intrinsic == IR_INTRINSIC_SIGMOID))
        return POSITIVE;
    if ((call && call->intrinsic == IR_INTRINSIC_FABS) ||
        (binary && binary->op == IR_MUL && binary->left == binary->right))
        return NOT_NEGATIVE;
    if (!binary || (binary->op != IR_ADD && binary->op != IR_MAX) || depth == DEPTH_LIMIT)
        return ANY_SIGN;
    Sign left = sign_of(formulas, binary->left, depth + 1),
         right = sign_of(formulas, binary->right, depth + 1);
    if (binary->op == IR_ADD && (left == ANY_SIGN || right == ANY_SIGN))
        return ANY_SIGN;
    return left > right ? left : right;
}

/* `operand`, unless it stays clear of zero, where a divisor, a root or a logarithm has its edge. */
static IrList unless_positive(IrContext *ctx, const Map *formulas, const IrNode *operand) {
    return sign_of(formulas, operand, 0) == POSITIVE ? IR_EMPTY : IR_LIST(ctx, operand);
}

/* Whether adding `term` leaves no bits for a fraction, which is a common way to round. */
static bool drops_fractions(const IrNode *term) {
    const IrFloat *literal = ir_as_float(term);
    DType dtype = ir_dtype(term);
    return literal && isfinite(literal->value) &&
           dtype_round(dtype, fabs(literal->value) + 0.25) == fabs(literal->value);
}

static IrList jumps_of_binary(IrContext *ctx, const Map *formulas, const IrBinary *binary) {
    bool adds = binary->op == IR_ADD || binary->op == IR_SUB;
    if (binary->op == IR_DIV)
        return unless_positive(ctx, formulas, binary->right);
    if (binary->op == IR_MOD || ir_is_comparison(binary->op) ||
        (adds && (drops_fractions(binary->left) || drops_fractions(binary->right))))
        return IR_LIST(ctx, binary->left, binary->right);
    return IR_EMPTY;
}

static IrList jumps_of_intrinsic(IrContext *ctx, const Map *formulas, const IrIntrinsic *call) {
    switch (call->intrinsic) {
    case IR_INTRINSIC_SQRT:
    case IR_INTRINSIC_RSQRT:
    case IR_INTRINSIC_POW:
    case IR_INTRINSIC_LOG:
    case IR_INTRINSIC_LOG2:
    case IR_INTRINSIC_LOG10:
    case IR_INTRINSIC_LOG1P:
        return unless_positive(ctx, formulas, call->arguments.items[0]);
    case IR_INTRINSIC_ASIN:
    case IR_INTRINSIC_ACOS:
    case IR_INTRINSIC_ACOSH:
    case IR_INTRINSIC_ATANH:
    case IR_INTRINSIC_ATAN2:
    case IR_INTRINSIC_FMOD:
    case IR_INTRINSIC_COPYSIGN:
    case IR_INTRINSIC_FLOOR:
    case IR_INTRINSIC_CEIL:
    case IR_INTRINSIC_TRUNC:
    case IR_INTRINSIC_ROUND:
    case IR_INTRINSIC_NEARBYINT:
    case IR_INTRINSIC_REINTERPRET:
    case IR_INTRINSIC_CALL_EXTERN:
    case IR_INTRINSIC_CALL_PURE_EXTERN:
        return call->arguments;
    default:
        return IR_EMPTY;
    }
}

IrList continuity_jumping_operands(IrContext *ctx, const Map *formulas, const IrNode *expression) {
    const IrBinary *binary = ir_as_binary(expression);
    const IrCast *cast = ir_as_cast(expression);
    if (binary && is_float(binary->left) && !continuity_ignores_rounding(expression))
        return jumps_of_binary(ctx, formulas, binary);
    if (ir_as_intrinsic(expression))
        return jumps_of_intrinsic(ctx, formulas, ir_as_intrinsic(expression));
    return cast && is_float(cast->value) && !is_float(expression) ? IR_LIST(ctx, cast->value)
                                                                  : IR_EMPTY;
}

static bool is_infinite(const IrNode *node) {
    return ir_as_float(node) && isinf(ir_as_float(node)->value);
}

bool continuity_ignores_rounding(const IrNode *expression) {
    const IrBinary *binary = ir_as_binary(expression);
    const IrIntrinsic *call = ir_as_intrinsic(expression);
    if (call)
        return ir_intrinsic_info(call->intrinsic)->signature == IR_SIGNATURE_TEST;
    return binary && ir_is_comparison(binary->op) &&
           (binary->left == binary->right || is_infinite(binary->left) ||
            is_infinite(binary->right));
}

/* ---- Selects ---- */

/* Evaluates expressions at one point, where everything unknown has some unremarkable value. */
typedef struct {
    IrContext *ctx;
    const Map *formulas;
    int sign;   /* Of those values. */
    Map values; /* An expression to its Scalar. */
} Probe;

static Scalar remember(Probe *probe, const IrNode *node, Scalar value) {
    Arena *arena = probe->ctx->arena;
    map_put(arena, &probe->values, node, arena_copy(arena, &value, sizeof value));
    return value;
}

static Scalar unknown_value(const Probe *probe, const IrNode *node) {
    if (is_float(node))
        return (Scalar){.real = probe->sign * sqrt(2.1 + probe->values.count)};
    return (Scalar){.integer = probe->sign > 0};
}

static Scalar evaluate(Probe *probe, const IrNode *node, int depth);

static Scalar evaluate_operation(Probe *probe, const IrNode *node, int depth) {
    const IrBinary *binary = ir_as_binary(node);
    const IrCast *cast = ir_as_cast(node);
    const IrSelect *select = ir_as_select(node);
    const IrIntrinsic *call = ir_as_intrinsic(node);
    if (binary) {
        Scalar left = evaluate(probe, binary->left, depth);
        return scalar_binary(binary->op, ir_dtype(binary->left), left,
                             evaluate(probe, binary->right, depth));
    }
    if (cast)
        return scalar_cast(ir_dtype(node), ir_dtype(cast->value),
                           evaluate(probe, cast->value, depth));
    if (select) {
        bool holds = evaluate(probe, select->condition, depth).integer;
        return evaluate(probe, holds ? select->if_true : select->if_false, depth);
    }
    if (!call || call->arguments.count != 1 || !is_float(call->arguments.items[0]) ||
        ir_intrinsic_info(call->intrinsic)->signature == IR_SIGNATURE_GIVEN)
        return unknown_value(probe, node);
    return scalar_intrinsic(call->intrinsic, ir_dtype(call->arguments.items[0]),
                            evaluate(probe, call->arguments.items[0], depth), (Scalar){0});
}

static Scalar evaluate(Probe *probe, const IrNode *node, int depth) {
    node = resolve(probe->formulas, node);
    const Scalar *known = map_get(&probe->values, node);
    if (known)
        return *known;
    if (ir_as_float(node) || ir_as_int(node))
        return scalar_from_literal(node);
    bool is_opaque =
        depth == DEPTH_LIMIT || ir_dtype(node).lanes != 1 || !dtype_is_computable(ir_dtype(node));
    return remember(probe, node,
                    is_opaque ? unknown_value(probe, node)
                              : evaluate_operation(probe, node, depth + 1));
}

/* Gives `node` a value. If it is x * literal, as in a softplus, that also fixes x. */
static void fix(Probe *probe, const IrNode *node, Scalar value) {
    node = resolve(probe->formulas, node);
    remember(probe, node, value);
    const IrBinary *product = ir_as_operation(node, IR_MUL);
    if (product && ir_as_float(product->right))
        remember(probe, resolve(probe->formulas, product->left),
                 (Scalar){.real = value.real / ir_as_float(product->right)->value});
}

static bool meet_at(IrContext *ctx, const Map *formulas, const IrSelect *select,
                    const IrBinary *comparison) {
    bool swaps = ir_as_float(comparison->left);
    for (int sign = -1; sign <= 1; sign += 2) {
        Probe probe = {ctx, formulas, sign};
        fix(&probe, swaps ? comparison->right : comparison->left,
            evaluate(&probe, swaps ? comparison->left : comparison->right, 0));
        double first = evaluate(&probe, select->if_true, 0).real;
        double second = evaluate(&probe, select->if_false, 0).real;
        if (!(fabs(first - second) <= ARM_TOLERANCE * fmin(fabs(first), fabs(second))))
            return false;
    }
    return true;
}

static bool meet_throughout(IrContext *ctx, const Map *formulas, const IrSelect *select,
                            const IrNode *condition, int depth, IrVector *inputs) {
    const IrNode *test = resolve(formulas, condition);
    const IrBinary *binary = ir_as_binary(test);
    if (depth == DEPTH_LIMIT)
        return false;
    if (ir_as_not(test))
        return meet_throughout(ctx, formulas, select, ir_as_not(test)->value, depth + 1, inputs);
    if (binary && (binary->op == IR_AND || binary->op == IR_OR))
        return meet_throughout(ctx, formulas, select, binary->left, depth + 1, inputs) &&
               meet_throughout(ctx, formulas, select, binary->right, depth + 1, inputs);
    if (!binary || !is_float(binary->left) || continuity_ignores_rounding(test)) {
        ir_push(ctx, inputs, condition);
        return true;
    }
    ir_push_all(ctx, inputs, IR_LIST(ctx, binary->left, binary->right));
    return meet_at(ctx, formulas, select, binary);
}

bool continuity_arms_meet(IrContext *ctx, const Map *formulas, const IrSelect *select,
                          IrVector *inputs) {
    return is_float(&select->node) &&
           meet_throughout(ctx, formulas, select, select->condition, 0, inputs);
}
