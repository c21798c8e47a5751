/* caller LIBRARY FUNCTION IN OUT: calls a compiled function on the tensors in the file IN, and
 * writes them all to OUT as they are afterwards. It is built for each emulated CPU.
 *
 * A tensor is int64 words and then its elements: DLPack's dtype, the number of bytes, the rank and
 * the shape. A dtype of 0 stands for a result that the call allocates. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "codegen/dlpack.h"

enum { MOST_TENSORS = 4096 };
typedef struct {
    int64_t dtype, bytes, rank;
} Heading;

static void require(bool condition, const char *message) {
    if (condition)
        return;
    fprintf(stderr, "error: %s\n", message);
    exit(1);
}

static void *read_bytes(FILE *file, int64_t bytes) {
    void *data = malloc((size_t)bytes + 1);
    require(data && fread(data, 1, (size_t)bytes, file) == (size_t)bytes, "a tensor is cut short");
    return data;
}

static bool read_tensor(FILE *file, DLTensor *tensor) {
    Heading heading;
    if (fread(&heading, sizeof heading, 1, file) != 1)
        return false;
    if (!heading.dtype)
        return true;
    *tensor = (DLTensor){.device_type = DL_DEVICE_CPU, .rank = (int32_t)heading.rank};
    memcpy(&tensor->dtype, &heading.dtype, sizeof tensor->dtype);
    tensor->shape = read_bytes(file, heading.rank * (int64_t)sizeof(int64_t));
    tensor->data = read_bytes(file, heading.bytes);
    return true;
}

static void write_tensor(FILE *file, const DLTensor *tensor) {
    Heading heading = {.bytes = tensor->dtype.bits / 8, .rank = tensor->rank};
    memcpy(&heading.dtype, &tensor->dtype, sizeof tensor->dtype);
    for (int axis = 0; axis < tensor->rank; axis++)
        heading.bytes *= tensor->shape[axis];
    fwrite(&heading, sizeof heading, 1, file);
    fwrite(tensor->shape, sizeof(int64_t), (size_t)tensor->rank, file);
    fwrite(tensor->data, 1, (size_t)heading.bytes, file);
}

int main(int count, char **words) {
    require(count == 5, "usage: caller LIBRARY FUNCTION IN OUT");
    void *library = dlopen(words[1], RTLD_NOW);
    require(library, dlerror());
    int (*function)(void **) = dlsym(library, words[2]);
    const char *(*last_error)(void) = dlsym(library, "model_last_error");
    FILE *in = fopen(words[3], "rb"), *out = fopen(words[4], "wb");
    require(function && last_error && in && out, "a function or a file is missing");

    static DLTensor tensors[MOST_TENSORS];
    static void *arguments[MOST_TENSORS];
    int taken = 0;
    for (; taken < MOST_TENSORS && read_tensor(in, &tensors[taken]); taken++)
        arguments[taken] = &tensors[taken];
    if (function(arguments) != 0)
        require(false, last_error());
    for (int i = 0; i < taken; i++)
        write_tensor(out, &tensors[i]);
    return fclose(out) != 0;
}
