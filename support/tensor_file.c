#include "support/tensor_file.h"

#include <inttypes.h>
#include <string.h>

uint64_t tensor_file_number(const char *bytes, int count) {
    uint64_t number = 0;
    while (count-- > 0)
        number = number << 8 | (unsigned char)bytes[count];
    return number;
}

static const char *check_size(Arena *arena, Tensor stored, size_t size) {
    int64_t needed = dtype_bytes(stored.dtype);
    bool is_empty = false;
    for (int axis = 0; axis < stored.rank; axis++) {
        int64_t extent = stored.shape[axis];
        is_empty |= extent == 0;
        if (extent < 0 || (extent > 0 && __builtin_mul_overflow(needed, extent, &needed)))
            return "its shape is impossible";
    }
    needed = is_empty ? 0 : needed;
    if ((uint64_t)needed != size)
        return arena_format(arena, "its shape needs %" PRId64 " bytes, but it has %zu", needed,
                            size);
    return NULL;
}

const char *tensor_from_bytes(Arena *arena, Tensor stored, size_t size, Tensor **tensor) {
    const char *error = check_size(arena, stored, size);
    if (error)
        return error;
    *tensor = tensor_create(arena, stored.dtype, stored.rank, stored.shape);
    unsigned char *bytes = (*tensor)->data;
    if (size)
        memcpy(bytes, stored.data, size);
    /* Generated code relies on a bool being 0 or 1. */
    for (size_t i = 0; dtype_is_bool(stored.dtype) && i < size; i++)
        bytes[i] = bytes[i] != 0;
    return NULL;
}

const char *tensor_over_bytes(Arena *arena, Tensor stored, size_t size, Tensor **tensor) {
    if (dtype_is_bool(stored.dtype) || (uintptr_t)stored.data % (size_t)dtype_bytes(stored.dtype))
        return tensor_from_bytes(arena, stored, size, tensor);
    stored.shape = arena_copy(arena, stored.shape, (size_t)stored.rank * sizeof *stored.shape);
    *tensor = arena_copy(arena, &stored, sizeof stored);
    return check_size(arena, stored, size);
}

const Tensor *tensor_file_placeholder(Arena *arena, const char *reason) {
    return arena_copy(arena, &(Tensor){DTYPE_VOID, .data = (void *)reason}, sizeof(Tensor));
}

const char *tensor_file_fault(const Tensor *tensor) {
    return dtype_is_void(tensor->dtype) ? tensor->data : NULL;
}

static bool is_archive(File file) {
    return file_starts_with(file, "PK\3\4") || file_starts_with(file, "PK\5\6");
}

static const char *decode(Arena *arena, File file, NamedTensors *tensors) {
    if (file_is_pointer(file))
        return "it " FILE_IS_POINTER;
    if (is_archive(file))
        return npz_decode(arena, file, tensors);
    if (!file_starts_with(file, "\x93NUMPY"))
        return safetensors_decode(arena, file, tensors);
    NamedTensor unnamed = {0};
    const char *error = npy_decode(arena, file, &unnamed.tensor);
    if (error)
        return error;
    VECTOR_PUSH(arena, tensors, unnamed);
    return tensor_file_fault(unnamed.tensor);
}

static void destroy_arena(void *arena) { arena_destroy(arena); }

const char *tensor_file_read_whole(Arena *arena, const char *path, NamedTensors *tensors) {
    Arena *mapping = arena_create();
    File file = {.path = path};
    const char *error = file_map(mapping, &file);
    if (error)
        error = arena_format(arena, "%s", error);
    else if ((error = decode(arena, file, tensors)))
        error = arena_format(arena, "cannot read '%s': %s", path, error);
    /* An archive's tensors are copies, so they do not need the file. */
    if (!error && is_archive(file))
        arena_destroy(mapping);
    else
        arena_defer(arena, destroy_arena, mapping);
    return error;
}

const char *tensor_file_write(Arena *arena, const char *path, NamedTensors tensors) {
    const char *ending = file_ending(arena, path);
    File file = {.path = path};
    const char *error = strcmp(ending, "npy") == 0   ? npy_encode(arena, tensors, &file)
                        : strcmp(ending, "npz") == 0 ? npz_encode(arena, tensors, &file)
                                                     : safetensors_encode(arena, tensors, &file);
    return error ? arena_format(arena, "cannot write '%s': %s", path, error)
                 : file_write(arena, file);
}
