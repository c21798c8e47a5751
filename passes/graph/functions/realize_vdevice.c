/* Turns each R.hint_on_device into the virtual device of the tensors around it:
 *     y = R.hint_on_device(x, R.device(dev_type=2, dev_id=0)); z = R.exp(y)
 *     =>    x: R.Tensor(..., vdevice="cuda:0"); z: R.Tensor(..., vdevice="cuda:0") = R.exp(x)
 * A device spreads both ways through calls, up to an R.to_vdevice or a tensor that has one. */
#include "ir/attribute.h"
#include "ir/traversal/walk.h"
#include "ir/types/vdevice.h"
#include "passes/graph/function.h"
#include "passes/graph/links.h"
#include "passes/graph/rewriter.h"

static bool is_unplaced(const IrNode *value) {
    return ir_as_var(value) && ir_is_tensor(value) && !value->type->device;
}

/* Maps the tensors that have no device yet to the one that a hint gives them. */
static Map find_devices(IrContext *ctx, const IrModule *module) {
    Map links = {0}, devices = {0};
    IR_EACH (IrBinding, binding, ir_collect(ctx, &module->node, IR_BINDING)) {
        const IrNode *var = &binding->var->node;
        const IrCall *call = ir_as_call(binding->value);
        if (!is_unplaced(var) || (call && !call->op) || op_as_call(binding->value, "R.to_vdevice"))
            continue;
        IR_EACH (IrNode, operand, graph_operands(ctx, binding->value))
            if (is_unplaced(operand))
                graph_link(ctx, &links, var, operand);
        if (!op_as_call(binding->value, "R.hint_on_device"))
            continue;
        const char *device =
            ir_hinted_vdevice(ctx, module, ir_attribute(call->attributes, "dst_vdevice"));
        if (device)
            map_put(ctx->arena, &devices, var, device);
        else
            ir_report(ctx, call->node.span, "warning",
                      "the module declares no virtual device for this hint, so it is ignored");
    }
    graph_spread_labels(ctx, &links, &devices);
    return devices;
}

static const IrNode *erase_hint(GraphRewriter *rewriter, const IrBinding *binding) {
    (void)rewriter;
    const IrCall *hint = op_as_call(binding->value, "R.hint_on_device");
    return hint ? hint->arguments.items[0] : NULL;
}

/* R.call_tir states its result, which has to follow its variable to the device. */
static const IrNode *place_call(IrRewriter *rewriter, const IrNode *node) {
    IrBinding draft = *ir_as_binding(ir_rewrite_children(rewriter, node));
    if (draft.var == ir_as_binding(node)->var || !ir_as_kernel_call(draft.value))
        return ir_commit(rewriter->ctx, &draft.node);
    IrKernelCall call = *ir_as_kernel_call(draft.value);
    IrType type = *call.node.type;
    type.device = draft.var->node.type->device;
    call.node.type = ir_type(rewriter->ctx, type);
    draft.value = ir_commit(rewriter->ctx, &call.node);
    return ir_commit(rewriter->ctx, &draft.node);
}

static const IrModule *realize_devices(const PassContext *pass, const IrModule *module) {
    IrContext *ctx = pass->ctx;
    Map devices = find_devices(ctx, module);
    IrRewriter rewriter = {.ctx = ctx, .on = {[IR_BINDING] = place_call}};
    VECTOR_EACH (MapEntry, entry, devices) {
        const IrVar *var = entry->key;
        IrType type = *var->node.type;
        type.device = entry->value;
        ir_replace(&rewriter, &var->node, IR_NODE(ir_var(ctx, var->name, ir_type(ctx, type))));
    }
    if (devices.count)
        module = graph_rewrite_functions(&rewriter, module);
    return graph_rewrite(pass, module, (GraphRules){.rule = erase_hint});
}

const PassInfo pass_realize_vdevice = {
    .name = "RealizeVDevice",
    .summary = "Turns device hints into the virtual devices of the tensors around them.",
    .is_required = true,
    .on_module = realize_devices,
};
