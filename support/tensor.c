#include "support/tensor.h"

#include <string.h>

#include "support/cache_line.h"

Tensor *tensor_create(Arena *arena, DType dtype, int rank, const int64_t *shape) {
    Tensor *tensor = ARENA_NEW(arena, Tensor);
    *tensor = (Tensor){dtype, rank, arena_copy(arena, shape, (size_t)rank * sizeof *shape), NULL};
    char *memory = arena_allocate(arena, tensor_byte_count(tensor) + CACHE_LINE);
    tensor->data = memory + (-(uintptr_t)memory & (CACHE_LINE - 1));
    return tensor;
}

/* Saturates, so that an absurd shape fails to allocate and never wraps to a small size. */
static int64_t multiply(int64_t a, int64_t b) {
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

int64_t tensor_element_count(const Tensor *tensor) {
    int64_t count = 1;
    for (int i = 0; i < tensor->rank; i++)
        count = multiply(count, tensor->shape[i]);
    return count;
}

size_t tensor_byte_count(const Tensor *tensor) {
    return (size_t)multiply(tensor_element_count(tensor), dtype_bytes(tensor->dtype));
}

bool tensor_identical(const Tensor *a, const Tensor *b) {
    if (!dtype_equal(a->dtype, b->dtype) || a->rank != b->rank)
        return false;
    for (int i = 0; i < a->rank; i++)
        if (a->shape[i] != b->shape[i])
            return false;
    return a->data == b->data ||
           (a->data && b->data && memcmp(a->data, b->data, tensor_byte_count(a)) == 0);
}
