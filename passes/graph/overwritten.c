/* Finds the variables whose memory may be overwritten; declared in passes/graph/uses.h.
 *
 * Values that may share memory are linked, across calls too, and whatever is linked to a written
 * value is overwritten. All functions that are called through a variable count as one. */
#include "passes/graph/uses.h"

#include "ir/ops/op.h"
#include "ir/traversal/walk.h"
#include "passes/graph/links.h"

/* What an operator does with the memory of its operands. Any other reads them if it is pure, and
 * writes them if it is not. */
typedef enum { READS, SHARES, CALLS, WRITES } Access;

static const struct {
    const char *name;
    Access access;
} accesses[] = {
    {"R.print", READS},
    {"R.assert_op", READS},
    {"R.require", READS},
    {"R.reshape", SHARES},
    {"R.memory.view", SHARES},
    {"R.memory.ensure_zero_offset", SHARES},
    {"R.memory.alloc_tensor", SHARES},
    {"R.vm.alloc_tensor", SHARES},
    {"R.builtin.stop_lift_params", SHARES},
    {"R.builtin.append", SHARES},
    {"R.to_vdevice", SHARES},
    {"R.hint_on_device", SHARES},
    {"R.call_pure_packed", SHARES},
    {"R.make_closure", CALLS},
    {"R.invoke_closure", CALLS},
    {"R.invoke_pure_closure", CALLS},
    {"R.call_inplace_packed", WRITES},
};

static Access access_of(const IrCall *call) {
    if (!call->op)
        return CALLS;
    for (int i = 0; i < COUNT_OF(accesses); i++)
        if (op_as_call(&call->node, accesses[i].name))
            return accesses[i].access;
    return op_is_pure(call->op) ? READS : WRITES;
}

bool graph_may_write(const IrNode *value) {
    if (ir_as_kernel_call(value))
        return ir_as_kernel_call(value)->inplace.count > 0;
    return ir_as_call(value) && access_of(ir_as_call(value)) >= CALLS &&
           !op_as_call(value, "R.make_closure");
}

typedef struct {
    IrContext *ctx;
    const IrModule *module;
    Map links;
    /* Stand for all written memory, and for every function that is called through a variable. */
    const IrNode *written, *closures;
} Sharing;

static void link(Sharing *sharing, const IrNode *a, const IrNode *b) {
    graph_link(sharing->ctx, &sharing->links, a, b);
}

/* Links `owner` with the memory that `value` is made of. */
static void link_operands(Sharing *sharing, const IrNode *owner, const IrNode *value) {
    IR_EACH (IrNode, operand, graph_operands(sharing->ctx, value)) {
        IrTypeKind kind = operand->type ? operand->type->type_kind : IR_TYPE_OBJECT;
        if (ir_as_var(operand) && kind != IR_TYPE_SCALAR && kind != IR_TYPE_SHAPE)
            link(sharing, owner, operand);
    }
}

static void link_signature(Sharing *sharing, const IrNode *owner, const IrFunction *function) {
    IR_EACH (IrNode, parameter, function->parameters)
        link_operands(sharing, owner, parameter);
    link_operands(sharing, owner, function->body->result);
}

static const IrNode *function_named_by(Sharing *sharing, const IrNode *value) {
    return ir_as_global(value) ? ir_find_function(sharing->ctx, sharing->module, ir_name(value))
                               : NULL;
}

static void link_function_call(Sharing *sharing, const IrNode *var, const IrCall *call) {
    const IrFunction *callee = ir_as_function(function_named_by(sharing, call->callee));
    if (callee) {
        for (int i = 0; i < call->arguments.count && i < callee->parameters.count; i++)
            link_operands(sharing, callee->parameters.items[i], call->arguments.items[i]);
        link_operands(sharing, var, callee->body->result);
        return;
    }
    bool is_foreign = !call->op && !ir_as_var(call->callee);
    if (is_foreign && graph_is_pure(sharing->ctx, sharing->module, &call->node))
        return;
    link(sharing, var, is_foreign ? sharing->written : sharing->closures);
    link_operands(sharing, var, &call->node);
    /* A variable may name an extern as well. */
    if (!call->op && !graph_is_pure(sharing->ctx, sharing->module, &call->node))
        link(sharing, var, sharing->written);
}

static void link_call(Sharing *sharing, const IrNode *var, const IrCall *call) {
    Access access = access_of(call);
    if (access == CALLS)
        link_function_call(sharing, var, call);
    else if (access != READS)
        link_operands(sharing, var, &call->node);
    if (access == WRITES)
        link(sharing, var, sharing->written);
}

static void link_kernel_call(Sharing *sharing, const IrNode *var, const IrKernelCall *call) {
    IR_EACH (IrInt, index, call->inplace) {
        if (index->value < 0)
            continue;
        link(sharing, var, sharing->written);
        link_operands(sharing, var, call->arguments.items[index->value]);
    }
}

static IrWalkStep link_binding(const IrNode *node, void *state) {
    Sharing *sharing = state;
    const IrBinding *binding = ir_as_binding(node);
    if (!binding)
        return ir_as_prim_func(node) ? IR_WALK_SKIP : IR_WALK_ENTER;
    const IrNode *var = &binding->var->node, *value = binding->value;
    IR_EACH (IrNode, operand, graph_operands(sharing->ctx, value))
        if (ir_as_function(function_named_by(sharing, operand)))
            link_signature(sharing, sharing->closures,
                           ir_as_function(function_named_by(sharing, operand)));
    if (ir_as_function(value)) {
        link_signature(sharing, sharing->closures, ir_as_function(value));
        return IR_WALK_ENTER;
    }
    if (ir_as_branch(value)) {
        link_operands(sharing, var, ir_as_branch(value)->then->result);
        link_operands(sharing, var, ir_as_branch(value)->otherwise->result);
        return IR_WALK_ENTER;
    }
    if (ir_as_call(value))
        link_call(sharing, var, ir_as_call(value));
    else if (ir_as_kernel_call(value))
        link_kernel_call(sharing, var, ir_as_kernel_call(value));
    else
        link_operands(sharing, var, value);
    return IR_WALK_SKIP;
}

Map graph_find_overwritten(IrContext *ctx, const IrModule *module) {
    Sharing sharing = {.ctx = ctx,
                       .module = module,
                       .written = IR_NODE(ir_var(ctx, "written", ir_object_type(ctx))),
                       .closures = IR_NODE(ir_var(ctx, "closures", ir_object_type(ctx)))};
    ir_walk(ctx, &module->node, link_binding, &sharing);
    Map reached = {0};
    if (map_has(&sharing.links, sharing.written))
        map_add(ctx->arena, &reached, sharing.written);
    graph_spread_labels(ctx, &sharing.links, &reached);
    return reached;
}
