/* The typing rule of each kind of node. Scopes and calls are left to the verifier. */
#include <math.h>

#include "ir/expression.h"
#include "ir/intrinsics/index_check.h"
#include "ir/print.h"
#include "ir/traversal/layout.h"

static const char *name_of(IrContext *ctx, DType dtype) { return dtype_name(ctx->arena, dtype); }

void ir_expect_value(IrContext *ctx, IrSpan span, const IrNode *value) {
    /* A call of a PrimFunc that returns nothing has the type of an empty tuple. */
    if (ir_is_scalar(value) ? dtype_is_void(ir_dtype(value))
                            : ir_as_call(value) && value->type == ir_tuple_type(ctx, IR_EMPTY))
        ir_fail(ctx, span, "%s is void, so it cannot be used as a value", ir_show(ctx, value));
}

/* The dtype of an operand, which must be a scalar or a vector. */
static DType operand(IrContext *ctx, IrSpan span, const IrNode *value) {
    IR_ASSERT(value);
    ir_expect_value(ctx, span, value);
    if (!ir_is_scalar(value))
        ir_fail(ctx, span, "expected a scalar, but got %s", ir_show(ctx, value));
    return ir_dtype(value);
}

static void expect_same(IrContext *ctx, IrSpan span, const char *what, DType a, DType b) {
    if (!dtype_equal(a, b))
        ir_fail(ctx, span, "%s must have one dtype, but have %s and %s", what, name_of(ctx, a),
                name_of(ctx, b));
}

/* A condition is one bool, or one for each of `lanes`. */
static void expect_condition(IrContext *ctx, IrSpan span, const IrNode *condition, int lanes) {
    DType dtype = operand(ctx, span, condition);
    if (!dtype_is_bool(dtype) || (dtype.lanes != 1 && dtype.lanes != lanes))
        ir_fail(ctx, span, "the condition %s must be %s, but is %s", ir_show(ctx, condition),
                name_of(ctx, dtype_with_lanes(DTYPE_BOOL, lanes)), name_of(ctx, dtype));
}

static void expect_integer(IrContext *ctx, IrSpan span, const char *what, const IrNode *value) {
    DType dtype = operand(ctx, span, value);
    if (!dtype_is_integer(dtype) || dtype.lanes != 1)
        ir_fail(ctx, span, "%s must be an integer, but %s is %s", what, ir_show(ctx, value),
                name_of(ctx, dtype));
}

static DType with_checked_lanes(IrContext *ctx, IrSpan span, DType dtype, int64_t lanes) {
    if (lanes < 1 || lanes > UINT16_MAX)
        ir_fail(ctx, span, "a vector cannot have %lld lanes", (long long)lanes);
    return dtype_with_lanes(dtype, (int)lanes);
}

static bool accepts(IrOperator op, DType dtype) {
    if (op == IR_AND || op == IR_OR)
        return dtype_is_bool(dtype);
    if (op == IR_FLOOR_DIV || op == IR_FLOOR_MOD || op >= IR_BIT_AND)
        return dtype_is_integer(dtype) || dtype_is_bool(dtype);
    return !dtype_is_handle(dtype) || op == IR_EQ || op == IR_NE;
}

static DType check_binary(IrContext *ctx, IrSpan span, const IrBinary *binary) {
    DType dtype = operand(ctx, span, binary->left);
    expect_same(ctx, span, "the operands", dtype, operand(ctx, span, binary->right));
    if (!accepts(binary->op, dtype)) {
        const IrOperatorInfo *info = ir_operator_info(binary->op);
        ir_fail(ctx, span, "'%s' cannot be applied to %s",
                info->infix ? info->infix : info->function, name_of(ctx, dtype));
    }
    return ir_is_comparison(binary->op) ? dtype_with_lanes(DTYPE_BOOL, dtype.lanes) : dtype;
}

static DType check_shuffle(IrContext *ctx, IrSpan span, const IrShuffle *shuffle) {
    if (!shuffle->vectors.count)
        ir_fail(ctx, span, "a shuffle needs a vector");
    DType element = dtype_element(operand(ctx, span, shuffle->vectors.items[0]));
    int64_t lanes = 0;
    IR_EACH (IrNode, vector, shuffle->vectors) {
        expect_same(ctx, span, "shuffled vectors", element,
                    dtype_element(operand(ctx, span, vector)));
        lanes += ir_dtype(vector).lanes;
    }
    IR_EACH (IrNode, index, shuffle->indices)
        if (ir_int_or(index, -1) < 0 || ir_int_or(index, -1) >= lanes)
            ir_fail(ctx, span, "a shuffle's index must be a literal below %lld, but is %s",
                    (long long)lanes, ir_show(ctx, index));
    return with_checked_lanes(ctx, span, element, shuffle->indices.count);
}

/* Returns the dtype that is loaded or stored. */
static DType check_access(IrContext *ctx, IrSpan span, const IrBuffer *buffer, IrList indices,
                          const IrNode *mask) {
    if (indices.count != buffer->shape.count)
        ir_fail(ctx, span, "buffer '%s' has %d dimension%s, but is indexed with %d", buffer->name,
                buffer->shape.count, buffer->shape.count == 1 ? "" : "s", indices.count);
    int64_t lanes = 1;
    IR_EACH (IrNode, index, indices) {
        if (lanes != 1)
            ir_fail(ctx, span, "only the last index of buffer '%s' may be a vector", buffer->name);
        DType dtype = operand(ctx, span, index);
        if (!dtype_is_integer(dtype))
            ir_fail(ctx, span, "an index of buffer '%s' must be an integer, but %s is %s",
                    buffer->name, ir_show(ctx, index), name_of(ctx, dtype));
        lanes = dtype.lanes;
    }
    DType dtype = with_checked_lanes(ctx, span, buffer->dtype, lanes * buffer->dtype.lanes);
    if (mask)
        expect_condition(ctx, span, mask, dtype.lanes);
    return dtype;
}

static void check_store(IrContext *ctx, IrSpan span, const IrStore *store) {
    DType dtype = check_access(ctx, span, store->buffer, store->indices, store->mask);
    if (!dtype_equal(dtype, operand(ctx, span, store->value)))
        ir_fail(ctx, span, "cannot store %s in %s of buffer '%s'",
                name_of(ctx, ir_dtype(store->value)), name_of(ctx, dtype), store->buffer->name);
}

static const IrType *dot_type(IrContext *ctx, IrSpan span, IrList arguments) {
    DType total = operand(ctx, span, arguments.items[2]);
    IR_EACH (IrNode, factor, ir_list_slice(arguments, 0, 2)) {
        DType dtype = operand(ctx, span, factor);
        if (!dtype_is_integer(dtype) || !dtype_is_signed(total) || total.bits > 32 ||
            dtype.bits < 8 || dtype.bits >= total.bits ||
            dtype_bytes(dtype) != dtype_bytes(total) ||
            dtype.lanes != ir_dtype(arguments.items[0]).lanes)
            ir_fail(
                ctx, span,
                "T.vector_dot takes two vectors of narrow integers, and int16 or int32 totals of "
                "the same size in bytes");
    }
    return ir_scalar_type(ctx, total);
}

static const IrType *check_intrinsic(IrContext *ctx, IrSpan span, IrIntrinsic *call) {
    const IrIntrinsicInfo *info = ir_intrinsic_info(call->intrinsic);
    if (call->intrinsic != IR_INTRINSIC_OTHER)
        call->name = ir_intern(ctx, info->name);
    if (info->arity >= 0 && call->arguments.count != info->arity)
        ir_fail(ctx, span, "T.%s takes %d argument%s, but is given %d", info->name, info->arity,
                info->arity == 1 ? "" : "s", call->arguments.count);
    IR_EACH (IrNode, argument, call->arguments)
        ir_expect_value(ctx, span, argument);
    if (call->intrinsic == IR_INTRINSIC_CHECKED_INDEX &&
        !ir_match_index_check(&call->node, &(IrIndexCheck){0}))
        ir_fail(ctx, span,
                "T.checked_index takes an integer index, an int64 extent, False (or True for an "
                "int64 index) and a string");
    if (info->signature == IR_SIGNATURE_GIVEN)
        return call->node.type;
    if (info->signature == IR_SIGNATURE_DOT)
        return dot_type(ctx, span, call->arguments);
    DType dtype = operand(ctx, span, call->arguments.items[0]);
    IR_EACH (IrNode, argument, call->arguments)
        expect_same(ctx, span, "the arguments", dtype, operand(ctx, span, argument));
    bool wants_float =
        info->signature == IR_SIGNATURE_FLOAT || info->signature == IR_SIGNATURE_TEST;
    if (dtype_is_handle(dtype) || (wants_float && !dtype_is_float(dtype)) ||
        (info->signature == IR_SIGNATURE_INTEGER && dtype_is_float(dtype)))
        ir_fail(ctx, span, "T.%s cannot be applied to %s", info->name, name_of(ctx, dtype));
    if (info->signature == IR_SIGNATURE_TEST)
        dtype = dtype_with_lanes(DTYPE_BOOL, dtype.lanes);
    return ir_scalar_type(ctx,
                          info->signature == IR_SIGNATURE_REDUCTION ? dtype_element(dtype) : dtype);
}

static void check_buffer(IrContext *ctx, IrSpan span, IrBuffer *buffer) {
    IR_ASSERT(buffer->data);
    if (!buffer->scope)
        buffer->scope = ir_intern(ctx, "global");
    if (ir_is_int(buffer->offset, 0))
        buffer->offset = NULL;
    if (buffer->strides.count && buffer->strides.count != buffer->shape.count)
        ir_fail(ctx, span, "buffer '%s' has %d dimensions but %d strides", buffer->name,
                buffer->shape.count, buffer->strides.count);
    IR_EACH (IrNode, extent, buffer->shape)
        expect_integer(ctx, span, "a dimension", extent);
    IR_EACH (IrNode, stride, buffer->strides)
        expect_integer(ctx, span, "a stride", stride);
    if (buffer->offset)
        expect_integer(ctx, span, "an offset", buffer->offset);
}

static void check_loop(IrContext *ctx, IrSpan span, const IrFor *loop) {
    IR_ASSERT(loop->body);
    expect_integer(ctx, span, "the start of a loop", loop->min);
    expect_integer(ctx, span, "the extent of a loop", loop->extent);
    DType dtype = ir_dtype(&loop->var->node);
    if (!dtype_equal(ir_dtype(loop->min), dtype) || !dtype_equal(ir_dtype(loop->extent), dtype))
        ir_fail(ctx, span, "the bounds of loop '%s' must have its variable's dtype, %s",
                loop->var->name, name_of(ctx, dtype));
}

static const IrType *field_type(IrContext *ctx, IrSpan span, const IrField *field) {
    const IrType *tuple = field->tuple->type;
    if (tuple && tuple->type_kind == IR_TYPE_OBJECT)
        return tuple;
    if (!tuple || tuple->type_kind != IR_TYPE_TUPLE)
        ir_fail(ctx, span, "%s is not a tuple", ir_show(ctx, field->tuple));
    if (field->index < 0 || field->index >= tuple->fields.count)
        ir_fail(ctx, span, "index %d is out of range for %s, a tuple of %d fields", field->index,
                ir_show(ctx, field->tuple), tuple->fields.count);
    return ir_as_type(tuple->fields.items[field->index]);
}

static IrList as_dimensions(IrContext *ctx, IrSpan span, IrList shape) {
    for (int i = 0; i < shape.count; i++) {
        expect_integer(ctx, span, "a dimension", shape.items[i]);
        if (!dtype_equal(ir_dtype(shape.items[i]), DTYPE_INT64))
            shape = ir_list_with(ctx, shape, i, ir_cast(ctx, DTYPE_INT64, shape.items[i]));
    }
    return shape;
}

static const IrType *constant_type(IrContext *ctx, const Tensor *tensor) {
    IrVector shape = {0};
    for (int i = 0; i < tensor->rank; i++)
        ir_push(ctx, &shape, ir_int64(ctx, tensor->shape[i]));
    return ir_tensor_type(ctx, tensor->dtype, ir_finish(shape));
}

static void index_functions(IrContext *ctx, IrModule *module) {
    Map *by_name = ARENA_NEW(ctx->arena, Map);
    IR_EACH (IrNode, function, module->functions) {
        if (map_has(by_name, ir_name(function)))
            ir_fail(ctx, function->span, "function '%s' is defined twice", ir_name(function));
        map_put(ctx->arena, by_name, ir_name(function), function);
    }
    module->functions_by_name = by_name;
}

/* The dtype of an expression whose type follows from its operands. */
static DType check_expression(IrContext *ctx, IrSpan span, const IrDraft *draft) {
    switch (draft->node.kind) {
    case IR_BINARY:
        return check_binary(ctx, span, &draft->as_binary);
    case IR_NOT: {
        DType dtype = operand(ctx, span, draft->as_not.value);
        expect_condition(ctx, span, draft->as_not.value, dtype.lanes);
        return dtype;
    }
    case IR_CAST: {
        DType from = operand(ctx, span, draft->as_cast.value), to = ir_dtype(&draft->node);
        if (from.lanes != to.lanes)
            ir_fail(ctx, span, "cannot cast %s to %s", name_of(ctx, from), name_of(ctx, to));
        return to;
    }
    case IR_SELECT: {
        const IrSelect *select = &draft->as_select;
        DType dtype = operand(ctx, span, select->if_true);
        expect_same(ctx, span, "the two choices", dtype, operand(ctx, span, select->if_false));
        expect_condition(ctx, span, select->condition, dtype.lanes);
        return dtype;
    }
    case IR_RAMP: {
        const IrRamp *ramp = &draft->as_ramp;
        expect_integer(ctx, span, "the base of a ramp", ramp->base);
        expect_same(ctx, span, "base and stride", ir_dtype(ramp->base),
                    operand(ctx, span, ramp->stride));
        return with_checked_lanes(ctx, span, ir_dtype(ramp->base), ramp->lanes);
    }
    case IR_BROADCAST: {
        DType dtype = operand(ctx, span, draft->as_broadcast.value);
        if (dtype.lanes != 1)
            ir_fail(ctx, span, "only a scalar can be broadcast, not %s", name_of(ctx, dtype));
        return with_checked_lanes(ctx, span, dtype, draft->as_broadcast.lanes);
    }
    case IR_SHUFFLE:
        return check_shuffle(ctx, span, &draft->as_shuffle);
    default:
        return check_access(ctx, span, draft->as_load.buffer, draft->as_load.indices,
                            draft->as_load.mask);
    }
}

static void check_statement(IrContext *ctx, IrSpan span, const IrNode *node) {
    const IrNode *condition = NULL;
    if (ir_as_store(node))
        check_store(ctx, span, ir_as_store(node));
    else if (ir_as_for(node))
        check_loop(ctx, span, ir_as_for(node));
    else if (ir_as_let(node))
        expect_same(ctx, span, "a variable and its value", ir_dtype(&ir_as_let(node)->var->node),
                    operand(ctx, span, ir_as_let(node)->value));
    else if (ir_as_while(node))
        condition = ir_as_while(node)->condition;
    else if (ir_as_if(node))
        condition = ir_as_if(node)->condition;
    else if (ir_as_assert(node))
        condition = ir_as_assert(node)->condition;
    else if (ir_as_block(node))
        condition = ir_as_block(node)->predicate;
    if (condition)
        expect_condition(ctx, span, condition, 1);
}

const IrType *ir_check_draft(IrContext *ctx, IrNode *draft) {
    IrSpan span = draft->span;
    if (ir_is_statement(draft)) {
        check_statement(ctx, span, draft);
        return NULL;
    }
    if (draft->kind >= IR_BINARY && draft->kind <= IR_LOAD)
        return ir_scalar_type(ctx, check_expression(ctx, span, (const IrDraft *)draft));
    switch (draft->kind) {
    case IR_TYPE: {
        IrType *type = (IrType *)draft;
        type->shape = type->has_shape ? as_dimensions(ctx, span, type->shape) : IR_EMPTY;
        if (type->has_shape)
            type->rank = type->shape.count;
        return NULL;
    }
    case IR_INT:
        ((IrInt *)draft)->value = dtype_wrap(ir_dtype(draft), ((IrInt *)draft)->value);
        return draft->type;
    case IR_FLOAT: {
        double *value = &((IrFloat *)draft)->value;
        *value = isnan(*value) ? NAN : dtype_round(ir_dtype(draft), *value);
        return draft->type;
    }
    case IR_INTRINSIC:
        return check_intrinsic(ctx, span, (IrIntrinsic *)draft);
    case IR_BUFFER:
        check_buffer(ctx, span, (IrBuffer *)draft);
        return NULL;
    case IR_GLOBAL:
    case IR_EXTERN:
        return ir_object_type(ctx);
    case IR_CONSTANT:
        return constant_type(ctx, ((IrConstant *)draft)->tensor);
    case IR_SHAPE: {
        const IrType *type = ir_shape_type(ctx, ((IrShape *)draft)->dimensions);
        ((IrShape *)draft)->dimensions = type->shape;
        return type;
    }
    case IR_TUPLE:
        return ir_tuple_type(ctx, ir_types_of(ctx, ((IrTuple *)draft)->fields));
    case IR_FIELD:
        return field_type(ctx, span, (IrField *)draft);
    case IR_SCOPE:
        return ((IrScope *)draft)->result->type;
    case IR_MODULE:
        index_functions(ctx, (IrModule *)draft);
        return NULL;
    default:
        IR_ASSERT(draft->type || !ir_owns_type(draft));
        return ir_owns_type(draft) ? draft->type : NULL;
    }
}
