/* DLPack's tensor, in which generated code takes and returns its arguments. */
#ifndef IRC_CODEGEN_DLPACK_H
#define IRC_CODEGEN_DLPACK_H

#include "support/dtype.h"

enum { DL_DEVICE_CPU = 1, DL_DEVICE_CUDA = 2, DL_DEVICE_PINNED = 3, DL_DEVICE_MANAGED = 13 };

typedef struct {
    void *data;
    int32_t device_type, device_id;
    int32_t rank;
    DType dtype;
    const int64_t *shape, *strides;
    uint64_t byte_offset;
} DLTensor;

#endif
