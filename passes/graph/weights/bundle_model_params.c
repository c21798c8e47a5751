/* Gathers a function's weights into one tuple parameter:
 *     def main(x, w, b)    =>    def main(x, model_params): w = model_params[0]; ...
 * Its transforms then return that tuple as the one weight. A function whose num_input covers all
 * its parameters gets an empty tuple, so that callers can treat all functions alike. */
#include "ir/attribute.h"
#include "passes/graph/function.h"
#include "passes/graph/weights/transform.h"
#include "passes/graph/weights/weights.h"
#include "passes/pass.h"

static void bundle(GraphWeightEditor *module, const IrFunction *function, const char *name) {
    IrContext *ctx = module->editor.ctx;
    IrList weights = graph_weights(function), bindings = function->body->bindings;
    if (weights.count == 1 && weights.items[0]->type->type_kind == IR_TYPE_TUPLE)
        return;
    const IrNode *tuple = ir_tuple(ctx, weights);
    IrFunction step = {
        .name = function->name,
        .parameters = weights,
        .body = ir_finish_scope(&(IrScopeBuilder){.ctx = ctx}, ir_tuple(ctx, IR_LIST(ctx, tuple))),
        .is_pure = true};
    graph_extend_transforms(module, function, graph_infer_function(ctx, step));

    const IrNode *parameter = IR_NODE(ir_var(ctx, name, tuple->type));
    IrScopeBuilder body = {
        .ctx = ctx, .in_dataflow = bindings.count && ir_as_binding(bindings.items[0])->in_dataflow};
    for (int i = 0; i < weights.count; i++)
        ir_emit_as(&body, ir_as_var(weights.items[i]), ir_field(ctx, parameter, i));
    ir_push_all(ctx, &body.bindings, bindings);
    ir_editor_put(&module->editor,
                  IR_NODE(graph_with_weights(ctx, function, IR_LIST(ctx, parameter),
                                             ir_finish_scope(&body, function->body->result))));
}

static const IrModule *bundle_model_params(const PassContext *pass, const IrModule *module) {
    const char *name = ir_string_attribute(pass->options, "param_tuple_name");
    GraphWeightEditor weights = graph_edit_weights(pass->ctx, module);
    IR_EACH (IrNode, node, module->functions)
        if (ir_as_function(node) && graph_can_change_weights(&weights, ir_as_function(node)))
            bundle(&weights, ir_as_function(node), name ? name : "model_params");
    return ir_editor_finish(&weights.editor);
}

const PassInfo pass_bundle_model_params = {
    .name = "BundleModelParams",
    .summary = "Gathers a function's weights into one tuple parameter.",
    .options = "param_tuple_name",
    .on_module = bundle_model_params,
};
