#include "passes/lower/conditions.h"

#include "ir/expression.h"
#include "ir/traversal/walk.h"

bool lower_may_trap(const IrNode *node) {
    const IrBinary *binary = ir_as_binary(node);
    return binary && binary->op >= IR_DIV && binary->op <= IR_FLOOR_MOD &&
           dtype_is_integer(ir_dtype(node)) && ir_int_or(binary->right, 0) <= 0;
}

static IrWalkStep stop_at_trap(const IrNode *node, void *state) {
    (void)state;
    return lower_may_trap(node) ? IR_WALK_STOP : IR_WALK_ENTER;
}

bool lower_is_safe_anywhere(IrContext *ctx, const IrNode *expression) {
    return ir_is_pure(expression) && ir_walk(ctx, expression, stop_at_trap, NULL);
}

/* A difference with such a literal could overflow. */
static bool is_huge(const IrNode *side) {
    return ir_int_or(side, 0) > INT64_MAX / 2 || ir_int_or(side, 0) < INT64_MIN / 2;
}

const IrNode *lower_slack(IrContext *ctx, const IrNode *condition) {
    const IrBinary *test = ir_as_binary(condition);
    if (!test || test->op < IR_LT || test->op > IR_GE || !ir_is_pure(condition))
        return NULL;
    DType dtype = ir_dtype(test->left);
    if (!dtype_is_signed(dtype) || dtype.bits < 32 || dtype.lanes > 1 || is_huge(test->left) ||
        is_huge(test->right))
        return NULL;
    bool is_less = test->op == IR_LT || test->op == IR_LE;
    const IrNode *low = ir_cast(ctx, DTYPE_INT64, is_less ? test->left : test->right);
    const IrNode *high = ir_cast(ctx, DTYPE_INT64, is_less ? test->right : test->left);
    return ir_add_int(ctx, ir_sub(ctx, high, low), test->op == IR_LE || test->op == IR_GE);
}

const IrNode *lower_any_lane(IrContext *ctx, const IrNode *mask) {
    const IrNode *most = ir_math(ctx, IR_INTRINSIC_REDUCE_MAX, ir_cast(ctx, DTYPE_INT32, mask));
    return ir_binary_int(ctx, IR_NE, most, 0);
}
