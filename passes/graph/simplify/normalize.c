/* Gives each variable the most precise type that its value has:
 *     y: R.Tensor = R.exp(x)    =>    y: R.Tensor((2, 3), "float32") = R.exp(x)
 * That is all that is left to normalise, since the IR is always in A-normal form. */
#include "passes/graph/function.h"
#include "passes/pass.h"

static void sharpen(IrContext *ctx, void *state) {
    const IrFunction **function = state;
    *function = graph_sharpen_types(ctx, *function);
}

static const IrNode *normalize(const PassContext *pass, const IrFunction *function) {
    /* Precise types can expose a call that must fail, which may be in a branch that never runs. */
    if (!ir_try(pass->ctx, sharpen, &function))
        ir_report(pass->ctx, function->node.span, "note",
                  "the types in '%s' stay as written, since precise ones would conflict",
                  function->name);
    pass->ctx->error = NULL;
    return &function->node;
}

const PassInfo pass_normalize = {
    .name = "Normalize",
    .summary = "Gives each variable the most precise type that its value has.",
    .on_function = normalize,
};
