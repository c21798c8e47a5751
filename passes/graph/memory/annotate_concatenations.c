/* Gives each kernel that only concatenates the attribute "irc.concatenates", which holds the axis.
 * PlaceConcatenations reads it once the kernel has been scheduled. */
#include "passes/pass.h"

#include "ir/graph.h"
#include "passes/stage/kernel_pattern.h"

static const IrNode *run(const PassContext *pass, const IrPrimFunc *kernel) {
    IrContext *ctx = pass->ctx;
    int axis = kernel_concatenation_axis(ctx, kernel);
    return axis < 0 ? &kernel->node
                    : ir_function_with_attribute(ctx, &kernel->node, KERNEL_KEY_CONCATENATES,
                                                 ir_int64(ctx, axis));
}

const PassInfo pass_annotate_concatenations = {
    .name = "AnnotateConcatenations",
    .summary = "Marks the kernels that only concatenate, for PlaceConcatenations.",
    .on_prim_func = run,
};
