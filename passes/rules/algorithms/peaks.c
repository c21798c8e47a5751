#include "passes/rules/algorithms/peaks.h"

/* Bits of a float32: those of its exponent, and the powers 2^-126 and 2^126. */
enum { EXPONENT = 0x7f800000, SMALLEST_POWER = 0x00800000, LARGEST_POWER = 0x7e800000 };

const IrNode *peak_of(IrContext *ctx, const IrNode *value) {
    const IrNode *bits =
        ir_typed_intrinsic(ctx, IR_INTRINSIC_REINTERPRET, DTYPE_INT32, IR_LIST(ctx, value));
    return ir_binary_int(ctx, IR_BIT_AND, bits, INT32_MAX);
}

Stage peak_stage(IrContext *ctx, const char *name, const IrNode *value, IrList spatial,
                 IrList reduce) {
    return stage_reducing(ctx, name, IR_MAX, peak_of(ctx, value), spatial, reduce);
}

const IrNode *peak_as_float(IrContext *ctx, const IrNode *peak) {
    return ir_typed_intrinsic(ctx, IR_INTRINSIC_REINTERPRET, DTYPE_FLOAT32, IR_LIST(ctx, peak));
}

const IrNode *peak_is_below(IrContext *ctx, const IrNode *peak, double limit) {
    return ir_lt(ctx, peak_as_float(ctx, peak), ir_float(ctx, DTYPE_FLOAT32, limit));
}

static const IrNode *power_below(IrContext *ctx, const IrNode *peak) {
    const IrNode *power = ir_binary_int(ctx, IR_BIT_AND, peak, EXPONENT);
    return ir_binary_int(ctx, IR_MIN, ir_binary_int(ctx, IR_MAX, power, SMALLEST_POWER),
                         LARGEST_POWER);
}

const IrNode *peak_factor(IrContext *ctx, const IrNode *peak) {
    const IrNode *both = ir_int(ctx, DTYPE_INT32, SMALLEST_POWER + LARGEST_POWER);
    return peak_as_float(ctx, ir_sub(ctx, both, power_below(ctx, peak)));
}

const IrNode *peak_unit(IrContext *ctx, const IrNode *peak) {
    return peak_as_float(
        ctx, ir_select(ctx, ir_binary_int(ctx, IR_EQ, peak, 0), peak, power_below(ctx, peak)));
}
