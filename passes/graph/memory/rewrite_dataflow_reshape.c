/* Replaces a kernel that only copies its input in row-major order with R.reshape, which compiles to
 * a view:
 *     y = R.call_tir(cls.squeeze, (x,), R.Tensor((4,), "float32"))  =>  y = R.reshape(x, (4,))
 * A view would show later changes to its source, so a tensor that is overwritten is still copied.
 */
#include "passes/pass.h"

#include "ir/attribute.h"
#include "ir/traversal/walk.h"
#include "passes/graph/kernel_call.h"
#include "passes/graph/rewriter.h"
#include "passes/schedule/operands.h"
#include "passes/stage/kernel_pattern.h"

static const IrNode *rewrite_binding(GraphRewriter *rewriter, const IrBinding *binding) {
    IrContext *ctx = rewriter->ctx;
    const IrModule *module = rewriter->pass->module;
    const Map *reshapes = rewriter->state;
    const IrKernelCall *call = ir_as_kernel_call(binding->value);
    KernelBinding bound;
    if (!call || !map_has(reshapes, call->kernel->name) || !ir_is_tensor(&call->node) ||
        !graph_is_movable(ctx, module, &rewriter->overwritten, binding) ||
        !kernel_bind_call(ctx, module, &call->node, &bound))
        return NULL;
    const IrType *type = call->node.type;
    for (int i = 0; i < call->arguments.count; i++) {
        const IrNode *source = call->arguments.items[i];
        if (!ir_is_tensor(source) || source->type->device != type->device ||
            !ir_contains(ctx, bound.kernel->body, bound.kernel->parameters.items[i]))
            continue;
        /* Made directly, since the operator would read a dimension of 0 as "keep the source's". */
        IrCall view = {.node.type = type,
                       .op = op_find("R.reshape"),
                       .arguments = IR_LIST(ctx, source, ir_shape(ctx, type->shape))};
        return ir_new_call(ctx, call->node.span, view);
    }
    return NULL;
}

/* If the kernel is one block under loops that a schedule has split, fused or bound, the same with a
 * plain loop for each axis. Otherwise `kernel`. */
static const IrPrimFunc *unscheduled(IrContext *ctx, const IrPrimFunc *kernel) {
    const IrNode *inner = kernel->body;
    while (ir_as_for(inner))
        inner = ir_as_for(inner)->body;
    const IrBlock *block = ir_as_block(inner);
    if (!block || !block->name || !ir_as_store(block->body) ||
        !ir_as_load(ir_as_store(block->body)->value))
        return kernel;
    Schedule schedule = schedule_create(ctx, kernel);
    ScheduleFormula copy;
    if (!schedule_read_formula(&schedule, block->name, &copy) || block->init)
        return kernel;
    schedule_set_body(&schedule,
                      schedule_copy_nest(&schedule, &copy, block->name, block->axes, block->body));
    return schedule.function;
}

static bool is_reshape(IrContext *ctx, const IrPrimFunc *kernel) {
    return kernel_is_reshape(ctx, kernel) ||
           (ir_int_attribute(kernel->attributes, IR_KEY_IS_SCHEDULED, 0) &&
            kernel_is_reshape(ctx, unscheduled(ctx, kernel)));
}

static const IrModule *run(const PassContext *pass, const IrModule *module) {
    IrContext *ctx = pass->ctx;
    Map reshapes = {0};
    IR_EACH (IrNode, function, module->functions)
        if (ir_as_prim_func(function) && is_reshape(ctx, ir_as_prim_func(function)))
            map_add(ctx->arena, &reshapes, ir_name(function));
    if (reshapes.count == 0)
        return module;
    module = graph_rewrite(pass, module, (GraphRules){.rule = rewrite_binding, .state = &reshapes});
    IrModuleEditor editor = ir_edit_module(ctx, module);
    ir_editor_remove_unused(&editor);
    return ir_editor_finish(&editor);
}

const PassInfo pass_rewrite_dataflow_reshape = {
    .name = "RewriteDataflowReshape",
    .summary = "Replaces kernels that only reshape their input with R.reshape, which is a view.",
    .on_module = run,
};
