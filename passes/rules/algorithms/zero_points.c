#include "passes/rules/algorithms/zero_points.h"

/* `factor` times the sum of `value` over `terms`. It is stored for each value of the other `axes`.
 */
static const IrNode *scaled_sum(Scheduler *scheduler, const IrNode *factor, const IrNode *value,
                                IrList axes, IrList terms) {
    IrContext *ctx = scheduler->ctx;
    if (ir_is_int(factor, 0))
        return factor;
    Stage sums = stage_reducing(ctx, "sums", IR_ADD, value, axes_used_by(ctx, value, axes), terms);
    if (ir_as_int(factor))
        sums.finish = ir_mul(ctx, sums.total, factor);
    Scheduler writer = rule_when_known(scheduler, value);
    const IrNode *stored = rule_add_stage(&writer, sums);
    return ir_as_int(factor) ? stored : ir_mul(ctx, stored, factor);
}

const IrNode *zero_points_correction(Scheduler *scheduler, const QuantizedProduct *product,
                                     IrList axes, IrList terms) {
    IrContext *ctx = scheduler->ctx;
    const IrNode *rows = scaled_sum(scheduler, ir_mul_int(ctx, product->right.zero, -1),
                                    ir_cast(ctx, DTYPE_INT32, product->left.level), axes, terms),
                 *columns = scaled_sum(scheduler, ir_mul_int(ctx, product->left.zero, -1),
                                       quantized_steps(ctx, product->right), axes, terms);
    return ir_add(ctx, rows, columns);
}
