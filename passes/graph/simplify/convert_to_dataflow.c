/* Gathers each run of at least `min_size` pure bindings into an R.dataflow block. Branches, nested
 * functions and anything that touches overwritten memory end a run. */
#include "ir/attribute.h"
#include "passes/graph/simplify/runs.h"

static IrList gather(IrContext *ctx, IrList run, const void *min_size) {
    if (run.count < *(const int64_t *)min_size)
        return run;
    IrVector block = {0};
    IR_EACH (IrBinding, binding, run) {
        IrBinding draft = *binding;
        draft.in_dataflow = true;
        ir_push(ctx, &block, ir_commit(ctx, &draft.node));
    }
    return ir_finish(block);
}

static const IrModule *convert_to_dataflow(const PassContext *pass, const IrModule *module) {
    int64_t min_size = ir_int_attribute(pass->options, "min_size", 2);
    return graph_rewrite_runs(
        pass->ctx, module,
        (GraphRunRules){gather, &min_size, .takes_casts = true, .crosses_blocks = true});
}

const PassInfo pass_convert_to_dataflow = {
    .name = "ConvertToDataflow",
    .summary = "Gathers runs of pure bindings into dataflow blocks.",
    .options = "min_size",
    .on_module = convert_to_dataflow,
};
