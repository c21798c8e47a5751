/* Reads chains of quotients and remainders as digits of one number. */
#include "ir/analysis/digit.h"

#include "ir/analysis/access.h"
#include "ir/traversal/walk.h"

static IrWalkStep stop_at_member(const IrNode *node, void *set) {
    return node->kind == IR_VAR && map_has(set, node) ? IR_WALK_STOP : IR_WALK_ENTER;
}

bool ir_uses_any(IrContext *ctx, const IrNode *expression, const Map *set) {
    return !ir_walk(ctx, expression, stop_at_member, (void *)set);
}

const IrNode *ir_without_index_casts(const IrNode *index) {
    while (index->kind == IR_CAST && ir_is_known_index(index) &&
           ir_is_known_index(ir_as_cast(index)->value))
        index = ir_as_cast(index)->value;
    return index;
}

const IrNode *ir_index_math(const IrSpace *space, IrOperator op, const IrNode *left,
                            const IrNode *right) {
    IrContext *ctx = space->ctx;
    const IrNode *result =
        ir_binary(ctx, op, ir_cast(ctx, DTYPE_INT64, left), ir_cast(ctx, DTYPE_INT64, right));
    return result->kind == IR_INT ? result : arith_simplify(space->arith, result);
}

const IrNode *ir_exact_quotient(const IrSpace *space, const IrNode *value, const IrNode *divisor) {
    if (ir_is_int(divisor, 0))
        return NULL;
    if (value == divisor)
        return ir_int64(space->ctx, 1);
    const IrNode *quotient = ir_index_math(space, IR_FLOOR_DIV, value, divisor);
    const IrNode *product = ir_index_math(space, IR_MUL, quotient, divisor);
    return ir_is_int(ir_index_math(space, IR_SUB, value, product), 0) ? quotient : NULL;
}

bool ir_is_at_most(const IrSpace *space, const IrNode *left, const IrNode *right) {
    if (left == right)
        return true;
    const IrNode *claim = ir_le(space->ctx, left, right);
    return claim->kind == IR_INT ? ir_is_int(claim, 1) : arith_prove(space->arith, claim);
}

IrDigit ir_digit(const IrSpace *space, const IrNode *index) {
    index = ir_without_index_casts(index);
    IrDigit whole = {index, ir_int64(space->ctx, 1), NULL};
    const IrBinary *binary = ir_as_binary(index);
    if (!binary || (binary->op != IR_FLOOR_DIV && binary->op != IR_FLOOR_MOD) ||
        ir_varies(space, binary->right) || ir_is_int(binary->right, 0) ||
        !ir_is_at_most(space, ir_int64(space->ctx, 0), binary->right))
        return whole;
    IrDigit digit = ir_digit(space, binary->left);
    const IrNode *cut = ir_index_math(space, IR_MUL, digit.lower, binary->right);
    if (digit.upper && !ir_exact_quotient(space, digit.upper, cut)) {
        digit = (IrDigit){ir_without_index_casts(binary->left), whole.lower, NULL};
        cut = ir_index_math(space, IR_MUL, digit.lower, binary->right);
    }
    if (binary->op == IR_FLOOR_DIV)
        digit.lower = cut;
    else
        digit.upper = cut;
    return digit;
}
