/* The collectives of collectives.ir, for the second of two workers that hold equal tensors. */
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "collectives.h"

enum { SUM = 0 };

static size_t element_count(const DLTensor *tensor) {
    size_t count = 1;
    for (int i = 0; i < tensor->ndim; i++)
        count *= (size_t)tensor->shape[i];
    return count;
}

int runtime_disco_allreduce(const DLTensor *x, const DLTensor *reduction, const DLTensor *in_group,
                            DLTensor *out) {
    int kind = (int)*(const int64_t *)reduction->data;
    printf("reduction %d, in group %d\n", kind, *(const bool *)in_group->data);
    for (size_t i = 0; i < element_count(x); i++)
        ((float *)out->data)[i] = ((const float *)x->data)[i] * (kind == SUM ? 2.0f : 1.0f);
    return 0;
}

int runtime_disco_allgather(const DLTensor *x, const DLTensor *in_group, DLTensor *out) {
    size_t count = element_count(x);
    memcpy(out->data, x->data, count * sizeof(float));
    memcpy((float *)out->data + count, x->data, count * sizeof(float));
    return 0;
}

int runtime_disco_broadcast_from_worker0(const DLTensor *x, const DLTensor *in_group,
                                         DLTensor *out) {
    memcpy(out->data, x->data, element_count(x) * sizeof(float));
    return 0;
}

int runtime_disco_scatter_from_worker0(const DLTensor *x, const DLTensor *in_group, DLTensor *out) {
    size_t count = element_count(out);
    memcpy(out->data, (const float *)x->data + count, count * sizeof(float));
    return 0;
}

static DLTensor tensor_of(float *data, int rank, int64_t *shape) {
    return (DLTensor){data, {kDLCPU, 0}, rank, {kDLFloat, 32, 1}, shape, NULL, 0};
}

static void print(const char *name, const DLTensor *tensor) {
    printf("%s:", name);
    for (size_t i = 0; i < element_count(tensor); i++)
        printf(" %g", ((const float *)tensor->data)[i]);
    printf("\n");
}

int main(void) {
    DLTensor x = tensor_of((float[]){1, 2, 3, 4, 5, 6, 7, 8}, 2, (int64_t[]){2, 4});
    DLTensor columns = tensor_of((float[4]){0}, 2, (int64_t[]){2, 2});
    DLTensor rows = tensor_of((float[8]){0}, 2, (int64_t[]){2, 4});
    DLTensor count = tensor_of((float[1]){0}, 0, NULL);
    int status = collectives_main(&x, &columns, &rows, &count);
    print("columns", &columns);
    print("rows", &rows);
    print("count", &count);
    return status;
}
