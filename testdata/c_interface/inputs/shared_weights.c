#include "net.h"

#include "expect.h"

static float number(DLTensor *result) {
    float value = *(float *)result->data;
    net_free(result);
    return value;
}

int main(void) {
    DLTensor x = {counting, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, (int64_t[]){1}}, a = {0}, b = {0};
    EXPECT(net_main(&x, &a, &b) == 0 && number(&a) == 32769 && number(&b) == 32770);
    EXPECT(net_least(&x, &a) == 0 && number(&a) == -32767);
}
