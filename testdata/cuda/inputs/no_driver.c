/* Calls a model as on a machine with no driver, whether or not this one has one. */
#include <stdio.h>

#include "host.h"

void *dlopen(const char *name, int flags) {
    (void)name;
    (void)flags;
    return NULL;
}

int main(void) {
    DLTensor x = {(float[4]){0}, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, (int64_t[]){4}}, results[3] = {0};
    if (host_main(&x, &results[0], &results[1], &results[2]) == 0)
        return 1;
    return puts(host_last_error()) < 0;
}
