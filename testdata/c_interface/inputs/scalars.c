#include "narrow.h"
#include "returns.h"

#include "expect.h"

static int received;

/* Reads whole registers, as a callee from clang may. */
void receive(int int8, int uint8, int int16, int uint16, int flag) {
    received = int8 == -0x80 && uint8 == 0x80 && int16 == -0x7E80 && uint16 == 0x8180 && flag == 1;
}

int main(void) {
    DLTensor a = MATRIX(counting, 1, 4), result = {0};
    EXPECT(narrow_main(&a) == 0 && received);

    EXPECT(returns_main(&a) == 0 && counting[3] == 8);
    EXPECT(returns_main_result(&a, &result) == 0 && result.ndim == 0);
    EXPECT(*(float *)result.data == 17);
    returns_free(&result);

    uint8_t flag = 0;
    EXPECT(returns_is_large_result_(&a, &(DLTensor){&flag, {kDLCPU, 0}, 0, {kDLBool, 8, 1}}) == 0);
    EXPECT(flag == 1);
    EXPECT(returns_is_large_result(&a) == 0 && counting[0] == -1);
}
