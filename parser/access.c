/* Attributes and subscripts: `T.axis`, `cls.f`, `A.shape`, `A[i, 0:4]`, `pair[1]`. */
#include <string.h>

#include "parser/builtin.h"

static Value member_reference(Translator *self, const Syntax *syntax) {
    IrContext *ctx = self->ctx;
    if (map_has(&self->module->members, syntax->text))
        return VALUE_OF(ir_global(ctx, syntax->text));
    const char *guess = NULL;
    VECTOR_EACH (const MapEntry, member, self->module->members)
        guess = text_closer(syntax->text, guess, member->key);
    ir_fail(ctx, syntax->span, "the module has no function '%s'%s", syntax->text,
            words_suggestion(ctx->arena, guess));
}

static Value dtype_string(IrContext *ctx, DType dtype) {
    return value_of_string(dtype_name(ctx->arena, dtype));
}

static Value buffer_attribute(IrContext *ctx, const IrBuffer *buffer, const char *name) {
    if (strcmp(name, "data") == 0)
        return VALUE_OF(buffer->data);
    if (strcmp(name, "shape") == 0)
        return value_of_nodes(ctx, buffer->shape);
    if (strcmp(name, "strides") == 0)
        return value_of_nodes(ctx, buffer->strides);
    if (strcmp(name, "elem_offset") == 0)
        return VALUE_OF(buffer->offset ? buffer->offset : ir_int(ctx, DTYPE_INT32, 0));
    if (strcmp(name, "dtype") == 0)
        return dtype_string(ctx, buffer->dtype);
    return strcmp(name, "ty") == 0 ? VALUE_OF(buffer) : (Value){0};
}

/* A Relax value answers for its type. */
static Value type_attribute(IrContext *ctx, const IrType *type, const char *name) {
    if (strcmp(name, "struct_info") == 0 || strcmp(name, "ty") == 0)
        return VALUE_OF(type);
    if (strcmp(name, "dtype") == 0)
        return dtype_string(ctx, type->dtype);
    if (strcmp(name, "ndim") == 0)
        return value_of_integer(ctx, ctx->span, type->rank);
    if ((strcmp(name, "shape") == 0 || strcmp(name, "values") == 0) && type->has_shape)
        return VALUE_OF(ir_shape(ctx, type->shape));
    return (Value){0};
}

Value access_attribute(Translator *self, Value object, const Syntax *syntax) {
    IrContext *ctx = self->ctx;
    if (object.kind == VALUE_PATH)
        return (Value){.kind = VALUE_PATH, .text = script_path(ctx, object.text, syntax->text)};
    if (object.kind == VALUE_MODULE)
        return member_reference(self, syntax);
    const IrNode *node = value_node(object);
    Value value = {0};
    if (ir_as_buffer(node))
        value = buffer_attribute(ctx, ir_as_buffer(node), syntax->text);
    else if (node && (node->type || ir_as_type(node)))
        value = type_attribute(ctx, node->type ? node->type : ir_as_type(node), syntax->text);
    if (value.kind == VALUE_ABSENT)
        value_reject(ctx, object,
                     arena_format(ctx->arena, "something with an attribute '%s'", syntax->text));
    return value;
}

static const IrNode *strided_lanes(Translator *self, const IrBuffer *buffer, const IrRange *range,
                                   int64_t step) {
    IrContext *ctx = self->ctx;
    int64_t extent = ir_int_or(range->extent, -1), lanes = extent > 0 ? (extent - 1) / step + 1 : 0;
    if (lanes < 1 || lanes > UINT16_MAX)
        ir_fail(ctx, ctx->span,
                "a slice of '%s' that is read or written needs a constant length from 1 to %d",
                buffer->name, UINT16_MAX);
    return lanes == 1
               ? range->min
               : ir_ramp(ctx, range->min, ir_int(ctx, ir_dtype(range->min), step), (int)lanes);
}

const IrNode *access_region_load(Translator *self, const IrRegion *region) {
    IrVector indices = {0};
    IR_EACH (IrRange, range, region->ranges)
        ir_push(self->ctx, &indices, strided_lanes(self, region->buffer, range, 1));
    return ir_load(self->ctx, region->buffer, ir_finish(indices));
}

/* The range that a scalar or a ramp touches. */
static const IrNode *range_of_index(IrContext *ctx, const IrNode *index) {
    const IrRamp *ramp = ir_as_ramp(index);
    const IrNode *min = ramp ? ramp->base : index, *extent = ir_int(ctx, ir_dtype(min), 1);
    if (ir_dtype(min).lanes != 1)
        ir_fail(ctx, ctx->span, "in a region, an index must be a scalar, a slice or a ramp");
    if (ramp)
        extent = ir_add_int(ctx, ir_mul_int(ctx, ramp->stride, ramp->lanes - 1), 1);
    return IR_NODE(ir_range(ctx, min, extent));
}

static const IrRegion *new_region(IrContext *ctx, const IrBuffer *buffer, IrVector ranges) {
    return ir_as_region(
        ir_new_region(ctx, ctx->span, (IrRegion){.buffer = buffer, .ranges = ir_finish(ranges)}));
}

const IrRegion *access_region(Translator *self, Value value) {
    IrContext *ctx = self->ctx;
    const IrNode *node = value_node(value);
    if (ir_as_region(node))
        return ir_as_region(node);
    IrVector ranges = {0};
    if (ir_as_load(node)) {
        IR_EACH (IrNode, index, ir_as_load(node)->indices)
            ir_push(ctx, &ranges, range_of_index(ctx, index));
        return new_region(ctx, ir_as_load(node)->buffer, ranges);
    }
    if (!ir_as_buffer(node))
        value_reject(ctx, value, "part of a buffer, such as A[i, 0:8]");
    IR_EACH (IrNode, extent, ir_as_buffer(node)->shape)
        ir_push(ctx, &ranges, IR_NODE(ir_range(ctx, ir_int(ctx, ir_dtype(extent), 0), extent)));
    return new_region(ctx, ir_as_buffer(node), ranges);
}

/* A slice with a step is a ramp, and any other a range. */
static const IrNode *buffer_slice(Translator *self, const IrBuffer *buffer, int axis,
                                  const Syntax *slice) {
    IrContext *ctx = self->ctx;
    Value first = evaluate(self, slice->left), last = evaluate(self, slice->right);
    if (!slice->right)
        last = VALUE_OF(axis < buffer->shape.count ? buffer->shape.items[axis] : ir_int64(ctx, 0));
    const IrRange *range = convert_range(self, first, last);
    int64_t step =
        slice->extra ? value_integer(ctx, evaluate(self, slice->extra), 1, INT32_MAX) : 1;
    return step == 1 ? IR_NODE(range) : strided_lanes(self, buffer, range, step);
}

/* Gives an element, or with a slice a region, which becomes a load where a value is needed. */
static Value buffer_subscript(Translator *self, const IrBuffer *buffer, const Syntax *subscript) {
    IrContext *ctx = self->ctx;
    SyntaxList parts =
        subscript->kind == SYNTAX_TUPLE ? subscript->items : (SyntaxList){&subscript, 1, 1};
    IrVector indices = {0};
    bool has_range = false;
    SYNTAX_EACH (part, parts) {
        ValueList values = {0};
        if (part->kind == SYNTAX_SLICE) {
            ir_push(ctx, &indices, buffer_slice(self, buffer, indices.count, part));
            has_range |= ir_as_range(indices.items[indices.count - 1]) != NULL;
        } else {
            evaluate_into(self, part, &values);
        }
        if (values.count == 1 && values.items[0].kind == VALUE_LIST)
            values = values.items[0].items;
        VECTOR_EACH (Value, value, values)
            ir_push(ctx, &indices, convert_scalar(self, *value));
    }
    if (!has_range)
        return VALUE_OF(ir_load(ctx, buffer, ir_finish(indices)));
    VECTOR_EACH (const IrNode *, index, indices)
        if (!ir_as_range(*index))
            *index = range_of_index(ctx, *index);
    return VALUE_OF(new_region(ctx, buffer, indices));
}

/* Reads a position in a sequence of `count`, which may count from the end. */
static int position_in(Translator *self, const Syntax *syntax, int count) {
    int64_t index = value_integer(self->ctx, evaluate(self, syntax), INT64_MIN, INT64_MAX);
    if (index < -count || index >= count)
        ir_fail(self->ctx, syntax->span, "index %lld is out of range for %d field%s",
                (long long)index, count, count == 1 ? "" : "s");
    return (int)(index < 0 ? index + count : index);
}

static int slice_bound(Translator *self, const Syntax *syntax, int count, int fallback) {
    if (!syntax)
        return fallback;
    int64_t index = value_integer(self->ctx, evaluate(self, syntax), INT32_MIN, INT64_MAX);
    index += index < 0 ? count : 0;
    return index < 0 ? 0 : index > count ? count : (int)index;
}

static Value list_subscript(Translator *self, ValueList items, const Syntax *subscript) {
    if (subscript->kind != SYNTAX_SLICE || subscript->extra)
        return items.items[position_in(self, subscript, items.count)];
    int end = slice_bound(self, subscript->right, items.count, items.count);
    ValueList part = {0};
    for (int i = slice_bound(self, subscript->left, items.count, 0); i < end; i++)
        VECTOR_PUSH(self->ctx->arena, &part, items.items[i]);
    return value_of_list(self->ctx, self->ctx->span, part);
}

static Value dictionary_subscript(Translator *self, ValueList items, Value key) {
    const char *wanted = value_string(self->ctx, key);
    for (int i = items.count - 2; i >= 0; i -= 2)
        if (items.items[i].kind == VALUE_STRING && strcmp(items.items[i].text, wanted) == 0)
            return items.items[i + 1];
    ir_fail(self->ctx, key.span, "there is no entry \"%s\"", wanted);
}

static Value node_subscript(Translator *self, Value object, const Syntax *subscript) {
    IrContext *ctx = self->ctx;
    const IrType *type = value_node(object) ? object.node->type : NULL;
    if (type && type->type_kind == IR_TYPE_TUPLE)
        return VALUE_OF(
            ir_field(ctx, object.node, position_in(self, subscript, type->fields.count)));
    if (type && type->type_kind == IR_TYPE_SHAPE && type->has_shape)
        return list_subscript(self, value_of_nodes(ctx, type->shape).items, subscript);
    value_reject(ctx, object, "a buffer or a tuple before '['");
}

Value access_subscript(Translator *self, Value object, const Syntax *subscript) {
    IrContext *ctx = self->ctx;
    if (ir_as_buffer(value_node(object)))
        return buffer_subscript(self, ir_as_buffer(object.node), subscript);
    if (object.kind == VALUE_LIST)
        return list_subscript(self, object.items, subscript);
    if (object.kind == VALUE_DICTIONARY || object.kind == VALUE_METADATA)
        return dictionary_subscript(self, object.items, evaluate(self, subscript));
    if (object.kind == VALUE_MODULE) {
        const char *name = ir_intern(ctx, value_string(ctx, evaluate(self, subscript)));
        return member_reference(self, &(Syntax){.span = subscript->span, .text = name});
    }
    if (object.kind == VALUE_PATH && strcmp(object.text, "T.let") == 0)
        return VALUE_OF(type_expected(self, evaluate(self, subscript)));
    if (object.kind == VALUE_PATH)
        call_reject_path(self, object);
    return node_subscript(self, object, subscript);
}
