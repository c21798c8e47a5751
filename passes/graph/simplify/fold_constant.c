/* Computes the calls whose operands are all constant:
 *     c = R.add(R.const(1), R.const(2)); y = R.multiply(x, c)
 *     =>    y = R.multiply(x, R.const(3))
 * The module's size and the time spent stay in proportion to the constants that it already has. */
#include "passes/graph/rewriter.h"

#include "ir/interp/interp.h"

enum {
    ELEMENT_LIMIT = 1 << 12, /* In the result, and in the operands. */
    STEP_LIMIT = 1 << 18,
    LONGEST_SUM = 64, /* In float32, as in compiled code. */
};

static bool is_literal(const IrNode *atom) {
    if (!ir_as_shape(atom))
        return ir_as_constant(atom)
                   ? ir_as_constant(atom)->tensor->data != NULL
                   : ir_as_int(atom) || ir_as_float(atom) || ir_as_string(atom) || ir_as_none(atom);
    IR_EACH (IrNode, dimension, ir_as_shape(atom)->dimensions)
        if (!ir_as_int(dimension))
            return false;
    return true;
}

/* Writes out in place the tuples and scalars that arguments name. */
static IrList resolve_all(GraphRewriter *rewriter, IrList arguments) {
    IrVector resolved = {0};
    IR_EACH (IrNode, argument, arguments) {
        const IrNode *value = graph_resolve(rewriter, argument);
        ir_push(rewriter->ctx, &resolved, ir_is_atom(value) ? value : argument);
    }
    return ir_finish(resolved);
}

/* Returns NULL for anything but a call of a kernel, or of an operator that computes something. */
static const IrNode *resolved_call(GraphRewriter *rewriter, const IrNode *value) {
    if (ir_as_kernel_call(value)) {
        IrKernelCall draft = *ir_as_kernel_call(value);
        draft.arguments = resolve_all(rewriter, draft.arguments);
        return ir_commit(rewriter->ctx, &draft.node);
    }
    const IrCall *call = ir_as_call(value);
    if (!call || !call->op || op_as_call(value, "R.builtin.stop_lift_params") ||
        op_as_call(value, "R.builtin.alloc_tensor") || value->type->device)
        return NULL;
    IrCall draft = *call;
    draft.arguments = resolve_all(rewriter, draft.arguments);
    return ir_commit(rewriter->ctx, &draft.node);
}

static const IrNode *fold_field(GraphRewriter *rewriter, const IrField *field) {
    const IrTuple *tuple = ir_as_tuple(graph_resolve(rewriter, field->tuple));
    return tuple && is_literal(tuple->fields.items[field->index])
               ? tuple->fields.items[field->index]
               : NULL;
}

static const IrNode *fold(GraphRewriter *rewriter, const IrBinding *binding) {
    IrContext *ctx = rewriter->ctx;
    const IrModule *module = rewriter->pass->module;
    if (!graph_is_movable(ctx, module, &rewriter->overwritten, binding))
        return NULL;
    if (ir_is_atom(binding->value))
        return is_literal(binding->value) ? binding->value : NULL;
    if (ir_as_field(binding->value))
        return fold_field(rewriter, ir_as_field(binding->value));
    const IrNode *call = resolved_call(rewriter, binding->value);
    if (!call)
        return NULL;
    int64_t given = 0, made = graph_total_elements(call->type);
    IR_EACH (IrNode, operand, graph_operands(ctx, call)) {
        if (!is_literal(operand))
            return NULL;
        given += ir_as_constant(operand) ? graph_total_elements(operand->type) : 0;
    }
    if (made < 0 || made > ELEMENT_LIMIT || given > ELEMENT_LIMIT)
        return NULL;
    return interp_evaluate(ctx, module, call, STEP_LIMIT,
                           rewriter->pass->strict_float ? 0 : LONGEST_SUM);
}

static const IrModule *fold_constants(const PassContext *pass, const IrModule *module) {
    return graph_rewrite(pass, module, (GraphRules){.rule = fold});
}

const PassInfo pass_fold_constant = {
    .name = "FoldConstant",
    .summary = "Computes calls whose operands are constant, up to 4,096 elements.",
    .on_module = fold_constants,
};
