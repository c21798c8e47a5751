/* A compact row-major array in host memory. */
#ifndef IRC_SUPPORT_TENSOR_H
#define IRC_SUPPORT_TENSOR_H

#include "support/dtype.h"

typedef struct {
    DType dtype;
    int rank;
    const int64_t *shape;
    void *data;
} Tensor;

/* Returns a zeroed tensor whose data is aligned to a cache line. The shape is copied. */
Tensor *tensor_create(Arena *arena, DType dtype, int rank, const int64_t *shape);
int64_t tensor_element_count(const Tensor *tensor);
size_t tensor_byte_count(const Tensor *tensor);
/* Whether dtype, shape and every bit agree. */
bool tensor_identical(const Tensor *a, const Tensor *b);

#endif
