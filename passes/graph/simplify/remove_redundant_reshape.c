/* Merges chains of reshapes, and drops those that change nothing:
 *     a = R.reshape(x, (2, 6)); b = R.reshape(a, (3, 4))    =>    b = R.reshape(x, (3, 4))
 * Flattening, squeezing, expanding and permuting axes of extent 1 count as reshapes. */
#include "passes/graph/operators.h"

static const IrModule *remove_redundant_reshapes(const PassContext *pass, const IrModule *module) {
    return graph_rewrite(pass, module, (GraphRules){.rule = graph_merge_reshapes});
}

const PassInfo pass_remove_redundant_reshape = {
    .name = "RemoveRedundantReshape",
    .summary = "Merges chains of reshapes, and drops those that change nothing.",
    .on_module = remove_redundant_reshapes,
};
