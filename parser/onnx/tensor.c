/* Reads the tensors that a model stores: in raw bytes, in typed fields, or in other files. */
#define _XOPEN_SOURCE 700 /* realpath */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "parser/onnx/importer.h"
#include "support/tensor_file.h"

/* In the order of ONNX's numbers, from 1. */
static const char element_types[] =
    "float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64 "
    "complex64 complex128 bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 "
    "int4 float4_e2m1fn float8_e8m0fnu uint2 int2 float6_e2m3fn float6_e3m2fn";

DType onnx_element_type(IrContext *ctx, int64_t code, const char *subject) {
    Words names = words_split(ctx->arena, element_types, " ");
    DType dtype;
    if (code < 1 || code > names.count)
        ir_fail(ctx, IR_NO_SPAN, "%s has the unknown element type %" PRId64, subject, code);
    if (!dtype_parse(names.items[code - 1], &dtype) || dtype.bits == 6)
        ir_fail(ctx, IR_NO_SPAN, "%s has the element type %s, which irc does not support", subject,
                names.items[code - 1]);
    return dtype;
}

/* ---- External data ---- */

static const char *external_entry(const Onnx__Tensor *message, const char *key) {
    ONNX_EACH (Onnx__Entry, entry, message, external)
        if (strcmp(entry->key, key) == 0)
            return entry->value;
    return NULL;
}

/* The folder of a path, with its final slash, after links are followed; NULL if it is missing. */
static const char *real_folder(Arena *arena, const char *path, bool follows_last) {
    const char *folder = arena_format(arena, "%.*s.", (int)(file_base_name(path) - path), path);
    char *real = realpath(follows_last ? path : folder, NULL);
    if (!real)
        return NULL;
    arena_defer(arena, free, real);
    if (follows_last)
        return arena_string(arena, real, (size_t)(file_base_name(real) - real));
    return words_has_suffix(real, "/") ? real : arena_format(arena, "%s/", real);
}

/* A model must not make irc embed the user's other files. Hugging Face's cache links both the model
 * and its data into another folder, so the folder that the model really lies in counts too. */
static bool lies_with_model(Arena *arena, const char *model, const char *path) {
    const char *folder = real_folder(arena, path, true);
    for (int follows = 0; follows < 2; follows++) {
        const char *allowed = real_folder(arena, model, follows);
        if (allowed && words_has_prefix(folder, allowed))
            return true;
    }
    return false;
}

static const File *external_file(OnnxImporter *importer, const char *location,
                                 const char *subject) {
    IrContext *ctx = importer->ctx;
    const char *model = importer->path, *shown = onnx_shown(ctx, location);
    const char *path =
        arena_format(ctx->arena, "%.*s./%s", (int)(file_base_name(model) - model), model, location);
    File *file = map_get(&importer->files, ir_intern(ctx, location));
    if (file)
        return file;
    struct stat status;
    bool leaves = *location == '/' || strstr(arena_format(ctx->arena, "/%s/", location), "/../");
    if (!leaves && stat(path, &status) != 0)
        ir_fail(ctx, IR_NO_SPAN, "%s is stored in '%s', which must lie beside the model: %s",
                subject, shown, strerror(errno));
    if (leaves || !S_ISREG(status.st_mode) || !lies_with_model(ctx->arena, model, path))
        ir_fail(ctx, IR_NO_SPAN, "%s is stored in '%s', which is no file inside the model's folder",
                subject, shown);
    file = arena_copy(ctx->arena, &(File){.path = path}, sizeof(File));
    const char *error = file_map(ctx->arena, file);
    if (error)
        ir_fail(ctx, IR_NO_SPAN, "%s: %s", subject, onnx_shown(ctx, error));
    if (file_is_pointer(*file))
        ir_fail(ctx, IR_NO_SPAN, "'%s' " FILE_IS_POINTER, shown);
    map_put(ctx->arena, &importer->files, ir_intern(ctx, location), file);
    return file;
}

static uint64_t external_number(IrContext *ctx, const Onnx__Tensor *message, const char *key,
                                uint64_t fallback, const char *subject) {
    const char *text = external_entry(message, key);
    if (text && (!*text || text[strspn(text, "0123456789")]))
        ir_fail(ctx, IR_NO_SPAN, "%s has the %s '%s', which is no number", subject, key,
                onnx_shown(ctx, text));
    return text ? strtoull(text, NULL, 10) : fallback;
}

static File external_bytes(OnnxImporter *importer, const Onnx__Tensor *message, size_t needed,
                           const char *subject) {
    IrContext *ctx = importer->ctx;
    const char *location = external_entry(message, "location");
    if (!location)
        ir_fail(ctx, IR_NO_SPAN, "%s is stored in another file, but names none", subject);
    const File *file = external_file(importer, location, subject);
    uint64_t offset = external_number(ctx, message, "offset", 0, subject);
    uint64_t length = external_number(ctx, message, "length", needed, subject);
    if (offset > file->size || length > file->size - offset)
        ir_fail(ctx, IR_NO_SPAN,
                "%s needs %" PRIu64 " bytes at offset %" PRIu64
                " of '%s', which has %zu and may be "
                "truncated",
                subject, length, offset, onnx_shown(ctx, location), file->size);
    return (File){.data = file->data + offset, .size = length};
}

/* ---- Tensors ---- */

/* Keeps the low `width` bytes of each of `count` numbers. */
static File narrowed(Arena *arena, const void *numbers, size_t count, size_t size, size_t width) {
    if (width >= size)
        return (File){.data = numbers, .size = count * size};
    char *bytes = arena_allocate(arena, count * width);
    for (size_t i = 0; i < count; i++)
        memcpy(bytes + i * width, (const char *)numbers + i * size, width);
    return (File){.data = bytes, .size = count * width};
}

static File typed_bytes(Arena *arena, const Onnx__Tensor *message, DType dtype) {
    size_t width = (size_t)dtype_bytes(dtype);
#define FIELD(name) narrowed(arena, message->name, message->n_##name, sizeof *message->name, width)
    if (width < sizeof(int32_t) || dtype_equal(dtype, DTYPE_INT32))
        return FIELD(int32s);
    if (dtype_is_float(dtype))
        return width == sizeof(float) ? FIELD(floats) : FIELD(doubles);
    return dtype_is_signed(dtype) ? FIELD(int64s) : FIELD(uint64s);
}

/* A tensor without its data, whose size in bytes cannot overflow. */
static Tensor outline(IrContext *ctx, DType dtype, const int64_t *shape, size_t rank,
                      const char *subject) {
    if (rank > ONNX_RANK_LIMIT)
        ir_fail(ctx, IR_NO_SPAN, "%s has rank %zu, and the limit is %d", subject, rank,
                ONNX_RANK_LIMIT);
    int64_t size = sizeof(int64_t);
    for (size_t axis = 0; axis < rank; axis++)
        if (shape[axis] < 0 || (shape[axis] && __builtin_mul_overflow(size, shape[axis], &size)))
            ir_fail(ctx, IR_NO_SPAN, "%s has an impossible shape", subject);
    return (Tensor){dtype, (int)rank, shape};
}

const Tensor *onnx_read_tensor(OnnxImporter *importer, const Onnx__Tensor *message,
                               const char *subject) {
    IrContext *ctx = importer->ctx;
    Tensor stated = outline(ctx, onnx_element_type(ctx, message->element_type, subject),
                            message->dimensions, message->n_dimensions, subject);
    Tensor stored = onnx_is_narrow(stated.dtype) ? onnx_narrow_bytes(ctx, stated) : stated;
    File bytes = message->is_external
                     ? external_bytes(importer, message, tensor_byte_count(&stored), subject)
                 : message->has_raw
                     ? (File){.data = (char *)message->raw.data, .size = message->raw.len}
                     : typed_bytes(ctx->arena, message, stored.dtype);
    stored.data = (void *)bytes.data;
    Tensor *tensor;
    const char *error = (bytes.size ? tensor_over_bytes : tensor_from_bytes)(ctx->arena, stored,
                                                                             bytes.size, &tensor);
    if (error)
        ir_fail(ctx, IR_NO_SPAN, "%s is damaged: %s", subject, error);
    stated.data = tensor->data;
    return onnx_is_narrow(stated.dtype) ? arena_copy(ctx->arena, &stated, sizeof stated) : tensor;
}

/* The row-major position of one value, from its coordinates or as it is; -1 if it lies outside. */
static int64_t sparse_position(const Tensor *dense, const Tensor *indices, int64_t value) {
    const int64_t *given = indices->data;
    if (indices->rank == 1)
        return given[value] < tensor_element_count(dense) ? given[value] : -1;
    int64_t position = 0;
    for (int axis = 0; axis < dense->rank; axis++) {
        int64_t at = given[value * dense->rank + axis];
        if (at < 0 || at >= dense->shape[axis])
            return -1;
        position = position * dense->shape[axis] + at;
    }
    return position;
}

const Tensor *onnx_read_sparse_tensor(OnnxImporter *importer, const Onnx__SparseTensor *message,
                                      const char *subject) {
    IrContext *ctx = importer->ctx;
    if (!message->values || !message->indices)
        ir_fail(ctx, IR_NO_SPAN, "%s lacks its values or its indices", subject);
    const Tensor *values = onnx_read_tensor(importer, message->values, subject);
    const Tensor *indices = onnx_read_tensor(importer, message->indices, subject);
    if (onnx_is_narrow(values->dtype))
        ir_fail(ctx, IR_NO_SPAN, "%s is sparse and narrow, which irc does not support", subject);
    Tensor shape = outline(ctx, values->dtype, message->dimensions, message->n_dimensions, subject);
    int64_t count = tensor_element_count(values);
    if (!dtype_equal(indices->dtype, DTYPE_INT64) ||
        tensor_element_count(indices) != count * (indices->rank == 1 ? 1 : shape.rank))
        ir_fail(ctx, IR_NO_SPAN, "%s does not have an int64 index for each value", subject);
    importer->sparse_bytes += tensor_byte_count(&shape);
    if (importer->sparse_bytes > ONNX_SPARSE_LIMIT)
        ir_fail(ctx, IR_NO_SPAN, "with %s, the sparse tensors fill more than the limit of 1 GiB",
                subject);
    Tensor *dense = tensor_create(ctx->arena, shape.dtype, shape.rank, shape.shape);
    int64_t width = dtype_bytes(dense->dtype);
    for (int64_t i = 0; i < count; i++) {
        int64_t position = sparse_position(dense, indices, i);
        if (position < 0)
            ir_fail(ctx, IR_NO_SPAN, "%s has an index outside its shape", subject);
        memcpy((char *)dense->data + position * width, (char *)values->data + i * width,
               (size_t)width);
    }
    return dense;
}
