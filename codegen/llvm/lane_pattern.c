#include "codegen/llvm/lane_pattern.h"

#include <stdlib.h>

#include "ir/expression.h"

/* Larger numbers are left in the base, so that no distance overflows. */
enum { LARGEST_NUMBER = 1 << 20, LARGEST_EXPRESSION = 128 };

static bool is_small(const IrNode *node) {
    int64_t value = ir_int_or(node, INT64_MAX);
    return value > -LARGEST_NUMBER && value < LARGEST_NUMBER;
}

static bool is_multiple(const IrNode *node, int64_t number) {
    const IrBinary *binary = ir_as_binary(node);
    if (binary && binary->op == IR_ADD)
        return is_multiple(binary->left, number) && is_multiple(binary->right, number);
    return ir_int_or(binary && binary->op == IR_MUL ? binary->right : node, 1) % number == 0;
}

static bool split(IrContext *ctx, const IrNode *node, LanePattern *out);

static bool split_binary(IrContext *ctx, const IrBinary *binary, LanePattern *out) {
    LanePattern right;
    if (!split(ctx, binary->left, out) || !split(ctx, binary->right, &right))
        return false;
    IrOperator op = binary->op;
    int64_t number =
        ir_as_broadcast(binary->right) && is_small(right.base) ? ir_int_or(right.base, 0) : 0;
    bool divides = (op == IR_FLOOR_DIV || op == IR_FLOOR_MOD) && number > 0 &&
                   (is_small(out->base) || is_multiple(out->base, number));
    int64_t start = is_small(out->base) ? ir_int_or(out->base, 0) : 0;
    if (op != IR_ADD && op != IR_SUB && !(op == IR_MUL && number) && !divides)
        return false;
    for (int i = 0; i < ir_dtype(&binary->node).lanes; i++) {
        int64_t *distance = &out->distances[i], whole = divides ? *distance + start : 0;
        if (whole < 0)
            return false;
        *distance = op == IR_ADD         ? *distance + right.distances[i]
                    : op == IR_SUB       ? *distance - right.distances[i]
                    : op == IR_MUL       ? *distance * number
                    : op == IR_FLOOR_DIV ? whole / number
                                         : whole % number;
        if (llabs(*distance) >= LARGEST_NUMBER)
            return false;
    }
    out->base = divides && is_small(out->base) ? ir_int64(ctx, 0)
                                               : ir_binary(ctx, op, out->base, right.base);
    return true;
}

static bool split(IrContext *ctx, const IrNode *node, LanePattern *out) {
    const IrRamp *ramp = ir_as_ramp(node);
    const IrBroadcast *broadcast = ir_as_broadcast(node);
    if (ir_as_binary(node))
        return split_binary(ctx, ir_as_binary(node), out);
    if (!broadcast && !(ramp && is_small(ramp->stride)))
        return false;
    out->base = ramp ? ramp->base : broadcast->value;
    out->distances = ARENA_ARRAY(ctx->arena, int64_t, ir_dtype(node).lanes);
    for (int i = 0; i < ir_dtype(node).lanes; i++)
        out->distances[i] = ramp ? i * ir_int_or(ramp->stride, 0) : 0;
    return ir_dtype(out->base).lanes == 1;
}

bool lane_pattern_find(IrContext *ctx, const IrNode *offsets, LanePattern *out) {
    if (!dtype_equal(dtype_element(ir_dtype(offsets)), DTYPE_INT64) ||
        offsets->size > LARGEST_EXPRESSION || !split(ctx, offsets, out))
        return false;
    int64_t least = INT64_MAX, most = INT64_MIN;
    for (int i = 0; i < ir_dtype(offsets).lanes; i++) {
        least = out->distances[i] < least ? out->distances[i] : least;
        most = out->distances[i] > most ? out->distances[i] : most;
    }
    for (int i = 0; i < ir_dtype(offsets).lanes; i++)
        out->distances[i] -= least;
    out->base = ir_add_int(ctx, out->base, least);
    out->span = most - least + 1;
    return true;
}

int lane_pattern_run(LanePattern pattern, int lanes) {
    int breaks = lanes;
    for (int i = 1; i < lanes; i++)
        breaks |= pattern.distances[i] == pattern.distances[i - 1] + 1 ? 0 : i;
    return breaks & -breaks;
}
