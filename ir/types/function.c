/* The types of functions and of calls to them; declared in ir/types/relation.h. */
#include "ir/types/relation.h"

#include "ir/print.h"
#include "ir/traversal/walk.h"

const IrType *ir_parameter_type(IrContext *ctx, const IrNode *parameter) {
    const IrBuffer *buffer = ir_as_buffer(parameter);
    if (buffer)
        return ir_tensor_type(ctx, buffer->dtype, buffer->shape);
    const IrType *type = parameter->type ? parameter->type : ir_object_type(ctx);
    if (!ir_is_scalar(parameter) || type->value || !dtype_is_integer(type->dtype) ||
        !ir_is_pure(parameter))
        return type;
    IrType draft = *type;
    draft.value = parameter;
    return ir_type(ctx, draft);
}

/* A scalar parameter shows its value only where another part of the signature depends on it. */
static const IrType *callable_type(IrContext *ctx, IrList parameters, const IrType *result,
                                   bool is_pure) {
    Map mentioned = {0};
    IR_EACH (IrNode, part, ir_list_append(ctx, parameters, IR_NODE(result)))
        IR_EACH (IrNode, symbol, ir_symbols_used_by(ctx, part))
            map_add(ctx->arena, &mentioned, symbol);
    IrVector fields = {0};
    IR_EACH (IrNode, parameter, parameters) {
        bool is_plain = ir_as_var(parameter) && !map_has(&mentioned, parameter);
        ir_push(ctx, &fields,
                IR_NODE(is_plain ? parameter->type : ir_parameter_type(ctx, parameter)));
    }
    return ir_type(ctx, (IrType){.type_kind = IR_TYPE_CALLABLE,
                                 .rank = parameters.count,
                                 .fields = ir_finish(fields),
                                 .result = result,
                                 .is_pure = is_pure});
}

typedef struct {
    Arena *arena;
    Map allocated;
} EffectSearch;

/* Stops at anything that the caller could observe. */
static IrWalkStep stop_at_effect(const IrNode *node, void *state) {
    EffectSearch *search = state;
    if (ir_as_allocate(node))
        map_add(search->arena, &search->allocated, ir_as_allocate(node)->buffer->data);
    if (ir_as_block(node))
        IR_EACH (IrBuffer, buffer, ir_as_block(node)->allocations)
            map_add(search->arena, &search->allocated, buffer->data);
    if (ir_as_store(node) && !map_has(&search->allocated, ir_as_store(node)->buffer->data))
        return IR_WALK_STOP;
    if (ir_as_assert(node) || (!ir_is_statement(node) && node->effects & IR_HAS_EFFECT))
        return IR_WALK_STOP;
    return IR_WALK_ENTER;
}

const IrType *ir_function_type(IrContext *ctx, const IrNode *function) {
    const IrFunction *graph = ir_as_function(function);
    if (graph)
        return callable_type(ctx, graph->parameters,
                             graph->result ? graph->result : ir_object_type(ctx), graph->is_pure);
    const IrPrimFunc *kernel = ir_as_prim_func(function);
    if (!kernel)
        return ir_type(
            ctx,
            (IrType){.type_kind = IR_TYPE_CALLABLE, .rank = -1, .result = ir_object_type(ctx)});
    /* One that returns nothing is called for its effect. */
    bool is_pure = kernel->result &&
                   ir_walk(ctx, kernel->body, stop_at_effect, &(EffectSearch){.arena = ctx->arena});
    return callable_type(ctx, kernel->parameters,
                         kernel->result ? kernel->result : ir_tuple_type(ctx, IR_EMPTY), is_pure);
}

const IrType *ir_call_result_type(IrContext *ctx, IrSpan span, const char *name,
                                  const IrType *callable, IrList arguments) {
    if (callable->type_kind != IR_TYPE_CALLABLE)
        ir_fail(ctx, span, "'%s' is not a function: its type is %s", name,
                ir_show(ctx, IR_NODE(callable)));
    const IrType *result = callable->result ? callable->result : ir_object_type(ctx);
    IrList parameters = callable->fields;
    if (callable->rank < 0)
        return result;
    if (arguments.count != parameters.count)
        ir_fail(ctx, span, "'%s' takes %d argument%s, but this call passes %d", name,
                parameters.count, parameters.count == 1 ? "" : "s", arguments.count);
    IrInstance instance = {0};
    for (int i = 0; i < arguments.count; i++)
        ir_instance_match(ctx, &instance, ir_as_type(parameters.items[i]),
                          ir_parameter_type(ctx, arguments.items[i]));
    for (int i = 0; i < arguments.count; i++) {
        const IrType *expected = ir_as_type(parameters.items[i]);
        const IrType *actual = ir_parameter_type(ctx, arguments.items[i]);
        /* A PrimFunc's bare handle takes anything that lives in memory. */
        bool is_handle = expected->type_kind == IR_TYPE_SCALAR && dtype_is_handle(expected->dtype);
        if (!is_handle && ir_instance_fit(ctx, &instance, actual, expected) == IR_FIT_NEVER)
            ir_fail(ctx, span, "argument %d of '%s' is %s, but the parameter is %s", i + 1, name,
                    ir_show(ctx, IR_NODE(actual)),
                    ir_show(ctx, IR_NODE(ir_instance_expectation(ctx, &instance, expected))));
    }
    return ir_instantiate(ctx, &instance, result);
}
