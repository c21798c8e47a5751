/* Gives each PrimFunc the attribute "op_pattern", which FuseOps reads. One that is there stays. */
#include "passes/pass.h"

#include "ir/attribute.h"
#include "ir/graph.h"
#include "passes/stage/kernel_pattern.h"

static const IrNode *run(const PassContext *pass, const IrPrimFunc *function) {
    IrContext *ctx = pass->ctx;
    if (ir_attribute(function->attributes, KERNEL_KEY_PATTERN))
        return &function->node;
    return ir_function_with_attribute(ctx, &function->node, KERNEL_KEY_PATTERN,
                                      ir_int64(ctx, kernel_pattern(ctx, function)));
}

const PassInfo pass_annotate_tir_op_pattern = {
    .name = "AnnotateTIROpPattern",
    .summary = "Records how each kernel may be fused, judging by its loops.",
    .on_prim_func = run,
};
