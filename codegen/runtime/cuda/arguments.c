/* Arguments that the caller passes in host memory to code that computes on a GPU. */
#include "codegen/runtime/cuda/workspace.h"

/* A PrimFunc's buffer, which it may write. */
struct Upload {
    Upload *next;
    char *host, *gpu;
    int64_t bytes;
};

static int64_t spanned_bytes(Worker *worker, const Value *tensor, const char *name) {
    int64_t bytes = irc_value_bytes(worker, tensor), last = 0;
    for (int64_t axis = 0; bytes && tensor->strides && axis < tensor->count; axis++) {
        if (tensor->strides[axis] < 0 && tensor->shape[axis] > 1)
            irc_fail(worker, "%s has a negative stride, which code for a GPU does not take", name);
        last += (tensor->shape[axis] - 1) * tensor->strides[axis];
    }
    return bytes && tensor->strides ? (last + 1) * dtype_bytes(unpack_dtype(tensor->dtype)) : bytes;
}

/* Buffers that share memory must go on sharing it. */
static void *upload_buffer(Worker *worker, char *host, int64_t bytes, const char *name) {
    for (const Upload *other = worker->uploads; other; other = other->next) {
        if (host >= other->host && host + bytes <= other->host + other->bytes)
            return other->gpu + (host - other->host);
        if (host < other->host + other->bytes && other->host < host + bytes)
            irc_fail(worker, "%s partly overlaps another argument, so both must be on the GPU",
                     name);
    }
    Upload *upload = irc_allocate(worker, sizeof *upload);
    *upload = (Upload){worker->uploads, host, irc_as_elements(worker, host, bytes), bytes};
    worker->uploads = upload;
    return upload->gpu;
}

Value *irc_place_argument(Worker *worker, Value *tensor, bool is_on_gpu, char kind,
                          const char *name) {
    int64_t bytes = spanned_bytes(worker, tensor, name);
    if (kind == VALUE_SHAPE || (kind == VALUE_SCALAR && !tensor->count))
        return is_on_gpu ? irc_readable(worker, tensor) : tensor;
    if (!is_on_gpu)
        tensor->data = kind == VALUE_STRIDED && bytes
                           ? upload_buffer(worker, tensor->data, bytes, name)
                           : irc_as_elements(worker, tensor->data, bytes);
    return tensor;
}

/* What did not change is not written, since it may be read-only. */
void irc_download_buffers(Worker *worker) {
    for (const Upload *upload = worker->uploads; upload; upload = upload->next) {
        void *copy = irc_allocate(worker, upload->bytes);
        irc_copy(worker, copy, upload->gpu, upload->bytes, FROM_GPU);
        if (memcmp(copy, upload->host, (size_t)upload->bytes) != 0)
            memmove(upload->host, copy, (size_t)upload->bytes);
    }
}
