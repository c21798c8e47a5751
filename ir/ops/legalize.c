/* Turns a call of an operator into calls of kernels. */
#include <string.h>

#include "ir/ops/apply.h"
#include "ir/ops/gradient.h"
#include "ir/ops/stage.h"
#include "ir/print.h"
#include "ir/traversal/walk.h"

static bool is_lowerable(const IrType *type) {
    IR_EACH (IrType, field, type->fields)
        if (!is_lowerable(field))
            return false;
    if (type->type_kind == IR_TYPE_TENSOR)
        return type->rank >= 0 && dtype_is_computable(type->dtype) && type->dtype.lanes == 1;
    return type->type_kind != IR_TYPE_SHAPE || type->rank >= 0;
}

static bool can_lower(const IrCall *call) {
    if (!call->op || !op_has_lowering(call->op) || !is_lowerable(call->node.type))
        return false;
    IR_EACH (IrNode, operand, call->arguments)
        if (!is_lowerable(operand->type))
            return false;
    return true;
}

/* Gives symbolic names to the dimensions of a tensor or a shape that has only a rank. */
static const IrNode *with_known_shape(Op *op, const IrNode *value) {
    IrType type = *value->type;
    if (type.has_shape || (type.type_kind != IR_TYPE_TENSOR && type.type_kind != IR_TYPE_SHAPE))
        return value;
    IrVector shape = {0};
    while (shape.count < type.rank)
        ir_push(op->ctx, &shape, op_unknown(op));
    type.shape = ir_finish(shape);
    type.has_shape = true;
    return ir_emit_cast(op->builder, "shaped", value, ir_type(op->ctx, type));
}

static const IrNode *as_atom(Op *op, const char *name, const IrNode *value) {
    return ir_is_atom(value) ? value : ir_emit(op->builder, name, value);
}

static void gather_inputs(Op *op) {
    IrContext *ctx = op->ctx;
    IrVector operands = {0};
    IR_EACH (IrNode, operand, op->arguments) {
        if (!op_is_spread(operand))
            ir_push(ctx, &operands, operand);
        for (int i = 0; op_is_spread(operand) && i < operand->type->fields.count; i++)
            ir_push(ctx, &operands, as_atom(op, "field", ir_field(ctx, operand, i)));
    }
    op->inputs = ARENA_ARRAY(ctx->arena, OpTensor, operands.count + 1);
    IR_EACH (IrNode, operand, operands)
        op->inputs[op->input_count++] = op_describe(op, with_known_shape(op, operand));
}

void op_add_input(Op *op, const char *name, const IrNode *value) {
    OpTensor *inputs = ARENA_ARRAY(op->ctx->arena, OpTensor, op->input_count + 1);
    memcpy(inputs, op->inputs, sizeof *inputs * (size_t)op->input_count);
    inputs[op->input_count++] = op_describe(op, as_atom(op, name, value));
    op->inputs = inputs;
}

const IrNode *op_emit_lowered(Op *op, const char *name, IrList arguments) {
    const IrNode *call = op_call(op->ctx, name, arguments, IR_EMPTY);
    const IrNode *lowered = op_legalize(op->builder, ir_as_call(call));
    return ir_emit(op->builder, strchr(name, '.') + 1, lowered ? lowered : call);
}

IrList op_name_dimensions(Op *op, const IrNode *vector) {
    IrList arguments = IR_LIST(op->ctx, as_atom(op, "sizes", vector));
    const IrNode *shape = op_call(op->ctx, "R.tensor_to_shape", arguments, IR_EMPTY);
    return with_known_shape(op, ir_emit(op->builder, "shape", shape))->type->shape;
}

static const IrBuffer *parameter_buffer(IrContext *ctx, const char *name, int position, int count,
                                        const OpTensor *tensor) {
    if (count > 1)
        name = arena_format(ctx->arena, "%s%d", name, position);
    return ir_buffer(ctx, name, tensor->dtype, tensor->shape, NULL);
}

static IrList make_outputs(Op *op, const IrType *result) {
    IrList types = ir_output_types(op->ctx, result);
    IrVector buffers = {0};
    op->outputs = ARENA_ARRAY(op->ctx->arena, OpTensor, types.count);
    IR_EACH (IrType, type, types) {
        OpTensor *output = &op->outputs[buffers.count];
        *output = (OpTensor){.dtype = type->dtype, .shape = type->shape};
        output->buffer = parameter_buffer(op->ctx, "out", buffers.count, types.count, output);
        ir_push(op->ctx, &buffers, IR_NODE(output->buffer));
    }
    return ir_finish(buffers);
}

static bool has_elements(IrContext *ctx, IrList buffers) {
    IR_EACH (IrBuffer, buffer, buffers)
        if (ir_list_find(buffer->shape, ir_int64(ctx, 0)) < 0)
            return true;
    return false;
}

/* The kernel's body: what could not be proved about the shapes, and then the stages. */
static const IrNode *finish_body(Op *op) {
    IrContext *ctx = op->ctx;
    IrVector statements = {0};
    IR_EACH (IrNode, condition, op->checks) {
        const char *message = arena_format(ctx->arena, "%s: the operands' shapes do not satisfy %s",
                                           op->info->name, ir_show(ctx, condition));
        ir_push(
            ctx, &statements,
            ir_new_assert(ctx, op->span, (IrAssert){.condition = condition, .message = message}));
    }
    ir_push_all(ctx, &statements, ir_finish(op->statements));
    IrKernelBody body = {ir_finish(op->temporaries), ir_finish(statements)};
    op->checks = op->temporaries = op->statements = (IrVector){0};
    op->stage_names = (Map){0};
    return ir_close_body(ctx, body);
}

const IrNode *op_kernel_call(Op *op, const char *name, const IrType *result, OpKernelRule *rule) {
    IrContext *ctx = op->ctx;
    for (int i = 0; i < op->input_count; i++) {
        OpTensor *input = &op->inputs[i];
        if (input->value && ir_is_tensor(input->value) && !input->scalar)
            input->buffer = parameter_buffer(ctx, "x", i, op->input_count, input);
    }
    IrList outputs = make_outputs(op, result);
    if (has_elements(ctx, outputs))
        rule(op);
    const IrNode *body = finish_body(op);

    /* An operand that gives only its shape is not passed, so it need not be computed. */
    Map loaded = {0};
    IR_EACH (IrLoad, load, ir_collect(ctx, body, IR_LOAD))
        map_add(ctx->arena, &loaded, load->buffer);
    IrVector arguments = {0}, inputs = {0};
    for (int i = 0; i < op->input_count; i++)
        if (op->inputs[i].buffer && map_has(&loaded, op->inputs[i].buffer)) {
            ir_push(ctx, &arguments, op->inputs[i].value);
            ir_push(ctx, &inputs, IR_NODE(op->inputs[i].buffer));
        }
    return ir_call_new_kernel(op->builder->module, name, ir_finish(arguments), ir_finish(inputs),
                              outputs, body, result);
}

const IrNode *op_element(Op *op, IrList shape, IrList index) {
    if (op->info->element)
        return op->info->element(op, index);
    const IrNode **operands = ARENA_ARRAY(op->ctx->arena, const IrNode *, op->input_count);
    for (int i = 0; i < op->input_count; i++)
        operands[i] = op_read_broadcast(op, &op->inputs[i], shape, index);
    return op->info->map(op, operands);
}

static void single_stage(Op *op) {
    OpStage *stage = op_output_stage(op, 0);
    op_compute(stage, op_element(op, stage->shape, stage->index));
}

const IrNode *op_legalize_for(IrScopeBuilder *builder, const IrCall *call, OpLowering lowering) {
    const IrKernelCall *plain = op_without_gradient(builder->ctx, &call->node);
    if (plain)
        return &plain->node;
    if (!can_lower(call))
        return NULL;
    const OpInfo *info = call->op;
    Op op = {.ctx = builder->ctx,
             .info = info,
             .span = call->node.span,
             .arguments = call->arguments,
             .attributes = call->attributes,
             .builder = builder,
             .lowering = lowering};
    if (info->prepare)
        info->prepare(&op);
    gather_inputs(&op);
    op.result = op_run_type_rule(&op);
    if (info->expand)
        return info->expand(&op);
    if (op.result->type_kind == IR_TYPE_SCALAR)
        return ir_cast(op.ctx, op.result->dtype, op_element(&op, IR_EMPTY, IR_EMPTY));
    return op_kernel_call(&op, strrchr(info->name, '.') + 1, op.result,
                          info->kernel ? info->kernel : single_stage);
}

const IrNode *op_legalize(IrScopeBuilder *builder, const IrCall *call) {
    return op_legalize_for(builder, call, (OpLowering){0});
}
