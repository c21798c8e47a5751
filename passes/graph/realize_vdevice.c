/* Turns each R.hint_on_device into the virtual device of the tensors around it:
 *     y = R.hint_on_device(x, R.device(dev_type=2, dev_id=0)); z = R.exp(y)
 *     =>    x: R.Tensor(..., vdevice="cuda:0"); z: R.Tensor(..., vdevice="cuda:0") = R.exp(x)
 * A device spreads both ways through calls, up to an R.to_vdevice or a tensor that has one. */
#include <string.h>

#include "ir/attribute.h"
#include "ir/walk.h"
#include "passes/graph/function.h"
#include "passes/graph/links.h"
#include "passes/graph/rewriter.h"

/* DLPack's number for the device of each kind of target. */
static const struct {
    const char *kind;
    int device_type;
} device_types[] = {{"llvm", 1},   {"c", 1},      {"cpu", 1},   {"cuda", 2},  {"nvptx", 2},
                    {"opencl", 4}, {"vulkan", 7}, {"metal", 8}, {"rocm", 10}, {"webgpu", 15}};

static int device_type_of(const char *kind) {
    for (int i = 0; kind && i < COUNT_OF(device_types); i++)
        if (!strcmp(device_types[i].kind, kind))
            return device_types[i].device_type;
    return 0;
}

/* An argument by its position, or by either of its names; NULL if it is not given. */
static const IrNode *form_argument(const IrForm *form, int position, const char *key,
                                   const char *other_key) {
    if (position < form->arguments.count)
        return form->arguments.items[position];
    const IrNode *value = ir_attribute(form->keywords, key);
    return value ? value : ir_attribute(form->keywords, other_key);
}

/* The kind of a target that is a string, a dictionary or T.target of either; NULL if it has none.
 */
static const char *target_kind(IrContext *ctx, const IrNode *target) {
    if (ir_as_form(target))
        return target_kind(ctx, form_argument(ir_as_form(target), 0, "target", "target_config"));
    if (ir_as_dictionary(target))
        return ir_string_attribute(ir_as_dictionary(target)->entries, "kind");
    const IrString *text = ir_as_string(target);
    return text ? ir_intern_bytes(ctx, text->text, strcspn(text->text, " :")) : NULL;
}

/* Names the module's virtual device for a hint, as "kind:n" for the nth of its kind; or NULL. */
static const char *hinted_device(IrContext *ctx, const IrModule *module, const IrNode *hint) {
    const IrForm *device = ir_as_form(hint);
    const IrArray *declared = ir_as_array(ir_attribute(module->global_infos, "vdevice"));
    if (!declared)
        return NULL;
    const IrNode *type = device ? form_argument(device, 0, "dev_type", "device_type") : hint;
    int64_t device_type = ir_int_or(type, device_type_of(target_kind(ctx, type)));
    int64_t id = device ? ir_int_or(form_argument(device, 1, "dev_id", "index"), 0) : 0;
    Map counts = {0};
    IR_EACH (IrNode, item, declared->items) {
        const IrForm *vdevice = ir_as_form(item);
        const char *kind =
            vdevice ? target_kind(ctx, form_argument(vdevice, 0, "target", "target")) : NULL;
        if (!kind)
            continue;
        intptr_t position = map_get_int(&counts, kind);
        map_put_int(ctx->arena, &counts, kind, position + 1);
        if (device_type_of(kind) == device_type &&
            ir_int_or(form_argument(vdevice, 1, "vdevice_id", "vdevice_id"), 0) == id)
            return ir_intern(ctx, arena_format(ctx->arena, "%s:%ld", kind, (long)position));
    }
    return NULL;
}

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
            hinted_device(ctx, module, ir_attribute(call->attributes, "dst_vdevice"));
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
