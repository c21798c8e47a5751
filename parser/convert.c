/* Turns Python values into IR, giving numbers their dtypes. */
#include <string.h>

#include "ir/range.h"
#include "parser/builtin.h"

/* A bare number is 32 bits wide in TensorIR, if it fits, and 64 bits wide in Relax. */
static DType natural_dtype(const Translator *self, Value number) {
    bool is_narrow = self->level == LEVEL_TIR;
    if (number.kind == VALUE_BOOL)
        return DTYPE_BOOL;
    if (number.kind == VALUE_REAL && !number.text)
        return is_narrow ? DTYPE_FLOAT32 : DTYPE_FLOAT64;
    if (is_narrow && value_fits(number, DTYPE_INT32))
        return DTYPE_INT32;
    bool is_unsigned = number.kind == VALUE_INTEGER && number.integer > INT64_MAX;
    return is_unsigned ? (DType){DTYPE_CODE_UINT, 64, 1} : DTYPE_INT64;
}

const IrNode *convert_scalar(Translator *self, Value value) {
    if (value_is_number(value))
        return value_literal(self->ctx, value, natural_dtype(self, value));
    const IrNode *node = value_node(value);
    if (ir_as_region(node))
        return access_region_load(self, ir_as_region(node));
    if (!node || !ir_is_scalar(node))
        value_reject(self->ctx, value, "a scalar");
    /* A Relax scalar whose type tells its value stands for that value. */
    return node->type->value ? node->type->value : node;
}

const IrNode *convert_scalar_for(Translator *self, Value value, DType dtype) {
    DType element = dtype_element(dtype);
    if (value_is_number(value) && !dtype_is_handle(element) && value_fits(value, element))
        return value_literal(self->ctx, value, element);
    return convert_scalar(self, value);
}

void convert_pair(Translator *self, const Value values[2], const IrNode *nodes[2]) {
    for (int i = 0; i < 2; i++)
        nodes[i] = value_is_number(values[i]) ? NULL : convert_scalar(self, values[i]);
    for (int i = 0; i < 2; i++) {
        if (nodes[i])
            continue;
        /* A float must not be rounded to 32 bits on its way to 64, nor widen a Relax scalar. */
        DType other = value_is_number(values[1 - i]) ? DTYPE_VOID : ir_dtype(nodes[1 - i]);
        bool adopts = self->level != LEVEL_TIR ? !dtype_is_bool(other)
                                               : dtype_is_float(other) && other.bits == 64;
        nodes[i] = convert_scalar_for(self, values[i], adopts ? other : DTYPE_VOID);
    }
}

const IrNode *convert_condition(Translator *self, Value value) {
    const IrNode *condition = convert_scalar(self, value);
    if (dtype_is_integer(ir_dtype(condition)))
        return ir_binary_int(self->ctx, IR_NE, condition, 0);
    if (!dtype_is_bool(ir_dtype(condition)))
        value_reject(self->ctx, value, "a condition");
    return condition;
}

const IrNode *convert_dimension(Translator *self, Value value) {
    if (value.kind == VALUE_STRING)
        value = evaluate_quoted(self, value);
    const IrNode *dimension = convert_scalar(self, value);
    if (!dtype_is_integer(ir_dtype(dimension)) || ir_dtype(dimension).lanes != 1)
        value_reject(self->ctx, value, "an integer");
    return dimension;
}

IrList convert_shape(Translator *self, Value value) {
    if (ir_as_shape(value_node(value)))
        return ir_as_shape(value.node)->dimensions;
    IrVector dimensions = {0};
    ValueList items = value_items(self->ctx, value);
    VECTOR_EACH (Value, item, items)
        ir_push(self->ctx, &dimensions, convert_dimension(self, *item));
    return ir_finish(dimensions);
}

IrList convert_scalars(Translator *self, Value list) {
    IrVector scalars = {0};
    ValueList items = value_items(self->ctx, list);
    VECTOR_EACH (Value, item, items)
        ir_push(self->ctx, &scalars, convert_scalar(self, *item));
    return ir_finish(scalars);
}

const IrRange *convert_range(Translator *self, Value begin, Value end) {
    IrContext *ctx = self->ctx;
    const IrNode *last = convert_dimension(self, end);
    const IrNode *first =
        value_is_given(begin) ? convert_dimension(self, begin) : ir_int(ctx, ir_dtype(last), 0);
    DType dtype = ir_promote(ctx, ir_dtype(first), ir_dtype(last));
    first = ir_cast(ctx, dtype, first);
    return ir_range(ctx, first, ir_extent_between(ctx, first, ir_cast(ctx, dtype, last)));
}

/* Attribute keys are held in the older spelling. */
static const char *attribute_key(IrContext *ctx, Value key) {
    const char *text = value_string(ctx, key);
    return strncmp(text, "tirx.", 5) == 0 ? arena_format(ctx->arena, "tir.%s", text + 5) : text;
}

IrList convert_entries(Translator *self, IrList entries, Value dictionary) {
    IrContext *ctx = self->ctx;
    if (!value_is_given(dictionary))
        return entries;
    if (dictionary.kind != VALUE_DICTIONARY)
        value_reject(ctx, dictionary, "a dictionary");
    Map by_key = {0};
    IR_EACH (IrEntry, entry, entries)
        map_put(ctx->arena, &by_key, entry->key, entry);
    for (int i = 0; i < dictionary.items.count; i += 2) {
        const IrNode *entry = ir_entry(ctx, attribute_key(ctx, dictionary.items.items[i]),
                                       convert_plain(self, dictionary.items.items[i + 1]));
        map_put(ctx->arena, &by_key, ir_as_entry(entry)->key, entry);
    }
    IrVector merged = {0};
    VECTOR_EACH (MapEntry, entry, by_key)
        ir_push(ctx, &merged, entry->value);
    return ir_finish(merged);
}

static const IrNode *plain_number(IrContext *ctx, Value number) {
    DType dtype = number.kind == VALUE_BOOL      ? DTYPE_BOOL
                  : number.kind == VALUE_INTEGER ? DTYPE_INT64
                                                 : DTYPE_FLOAT64;
    return value_literal(ctx, number, dtype);
}

static const IrNode *plain_list(Translator *self, Value list) {
    IrVector items = {0};
    VECTOR_EACH (Value, item, list.items)
        ir_push(self->ctx, &items, convert_plain(self, *item));
    return ir_array(self->ctx, ir_finish(items));
}

static const IrNode *plain_of_kind(Translator *self, Value value) {
    IrContext *ctx = self->ctx;
    if (value_is_number(value))
        return plain_number(ctx, value);
    if (value_node(value))
        return value.node;
    switch (value.kind) {
    case VALUE_ABSENT:
    case VALUE_NONE:
        return ir_none(ctx);
    case VALUE_STRING:
        return ir_string(ctx, value.text);
    case VALUE_LIST:
        return plain_list(self, value);
    case VALUE_DICTIONARY:
        return ir_new_dictionary(ctx, IR_NO_SPAN,
                                 (IrDictionary){.entries = convert_entries(self, IR_EMPTY, value)});
    case VALUE_LAMBDA:
        return evaluate_lambda(self, value,
                               IR_LIST(ctx, IR_NODE(ir_scalar_type(ctx, DTYPE_INT64))));
    default:
        if (!type_denoted(self, value))
            value_reject(ctx, value, "a value");
        return IR_NODE(type_denoted(self, value));
    }
}

const IrNode *convert_plain(Translator *self, Value value) {
    IrSpan outer = translator_enter(self, self->ctx->span);
    const IrNode *node = plain_of_kind(self, value);
    translator_leave(self, outer);
    return node;
}
