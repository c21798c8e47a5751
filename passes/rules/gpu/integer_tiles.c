/* Prepares a product of 8-bit levels for the tensor cores. Without groups the totals are integers,
 * which the epilogue corrects and scales. With them each instruction's totals are scaled and added
 * to the tile's, and the planner has taken the zero points into the levels. */
#include "passes/rules/algorithms/zero_points.h"
#include "passes/rules/gpu/tiler.h"

void gpu_rule_integer_tiles(Scheduler *scheduler, const Group *group) {
    IrContext *ctx = scheduler->ctx;
    const QuantizedProduct *product = &group->integers.product;
    Tiler tiler = {.stage = group->stage, .contraction = group->integers.contraction};
    Stage *stage = &tiler.stage;
    DType total = product->group ? DTYPE_FLOAT32 : DTYPE_INT32;
    tiler.contraction.left = ir_cast(ctx, total, product->left.level);
    tiler.contraction.right = ir_cast(ctx, total, product->right.level);
    if (product->group) {
        const IrNode *one = ir_float(ctx, total, 1);
        tiler.scales = IR_LIST(ctx, product->left.scale ? product->left.scale : one,
                               product->right.scale ? product->right.scale : one);
    } else {
        quantized_sum_in_integers(
            ctx, stage, product, ir_mul(ctx, tiler.contraction.left, tiler.contraction.right),
            zero_points_correction(scheduler, product, stage->spatial, stage->reduce));
    }
    tiler_launch(scheduler, tiler);
}
