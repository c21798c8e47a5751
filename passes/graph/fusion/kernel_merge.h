/* Makes one kernel of all those that a Relax function calls. */
#ifndef IRC_PASSES_GRAPH_FUSION_KERNEL_MERGE_H
#define IRC_PASSES_GRAPH_FUSION_KERNEL_MERGE_H

#include "ir/graph.h"

/* Whether the function calls kernels that are not yet scheduled, and otherwise only packs and
 * unpacks tuples. */
bool kernels_can_merge(IrContext *ctx, const IrModule *module, const IrFunction *function);

/* Adds a kernel, named after the function, that runs those kernels' bodies one after another with
 * their intermediate results as its own buffers. Returns an equivalent body that calls it. */
const IrScope *kernels_merge(IrModuleEditor *editor, const IrFunction *function);

#endif
