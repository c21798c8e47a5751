/* Makes every function public, so that each has a symbol under its own name. */
#include "ir/graph.h"
#include "passes/pass.h"

static const IrModule *attach_global_symbols(const PassContext *pass, const IrModule *module) {
    IrModuleEditor editor = ir_edit_module(pass->ctx, module);
    IR_EACH (IrNode, function, module->functions)
        if (!ir_as_extern(function) && ir_function_is_private(function))
            ir_editor_put(&editor, ir_function_with_privacy(pass->ctx, function, false));
    return ir_editor_finish(&editor);
}

const PassInfo pass_attach_global_symbol = {
    .name = "AttachGlobalSymbol",
    .summary = "Makes every function public, under its own name.",
    .on_module = attach_global_symbols,
};
