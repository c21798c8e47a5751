/* Type annotations: R.Tensor(...), T.int32 and the like. */
#include <string.h>

#include "ir/types/distributed.h"
#include "parser/builtin.h"
#include "parser/distributed.h"

const IrType *type_denoted(Translator *self, Value value) {
    static const struct {
        const char *paths;
        IrTypeKind kind;
        int rank;
    } bare[] = {
        {"R.Object R.Any", IR_TYPE_OBJECT, 0}, {"R.Tensor", IR_TYPE_TENSOR, -1},
        {"R.Shape", IR_TYPE_SHAPE, -1},        {"R.Tuple", IR_TYPE_TUPLE, 0},
        {"R.Callable", IR_TYPE_CALLABLE, -1},
    };
    IrContext *ctx = self->ctx;
    DType dtype;
    if (value.kind != VALUE_PATH)
        return ir_as_type(value_node(value));
    if (value_path_dtype(value.text, &dtype))
        return ir_scalar_type(ctx, dtype);
    for (int i = 0; i < COUNT_OF(bare); i++) {
        if (!words_contain(bare[i].paths, value.text))
            continue;
        if (bare[i].kind == IR_TYPE_OBJECT)
            return ir_object_type(ctx);
        if (bare[i].kind == IR_TYPE_TUPLE)
            return ir_tuple_type(ctx, IR_EMPTY);
        const IrType *result = bare[i].kind == IR_TYPE_CALLABLE ? ir_object_type(ctx) : NULL;
        return ir_type(ctx, (IrType){.type_kind = bare[i].kind, .rank = -1, .result = result});
    }
    return strcmp(value.text, "int") == 0 ? ir_scalar_type(ctx, DTYPE_INT64) : NULL;
}

const IrType *type_expected(Translator *self, Value value) {
    const IrType *type = type_denoted(self, value);
    if (value.kind == VALUE_NONE)
        return ir_tuple_type(self->ctx, IR_EMPTY);
    if (!type && value.kind == VALUE_PATH)
        call_reject_path(self, value);
    if (!type)
        value_reject(self->ctx, value, "a type");
    return type;
}

IrList types_expected(Translator *self, ValueList values) {
    IrVector types = {0};
    VECTOR_EACH (Value, value, values)
        ir_push(self->ctx, &types, IR_NODE(type_expected(self, *value)));
    return ir_finish(types);
}

/* The shape may be a list, or a value whose type is R.Shape. */
static const IrType *shape_type(Translator *self, Value shape, Value ndim) {
    IrContext *ctx = self->ctx;
    int rank = value_is_given(ndim) ? (int)value_integer(ctx, ndim, -1, INT16_MAX) : -1;
    const IrType *type = value_node(shape) ? shape.node->type : NULL;
    if (!value_is_given(shape))
        return ir_type(ctx, (IrType){.type_kind = IR_TYPE_SHAPE, .rank = rank});
    if (!type || type->type_kind != IR_TYPE_SHAPE)
        type = ir_shape_type(ctx, convert_shape(self, shape));
    if (rank >= 0 && type->rank < 0)
        return shape_type(self, VALUE_NOTHING, ndim);
    if (rank >= 0 && rank != type->rank)
        ir_fail(ctx, ndim.span, "ndim is %d, but the shape has %d dimensions", rank, type->rank);
    return type;
}

static Value make_shape(Translator *self, const Call *call) {
    return VALUE_OF(shape_type(self, call->arguments[0], call->arguments[1]));
}

static const IrType *tensor_type(Translator *self, Value shape, Value dtype, Value ndim) {
    IrContext *ctx = self->ctx;
    /* R.Tensor("float32") gives only the dtype. */
    if (shape.kind == VALUE_STRING && !value_is_given(dtype))
        dtype = shape, shape = VALUE_NOTHING;
    const IrType *extents = shape_type(self, shape, ndim);
    DType element = value_dtype(ctx, dtype, DTYPE_VOID);
    return extents->has_shape ? ir_tensor_type(ctx, element, extents->shape)
                              : ir_unshaped_tensor_type(ctx, element, extents->rank);
}

static Value make_tensor(Translator *self, const Call *call) {
    IrContext *ctx = self->ctx;
    const Value *given = call->arguments;
    const IrType *type = tensor_type(self, given[0], given[1], given[3]);
    if (value_is_given(given[2]))
        type = ir_type_on_device(ctx, given[2].span, type, value_string(ctx, given[2]));
    return VALUE_OF(type);
}

static Value make_distributed(Translator *self, const Call *call) {
    const Value *given = call->arguments;
    if (!value_is_given(given[2]) || !value_is_given(given[3]))
        ir_fail(self->ctx, call->span, "%s needs a device_mesh and a placement", call->path);
    const IrType *tensor = tensor_type(self, given[0], given[1], given[4]);
    return VALUE_OF(distributed_type(self->ctx, tensor, given[2], given[3]));
}

static Value make_tuple(Translator *self, const Call *call) {
    bool is_wrapped = call->rest.count == 1 && call->rest.items[0].kind == VALUE_LIST;
    ValueList fields = is_wrapped ? call->rest.items[0].items : call->rest;
    return VALUE_OF(ir_tuple_type(self->ctx, types_expected(self, fields)));
}

static Value make_callable(Translator *self, const Call *call) {
    IrContext *ctx = self->ctx;
    Value parameters = call->arguments[0], result = call->arguments[1];
    IrType type = {.type_kind = IR_TYPE_CALLABLE};
    type.fields = types_expected(self, value_items(ctx, parameters));
    type.rank = value_is_given(parameters) ? type.fields.count : -1;
    type.result = value_is_given(result) ? type_expected(self, result) : ir_object_type(ctx);
    type.is_pure = value_flag(ctx, call->arguments[2], value_is_given(parameters));
    return VALUE_OF(ir_type(ctx, type));
}

static Value make_prim(Translator *self, const Call *call) {
    IrContext *ctx = self->ctx;
    Value dtype = call->arguments[0], value = call->arguments[1];
    if (!value_is_given(dtype) && !value_is_given(value))
        ir_fail(ctx, call->span, "R.Prim needs a dtype or a value");
    if (!value_is_given(value))
        return VALUE_OF(ir_scalar_type(ctx, value_dtype(ctx, dtype, DTYPE_VOID)));
    const IrNode *known =
        convert_scalar_for(self, value.kind == VALUE_STRING ? evaluate_quoted(self, value) : value,
                           value_dtype(ctx, dtype, DTYPE_VOID));
    IrType type = *ir_scalar_type(ctx, ir_dtype(known));
    type.value = known;
    return VALUE_OF(ir_type(ctx, type));
}

static Value make_object(Translator *self, const Call *call) {
    (void)call;
    return VALUE_OF(ir_object_type(self->ctx));
}

/* A type in an annotation, and a new variable where it is assigned. */
static Value make_pointer(Translator *self, const Call *call) {
    IrContext *ctx = self->ctx;
    Value element = call->arguments[0], scope = call->arguments[1];
    const IrType *type = ir_scalar_type(ctx, DTYPE_HANDLE);
    if (value_is_given(element))
        type = ir_pointer_type(ctx, value_dtype(ctx, element, DTYPE_VOID),
                               value_is_given(scope) ? value_string(ctx, scope) : "global");
    if (call->target && call->target->kind == SYNTAX_NAME)
        return VALUE_DEFINED(ir_var(ctx, call->target->text, type));
    return VALUE_OF(type);
}

const Builtin type_builtins[] = {
    {"R.Tensor R.TensorStructInfo R.TensorType", "shape? dtype? vdevice? ndim?", make_tensor},
    {"R.DTensor R.dist.DTensor", "shape? dtype? device_mesh? placement? ndim?", make_distributed},
    {"R.Shape R.ShapeStructInfo R.ShapeType", "values? ndim?", make_shape},
    {"R.Tuple R.TupleStructInfo R.TupleType", "*", make_tuple},
    {"R.Callable", "params? ret? purity? derive_func?", make_callable},
    {"R.Prim R.PrimStructInfo", "dtype? value?", make_prim},
    {"R.Object R.Any R.ObjectStructInfo", "", make_object},
    {"T.handle T.ptr T.Ptr", "dtype? storage_scope? is_size_var?", make_pointer},
    {0},
};
