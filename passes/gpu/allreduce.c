#include "passes/gpu/allreduce.h"

#include "ir/analysis/allreduce.h"
#include "ir/expression.h"

const IrNode *gpu_allreduce(IrContext *ctx, IrReduction reduction, const IrNode *element,
                            const IrNode *thread) {
    DType dtype = ir_dtype(element);
    const IrNode *left = IR_NODE(ir_scalar_var(ctx, "x", dtype));
    const IrNode *right = IR_NODE(ir_scalar_var(ctx, "y", dtype));
    return ir_allreduce_statement(
        ctx, (IrAllreduce){.left = IR_LIST(ctx, left),
                           .right = IR_LIST(ctx, right),
                           .combined = IR_LIST(ctx, ir_combine(ctx, reduction, left, right)),
                           .identities = IR_LIST(ctx, ir_reduction_identity(ctx, reduction, dtype)),
                           .values = IR_LIST(ctx, element),
                           .results = IR_LIST(ctx, element),
                           .threads = IR_LIST(ctx, thread)});
}
