/* What the test programs share. Include it after a generated header. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

#define MATRIX(elements, rows, columns) \
    ((DLTensor){elements, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, (int64_t[]){rows, columns}, NULL, 0})

/* dense.ir gives `product` for an input and a weight that are both `counting`. */
static float counting[6] = {1, 2, 3, 4, 5, 6};
static const float product[4] = {14, 32, 32, 77};

static inline int holds_product(const DLTensor *result) {
    return result->ndim == 2 && result->shape[0] == 2 && result->shape[1] == 2 &&
           memcmp((char *)result->data + result->byte_offset, product, sizeof product) == 0;
}
