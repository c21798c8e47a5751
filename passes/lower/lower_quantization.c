/* Computes the levels of a quantisation with fewer float operations, and the same results:
 *     uint8(min(max(nearbyint(x) + zero, 0), 255))
 *         =>    uint8(min(bits(max(x, -zero) + 1.5 * 2^23) - bits(1.5 * 2^23) + zero, 255))
 * The addition rounds to a whole number, which the sum's low bits then hold. These operations take
 * as long as the product before them where that is short, as in a 1x1 convolution. */
#include <math.h>

#include "ir/expression.h"
#include "ir/traversal/rewrite.h"
#include "passes/pass.h"

enum { ROUNDER = 3 << 22, ROUNDER_BITS = 0x4b400000, WIDEST_LEVEL = 16 };

typedef struct {
    const IrNode *steps;
    const IrNode *zero, *lowest, *highest; /* In int32. */
} Quantization;

static bool is_level(DType dtype) { return dtype_is_integer(dtype) && dtype.bits <= WIDEST_LEVEL; }

/* A float that is sure to be a small whole number, in int32. Or else NULL. */
static const IrNode *as_whole(IrContext *ctx, const IrNode *node) {
    const IrFloat *literal = ir_as_float(node);
    const IrCast *cast = ir_as_cast(node);
    if (literal && fabs(literal->value) < 1 << WIDEST_LEVEL &&
        literal->value == floor(literal->value))
        return ir_int(ctx, DTYPE_INT32, (int64_t)literal->value);
    return cast && is_level(ir_dtype(cast->value)) ? ir_cast(ctx, DTYPE_INT32, cast->value) : NULL;
}

static bool match(IrContext *ctx, const IrCast *cast, Quantization *out) {
    const IrBinary *upper = ir_as_operation(cast->value, IR_MIN),
                   *lower = upper ? ir_as_operation(upper->left, IR_MAX) : NULL;
    if (!lower || !is_level(ir_dtype(&cast->node)) ||
        !dtype_equal(ir_dtype(cast->value), DTYPE_FLOAT32))
        return false;
    const IrBinary *shift = ir_as_operation(lower->left, IR_ADD);
    const IrIntrinsic *rounding = ir_as_intrinsic(shift ? shift->left : lower->left);
    if (!rounding || rounding->intrinsic != IR_INTRINSIC_NEARBYINT)
        return false;
    *out = (Quantization){rounding->arguments.items[0],
                          shift ? as_whole(ctx, shift->right) : ir_int(ctx, DTYPE_INT32, 0),
                          as_whole(ctx, lower->right), as_whole(ctx, upper->right)};
    int64_t lowest, highest;
    return out->zero && out->lowest && out->highest && ir_get_int(out->lowest, &lowest) &&
           ir_get_int(out->highest, &highest) && lowest <= highest &&
           dtype_wrap(ir_dtype(&cast->node), lowest) == lowest &&
           dtype_wrap(ir_dtype(&cast->node), highest) == highest;
}

/* A bound of the levels, less the zero point. */
static const IrNode *steps_to(IrContext *ctx, Quantization parts, const IrNode *bound) {
    return ir_cast(ctx, DTYPE_FLOAT32, ir_sub(ctx, bound, parts.zero));
}

static const IrNode *level_of(IrContext *ctx, Quantization parts) {
    const IrNode *sum = ir_add_int(
                     ctx, ir_max(ctx, parts.steps, steps_to(ctx, parts, parts.lowest)), ROUNDER),
                 *bits = ir_typed_intrinsic(ctx, IR_INTRINSIC_REINTERPRET, DTYPE_INT32,
                                            IR_LIST(ctx, sum)),
                 *level = ir_add(ctx, bits, ir_add_int(ctx, parts.zero, -ROUNDER_BITS));
    return ir_min(ctx, level, parts.highest);
}

/* float32(int32(level) - zero), which is how a level is dequantised again at once. */
static bool match_round_trip(IrContext *ctx, const IrCast *cast, Quantization *out) {
    const IrBinary *shift = ir_as_operation(cast->value, IR_SUB);
    const IrCast *level = ir_as_cast(shift ? shift->left : cast->value);
    if (level && dtype_equal(ir_dtype(&level->node), DTYPE_INT32))
        level = ir_as_cast(level->value);
    else if (shift)
        return false;
    return level && dtype_equal(ir_dtype(&cast->node), DTYPE_FLOAT32) && match(ctx, level, out) &&
           out->zero == (shift ? shift->right : ir_int(ctx, DTYPE_INT32, 0));
}

static const IrNode *rounded_steps(IrContext *ctx, Quantization parts) {
    const IrNode *clamped =
        ir_min(ctx, ir_max(ctx, parts.steps, steps_to(ctx, parts, parts.lowest)),
               steps_to(ctx, parts, parts.highest));
    return ir_add_int(ctx, ir_add_int(ctx, clamped, ROUNDER), -ROUNDER);
}

static const IrNode *rewrite_cast(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    Quantization parts;
    bool is_round_trip = match_round_trip(ctx, ir_as_cast(node), &parts);
    if (!is_round_trip && !match(ctx, ir_as_cast(node), &parts))
        return ir_rewrite_children(rewriter, node);
    parts.steps = ir_rewrite(rewriter, parts.steps);
    return is_round_trip ? rounded_steps(ctx, parts)
                         : ir_cast(ctx, ir_dtype(node), level_of(ctx, parts));
}

static const IrNode *lower_quantization(const PassContext *pass, const IrPrimFunc *function) {
    IrRewriter rewriter = {.ctx = pass->ctx, .on = {[IR_CAST] = rewrite_cast}};
    return ir_rewrite(&rewriter, &function->node);
}

const PassInfo pass_lower_quantization = {
    .name = "LowerQuantization",
    .summary = "Rounds and clamps to narrow integers with fewer float operations.",
    .on_prim_func = lower_quantization,
};
