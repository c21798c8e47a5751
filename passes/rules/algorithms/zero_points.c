#include "passes/rules/algorithms/zero_points.h"

/* `factor` times the sum of `value` over `terms`. It is stored for each value of the other `axes`.
 */
static const IrNode *scaled_sum(Scheduler *scheduler, const IrNode *factor, const IrNode *value,
                                IrList axes, IrList terms) {
    IrContext *ctx = scheduler->ctx;
    if (ir_is_int(factor, 0))
        return factor;
    const IrNode *total = IR_NODE(ir_scalar_var(ctx, "total", DTYPE_INT32));
    Stage sums = {.name = "sums",
                  .span = ctx->span,
                  .spatial = axes_used_by(ctx, value, axes),
                  .reduce = terms,
                  .value = value,
                  .init = ir_int(ctx, DTYPE_INT32, 0),
                  .total = total,
                  .finish = ir_as_int(factor) ? ir_mul(ctx, total, factor) : total,
                  .reduction = {.combiner = IR_ADD}};
    stage_add_output(ctx, &sums);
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
