/* Runs Relax. An operator's call is typed again for the values that it gets, and then lowered. */
#include "ir/interp/value.h"

#include "ir/interp/program.h"
#include "ir/interp/scalar.h"
#include "ir/ops/gradient.h"
#include "ir/ops/op.h"
#include "ir/print.h"
#include "ir/traversal/rewrite.h"
#include "ir/types/relation.h"

struct Environment {
    Machine *machine;
    const Environment *outer;
    Map values;
    bool is_lowering; /* Globals name the kernels of operators, and values stand for themselves. */
};

static const IrNode *evaluate(Environment *environment, const IrNode *node);

static Environment *new_environment(Machine *machine, const Environment *outer) {
    Environment *environment = ARENA_NEW(machine->scratch, Environment);
    *environment = (Environment){
        .machine = machine, .outer = outer, .is_lowering = outer && outer->is_lowering};
    return environment;
}

static const IrNode *look_up(const Environment *environment, const IrNode *var) {
    for (; environment; environment = environment->outer)
        if (map_has(&environment->values, var))
            return map_get(&environment->values, var);
    return NULL;
}

static void define(Environment *environment, const IrNode *var, const IrNode *value) {
    map_put(environment->machine->scratch, &environment->values, var, value);
}

/* ---- Symbols and types ---- */

static const IrNode *replace_variable(IrRewriter *rewriter, const IrNode *var) {
    const IrNode *value = look_up(rewriter->state, var);
    return value ? value : var;
}

/* Replaces the variables that have values. */
static const IrNode *substitute(const Environment *environment, const IrNode *node) {
    IrRewriter rewriter = {.ctx = environment->machine->ctx,
                           .state = (void *)environment,
                           .on = {[IR_VAR] = replace_variable}};
    return ir_rewrite(&rewriter, node);
}

static IrList evaluate_all(Environment *environment, IrList nodes) {
    IrVector values = {0};
    IR_EACH (IrNode, node, nodes)
        ir_push(environment->machine->ctx, &values, evaluate(environment, node));
    return ir_finish(values);
}

/* The type with literal dimensions. */
static const IrType *evaluate_type(Environment *environment, const IrType *type) {
    if (type->type_kind == IR_TYPE_CALLABLE)
        return ir_object_type(environment->machine->ctx);
    IrType draft = *ir_as_type(substitute(environment, &type->node));
    draft.shape = evaluate_all(environment, draft.shape);
    return ir_type(environment->machine->ctx, draft);
}

static const IrType *type_of(IrContext *ctx, const IrNode *value) {
    return value->type ? ir_parameter_type(ctx, value) : ir_object_type(ctx);
}

/* Gives values to the symbols that stand alone in `type`, and have none yet. */
static void bind_symbols(Environment *environment, const IrType *type, const IrNode *value) {
    IrContext *ctx = environment->machine->ctx;
    IrInstance instance = {0};
    ir_instance_match(ctx, &instance, type, type_of(ctx, value));
    VECTOR_EACH (MapEntry, entry, instance.values)
        if (!look_up(environment, entry->key))
            define(environment, entry->key, entry->value);
    /* A tuple's type does not show the values of its scalars. */
    const IrTuple *tuple = ir_as_tuple(value);
    if (tuple && instance.values.count < instance.symbols.count &&
        tuple->fields.count == type->fields.count)
        for (int i = 0; i < type->fields.count; i++)
            bind_symbols(environment, ir_as_type(type->fields.items[i]), tuple->fields.items[i]);
}

static void check_type(Environment *environment, const IrNode *var, const IrNode *value) {
    IrContext *ctx = environment->machine->ctx;
    const IrType *actual = type_of(ctx, value);
    if (actual == var->type)
        return;
    const IrType *expected = ir_as_type(substitute(environment, &var->type->node));
    if (ir_type_fit(ctx, actual, expected) != IR_FIT_NEVER)
        return;
    bool is_symbolic = expected != var->type && ir_symbols_used_by(ctx, &expected->node).count == 0;
    INTERP_FAIL(environment->machine, "'%s' must be %s%s%s, but its value is %s", ir_name(var),
                ir_show(ctx, &var->type->node), is_symbolic ? ", which here is " : "",
                is_symbolic ? ir_show(ctx, &expected->node) : "", ir_show(ctx, &actual->node));
}

static void bind_parameters(Environment *environment, IrList parameters, IrList arguments) {
    for (int i = 0; i < parameters.count; i++)
        if (arguments.items[i] && ir_as_var(parameters.items[i]))
            define(environment, parameters.items[i], arguments.items[i]);
    for (int i = 0; i < parameters.count; i++) {
        const IrNode *parameter = parameters.items[i];
        if (arguments.items[i])
            bind_symbols(environment,
                         ir_as_buffer(parameter)
                             ? ir_parameter_type(environment->machine->ctx, parameter)
                             : parameter->type,
                         arguments.items[i]);
    }
}

IrList interp_parameter_types(Machine *machine, IrList parameters, IrList arguments) {
    Environment *environment = new_environment(machine, NULL);
    bind_parameters(environment, parameters, arguments);
    IrVector types = {0};
    IR_EACH (IrNode, parameter, parameters)
        ir_push(machine->ctx, &types,
                substitute(environment, &ir_parameter_type(machine->ctx, parameter)->node));
    return ir_finish(types);
}

/* ---- Scopes and calls ---- */

static const IrNode *run_scope(Environment *environment, const IrScope *scope) {
    IrContext *ctx = environment->machine->ctx;
    IrSpan outer_span = ctx->span;
    IR_EACH (IrBinding, binding, scope->bindings) {
        const IrNode *var = &binding->var->node;
        ctx->span = binding->node.span.end ? binding->node.span : outer_span;
        const IrNode *value = evaluate(environment, binding->value);
        if (binding->is_cast)
            bind_symbols(environment, var->type, value);
        /* An annotation is taken on trust by the compiler, so here is the place to catch it out. */
        if (binding->is_cast || var->type->type_kind != IR_TYPE_TUPLE)
            check_type(environment, var, value);
        define(environment, var, value);
    }
    const IrNode *result = evaluate(environment, scope->result);
    ctx->span = outer_span;
    return result;
}

static void check_count(Machine *machine, const IrNode *function, IrList parameters,
                        IrList arguments) {
    if (arguments.count != parameters.count)
        INTERP_FAIL(machine, "'%s' takes %d argument%s, but this call passes %d",
                    ir_name(function) ? ir_name(function) : "the function", parameters.count,
                    parameters.count == 1 ? "" : "s", arguments.count);
}

static const IrNode *call_function(Machine *machine, const IrFunction *function,
                                   const Environment *outer, IrList arguments) {
    check_count(machine, &function->node, function->parameters, arguments);
    interp_enter_call(machine);
    Environment *environment = new_environment(machine, outer);
    bind_parameters(environment, function->parameters, arguments);
    for (int i = 0; i < arguments.count; i++)
        check_type(environment, function->parameters.items[i], arguments.items[i]);
    const IrNode *result = run_scope(environment, function->body);
    interp_leave_call(machine);
    return result;
}

static const IrNode *call_kernel(Machine *machine, const IrPrimFunc *kernel, IrList arguments) {
    IrContext *ctx = machine->ctx;
    check_count(machine, &kernel->node, kernel->parameters, arguments);
    KernelArgument *passed = ARENA_ARRAY(machine->scratch, KernelArgument, arguments.count);
    for (int i = 0; i < arguments.count; i++) {
        const IrNode *value = arguments.items[i];
        passed[i].value = ir_as_int(value) || ir_as_float(value)
                              ? scalar_from_literal(value)
                              : scalar_integer(interp_pointer(machine, value));
        passed[i].type = value->type;
    }
    Scalar result = interp_call_kernel(machine, kernel, passed);
    if (!kernel->result || kernel->result->type_kind != IR_TYPE_SCALAR)
        return ir_tuple(ctx, IR_EMPTY);
    if (result.flaws)
        INTERP_FAIL(machine, "the result of '%s' depends on %s", kernel->name,
                    interp_flaw_name(result.flaws));
    return scalar_to_literal(ctx, kernel->result->dtype, result);
}

const IrNode *interp_call(Machine *machine, const IrNode *callee, IrList arguments) {
    const Closure *closure = map_get(&machine->closures, callee);
    if (closure) {
        arguments = ir_list_concat(machine->ctx, arguments, closure->captured);
        if (ir_as_function(closure->function))
            return call_function(machine, ir_as_function(closure->function), closure->environment,
                                 arguments);
        return interp_call(machine, closure->function, arguments);
    }
    const IrNode *function = callee;
    if (ir_as_global(callee))
        function = ir_find_function(machine->ctx, machine->module, ir_as_global(callee)->name);
    if (ir_as_function(function))
        return call_function(machine, ir_as_function(function), NULL, arguments);
    if (ir_as_prim_func(function))
        return call_kernel(machine, ir_as_prim_func(function), arguments);
    if (ir_as_extern(function))
        INTERP_FAIL(machine, "the interpreter cannot call the external function '%s'",
                    ir_as_extern(function)->symbol);
    INTERP_FAIL(machine, "%s is not a function", ir_show(machine->ctx, callee));
}

static const IrNode *run_kernel_call(Environment *environment, const IrKernelCall *call) {
    Machine *machine = environment->machine;
    IrContext *ctx = machine->ctx;
    IrVector arguments = {0}, outputs = {0};
    ir_push_all(ctx, &arguments, evaluate_all(environment, call->arguments));
    IR_EACH (IrType, type, ir_output_types(ctx, call->node.type)) {
        int64_t index =
            call->inplace.count ? ir_int_or(call->inplace.items[outputs.count], -1) : -1;
        if (index < 0)
            ir_push(ctx, &arguments, interp_new_tensor(machine, evaluate_type(environment, type)));
        else /* The call is pure, so its operand keeps its value. */
            arguments.items[index] = interp_copy_tensor(machine, arguments.items[index]);
        ir_push(ctx, &outputs, arguments.items[index < 0 ? arguments.count - 1 : index]);
    }
    ir_push_all(ctx, &arguments, evaluate_all(environment, call->trailing));
    interp_call(machine,
                environment->is_lowering ? ir_editor_find(&machine->lowerings, call->kernel->name)
                                         : &call->kernel->node,
                ir_finish(arguments));
    return call->node.type->type_kind == IR_TYPE_TUPLE ? ir_tuple(ctx, ir_finish(outputs))
                                                       : outputs.items[0];
}

static const IrNode *run_operator(Environment *environment, const IrCall *written) {
    Machine *machine = environment->machine;
    IrContext *ctx = machine->ctx;
    IrVector attributes = {0};
    IR_EACH (IrNode, attribute, written->attributes)
        ir_push(ctx, &attributes, substitute(environment, attribute));
    const IrNode *value =
        op_apply(ctx, ctx->span, written->op, evaluate_all(environment, written->arguments),
                 ir_finish(attributes));
    const IrCall *call = ir_as_call(value);
    Environment *lowering = new_environment(machine, NULL);
    lowering->is_lowering = true;
    if (!call || !call->op)
        return evaluate(lowering, value);
    IrScopeBuilder builder = {.ctx = ctx, .module = &machine->lowerings};
    const IrNode *lowered =
        op_as_call(value, "R.reshape")
            ? NULL
            : op_legalize_for(&builder, call, (OpLowering){machine->longest_sum});
    if (!lowered)
        return interp_builtin(machine, call);
    if (!ir_is_atom(lowered))
        lowered = ir_emit(&builder, "result", lowered);
    return run_scope(lowering, ir_finish_scope(&builder, lowered));
}

static const IrNode *read_field(Environment *environment, const IrField *field) {
    const IrNode *value = evaluate(environment, field->tuple);
    const IrTuple *tuple = ir_as_tuple(value);
    if (!tuple || field->index >= tuple->fields.count)
        INTERP_FAIL(environment->machine, "%s has no field %d",
                    ir_show(environment->machine->ctx, IR_NODE(value->type)), field->index);
    return tuple->fields.items[field->index];
}

static const IrNode *read_variable(Environment *environment, const IrNode *var) {
    Machine *machine = environment->machine;
    const IrNode *value = look_up(environment, var);
    if (!value && !map_has(&machine->pointers, var) && !map_has(&machine->closures, var))
        INTERP_FAIL(machine, "'%s' has no value here", ir_name(var));
    return value ? value : var;
}

static const IrNode *evaluate(Environment *environment, const IrNode *node) {
    Machine *machine = environment->machine;
    const IrCall *call = ir_as_call(node);
    const IrBranch *branch = ir_as_branch(node);
    if (ir_as_var(node))
        return read_variable(environment, node);
    if (ir_as_int(node) || ir_as_float(node))
        return node;
    if (node->kind >= IR_BINARY && node->kind <= IR_INTRINSIC)
        return interp_fold(machine, substitute(environment, node));
    if (ir_as_shape(node))
        return ir_shape(machine->ctx, evaluate_all(environment, ir_as_shape(node)->dimensions));
    if (ir_as_tuple(node))
        return ir_tuple(machine->ctx, evaluate_all(environment, ir_as_tuple(node)->fields));
    if (ir_as_field(node))
        return read_field(environment, ir_as_field(node));
    if (ir_as_function(node))
        return interp_new_closure(machine, (Closure){node, environment, IR_EMPTY});
    if (ir_as_kernel_call(node))
        return run_kernel_call(environment, ir_as_kernel_call(node));
    const IrKernelCall *plain = op_without_gradient(machine->ctx, node);
    if (plain)
        return run_kernel_call(environment, plain);
    if (call && call->op)
        return run_operator(environment, call);
    if (call)
        return interp_call(machine, evaluate(environment, call->callee),
                           evaluate_all(environment, call->arguments));
    if (branch)
        return run_scope(new_environment(machine, environment),
                         interp_is_true(machine, evaluate(environment, branch->condition))
                             ? branch->then
                             : branch->otherwise);
    return node;
}

const IrNode *interp_closed_value(Machine *machine, const IrNode *value) {
    return evaluate(new_environment(machine, NULL), value);
}
