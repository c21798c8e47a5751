/* The kinds of parameter, and how each converts what a call passes for it. */
#include <string.h>

#include "ir/ops/signature.h"

typedef const IrNode *Converter(const Op *op, const IrNode *value);

static bool has_type_kind(const IrNode *value, IrTypeKind kind) {
    return value->type && value->type->type_kind == kind;
}

/* The items of anything that is written as a sequence, or else the value alone. */
static IrList items_of(IrContext *ctx, const IrNode *value) {
    if (ir_as_array(value))
        return ir_as_array(value)->items;
    if (ir_as_tuple(value))
        return ir_as_tuple(value)->fields;
    return ir_as_shape(value) ? ir_as_shape(value)->dimensions : IR_LIST(ctx, value);
}

static const IrNode *convert_each(const Op *op, const IrNode *value, Converter *convert,
                                  const IrNode *(*collect)(IrContext *, IrList)) {
    IrVector converted = {0};
    IR_EACH (IrNode, item, items_of(op->ctx, value)) {
        const IrNode *result = convert(op, item);
        if (!result)
            return NULL;
        ir_push(op->ctx, &converted, result);
    }
    return collect(op->ctx, ir_finish(converted));
}

static const IrNode *to_any(const Op *op, const IrNode *value) {
    (void)op;
    return value;
}

static const IrNode *to_tensor(const Op *op, const IrNode *value) {
    return ir_is_tensor(value) ? to_any(op, value) : NULL;
}

static const IrNode *to_scalar(const Op *op, const IrNode *value) {
    return ir_is_scalar(value) ? value : ir_constant_literal(op->ctx, value);
}

static const IrNode *to_operand(const Op *op, const IrNode *value) {
    return ir_is_scalar(value) ? value : to_tensor(op, value);
}

static const IrNode *to_dimension(const Op *op, const IrNode *value) {
    if (!ir_is_scalar(value) || !dtype_is_integer(ir_dtype(value)))
        return NULL;
    return ir_cast(op->ctx, DTYPE_INT64, value);
}

static const IrNode *to_shape(const Op *op, const IrNode *value) {
    IrList items = items_of(op->ctx, value);
    if (items.count == 1 && has_type_kind(items.items[0], IR_TYPE_SHAPE))
        return items.items[0];
    return has_type_kind(value, IR_TYPE_SHAPE) ? value
                                               : convert_each(op, value, to_dimension, ir_shape);
}

static const IrNode *to_tensors(const Op *op, const IrNode *value) {
    if (!has_type_kind(value, IR_TYPE_TUPLE))
        value = convert_each(op, value, to_tensor, ir_tuple);
    if (!value || value->type->fields.count == 0)
        return NULL;
    IR_EACH (IrType, field, value->type->fields)
        if (field->type_kind != IR_TYPE_TENSOR)
            return NULL;
    return value;
}

static const IrNode *to_scalars(const Op *op, const IrNode *value) {
    if (!ir_as_var(value) || !has_type_kind(value, IR_TYPE_TUPLE))
        return convert_each(op, value, to_dimension, ir_tuple);
    IrVector known = {0};
    IR_EACH (IrType, field, value->type->fields) {
        if (!field->value)
            return NULL;
        ir_push(op->ctx, &known, field->value);
    }
    return to_scalars(op, ir_array(op->ctx, ir_finish(known)));
}

static const IrNode *to_value(const Op *op, const IrNode *value) {
    if (ir_as_array(value))
        return convert_each(op, value, to_value, ir_tuple);
    return value->type || ir_as_string(value) || ir_as_form(value) ? value : NULL;
}

static const IrNode *to_tuple(const Op *op, const IrNode *value) {
    value = to_value(op, value);
    if (!value || has_type_kind(value, IR_TYPE_TUPLE))
        return value;
    return ir_tuple(op->ctx, IR_LIST(op->ctx, value));
}

static const IrNode *to_string(const Op *op, const IrNode *value) {
    const IrForm *form = ir_as_form(value);
    if (form && form->arguments.count == 1)
        return to_string(op, form->arguments.items[0]);
    return IR_NODE(ir_as_string(value));
}

static const IrNode *to_function(const Op *op, const IrNode *value) {
    const IrString *name = ir_as_string(to_string(op, value));
    if (name)
        return ir_new_extern(op->ctx, op->span, (IrExtern){.symbol = name->text});
    bool may_be_called = ir_as_extern(value) || has_type_kind(value, IR_TYPE_OBJECT) ||
                         has_type_kind(value, IR_TYPE_CALLABLE);
    return may_be_called ? value : NULL;
}

static const IrNode *to_dtype(const Op *op, const IrNode *value) {
    const IrType *type = ir_as_type(value);
    const IrString *name = ir_as_string(to_string(op, value));
    DType dtype = type ? type->dtype : DTYPE_VOID;
    if (!name && !(type && type->type_kind == IR_TYPE_SCALAR))
        return NULL;
    if (name && name->text[0] && !dtype_parse(name->text, &dtype))
        op_fail(op, "unknown dtype '%s'", name->text);
    return ir_string(op->ctx, op_show_dtype(op, dtype));
}

static const IrNode *to_int(const Op *op, const IrNode *value) {
    return ir_as_int(value) ? ir_int64(op->ctx, ir_as_int(value)->value) : NULL;
}

static const IrNode *to_bool(const Op *op, const IrNode *value) {
    return ir_as_int(value) ? ir_bool(op->ctx, ir_as_int(value)->value != 0) : NULL;
}

static const IrNode *to_float(const Op *op, const IrNode *value) {
    double number;
    return op_get_number(value, &number) ? ir_float(op->ctx, DTYPE_FLOAT64, number) : NULL;
}

static const IrNode *to_ints(const Op *op, const IrNode *value) {
    return convert_each(op, value, to_int, ir_array);
}

static const IrNode *to_optional_int(const Op *op, const IrNode *value) {
    return ir_as_none(value) ? value : to_int(op, value);
}

static const IrNode *to_int_or_ints(const Op *op, const IrNode *value) {
    return ir_as_int(value) ? to_int(op, value) : to_ints(op, value);
}

static const IrNode *to_floats(const Op *op, const IrNode *value) {
    return convert_each(op, value, to_float, ir_array);
}

static const IrNode *to_type(const Op *op, const IrNode *value) {
    return ir_as_type(value) ? to_any(op, value) : NULL;
}

static const IrNode *to_types(const Op *op, const IrNode *value) {
    return convert_each(op, value, to_type, ir_array);
}

/* `count` integers of at least `least`, from as many, from one, or from one for each window axis.
 */
static const IrNode *to_window(const Op *op, const IrNode *value, int count, int64_t least) {
    const IrArray *array = ir_as_array(to_ints(op, value));
    int given = array ? array->items.count : 0;
    if (given != 1 && given != count && given != op->info->variant)
        return NULL;
    IrVector items = {0};
    for (int i = 0; i < count; i++) {
        int64_t item = ir_int_or(array->items.items[i % given], 0);
        if (item < least || item > INT32_MAX)
            return NULL;
        ir_push(op->ctx, &items, array->items.items[i % given]);
    }
    return ir_array(op->ctx, ir_finish(items));
}

static const IrNode *to_sizes(const Op *op, const IrNode *value) {
    return to_window(op, value, op->info->variant, 1);
}

static const IrNode *to_offsets(const Op *op, const IrNode *value) {
    return to_window(op, value, op->info->variant, 0);
}

static const IrNode *to_padding(const Op *op, const IrNode *value) {
    return to_window(op, value, 2 * op->info->variant, 0);
}

static const OpKind kinds[] = {
    {"", "a tensor", true, to_tensor},
    {"operand", "a tensor or a scalar", true, to_operand},
    {"scalar", "a scalar", true, to_scalar},
    {"shape", "a shape", true, to_shape},
    {"value", "a Relax value", true, to_value},
    {"tensors", "a tuple of one or more tensors", true, to_tensors},
    {"scalars", "a tuple of integers", true, to_scalars},
    {"tuple", "a tuple", true, to_tuple},
    {"function", "a function", true, to_function},
    {"text", "a string", true, to_string},
    {"typename", "a dtype", true, to_dtype},
    {"int", "an integer literal", false, to_int},
    {"float", "a number", false, to_float},
    {"bool", "True or False", false, to_bool},
    {"str", "a string", false, to_string},
    {"dtype", "a dtype", false, to_dtype},
    {"ints", "a list of integer literals", false, to_ints},
    {"optional_int", "an integer literal or None", false, to_optional_int},
    {"int_or_ints", "an integer literal or a list of them", false, to_int_or_ints},
    {"floats", "a list of numbers", false, to_floats},
    {"types", "a type or a list of types", false, to_types},
    {"any", "a value", false, to_any},
    {"sizes", "a positive integer, or one for each spatial axis", false, to_sizes},
    {"offsets", "a non-negative integer, or one for each spatial axis", false, to_offsets},
    {"padding", "a non-negative integer, or one or two for each spatial axis", false, to_padding},
};

const OpKind *op_find_kind(const char *annotation) {
    const char *name = strchr(annotation, '|') ? "str" : annotation;
    for (int i = 0; i < COUNT_OF(kinds); i++)
        if (strcmp(kinds[i].name, name) == 0)
            return &kinds[i];
    IR_UNREACHABLE();
}
