#include "ir/types/type.h"

#include "ir/print.h"

const IrType *ir_type(IrContext *ctx, IrType draft) {
    return ir_as_type(ir_new_type(ctx, IR_NO_SPAN, draft));
}

const IrType *ir_object_type(IrContext *ctx) {
    return ir_type(ctx, (IrType){.type_kind = IR_TYPE_OBJECT});
}

/* Every expression asks for its type, so recent answers are kept. */
const IrType *ir_scalar_type(IrContext *ctx, DType dtype) {
    int slot = (dtype.code * 5 + dtype.bits / 8 + dtype.lanes * 19) % COUNT_OF(ctx->scalar_types);
    const IrType *type = ctx->scalar_types[slot];
    if (!type || !dtype_equal(type->dtype, dtype))
        type = ir_type(ctx, (IrType){.type_kind = IR_TYPE_SCALAR, .dtype = dtype});
    return ctx->scalar_types[slot] = type;
}

const IrType *ir_pointer_type(IrContext *ctx, DType element, const char *scope) {
    return ir_type(ctx, (IrType){.type_kind = IR_TYPE_SCALAR,
                                 .dtype = DTYPE_HANDLE,
                                 .result = ir_scalar_type(ctx, element),
                                 .device = scope});
}

const IrType *ir_tensor_type(IrContext *ctx, DType dtype, IrList shape) {
    return ir_type(
        ctx,
        (IrType){.type_kind = IR_TYPE_TENSOR, .dtype = dtype, .has_shape = true, .shape = shape});
}

const IrType *ir_unshaped_tensor_type(IrContext *ctx, DType dtype, int rank) {
    return ir_type(ctx, (IrType){.type_kind = IR_TYPE_TENSOR, .dtype = dtype, .rank = rank});
}

const IrType *ir_shape_type(IrContext *ctx, IrList dimensions) {
    return ir_type(ctx,
                   (IrType){.type_kind = IR_TYPE_SHAPE, .has_shape = true, .shape = dimensions});
}

const IrType *ir_tuple_type(IrContext *ctx, IrList field_types) {
    return ir_type(ctx, (IrType){.type_kind = IR_TYPE_TUPLE, .fields = field_types});
}

IrList ir_types_of(IrContext *ctx, IrList values) {
    IrVector types = {0};
    IR_EACH (IrNode, value, values) {
        /* Strings and dtypes may be passed to external functions. */
        bool is_object =
            ir_as_string(value) || ir_as_type(value) || ir_as_none(value) || ir_as_form(value);
        if (!value->type && !is_object)
            ir_fail(ctx, value->span, "%s is not a value", ir_show(ctx, value));
        ir_push(ctx, &types, IR_NODE(value->type ? value->type : ir_object_type(ctx)));
    }
    return ir_finish(types);
}

IrList ir_output_types(IrContext *ctx, const IrType *type) {
    return type->type_kind == IR_TYPE_TUPLE ? type->fields : IR_LIST(ctx, IR_NODE(type));
}
