/* Restates elementwise calls that work in place as calls with a fresh output, which can be fused.
 */
#ifndef IRC_PASSES_GRAPH_FUSION_FRESH_OUTPUTS_H
#define IRC_PASSES_GRAPH_FUSION_FRESH_OUTPUTS_H

#include "ir/graph.h"

typedef struct {
    const IrModule *module;
    Map originals; /* From each new call to the one that it stands for. */
} FreshOutputs;

/* Takes the calls that overwrite the result of another kernel, and are its only use. */
FreshOutputs fusion_give_fresh_outputs(IrContext *ctx, const IrModule *module);
/* The binding as it was, if it holds one of the new calls; or else the binding itself. */
const IrNode *fusion_restore_in_place(IrContext *ctx, const FreshOutputs *fresh,
                                      const IrBinding *binding);
/* Removes those of the new kernels that `module` does not call. */
const IrModule *fusion_drop_unused_kernels(IrContext *ctx, const FreshOutputs *fresh,
                                           const IrModule *module);

#endif
