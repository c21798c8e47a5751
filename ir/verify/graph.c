/* Relax functions: normal form, the types of bindings, purity and the rules of dataflow blocks. */
#include "ir/verify/verifier.h"

#include "ir/attribute.h"
#include "ir/ops/gradient.h"
#include "ir/ops/op.h"
#include "ir/print.h"
#include "ir/types/relation.h"

static void check_scope(Verifier *verifier, const IrScope *scope);

static const char *show_type(const Verifier *verifier, const IrType *type) {
    return ir_show(verifier->ctx, &type->node);
}

static bool conflicts(const Verifier *verifier, const IrType *actual, const IrType *expected) {
    return actual && expected && ir_type_fit(verifier->ctx, actual, expected) == IR_FIT_NEVER;
}

static const char *callee_name(const IrCall *call) {
    if (call->op)
        return op_name(call->op);
    if (ir_as_extern(call->callee))
        return ir_as_extern(call->callee)->symbol;
    return ir_name(call->callee) ? ir_name(call->callee) : "the callee";
}

static void check_purity(Verifier *verifier, const IrCall *call, bool in_dataflow) {
    const IrFunction *function = ir_as_function(verifier->function);
    bool must_be_pure =
        function->is_pure && !ir_int_attribute(function->attributes, "relax.force_pure", 0);
    if (!in_dataflow && !must_be_pure)
        return;
    if (call->op ? op_is_pure(call->op) : verify_callee_type(verifier, call->callee)->is_pure)
        return;
    if (in_dataflow)
        VERIFY_FAIL(verifier, "'%s' is impure, so it cannot be called in a dataflow block",
                    callee_name(call));
    VERIFY_FAIL(verifier,
                "'%s' is impure, but the function that calls it is pure; declare that with "
                "@R.function(pure=False)",
                callee_name(call));
}

static void check_call(Verifier *verifier, const IrCall *call, bool in_dataflow) {
    verify_operand(verifier, call->callee);
    verify_operands(verifier, call->arguments);
    verify_operands(verifier, call->attributes);
    if (!call->op)
        verify_call(verifier, call);
    const IrKernelCall *plain = op_without_gradient(verifier->ctx, &call->node);
    if (plain)
        verify_kernel_call(verifier, plain);
    check_purity(verifier, call, in_dataflow);
}

static void check_arm(Verifier *verifier, const IrBranch *branch, const IrScope *arm) {
    IrSpan span = verifier->ctx->span;
    check_scope(verifier, arm);
    verifier->ctx->span = span;
    if (conflicts(verifier, arm->result->type, branch->node.type))
        VERIFY_FAIL(verifier, "this 'if' has the type %s, but one of its arms gives %s",
                    show_type(verifier, branch->node.type), show_type(verifier, arm->result->type));
}

static void check_branch(Verifier *verifier, const IrBranch *branch, bool in_dataflow) {
    if (in_dataflow)
        VERIFY_FAIL(verifier, "a dataflow block cannot hold an 'if'");
    verify_operand(verifier, branch->condition);
    const IrType *type = branch->condition->type;
    bool is_scalar = type->type_kind == IR_TYPE_OBJECT || type->type_kind == IR_TYPE_SCALAR ||
                     type->type_kind == IR_TYPE_TENSOR;
    IR_EACH (IrNode, dimension, type->shape)
        is_scalar &= ir_int_or(dimension, 1) == 1;
    if (!is_scalar)
        VERIFY_FAIL(verifier, "a condition must be a scalar or a tensor of one element, not %s",
                    show_type(verifier, type));
    check_arm(verifier, branch, branch->then);
    check_arm(verifier, branch, branch->otherwise);
}

static void check_value(Verifier *verifier, const IrNode *value, bool in_dataflow) {
    if (ir_as_call(value)) {
        check_call(verifier, ir_as_call(value), in_dataflow);
    } else if (ir_as_kernel_call(value)) {
        verify_operands(verifier, ir_as_kernel_call(value)->arguments);
        verify_operands(verifier, ir_as_kernel_call(value)->trailing);
        verify_type(verifier, value->type);
        verify_kernel_call(verifier, ir_as_kernel_call(value));
    } else if (ir_as_branch(value)) {
        check_branch(verifier, ir_as_branch(value), in_dataflow);
    } else if (ir_as_field(value)) {
        verify_operand(verifier, ir_as_field(value)->tuple);
    } else {
        verify_operand(verifier, value);
    }
}

static void check_binding(Verifier *verifier, const IrBinding *binding) {
    const IrNode *var = &binding->var->node, *value = binding->value;
    verify_locate(verifier, &binding->node);
    if (ir_as_function(value)) {
        verify_define(verifier, var);
        verify_function(verifier, ir_as_function(value));
        return;
    }
    check_value(verifier, value, binding->in_dataflow);
    if (binding->is_cast)
        verify_define_symbols(verifier, var);
    verify_type(verifier, var->type);
    if (conflicts(verifier, value->type, var->type))
        VERIFY_FAIL(verifier, "'%s' is %s %s, but its value is %s", ir_name(var),
                    binding->is_cast ? "cast to" : "declared as", show_type(verifier, var->type),
                    show_type(verifier, value->type));
    verify_define(verifier, var);
}

static void check_scope(Verifier *verifier, const IrScope *scope) {
    int mark = verify_enter_scope(verifier);
    IR_EACH (IrBinding, binding, scope->bindings)
        check_binding(verifier, binding);
    verify_locate(verifier, &scope->node);
    verify_operand(verifier, scope->result);
    verify_leave_scope(verifier, mark);
}

static void check_input_count(Verifier *verifier, const IrFunction *function) {
    int64_t count = ir_int_attribute(function->attributes, IR_KEY_NUM_INPUT, 0);
    if (count < 0 || count > function->parameters.count)
        VERIFY_FAIL(verifier, "num_input is %lld, but the function has %d parameter%s",
                    (long long)count, function->parameters.count,
                    function->parameters.count == 1 ? "" : "s");
}

void verify_function(Verifier *verifier, const IrFunction *function) {
    const IrNode *outer = verifier->function;
    int scope = verify_enter_scope(verifier);
    verifier->function = &function->node;
    verify_locate(verifier, &function->node);
    check_input_count(verifier, function);
    verify_parameters(verifier, function->parameters);
    check_scope(verifier, function->body);
    const IrType *result = function->body->result->type;
    if (conflicts(verifier, result, function->result))
        VERIFY_FAIL(verifier, "the function returns %s, but its signature says %s",
                    show_type(verifier, result), show_type(verifier, function->result));
    verify_leave_scope(verifier, scope);
    verifier->function = outer;
}
