/* Makes calls of operators, and shields their type rules from unknown shapes and ranks. */
#include "ir/ops/apply.h"

#include "ir/ops/signature.h"
#include "ir/types/distributed.h"
#include "ir/types/relation.h"

enum { LARGEST_TRIED_RANK = 5 };

Op op_of_call(IrContext *ctx, const IrCall *call) {
    return (Op){.ctx = ctx,
                .info = call->op,
                .span = call->node.span,
                .arguments = call->arguments,
                .attributes = call->attributes};
}

bool op_is_spread(const IrNode *operand) {
    const IrType *type = operand->type;
    return type && type->type_kind == IR_TYPE_TUPLE && type->fields.count &&
           ir_as_type(type->fields.items[0])->type_kind == IR_TYPE_TENSOR;
}

static OpTensor describe_type(Op *op, const IrType *type, int rank_if_unknown) {
    if (type->has_shape)
        return (OpTensor){.dtype = type->dtype, .shape = type->shape};
    IrVector shape = {0};
    while (shape.count < (type->rank < 0 ? rank_if_unknown : type->rank))
        ir_push(op->ctx, &shape, op_unknown(op));
    return (OpTensor){.dtype = type->dtype, .shape = ir_finish(shape)};
}

static const IrNode *known_value(const IrNode *scalar) {
    return scalar->type->value ? scalar->type->value : scalar;
}

OpTensor op_describe(Op *op, const IrNode *operand) {
    if (ir_is_scalar(operand))
        return (OpTensor){.dtype = ir_dtype(operand), .scalar = known_value(operand)};
    if (ir_as_tuple(operand)) {
        IrVector scalars = {0};
        IR_EACH (IrNode, field, ir_as_tuple(operand)->fields)
            ir_push(op->ctx, &scalars, known_value(field));
        return (OpTensor){.shape = ir_finish(scalars)};
    }
    OpTensor input = describe_type(op, operand->type, 0);
    input.scalar = ir_constant_literal(op->ctx, operand);
    input.value = operand;
    return input;
}

static bool lacks_rank(const IrType *type) {
    bool has_dimensions = type->type_kind == IR_TYPE_TENSOR || type->type_kind == IR_TYPE_SHAPE;
    return has_dimensions && type->rank < 0;
}

static IrList operand_types(const Op *op, const IrNode *operand) {
    return op_is_spread(operand) ? operand->type->fields : IR_LIST(op->ctx, IR_NODE(operand->type));
}

/* Returns false if it had to use `rank_if_unknown`. */
static bool describe_operands(Op *op, int rank_if_unknown) {
    VECTOR(OpTensor) inputs = {0};
    bool has_ranks = true;
    IR_EACH (IrNode, operand, op->arguments)
        IR_EACH (IrType, type, operand_types(op, operand)) {
            bool is_plain = !op_is_spread(operand) && !lacks_rank(type);
            VECTOR_PUSH(op->ctx->arena, &inputs,
                        is_plain ? op_describe(op, operand)
                                 : describe_type(op, type, rank_if_unknown));
            has_ranks &= !lacks_rank(type);
        }
    op->inputs = inputs.items;
    op->input_count = inputs.count;
    op->arith = NULL;
    return has_ranks;
}

/* A result is on its operands' device, but may be spread over a mesh differently than they are. */
static const char *device_of(const Op *op) {
    IR_EACH (IrNode, operand, op->arguments)
        IR_EACH (IrType, type, operand_types(op, operand))
            if (type->type_kind == IR_TYPE_TENSOR && type->device && !ir_is_distributed(type))
                return type->device;
    return NULL;
}

/* Puts the tensors in `type` on `device`, and forgets their ranks unless `keeps_ranks`. */
static const IrType *settle(IrContext *ctx, const IrType *type, const char *device,
                            bool keeps_ranks) {
    if (type->type_kind == IR_TYPE_TENSOR) {
        IrType draft = *(keeps_ranks ? type : ir_unshaped_tensor_type(ctx, type->dtype, -1));
        draft.device = device;
        return ir_type(ctx, draft);
    }
    if (type->type_kind != IR_TYPE_TUPLE)
        return type;
    IrVector fields = {0};
    IR_EACH (IrType, field, type->fields)
        ir_push(ctx, &fields, IR_NODE(settle(ctx, field, device, keeps_ranks)));
    return ir_tuple_type(ctx, ir_finish(fields));
}

static void check_first_dtype(const Op *op) {
    DType dtype = op->input_count ? op->inputs[0].dtype : DTYPE_VOID;
    int refusing = dtype_is_float(dtype) ? OP_INTEGERS : OP_FLOATS;
    if (!dtype_is_void(dtype) && (op->info->traits & refusing))
        op_fail(op, "the operand must hold %s, not %s",
                refusing == OP_FLOATS ? "floats" : "integers or bools", op_show_dtype(op, dtype));
}

const IrType *op_run_type_rule(Op *op) {
    check_first_dtype(op);
    const IrType *type = op->info->type(op);
    const char *device = device_of(op);
    return device ? settle(op->ctx, type, device, true) : type;
}

static void try_type_rule(IrContext *ctx, void *state) {
    Op *op = state;
    op->result = settle(ctx, op_run_type_rule(op), device_of(op), false);
}

/* Without ranks, only the dtypes and the number of results can be told, and they are the same for
 * any rank that the rule accepts. */
static const IrType *type_without_ranks(Op *op) {
    for (int rank = 0; rank <= LARGEST_TRIED_RANK; rank++) {
        describe_operands(op, rank);
        if (ir_try(op->ctx, try_type_rule, op))
            return op->result;
    }
    op->ctx->error = NULL;
    return ir_unshaped_tensor_type(op->ctx, DTYPE_VOID, -1);
}

static const IrType *infer_type(Op *op) {
    if (op->info->traits & OP_RAW)
        return op->info->type(op);
    if (!describe_operands(op, 0)) {
        check_first_dtype(op);
        if (!(op->info->traits & OP_SHAPED_BY_OPERAND) || lacks_rank(op->arguments.items[1]->type))
            return type_without_ranks(op);
        op->inputs[0].shape = op->inputs[1].shape;
    }
    const IrType *type = op_run_type_rule(op);
    return op->unknowns.count ? ir_type_without(op->ctx, type, ir_finish(op->unknowns)) : type;
}

const IrNode *op_apply(IrContext *ctx, IrSpan span, const OpInfo *info, IrList arguments,
                       IrList keywords) {
    Op op = {.ctx = ctx, .info = info, .span = span};
    op_bind(&op, arguments, keywords);
    if (info->normalize)
        info->normalize(&op);
    IrCall call = {.node.type = infer_type(&op),
                   .op = op.info,
                   .arguments = op.arguments,
                   .attributes = op.attributes};
    if (info->traits & OP_CALLS_OPERAND)
        call = (IrCall){.node.type = call.node.type,
                        .callee = op.arguments.items[0],
                        .arguments = ir_list_slice(op.arguments, 1, op.arguments.count)};
    return ir_new_call(ctx, span, call);
}

const IrNode *op_call(IrContext *ctx, const char *name, IrList arguments, IrList keywords) {
    const OpInfo *info = op_find(name);
    IR_ASSERT(info);
    return op_apply(ctx, ctx->span, info, arguments, keywords);
}

const IrType *op_partial_type(IrContext *ctx, const IrCall *call, IrList *unknowns) {
    Op op = op_of_call(ctx, call);
    bool has_rule = !(call->op->traits & OP_RAW) && describe_operands(&op, 0);
    const IrType *type = has_rule ? op_run_type_rule(&op) : call->node.type;
    *unknowns = ir_finish(op.unknowns);
    return type;
}

const IrNode *op_formula(IrContext *ctx, const IrCall *call, IrList operands) {
    Op op = op_of_call(ctx, call);
    return ir_cast(ctx, ir_dtype(&call->node), call->op->map(&op, operands.items));
}
