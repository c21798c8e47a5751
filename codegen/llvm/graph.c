/* Relax functions: bindings, branches and constants. */
#include "codegen/llvm/host.h"

#include "codegen/cuda/device.h"
#include "ir/attribute.h"
#include "ir/ops/op.h"
#include "ir/print.h"
#include "ir/types/signature.h"

static const HostValue *emit_constant(Emitter *emitter, const IrConstant *constant) {
    const Tensor *tensor = constant->tensor;
    if (!tensor->data)
        ir_fail(emitter->ctx, constant->node.span,
                "this constant has no data, because the module was printed with its metadata "
                "omitted; print it with show_meta=True");
    LLVMValueRef data = emit_constant_data(emitter, tensor);
    return host_value(
        emitter, (HostValue){.kind = VALUE_TENSOR,
                             .dtype = tensor->dtype,
                             .data = data,
                             .shape = emit_each(emitter, constant->node.type->shape, emit_size)});
}

const HostValue *host_allocate(Emitter *emitter, DType dtype, LlvmValues shape,
                               const IrNode *call) {
    LLVMValueRef bytes = host_byte_count(emitter, dtype, shape), data;
    intptr_t position = map_get_int(&emitter->frame.result_positions, call);
    if (position)
        data = host_runtime(
            emitter, "allocate_result", emitter->pointer,
            LLVM_VALUES(emitter->frame.destinations, emit_int64(emitter, position - 1), bytes));
    else
        data = host_runtime(emitter, "allocate_elements", emitter->pointer, LLVM_VALUES(bytes));
    return host_value(
        emitter, (HostValue){.kind = VALUE_TENSOR, .dtype = dtype, .data = data, .shape = shape});
}

LLVMValueRef host_condition(Emitter *emitter, const IrNode *node) {
    const HostValue *value = host_emit(emitter, node);
    if (value->kind == VALUE_TENSOR && !value->shape.count) {
        LLVMTypeRef type = emit_memory_type(emitter, value->dtype);
        LLVMValueRef bits = emitter->compilation->device
                                ? cuda_emit_remote_access(emitter, value->data, type, NULL)
                                : emit_load_at(emitter, type, value->data, 0);
        value = host_scalar(emitter, value->dtype, emit_from_memory(emitter, bits, value->dtype));
    }
    return host_match(emitter, value, ir_scalar_type(emitter->ctx, DTYPE_BOOL),
                      arena_format(emitter->ctx->arena, "%sthe condition", emit_place(emitter)))
        ->data;
}

static void bind(Emitter *emitter, const IrNode *var, const HostValue *value) {
    map_put(emitter->ctx->arena, &emitter->frame.host_values, var, value);
    if (ir_is_scalar(var))
        map_put(emitter->ctx->arena, &emitter->frame.values, var, value->data);
}

static const HostValue *emit_scope(Emitter *emitter, const IrScope *scope) {
    IrContext *ctx = emitter->ctx;
    IR_EACH (IrBinding, binding, scope->bindings) {
        if (binding->node.span.begin)
            ctx->span = binding->node.span;
        const HostValue *value = host_emit(emitter, binding->value);
        const IrNode *var = IR_NODE(binding->var);
        if (binding->is_cast || value->box || var->type != binding->value->type ||
            ir_is_scalar(var))
            value =
                host_match(emitter, value, var->type,
                           arena_format(ctx->arena, "%s'%s'", emit_place(emitter), ir_name(var)));
        bind(emitter, var, value);
    }
    return host_emit(emitter, scope->result);
}

static const HostValue *emit_branch(Emitter *emitter, const IrBranch *branch) {
    Frame *frame = &emitter->frame;
    LLVMValueRef condition = host_condition(emitter, branch->condition), boxes[2];
    LLVMBasicBlockRef blocks[2] = {emit_block(emitter, "then"), emit_block(emitter, "else")},
                      join = emit_block(emitter, "join");
    LLVMBuildCondBr(emitter->builder, condition, blocks[0], blocks[1]);
    for (int i = 0; i < 2; i++) {
        int known_count = frame->known_order.count;
        IrVector outer_symbols = frame->symbols;
        frame->symbols = (IrVector){0};
        LLVMPositionBuilderAtEnd(emitter->builder, blocks[i]);
        boxes[i] = host_box(emitter, emit_scope(emitter, i ? branch->otherwise : branch->then));
        blocks[i] = LLVMGetInsertBlock(emitter->builder);
        emit_continue_in(emitter, join);
        /* Symbolic variables that an arm bound may be bound again after it. */
        IR_EACH (IrNode, symbol, frame->symbols)
            map_put(emitter->ctx->arena, &frame->values, symbol, NULL);
        frame->symbols = outer_symbols;
        emit_forget(emitter, known_count);
    }
    LLVMValueRef box = LLVMBuildPhi(emitter->builder, emitter->pointer, "");
    LLVMAddIncoming(box, boxes, blocks, 2);
    return host_boxed(emitter, box);
}

HostValues host_emit_all(Emitter *emitter, IrList nodes) {
    HostValues values = {0};
    IR_EACH (IrNode, node, nodes) {
        const HostValue *value = host_emit(emitter, node);
        VECTOR_PUSH(emitter->ctx->arena, &values, value);
    }
    return values;
}

const HostValue *host_emit(Emitter *emitter, const IrNode *node) {
    IrContext *ctx = emitter->ctx;
    if (map_has(&emitter->frame.host_values, node))
        return map_get(&emitter->frame.host_values, node);
    const IrCall *call = ir_as_call(node);
    switch (node->kind) {
    case IR_CONSTANT:
        return emit_constant(emitter, ir_as_constant(node));
    case IR_SHAPE:
        return host_value(
            emitter,
            (HostValue){.kind = VALUE_SHAPE,
                        .shape = emit_each(emitter, ir_as_shape(node)->dimensions, emit_size)});
    case IR_TUPLE:
        return host_tuple(emitter, host_emit_all(emitter, ir_as_tuple(node)->fields));
    case IR_FIELD:
        return host_field(emitter, host_emit(emitter, ir_as_field(node)->tuple),
                          ir_as_field(node)->index);
    case IR_STRING:
        return host_value(
            emitter, (HostValue){.kind = VALUE_STRING, .data = emit_expression(emitter, node)});
    case IR_NONE:
        return host_value(emitter, (HostValue){.kind = VALUE_NONE});
    case IR_GLOBAL:
        return host_value(
            emitter, (HostValue){.kind = VALUE_CLOSURE,
                                 .data = host_function_address(
                                     emitter, ir_find_function(ctx, emitter->compilation->module,
                                                               ir_name(node)))});
    case IR_BRANCH:
        return emit_branch(emitter, ir_as_branch(node));
    case IR_CALL:
        return call->op ? host_builtin(emitter, call)
                        : host_call(emitter, call->callee, host_emit_all(emitter, call->arguments),
                                    node->type);
    default:
        if (!ir_is_scalar(node))
            ir_fail(ctx, node->span, "%s cannot be compiled", ir_show(ctx, node));
        return host_scalar(emitter, ir_dtype(node), emit_expression(emitter, node));
    }
}

static int count_leaves(const IrType *type) {
    int count = type->type_kind != IR_TYPE_TUPLE;
    if (type->type_kind == IR_TYPE_TUPLE)
        IR_EACH (IrType, field, type->fields)
            count += count_leaves(field);
    return count;
}

/* What `value` stands for, through variables, reshapes and the fields of tuples. */
static const IrNode *origin_of(const Map *definitions, const IrNode *value) {
    while (map_has(definitions, value) || op_as_call(value, "R.reshape"))
        value =
            ir_as_var(value) ? map_get(definitions, value) : ir_as_call(value)->arguments.items[0];
    const IrField *field = ir_as_field(value);
    const IrTuple *tuple = field ? ir_as_tuple(origin_of(definitions, field->tuple)) : NULL;
    return tuple ? origin_of(definitions, tuple->fields.items[field->index]) : value;
}

/* Notes the allocations that become results, so that they can be made in the caller's memory. */
static void find_results(Emitter *emitter, const Map *definitions, const IrNode *value,
                         const IrType *type, int position) {
    value = origin_of(definitions, value);
    const IrTuple *tuple = ir_as_tuple(value);
    if (type->type_kind != IR_TYPE_TUPLE)
        map_put_int(emitter->ctx->arena, &emitter->frame.result_positions, value, position + 1);
    else
        for (int i = 0; tuple && i < tuple->fields.count && i < type->fields.count; i++) {
            find_results(emitter, definitions, tuple->fields.items[i],
                         ir_as_type(type->fields.items[i]), position);
            position += count_leaves(ir_as_type(type->fields.items[i]));
        }
}

/* A transform's one parameter is the tuple of the weights, which callers know by their names. */
static Words weight_subjects(Emitter *emitter, const IrFunction *transform) {
    Words subjects = {0};
    const IrNode *owner = map_get(&emitter->compilation->transforms, transform);
    if (owner)
        IR_EACH (IrNode, name,
                 ir_list_attribute(ir_function_attributes(owner), IR_KEY_WEIGHT_NAMES))
            VECTOR_PUSH(emitter->ctx->arena, &subjects,
                        arena_format(emitter->ctx->arena, "argument '%s'",
                                     ir_as_string(name) ? ir_as_string(name)->text : "?"));
    return subjects;
}

void host_emit_function(Emitter *emitter, const IrFunction *function) {
    IrContext *ctx = emitter->ctx;
    ctx->span = function->node.span;
    HostValues arguments =
        host_begin_function(emitter, host_function_address(emitter, &function->node),
                            function->name, function->parameters.count);
    emitter->frame.destinations =
        host_runtime(emitter, "take_destinations", emitter->pointer, (LlvmValues){0});
    host_runtime(emitter, "check_stack", emitter->nothing, (LlvmValues){0});
    Patterns patterns = {0};
    for (int i = 0; i < arguments.count; i++) {
        const IrNode *parameter = function->parameters.items[i];
        VECTOR_PUSH(ctx->arena, &patterns,
                    (Pattern){.value = arguments.items[i],
                              .type = parameter->type,
                              .var = ir_is_scalar(parameter) ? parameter : NULL,
                              .subject = host_argument_subject(ctx, &function->node, parameter),
                              .field_subjects = weight_subjects(emitter, function)});
    }
    arguments = host_match_all(emitter, patterns);
    for (int i = 0; i < arguments.count; i++)
        bind(emitter, function->parameters.items[i], arguments.items[i]);
    Map definitions = {0};
    IR_EACH (IrBinding, binding, function->body->bindings)
        map_put(ctx->arena, &definitions, binding->var, binding->value);
    find_results(emitter, &definitions, function->body->result, function->result, 0);
    const HostValue *result = emit_scope(emitter, function->body);
    if (function->result != function->body->result->type)
        result = host_match(emitter, result, function->result,
                            arena_format(ctx->arena, "the result of '%s'", function->name));
    LLVMBuildRet(emitter->builder, host_box(emitter, result));
}
