/* Checks calls against the functions that they call. */
#include "ir/verify/verifier.h"

#include "ir/graph.h"
#include "ir/print.h"
#include "ir/types/relation.h"

const IrNode *verify_find_function(Verifier *verifier, const IrGlobal *global) {
    const IrNode *function = ir_find_function(verifier->ctx, verifier->module, global->name);
    if (!function)
        VERIFY_FAIL(verifier, "the module has no function named '%s'", global->name);
    return function;
}

const IrType *verify_callee_type(Verifier *verifier, const IrNode *callee) {
    IrContext *ctx = verifier->ctx;
    if (ir_as_global(callee))
        callee = verify_find_function(verifier, ir_as_global(callee));
    else if (!ir_as_extern(callee))
        return callee->type;
    if (!map_has(&verifier->function_types, callee))
        map_put(ctx->arena, &verifier->function_types, callee, ir_function_type(ctx, callee));
    return map_get(&verifier->function_types, callee);
}

/* A bare handle takes anything in memory, and numbers are converted. A pointer stands for a buffer
 * in a call from TensorIR. */
static bool is_converted(const IrType *actual, const IrType *expected) {
    if (actual->type_kind == IR_TYPE_SCALAR && dtype_is_handle(actual->dtype))
        return expected->type_kind == IR_TYPE_TENSOR || dtype_is_handle(expected->dtype);
    if (expected->type_kind != IR_TYPE_SCALAR)
        return false;
    return dtype_is_handle(expected->dtype) ||
           (actual->type_kind == IR_TYPE_SCALAR && !dtype_equal(actual->dtype, expected->dtype) &&
            (dtype_is_float(expected->dtype) || !dtype_is_float(actual->dtype)));
}

/* `types` are those of all that the kernel receives. */
static void check_kernel_arguments(Verifier *verifier, const IrGlobal *name,
                                   const IrPrimFunc *kernel, IrList types) {
    IrContext *ctx = verifier->ctx;
    IrList expected = verify_callee_type(verifier, &name->node)->fields;
    if (ir_list_same(types, expected))
        return;
    IrInstance instance = {0};
    for (int i = 0; i < types.count; i++)
        ir_instance_match(ctx, &instance, ir_as_type(expected.items[i]),
                          ir_as_type(types.items[i]));
    for (int i = 0; i < types.count; i++) {
        const IrType *actual = ir_as_type(types.items[i]), *pattern = ir_as_type(expected.items[i]);
        if (!is_converted(actual, pattern) &&
            ir_instance_fit(ctx, &instance, actual, pattern) == IR_FIT_NEVER)
            VERIFY_FAIL(verifier, "parameter '%s' of '%s' is %s, but this call gives it %s",
                        ir_name(kernel->parameters.items[i]), name->name,
                        ir_show(ctx, IR_NODE(ir_instance_expectation(ctx, &instance, pattern))),
                        ir_show(ctx, &actual->node));
    }
}

static void push_argument_types(IrContext *ctx, IrVector *types, IrList arguments) {
    IR_EACH (IrNode, argument, arguments) {
        const IrType *type = argument->type || ir_as_buffer(argument)
                                 ? ir_parameter_type(ctx, argument)
                                 : ir_object_type(ctx);
        ir_push(ctx, types, &type->node);
    }
}

static const char *plural(int count) { return count == 1 ? "" : "s"; }

void verify_call(Verifier *verifier, const IrCall *call) {
    IrContext *ctx = verifier->ctx;
    const IrGlobal *global = ir_as_global(call->callee);
    const IrPrimFunc *kernel =
        global ? ir_as_prim_func(verify_find_function(verifier, global)) : NULL;
    if (kernel) {
        int count = kernel->parameters.count;
        if (call->arguments.count != count)
            VERIFY_FAIL(verifier, "'%s' takes %d argument%s, but this call passes %d", global->name,
                        count, plural(count), call->arguments.count);
        IrVector types = {0};
        push_argument_types(ctx, &types, call->arguments);
        check_kernel_arguments(verifier, global, kernel, ir_finish(types));
        return;
    }
    const IrType *callable = verify_callee_type(verifier, call->callee);
    if (callable->type_kind == IR_TYPE_OBJECT || ir_as_extern(call->callee))
        return;
    const char *name = ir_name(call->callee) ? ir_name(call->callee) : ir_show(ctx, call->callee);
    const IrType *result = ir_call_result_type(ctx, ctx->span, name, callable, call->arguments);
    if (ir_type_fit(ctx, result, call->node.type) == IR_FIT_NEVER)
        VERIFY_FAIL(verifier, "'%s' returns %s, but this call is said to give %s", name,
                    ir_show(ctx, &result->node), ir_show(ctx, &call->node.type->node));
}

static void check_inplace(Verifier *verifier, const IrKernelCall *call, IrList outputs) {
    IrContext *ctx = verifier->ctx;
    if (call->inplace.count != outputs.count)
        VERIFY_FAIL(verifier, "inplace_indices has %d item%s, but the call has %d output%s",
                    call->inplace.count, plural(call->inplace.count), outputs.count,
                    plural(outputs.count));
    Map overwritten = {0};
    for (int i = 0; i < outputs.count; i++) {
        long long index = ir_int_or(call->inplace.items[i], -2);
        if (index == -1)
            continue;
        if (index < 0 || index >= call->arguments.count)
            VERIFY_FAIL(verifier, "in-place index %lld is out of range for %d argument%s", index,
                        call->arguments.count, plural(call->arguments.count));
        if (!map_add(ctx->arena, &overwritten, call->inplace.items[i]))
            VERIFY_FAIL(verifier, "two outputs overwrite argument %lld", index);
        const IrType *argument = call->arguments.items[index]->type;
        if (ir_type_fit(ctx, argument, ir_as_type(outputs.items[i])) == IR_FIT_NEVER)
            VERIFY_FAIL(verifier, "an output of type %s cannot overwrite an argument of type %s",
                        ir_show(ctx, outputs.items[i]), ir_show(ctx, &argument->node));
    }
    if (!overwritten.count)
        VERIFY_FAIL(verifier, "this call overwrites no argument; use R.call_tir");
}

void verify_kernel_call(Verifier *verifier, const IrKernelCall *call) {
    IrContext *ctx = verifier->ctx;
    const IrNode *callee = verify_find_function(verifier, call->kernel);
    IrList outputs = ir_output_types(ctx, call->node.type);
    if (call->inplace.count)
        check_inplace(verifier, call, outputs);
    if (ir_as_function(callee))
        VERIFY_FAIL(verifier, "R.call_tir needs a PrimFunc, but '%s' is a Relax function",
                    call->kernel->name);
    const IrPrimFunc *kernel = ir_as_prim_func(callee);
    if (!kernel)
        return;
    IrVector types = {0};
    push_argument_types(ctx, &types, call->arguments);
    for (int i = 0; i < outputs.count; i++)
        if (!call->inplace.count || ir_is_int(call->inplace.items[i], -1))
            ir_push(ctx, &types, outputs.items[i]);
    int fresh = types.count - call->arguments.count;
    push_argument_types(ctx, &types, call->trailing);
    int count = kernel->parameters.count, inputs = types.count - fresh;
    if (types.count != count)
        VERIFY_FAIL(
            verifier, "'%s' has %d parameter%s, but this call gives it %d input%s and %d output%s",
            call->kernel->name, count, plural(count), inputs, plural(inputs), fresh, plural(fresh));
    check_kernel_arguments(verifier, call->kernel, kernel, ir_finish(types));
}
