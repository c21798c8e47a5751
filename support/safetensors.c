/* A safetensors file is a 64-bit length, a JSON header of that length, and the tensors' bytes. */
#include "support/tensor_file.h"

#include <jansson.h>
#include <string.h>

static const struct {
    const char *code;
    DType dtype;
} dtype_codes[] = {
    {"BOOL", {DTYPE_CODE_BOOL, 8, 1}},
    {"I8", {DTYPE_CODE_INT, 8, 1}},
    {"I16", {DTYPE_CODE_INT, 16, 1}},
    {"I32", {DTYPE_CODE_INT, 32, 1}},
    {"I64", {DTYPE_CODE_INT, 64, 1}},
    {"U8", {DTYPE_CODE_UINT, 8, 1}},
    {"U16", {DTYPE_CODE_UINT, 16, 1}},
    {"U32", {DTYPE_CODE_UINT, 32, 1}},
    {"U64", {DTYPE_CODE_UINT, 64, 1}},
    {"F16", {DTYPE_CODE_FLOAT, 16, 1}},
    {"F32", {DTYPE_CODE_FLOAT, 32, 1}},
    {"F64", {DTYPE_CODE_FLOAT, 64, 1}},
    {"BF16", {DTYPE_CODE_BFLOAT, 16, 1}},
    {"F8_E4M3", {DTYPE_CODE_E4M3FN, 8, 1}},
    {"F8_E4M3FNUZ", {DTYPE_CODE_E4M3FNUZ, 8, 1}},
    {"F8_E5M2", {DTYPE_CODE_E5M2, 8, 1}},
    {"F8_E5M2FNUZ", {DTYPE_CODE_E5M2FNUZ, 8, 1}},
    {"F8_E8M0", {DTYPE_CODE_E8M0, 8, 1}},
};

enum { LENGTH_BYTES = 8 };

static const char *decode_tensor(Arena *arena, json_t *entry, File body, const Tensor **tensor) {
    const char *code;
    json_t *extents;
    json_int_t begin, end;
    if (json_unpack(entry, "{s:s, s:o, s:[II!]}", "dtype", &code, "shape", &extents, "data_offsets",
                    &begin, &end) != 0 ||
        !json_is_array(extents) || json_array_size(extents) > TENSOR_FILE_RANK_LIMIT)
        return "it needs a dtype, a shape and two data offsets";
    int64_t shape[TENSOR_FILE_RANK_LIMIT];
    Tensor stored = {.rank = (int)json_array_size(extents), .shape = shape};
    for (int axis = 0; axis < stored.rank; axis++) {
        const json_t *extent = json_array_get(extents, (size_t)axis);
        shape[axis] = json_is_integer(extent) ? json_integer_value(extent) : -1;
    }
    for (int i = 0; i < COUNT_OF(dtype_codes); i++)
        if (strcmp(dtype_codes[i].code, code) == 0)
            stored.dtype = dtype_codes[i].dtype;
    if (begin < 0 || end < begin || (uint64_t)end > body.size)
        return "its data lies outside the file, which may be truncated";
    if (dtype_is_void(stored.dtype)) {
        *tensor =
            tensor_file_placeholder(arena, arena_format(arena, "irc has no dtype for '%s'", code));
        return NULL;
    }
    stored.data = (void *)(body.data + begin);
    return tensor_over_bytes(arena, stored, (size_t)(end - begin), (Tensor **)tensor);
}

static const char *decode_tensors(Arena *arena, json_t *header, File body, NamedTensors *tensors) {
    const char *name;
    json_t *entry;
    size_t total = 0;
    json_object_foreach(header, name, entry) {
        if (strcmp(name, "__metadata__") == 0)
            continue;
        const Tensor *tensor;
        const char *error = decode_tensor(arena, entry, body, &tensor);
        if (!error && (total += tensor_byte_count(tensor)) > body.size)
            error = "its data overlaps another's";
        if (error)
            return arena_format(arena, "the tensor '%s': %s", name, error);
        VECTOR_PUSH(arena, tensors, (NamedTensor){arena_format(arena, "%s", name), tensor});
    }
    return NULL;
}

const char *safetensors_decode(Arena *arena, File file, NamedTensors *tensors) {
    if (file.size <= LENGTH_BYTES || file.data[LENGTH_BYTES] != '{')
        return "it is not a safetensors, npy or npz file";
    uint64_t length = tensor_file_number(file.data, LENGTH_BYTES);
    if (length > file.size - LENGTH_BYTES)
        return "it ends within its header";
    json_error_t fault;
    json_t *header = json_loadb(file.data + LENGTH_BYTES, length, JSON_REJECT_DUPLICATES, &fault);
    if (!header)
        return arena_format(arena, "its header is damaged: %s", fault.text);
    File body = {.data = file.data + LENGTH_BYTES + length,
                 .size = file.size - LENGTH_BYTES - length};
    const char *error = decode_tensors(arena, header, body, tensors);
    json_decref(header);
    return error;
}

/* Returns NULL for a dtype that the format lacks. */
static json_t *encode_entry(const Tensor *tensor, size_t offset) {
    for (int i = 0; i < COUNT_OF(dtype_codes); i++) {
        if (!dtype_equal(dtype_codes[i].dtype, dtype_element(tensor->dtype)))
            continue;
        json_t *shape = json_array();
        for (int axis = 0; axis < tensor->rank; axis++)
            json_array_append_new(shape, json_integer(tensor->shape[axis]));
        if (tensor->dtype.lanes > 1)
            json_array_append_new(shape, json_integer(tensor->dtype.lanes));
        return json_pack("{s:s, s:o, s:[II]}", "dtype", dtype_codes[i].code, "shape", shape,
                         "data_offsets", (json_int_t)offset,
                         (json_int_t)offset + (json_int_t)tensor_byte_count(tensor));
    }
    return NULL;
}

static void free_json(void *json) { json_decref(json); }

static const char *encode(Arena *arena, json_t *header, NamedTensors tensors, File *file) {
    arena_defer(arena, free_json, header);
    size_t body_size = 0;
    VECTOR_EACH (const NamedTensor, named, tensors) {
        if (json_object_set_new(header, named->name, encode_entry(named->tensor, body_size)) != 0)
            return arena_format(arena, "a safetensors file cannot hold '%s', of dtype %s",
                                named->name, dtype_name(arena, named->tensor->dtype));
        body_size += tensor_byte_count(named->tensor);
    }
    size_t length = (json_dumpb(header, NULL, 0, JSON_COMPACT) + 7) / 8 * 8;
    file->size = LENGTH_BYTES + length + body_size;
    char *at = arena_allocate(arena, file->size);
    file->data = at;
    for (int i = 0; i < LENGTH_BYTES; i++)
        *at++ = (char)((uint64_t)length >> (8 * i));
    json_dumpb(header, memset(at, ' ', length), length, JSON_COMPACT);
    at += length;
    VECTOR_EACH (const NamedTensor, named, tensors) {
        size_t size = tensor_byte_count(named->tensor);
        if (size)
            memcpy(at, named->tensor->data, size);
        at += size;
    }
    return NULL;
}

const char *safetensors_encode(Arena *arena, NamedTensors tensors, File *file) {
    return encode(arena, json_object(), tensors, file);
}

#define SIGNATURE "{\"__metadata__\":{\"producer\":\"irc\"}"

const char *safetensors_encode_signed(Arena *arena, NamedTensors tensors, File *file) {
    return encode(arena, json_loads(SIGNATURE "}", 0, NULL), tensors, file);
}

bool safetensors_is_signed(File file) {
    return file.size > LENGTH_BYTES + strlen(SIGNATURE) &&
           memcmp(file.data + LENGTH_BYTES, SIGNATURE, strlen(SIGNATURE)) == 0;
}
