/* NumPy's formats. An npy file is a magic string, a version, a length, a Python dictionary of that
 * length, and the elements. An npz file is a zip archive of those. */
#include "support/tensor_file.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <zip.h>

#include "support/text.h"
#include "support/words.h"

enum { VERSION_OFFSET = 6, LENGTH_OFFSET = 8, DATA_ALIGNMENT = 64 };

/* NumPy's letter for each kind of dtype. */
static const char kinds[] = "iufb";
static const uint8_t codes[] = {DTYPE_CODE_INT, DTYPE_CODE_UINT, DTYPE_CODE_FLOAT, DTYPE_CODE_BOOL};

/* ---- Reading ---- */

/* The text of a key's value in the header, up to the header's end; "" if it is absent. */
static const char *find_value(Arena *arena, const char *header, const char *key) {
    const char *found = strstr(header, arena_format(arena, "'%s':", key));
    if (!found)
        return "";
    found += strlen(key) + strlen("'':");
    return found + strspn(found, " ");
}

/* Reads a description such as '<f4'. Returns void for one that irc has no dtype for. */
static DType read_dtype(const char *text) {
    if (strlen(text) < 5 || text[0] != '\'' || !strchr("<>|=", text[1]) ||
        !strchr(kinds, text[2]) || !strchr("1248", text[3]) || text[4] != '\'')
        return DTYPE_VOID;
    DType dtype = {codes[strchr(kinds, text[2]) - kinds], (uint8_t)(8 * (text[3] - '0')), 1};
    return dtype_is_computable(dtype) ? dtype : DTYPE_VOID;
}

/* Returns the rank, or -1. */
static int read_shape(const char *text, int64_t shape[TENSOR_FILE_RANK_LIMIT]) {
    if (*text++ != '(')
        return -1;
    int rank = 0;
    while (rank < TENSOR_FILE_RANK_LIMIT && isdigit((unsigned char)*text)) {
        char *end;
        errno = 0;
        shape[rank++] = strtoll(text, &end, 10);
        if (errno)
            return -1;
        text = end + strspn(end, "L, ");
    }
    return *text == ')' ? rank : -1;
}

static void swap_byte_order(Tensor *tensor) {
    int size = dtype_bytes(tensor->dtype);
    char *element = tensor->data;
    for (int64_t left = tensor_element_count(tensor); left > 0; left--, element += size) {
        uint64_t bits = tensor_file_number(element, size);
        for (int i = size - 1; i >= 0; i--, bits >>= 8)
            element[i] = (char)bits;
    }
}

static Tensor *from_column_major(Arena *arena, const Tensor *stored) {
    Tensor *tensor = tensor_create(arena, stored->dtype, stored->rank, stored->shape);
    int size = dtype_bytes(tensor->dtype);
    for (int64_t to = 0, count = tensor_element_count(tensor); to < count; to++) {
        int64_t from = 0, rest = to;
        for (int axis = tensor->rank - 1; axis >= 0; axis--) {
            from = from * tensor->shape[axis] + rest % tensor->shape[axis];
            rest /= tensor->shape[axis];
        }
        memcpy((char *)tensor->data + to * size, (char *)stored->data + from * size, (size_t)size);
    }
    return tensor;
}

/* With `must_copy`, the tensor never points into the file. */
static const char *decode_array(Arena *arena, File file, bool must_copy, const Tensor **result) {
    if (file.size < LENGTH_OFFSET + 4 || memcmp(file.data, "\x93NUMPY", VERSION_OFFSET) != 0)
        return "it is not an npy file";
    int length_bytes = file.data[VERSION_OFFSET] == 1 ? 2 : 4;
    size_t start = LENGTH_OFFSET + (size_t)length_bytes;
    size_t length = tensor_file_number(file.data + LENGTH_OFFSET, length_bytes);
    if (length > file.size - start)
        return "it ends within its header";
    const char *header = arena_string(arena, file.data + start, length);
    const char *description = find_value(arena, header, "descr");
    int64_t shape[TENSOR_FILE_RANK_LIMIT];
    Tensor stored = {read_dtype(description), read_shape(find_value(arena, header, "shape"), shape),
                     shape, (void *)(file.data + start + length)};
    if (stored.rank < 0 || !*description)
        return "its header is damaged";
    if (dtype_is_void(stored.dtype)) {
        *result =
            tensor_file_placeholder(arena, "its elements are not plain integers, floats or bools");
        return NULL;
    }

    Tensor *tensor;
    bool is_swapped = description[1] == '>';
    const char *error = (must_copy || is_swapped ? tensor_from_bytes : tensor_over_bytes)(
        arena, stored, file.size - start - length, &tensor);
    if (error)
        return error;
    if (is_swapped)
        swap_byte_order(tensor);
    bool is_column_major = *find_value(arena, header, "fortran_order") == 'T';
    *result = is_column_major ? from_column_major(arena, tensor) : tensor;
    return NULL;
}

const char *npy_decode(Arena *arena, File file, const Tensor **result) {
    return decode_array(arena, file, false, result);
}

/* Reads in chunks, since the size that an archive states may be false. */
static const char *decode_member(Arena *arena, zip_t *archive, zip_uint64_t index,
                                 const Tensor **tensor) {
    zip_file_t *member = zip_fopen_index(archive, index, 0);
    if (!member)
        return zip_strerror(archive);
    Text bytes = {.arena = arena_create()};
    char chunk[1 << 16];
    zip_int64_t count;
    while ((count = zip_fread(member, chunk, sizeof chunk)) > 0)
        text_append_bytes(&bytes, chunk, (size_t)count);
    const char *error =
        count < 0 ? arena_format(arena, "%s", zip_file_strerror(member))
                  : decode_array(arena, (File){NULL, bytes.data, bytes.length}, true, tensor);
    zip_fclose(member);
    arena_destroy(bytes.arena);
    return error;
}

static const char *decode_members(Arena *arena, zip_t *archive, NamedTensors *tensors) {
    for (zip_int64_t i = 0; i < zip_get_num_entries(archive, 0); i++) {
        const char *name = zip_get_name(archive, (zip_uint64_t)i, 0);
        if (name && words_has_suffix(name, "/data.pkl"))
            return "it is a PyTorch checkpoint; save its tensors with safetensors.torch.save_file";
        if (!name || !words_has_suffix(name, ".npy"))
            return "it is a zip archive of something other than npy files";
        NamedTensor named = {.name = arena_string(arena, name, strlen(name) - strlen(".npy"))};
        const char *error = decode_member(arena, archive, (zip_uint64_t)i, &named.tensor);
        if (error)
            return arena_format(arena, "the tensor '%s': %s", named.name, error);
        VECTOR_PUSH(arena, tensors, named);
    }
    return NULL;
}

const char *npz_decode(Arena *arena, File file, NamedTensors *tensors) {
    zip_error_t fault;
    zip_error_init(&fault);
    zip_source_t *source = zip_source_buffer_create(file.data, file.size, 0, &fault);
    zip_t *archive = source ? zip_open_from_source(source, ZIP_RDONLY, &fault) : NULL;
    const char *error =
        archive ? decode_members(arena, archive, tensors)
                : arena_format(arena, "its zip archive is damaged: %s", zip_error_strerror(&fault));
    if (archive)
        zip_discard(archive);
    else
        zip_source_free(source);
    zip_error_fini(&fault);
    return error;
}

/* ---- Writing ---- */

/* The lanes of a vector are one more axis. */
static const char *describe(Arena *arena, const Tensor *tensor, char kind) {
    Text shape = {.arena = arena};
    for (int axis = 0; axis < tensor->rank; axis++)
        text_format(&shape, "%" PRId64 ", ", tensor->shape[axis]);
    if (tensor->dtype.lanes > 1)
        text_format(&shape, "%d, ", tensor->dtype.lanes);
    return arena_format(arena, "{'descr': '<%c%d', 'fortran_order': False, 'shape': (%s)}", kind,
                        dtype_bytes(dtype_element(tensor->dtype)), text_string(&shape));
}

static const char *encode_array(Arena *arena, NamedTensor named, File *file) {
    const Tensor *tensor = named.tensor;
    const uint8_t *code = memchr(codes, tensor->dtype.code, sizeof codes);
    if (!code)
        return arena_format(arena, "NumPy has no dtype for '%s', which is %s; use .safetensors",
                            named.name, dtype_name(arena, tensor->dtype));
    const char *header = describe(arena, tensor, kinds[code - codes]);
    size_t start = LENGTH_OFFSET + 2;
    size_t length = ((start + strlen(header)) / DATA_ALIGNMENT + 1) * DATA_ALIGNMENT - start;
    file->size = start + length + tensor_byte_count(tensor);
    char *data = arena_allocate(arena, file->size + 1);
    file->data = data;
    snprintf(data, file->size + 1, "\x93NUMPY%c%c%c%c%-*s\n", 1, 0, (char)length,
             (char)(length >> 8), (int)length - 1, header);
    if (tensor_byte_count(tensor))
        memcpy(data + start + length, tensor->data, tensor_byte_count(tensor));
    return NULL;
}

const char *npy_encode(Arena *arena, NamedTensors tensors, File *file) {
    if (tensors.count != 1)
        return arena_format(arena, "an npy file holds one tensor, but there are %d; use .npz",
                            tensors.count);
    return encode_array(arena, tensors.items[0], file);
}

/* A fixed date, the first that zip has, makes the file the same in every run. */
static const char *add_member(Arena *arena, zip_t *archive, NamedTensor named) {
    enum { FIRST_DATE = 1 << 5 | 1 };
    File member;
    const char *error = encode_array(arena, named, &member);
    if (error)
        return error;
    zip_source_t *source = zip_source_buffer(archive, member.data, member.size, 0);
    zip_int64_t index = zip_file_add(archive, arena_format(arena, "%s.npy", named.name), source, 0);
    if (index < 0)
        zip_source_free(source);
    if (index < 0 || zip_set_file_compression(archive, (zip_uint64_t)index, ZIP_CM_STORE, 0) ||
        zip_file_set_dostime(archive, (zip_uint64_t)index, 0, FIRST_DATE, 0))
        return arena_format(arena, "%s", zip_strerror(archive));
    return NULL;
}

static const char *fill_archive(Arena *arena, zip_source_t *memory, NamedTensors tensors) {
    zip_t *archive = zip_open_from_source(memory, ZIP_TRUNCATE, NULL);
    if (!archive)
        return strerror(ENOMEM);
    zip_source_keep(memory);
    const char *error = NULL;
    for (int i = 0; i < tensors.count && !error; i++)
        error = add_member(arena, archive, tensors.items[i]);
    if (!error && zip_close(archive) != 0)
        error = arena_format(arena, "%s", zip_strerror(archive));
    if (error)
        zip_discard(archive);
    return error;
}

static const char *read_archive(Arena *arena, zip_source_t *memory, File *file) {
    zip_stat_t status;
    if (zip_source_stat(memory, &status) != 0 || zip_source_open(memory) != 0)
        return arena_format(arena, "%s", zip_error_strerror(zip_source_error(memory)));
    char *data = arena_allocate(arena, status.size);
    file->data = data;
    file->size = (size_t)zip_source_read(memory, data, status.size);
    zip_source_close(memory);
    return NULL;
}

const char *npz_encode(Arena *arena, NamedTensors tensors, File *file) {
    /* libzip writes nothing for an archive with no members. */
    static const char empty[22] = "PK\5\6";
    *file = (File){file->path, empty, sizeof empty};
    if (!tensors.count)
        return NULL;
    zip_source_t *memory = zip_source_buffer_create(NULL, 0, 0, NULL);
    const char *error = fill_archive(arena, memory, tensors);
    error = error ? error : read_archive(arena, memory, file);
    zip_source_free(memory);
    return error;
}
