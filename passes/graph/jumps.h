/* Finds the values whose last bit matters, and which a rewrite must therefore round as written.
 *
 * A *jump* is a step that turns one rounding error into a different answer: a rounding to whole
 * numbers, a remainder, a comparison, a cast to an integer, or the edge of a function's domain, as
 * in sqrt(1 - x). A value *leads to* one if elementwise steps and moves of data take it there,
 * through any branches, functions and kernels. A sum or a product ends the path. A select whose
 * arms meet where its condition changes, as in a leaky ReLU, is not a jump.
 *
 * The answer errs toward a jump: it does not tell apart the elements of a tensor, the fields of a
 * tuple or the calls of a function, and it assumes that an unknown function has one. */
#ifndef IRC_PASSES_GRAPH_JUMPS_H
#define IRC_PASSES_GRAPH_JUMPS_H

#include "ir/graph.h"

typedef struct GraphJumps GraphJumps;

const GraphJumps *graph_find_jumps(IrContext *ctx, const IrModule *module);
/* Whether a Relax variable of the module leads to a jump. */
bool graph_leads_to_jump(const GraphJumps *jumps, const IrVar *var);
/* Whether a sum in the module's kernel of that name does, there or after the kernel returns. */
bool graph_kernel_leads_to_jump(const GraphJumps *jumps, const char *kernel);

#endif
