/* Removes the pure bindings that nothing uses, and then the private functions that no public one
 * reaches. Checks (match_cast) and writes in place stay. */
#include "passes/graph/uses.h"
#include "passes/pass.h"

static const IrModule *eliminate_dead_code(const PassContext *pass, const IrModule *module) {
    IrContext *ctx = pass->ctx;
    IrModuleEditor editor = ir_edit_module(ctx, module);
    Map overwritten = graph_find_overwritten(ctx, module);
    IR_EACH (IrNode, function, module->functions)
        if (ir_as_function(function))
            ir_editor_put(&editor, IR_NODE(graph_remove_dead(ctx, module, &overwritten, &(Map){0},
                                                             ir_as_function(function))));
    ir_editor_remove_unused(&editor);
    return ir_editor_finish(&editor);
}

const PassInfo pass_dead_code_elimination = {
    .name = "DeadCodeElimination",
    .summary = "Removes unused pure bindings and unreachable private functions.",
    .on_module = eliminate_dead_code,
};
