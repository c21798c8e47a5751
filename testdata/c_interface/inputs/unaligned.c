#include "unaligned.h"

#include "expect.h"

enum { SIDE = 32, COUNT = SIDE * SIDE, OFFSETS = 16 };

static void call_at_each_offset(void) {
    static _Alignas(64) float in[COUNT + OFFSETS], out[COUNT + OFFSETS];
    for (int offset = 0; offset < OFFSETS; offset++) {
        float *x = in + offset, *y = out + OFFSETS - offset;
        for (int i = 0; i < COUNT; i++)
            x[i] = (float)((i + offset) % 5);
        EXPECT(unaligned_main(&MATRIX(x, SIDE, SIDE), &MATRIX(y, SIDE, SIDE)) == 0);
        for (int i = 0; i < COUNT; i++) {
            float sum = x[i];
            for (int k = 0; k < SIDE; k++)
                sum += x[i / SIDE * SIDE + k] * x[k * SIDE + i % SIDE];
            EXPECT(y[i] == sum);
        }
    }
}

static void call_with_strides(void) {
    float out[4];
    DLTensor view = MATRIX(counting, 2, 2);
    view.strides = (int64_t[]){1, 3};
    EXPECT(unaligned_gather(&view, &MATRIX(out, 2, 2)) == 0);
    EXPECT(out[0] == 1 && out[1] == 4 && out[2] == 2 && out[3] == 5);
}

int main(void) {
    call_at_each_offset();
    call_with_strides();
}
