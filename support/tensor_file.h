/* Tensors in safetensors, npy and npz files. A function that can fail returns a message, or NULL.
 */
#ifndef IRC_SUPPORT_TENSOR_FILE_H
#define IRC_SUPPORT_TENSOR_FILE_H

#include "support/file.h"
#include "support/tensor.h"
#include "support/words.h"

typedef struct {
    const char *name; /* NULL for the one tensor of an npy file. */
    const Tensor *tensor;
} NamedTensor;
typedef VECTOR(NamedTensor) NamedTensors;

/* Appends the tensors of a file, whose first bytes tell its format, or of the shards that a folder
 * or a JSON index stands for. Files are mapped, so data may have only the alignment of its
 * elements.
 */
const char *tensor_file_read(Arena *arena, const char *path, NamedTensors *tensors);
/* Appends the paths of the files that it would read. */
void tensor_file_parts(Arena *arena, const char *path, Words *parts);

/* A tensor of a dtype that irc lacks is read as a placeholder, so that only its use is an error.
 * These make one, and give its reason; NULL for a real tensor. */
const Tensor *tensor_file_placeholder(Arena *arena, const char *reason);
const char *tensor_file_fault(const Tensor *tensor);

/* Writes the format that the ending of `path` names: .npy, .npz, or else safetensors. */
const char *tensor_file_write(Arena *arena, const char *path, NamedTensors tensors);

/* Reads one file, and never shards. */
const char *tensor_file_read_whole(Arena *arena, const char *path, NamedTensors *tensors);
/* The formats. Their messages do not name the file. Except from npz, the tensors may point into
 * the data of `file`. */
const char *safetensors_decode(Arena *arena, File file, NamedTensors *tensors);
const char *npy_decode(Arena *arena, File file, const Tensor **result);
const char *npz_decode(Arena *arena, File file, NamedTensors *tensors);
/* These fill in the data of `file`. */
const char *safetensors_encode(Arena *arena, NamedTensors tensors, File *file);
const char *npy_encode(Arena *arena, NamedTensors tensors, File *file);
const char *npz_encode(Arena *arena, NamedTensors tensors, File *file);
/* A safetensors file whose metadata says that irc wrote it, and the test for one. */
const char *safetensors_encode_signed(Arena *arena, NamedTensors tensors, File *file);
bool safetensors_is_signed(File file);

enum { TENSOR_FILE_RANK_LIMIT = 64 };
/* Copies a tensor out of a file, unless its shape is impossible or does not take `size` bytes. */
const char *tensor_from_bytes(Arena *arena, Tensor stored, size_t size, Tensor **tensor);
/* The same, but the tensor points into the file if its elements are usable as they lie. */
const char *tensor_over_bytes(Arena *arena, Tensor stored, size_t size, Tensor **tensor);
/* A little-endian number of up to eight bytes. */
uint64_t tensor_file_number(const char *bytes, int count);

#endif
