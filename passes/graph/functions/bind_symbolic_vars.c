/* Fixes symbolic dimensions: BindSymbolicVars(n=128) turns R.Tensor((n, 2 * n)) into (128, 256).
 * It acts on the functions that the module itself does not call, or on the one that `func_name`
 * names. The functions that they call stay general. */
#include <string.h>

#include "ir/attribute.h"
#include "ir/types/relation.h"
#include "passes/graph/function.h"
#include "passes/graph/uses.h"
#include "passes/pass.h"

static bool is_value_option(const IrEntry *option) { return strcmp(option->key, "func_name") != 0; }

/* Adds the names that it binds to the set `bound`. */
static const IrFunction *bind_symbols(const PassContext *pass, const IrFunction *function,
                                      Map *bound) {
    IrContext *ctx = pass->ctx;
    Map parameters = {0};
    IR_EACH (IrNode, parameter, function->parameters)
        map_add(ctx->arena, &parameters, parameter);
    IrRewriter rewriter = {.ctx = ctx};
    IR_EACH (IrNode, parameter, function->parameters)
        IR_EACH (IrVar, symbol, ir_symbols_bound_by(ctx, parameter)) {
            int64_t value;
            if (map_has(&parameters, symbol) ||
                !ir_get_int(ir_attribute(pass->options, symbol->name), &value))
                continue;
            ir_replace(&rewriter, &symbol->node, ir_int(ctx, ir_dtype(&symbol->node), value));
            map_add(ctx->arena, bound, symbol->name);
        }
    if (!rewriter.replacements.count)
        return function;
    return graph_sharpen_types(ctx, ir_as_function(ir_rewrite(&rewriter, &function->node)));
}

static const IrModule *bind_symbolic_vars(const PassContext *pass, const IrModule *module) {
    IrContext *ctx = pass->ctx;
    IR_EACH (IrEntry, option, pass->options)
        if (is_value_option(option) && ir_int_or(option->value, -1) < 0)
            ir_fail(ctx, IR_NO_SPAN, "BindSymbolicVars: '%s' must be an integer of at least 0",
                    option->key);
    const char *only = ir_string_attribute(pass->options, "func_name");
    IrModuleEditor editor = ir_edit_module(ctx, module);
    Map uses = graph_count_uses(ctx, &module->node), bound = {0};
    IR_EACH (IrNode, node, module->functions) {
        const IrFunction *function = ir_as_function(node);
        if (function &&
            (only ? function->name == only : !map_has(&uses, ir_global(ctx, function->name))))
            ir_editor_put(&editor, IR_NODE(bind_symbols(pass, function, &bound)));
    }
    IR_EACH (IrEntry, option, pass->options)
        if (is_value_option(option) && !map_has(&bound, option->key))
            ir_report(ctx, IR_NO_SPAN, "warning",
                      "BindSymbolicVars: no parameter has a symbolic dimension named '%s'",
                      option->key);
    return ir_editor_finish(&editor);
}

const PassInfo pass_bind_symbolic_vars = {
    .name = "BindSymbolicVars",
    .summary = "Replaces symbolic dimensions with the given numbers, as in (n=128).",
    .options = "*",
    .on_module = bind_symbolic_vars,
};
