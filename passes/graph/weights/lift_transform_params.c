/* Moves the work that depends only on weights out of each function that has num_input:
 *     f(x, w):  t = R.permute_dims(w); return R.matmul(x, t)
 * becomes
 *     f(x, t):  return R.matmul(x, t)
 *     f_transform_params(params):  return (R.permute_dims(params[0]),)
 * The new weights are a shape of the symbolic variables that would be lost, if there are any, the
 * old weights that are still used, and the lifted values. A transform that is already there is
 * extended. R.builtin.stop_lift_params stays, so a second run finds nothing to do. */
#include "ir/attribute.h"
#include "ir/traversal/walk.h"
#include "passes/graph/function.h"
#include "passes/graph/rewriter.h"
#include "passes/graph/weights/transform.h"
#include "passes/graph/weights/weights.h"
#include "passes/stage/pipeline.h"

typedef struct {
    IrContext *ctx;
    const IrModule *module;
    const Map *overwritten;
    Map known;    /* The variables that can be computed from the weights. */
    Map repeated; /* Those among them that only repeat smaller values, and are cheap to remake. */
} Lifting;

/* Whether the kernel is one map that writes a literal, or a load that ignores one of its axes. */
static bool kernel_repeats(IrContext *ctx, const IrPrimFunc *kernel) {
    Arith *arith = arith_create(ctx);
    arith_enter(arith, &kernel->node);
    Pipeline pipeline;
    if (!pipeline_read(ctx, arith, kernel, &pipeline) || pipeline.stages.count != 1)
        return false;
    const Stage *map = pipeline_last(&pipeline);
    if (!ir_as_load(map->value))
        return ir_as_int(map->value) || ir_as_float(map->value);
    return !map->init && axes_used_by(ctx, map->value, map->spatial).count < map->spatial.count;
}

/* Whether `value` does nothing but copy or fill in elements. */
static bool is_repetition(Lifting *lifting, const IrNode *value) {
    if (OP_IS_ANY(value, "R.broadcast_to", "R.tile", "R.repeat", "R.full", "R.zeros", "R.ones",
                  "R.full_like", "R.zeros_like", "R.ones_like"))
        return true;
    const IrKernelCall *call = ir_as_kernel_call(value);
    const IrPrimFunc *kernel =
        call ? ir_as_prim_func(ir_find_function(lifting->ctx, lifting->module, call->kernel->name))
             : NULL;
    return kernel && kernel_repeats(lifting->ctx, kernel);
}

/* Whether a binding is larger than the weights that it comes from, for no other reason than that it
 * or one of its operands repeats them. */
static bool is_repeated(Lifting *lifting, const IrBinding *binding) {
    bool repeats = is_repetition(lifting, binding->value);
    int64_t size = graph_element_count(binding->var->node.type);
    IR_EACH (IrNode, operand, graph_operands(lifting->ctx, binding->value)) {
        int64_t operand_size = ir_is_tensor(operand) ? graph_element_count(operand->type) : -1;
        bool is_as_large = size >= 0 && operand_size >= size;
        if (!map_has(&lifting->repeated, operand) && is_as_large)
            return false;
        repeats |= map_has(&lifting->repeated, operand) && (!is_as_large || operand_size == size);
    }
    return repeats;
}

/* Returns the bindings that can be computed from the weights. */
static IrList find_liftable(Lifting *lifting, const IrFunction *function) {
    IrContext *ctx = lifting->ctx;
    lifting->known = graph_known_ahead(ctx, function, lifting->overwritten);
    IrVector liftable = {0};
    IR_EACH (IrBinding, binding, function->body->bindings) {
        if (!graph_needs_only(ctx, lifting->module, lifting->overwritten, binding, &lifting->known))
            continue;
        ir_push(ctx, &liftable, &binding->node);
        map_add(ctx->arena, &lifting->known, binding->var);
        if (is_repeated(lifting, binding))
            map_add(ctx->arena, &lifting->repeated, binding->var);
    }
    return ir_finish(liftable);
}

static void lift(Lifting *lifting, GraphWeightEditor *module, const IrFunction *function) {
    IrModuleEditor *editor = &module->editor;
    IrContext *ctx = lifting->ctx;
    IrScopeBuilder step_body = {.ctx = ctx};
    ir_push_all(ctx, &step_body.bindings, find_liftable(lifting, function));
    GraphRemainder remainder =
        graph_remainder(ctx, function->body, &lifting->known, &lifting->repeated);
    if (!remainder.lifted.count && graph_find_transforms(editor, function).count)
        return;
    if (!ir_attribute(function->attributes, IR_KEY_TRANSFORM))
        function = graph_add_transform(editor, function);

    IrVector still_used = {0};
    IR_EACH (IrNode, weight, graph_weights(function))
        if (map_has(&remainder.uses, weight))
            ir_push(ctx, &still_used, weight);
    IrList weights = ir_list_concat(ctx, ir_finish(still_used), remainder.lifted), values = weights;
    const IrFunction *lifted = graph_with_weights(ctx, function, weights, remainder.body);
    IrList lost = graph_unbound_symbols(
        ctx, lifted->parameters, graph_symbols_from(ctx, graph_weights(function), &lifted->node));
    if (lost.count) {
        weights = ir_list_insert(ctx, weights, 0, graph_symbols_parameter(ctx, lost));
        values = ir_list_insert(ctx, values, 0, ir_shape(ctx, lost));
    }
    IrFunction step = {.name = function->name,
                       .parameters = graph_weights(function),
                       .body = ir_finish_scope(&step_body, ir_tuple(ctx, values)),
                       .is_pure = true};
    graph_extend_transforms(module, function, graph_infer_function(ctx, step));
    ir_editor_put(editor, IR_NODE(graph_with_weights(ctx, function, weights, remainder.body)));
}

static const IrModule *lift_transform_params(const PassContext *pass, const IrModule *module) {
    IrContext *ctx = pass->ctx;
    GraphWeightEditor weights = graph_edit_weights(ctx, module);
    IR_EACH (IrNode, node, module->functions) {
        const IrFunction *function = ir_as_function(node);
        Lifting lifting = {.ctx = ctx, .module = module, .overwritten = &weights.overwritten};
        ctx->span = node->span;
        if (function && graph_can_change_weights(&weights, function))
            lift(&lifting, &weights, function);
    }
    return ir_editor_finish(&weights.editor);
}

const PassInfo pass_lift_transform_params = {
    .name = "LiftTransformParams",
    .summary = "Moves the work that depends only on weights into a function that runs once.",
    .on_module = lift_transform_params,
};
