/* Which kernels may get one tensor for two of their buffers. Their stages could depend on each
 * other in ways that no formula shows. */
#ifndef IRC_PASSES_GRAPH_OVERLAP_H
#define IRC_PASSES_GRAPH_OVERLAP_H

#include "ir/graph.h"

/* The set of the kernels that the module calls directly, and that do not promise "tir.noalias".
 * R.call_tir needs no promise, since its outputs are its own. */
Map find_overlapping_kernels(IrContext *ctx, const IrModule *module);

#endif
