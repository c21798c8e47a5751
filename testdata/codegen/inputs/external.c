/* Defines the function that external.ir calls, and calls the module in place. */
#include <stdio.h>

#include "external.h"

int my_scale(const DLTensor *x, const DLTensor *factor, DLTensor *y) {
    const float *from = x->data;
    for (int i = 0; i < x->shape[0]; i++)
        ((float *)y->data)[i] = from[i] * (float)*(const int64_t *)factor->data;
    return from[0] > 1 ? 7 : 0;
}

int main(void) {
    float data[] = {1, 2};
    DLTensor x = {data, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, (int64_t[]){2}, NULL, 0};
    int status = external_main(&x, &x);
    printf("%d: %g %g\n", status, data[0], data[1]);
    status = external_main(&x, &x);
    printf("%d: %s\n", status, external_last_error());
    return 0;
}
