/* Constant tensors: those written as lists, and those in TVM's `metadata` table. */
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "parser/builtin.h"
#include "support/tensor_file.h"

/* Appends the numbers of `value`, which must be nested as `shape` says. */
static void flatten(IrContext *ctx, Value value, const int64_t *shape, int rank,
                    ValueList *numbers) {
    if (rank == 0) {
        VECTOR_PUSH(ctx->arena, numbers, value);
        return;
    }
    if (value.kind != VALUE_LIST || value.items.count != shape[0])
        value_reject(ctx, value, arena_format(ctx->arena, "a list of %d", (int)shape[0]));
    VECTOR_EACH (Value, item, value.items)
        flatten(ctx, *item, shape + 1, rank - 1, numbers);
}

static DType natural_dtype(ValueList numbers) {
    DType dtype = numbers.count ? DTYPE_BOOL : DTYPE_FLOAT32;
    VECTOR_EACH (Value, number, numbers) {
        if (value_node(*number) && ir_is_scalar(number->node))
            return ir_dtype(number->node);
        if (number->kind != VALUE_INTEGER && number->kind != VALUE_BOOL)
            return DTYPE_FLOAT32;
        dtype = number->kind == VALUE_INTEGER ? DTYPE_INT32 : dtype;
    }
    return dtype;
}

static const IrNode *element_literal(IrContext *ctx, Value number, DType dtype) {
    const IrNode *node = value_node(number);
    if (ir_as_float(node))
        number = (Value){VALUE_REAL, number.span, .real = ir_as_float(node)->value};
    else if (ir_as_int(node))
        number = value_of_integer(ctx, number.span, ir_as_int(node)->value);
    if (dtype_is_bool(dtype))
        return ir_bool(ctx, value_real(ctx, number) != 0);
    return value_literal(ctx, number, dtype);
}

Value constant_from_lists(Translator *self, const Call *call) {
    IrContext *ctx = self->ctx;
    int64_t shape[TENSOR_FILE_RANK_LIMIT];
    int rank = 0;
    for (Value part = call->arguments[0]; part.kind == VALUE_LIST;) {
        if (rank == COUNT_OF(shape))
            ir_fail(ctx, call->span, "a constant has at most %d dimensions", rank);
        shape[rank++] = part.items.count;
        part = part.items.count ? part.items.items[0] : VALUE_NOTHING;
    }
    ValueList numbers = {0};
    flatten(ctx, call->arguments[0], shape, rank, &numbers);
    DType dtype = value_dtype(ctx, call->arguments[1], natural_dtype(numbers));
    if (!dtype_is_computable(dtype) || dtype_is_handle(dtype) || dtype.lanes != 1)
        ir_fail(ctx, call->span, "irc cannot make a constant of %s", dtype_name(ctx->arena, dtype));
    if (rank == 0)
        return VALUE_OF(ir_scalar_constant(ctx, element_literal(ctx, numbers.items[0], dtype)));
    Tensor *tensor = tensor_create(ctx->arena, dtype, rank, shape);
    for (int i = 0; i < numbers.count; i++) {
        const IrNode *literal = element_literal(ctx, numbers.items[i], dtype);
        char *address = (char *)tensor->data + (size_t)i * (size_t)dtype_bytes(dtype);
        if (ir_as_float(literal))
            dtype_store_float(dtype, address, ir_as_float(literal)->value);
        else
            dtype_store_int(dtype, address, ir_as_int(literal)->value);
    }
    return VALUE_OF(ir_constant(ctx, tensor));
}

/* TVM's JSON is a table of nodes that refer to each other by index. Its root maps a kind of
 * constant to an array of them. The names of the fields changed in TVM 0.21 and again in 0.22. */
typedef struct {
    IrContext *ctx;
    json_t *root;
    Map decoded; /* A tensor's JSON string to its constant. */
} Metadata;

static _Noreturn void reject_metadata(IrContext *ctx, const char *reason) {
    ir_fail(ctx, ctx->span, "cannot read the metadata: %s", reason);
}

/* The index is a number, or a string of digits. */
static json_t *look_up(const Metadata *metadata, const char *table, const json_t *index) {
    size_t position = json_is_string(index) ? strtoul(json_string_value(index), NULL, 10)
                                            : (size_t)json_integer_value(index);
    json_t *found = json_array_get(json_object_get(metadata->root, table), position);
    if (!index || !found)
        reject_metadata(metadata->ctx, "it refers to a node that it lacks");
    return found;
}

static json_t *either(const json_t *object, const char *key, const char *other_key) {
    return json_object_get(object, json_object_get(object, key) ? key : other_key);
}

static size_t decode_base64(IrContext *ctx, const char *text, char *bytes) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    unsigned char values[256] = {0};
    for (int i = 0; digits[i]; i++)
        values[(int)digits[i]] = (unsigned char)(i + 1);
    size_t count = 0;
    uint32_t bits = 0;
    for (int pending = 0; *text && *text != '='; text++) {
        if (!values[(unsigned char)*text])
            reject_metadata(ctx, "a tensor is not in base64");
        bits = bits << 6 | (values[(unsigned char)*text] - 1u);
        if ((pending += 6) >= 8)
            bytes[count++] = (char)(bits >> (pending -= 8));
    }
    return count;
}

static const Tensor *decode_tensor(IrContext *ctx, const char *text) {
    enum { RANK_AT = 24, DTYPE_AT = 28, SHAPE_AT = 32 };
    char *bytes = arena_allocate(ctx->arena, strlen(text) / 4 * 3 + SHAPE_AT + 3);
    size_t size = decode_base64(ctx, text, bytes);
    uint64_t rank = tensor_file_number(bytes + RANK_AT, 4), data_at = SHAPE_AT + 8 * rank + 8;
    if (tensor_file_number(bytes, 8) != 0xDD5E40F096B4A13F || rank > TENSOR_FILE_RANK_LIMIT ||
        size < data_at)
        reject_metadata(ctx, "a tensor's header is damaged");
    int64_t shape[TENSOR_FILE_RANK_LIMIT];
    for (uint64_t i = 0; i < rank; i++)
        shape[i] = (int64_t)tensor_file_number(bytes + SHAPE_AT + 8 * i, 8);
    DType dtype = {(uint8_t)bytes[DTYPE_AT], (uint8_t)bytes[DTYPE_AT + 1],
                   (uint16_t)tensor_file_number(bytes + DTYPE_AT + 2, 2)};
    if (dtype_is_unsigned(dtype) && dtype.bits == 1)
        dtype = DTYPE_BOOL;
    bool is_minifloat =
        dtype.code >= DTYPE_CODE_FIRST_MINIFLOAT && dtype.code <= 14 && dtype.bits == 8;
    if (dtype.lanes != 1 || dtype_is_handle(dtype) || !(dtype_is_computable(dtype) || is_minifloat))
        reject_metadata(ctx, "a tensor has a dtype that irc does not know");
    Tensor *tensor, stored = {dtype, (int)rank, shape, bytes + data_at};
    const char *fault = tensor_from_bytes(ctx->arena, stored, size - data_at, &tensor);
    if (fault)
        reject_metadata(ctx, fault);
    return tensor;
}

/* None for anything but a constant tensor. */
static Value read_constant(Metadata *metadata, const json_t *node) {
    IrContext *ctx = metadata->ctx;
    const json_t *index = either(either(node, "attrs", "data"), "data", "value");
    if (!index)
        return VALUE_NOTHING;
    const json_t *text = json_array_size(json_object_get(metadata->root, "b64ndarrays"))
                             ? look_up(metadata, "b64ndarrays", index)
                             : either(look_up(metadata, "nodes", index), "repr_str", "data");
    if (!json_is_string(text))
        return VALUE_NOTHING;
    if (!map_has(&metadata->decoded, text))
        map_put(ctx->arena, &metadata->decoded, text,
                ir_constant(ctx, decode_tensor(ctx, json_string_value(text))));
    return VALUE_OF(map_get(&metadata->decoded, text));
}

static void add_kind(Metadata *metadata, const json_t *key, const json_t *index, ValueList *table) {
    IrContext *ctx = metadata->ctx;
    const char *name = json_string_value(key);
    if (!name)
        reject_metadata(ctx, "a key is not a string");
    const json_t *items = json_object_get(look_up(metadata, "nodes", index), "data");
    ValueList constants = {0};
    for (size_t i = 0; i < json_array_size(items) && strstr(name, "Const"); i++)
        VECTOR_PUSH(ctx->arena, &constants,
                    read_constant(metadata, look_up(metadata, "nodes", json_array_get(items, i))));
    VECTOR_PUSH(ctx->arena, table, value_of_string(ir_intern(ctx, name)));
    VECTOR_PUSH(ctx->arena, table, value_of_list(ctx, ctx->span, constants));
}

static void release_json(void *json) { json_decref(json); }

Value constant_table(Translator *self, const Call *call) {
    IrContext *ctx = self->ctx;
    json_error_t error;
    Metadata metadata = {ctx, json_loads(value_string(ctx, call->arguments[0]), 0, &error)};
    if (!metadata.root)
        reject_metadata(ctx, error.text);
    arena_defer(ctx->arena, release_json, metadata.root);
    const json_t *map = look_up(&metadata, "nodes", either(metadata.root, "root", "root_index"));
    const json_t *keys = json_object_get(map, "keys"), *data = json_object_get(map, "data");
    ValueList table = {0};
    for (size_t i = 0; i < json_array_size(data); i++) {
        const json_t *key =
            keys ? json_array_get(keys, i)
                 : json_object_get(look_up(&metadata, "nodes", json_array_get(data, i++)), "data");
        add_kind(&metadata, key, json_array_get(data, i), &table);
    }
    return (Value){.kind = VALUE_METADATA, .items = table};
}
