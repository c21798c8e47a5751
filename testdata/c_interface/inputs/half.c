#include "half.h"

#include "expect.h"

#include <math.h>

enum { SIGN = 0x8000, INFINITE = 0x7C00 };

#define ONE(element, bits) \
    (&(DLTensor){&element, {kDLCPU, 0}, 1, {kDLFloat, bits, 1}, (int64_t[]){1}, NULL, 0})

static double widen(uint16_t half) {
    double wide;
    EXPECT(half_widen(ONE(half, 16), ONE(wide, 64)) == 0);
    return wide;
}

static uint16_t narrow(__typeof__(half_narrow) *function, double wide) {
    uint16_t half;
    EXPECT(function(ONE(wide, 64), ONE(half, 16)) == 0);
    return half;
}

/* Infinity counts as the next power of two. */
static double value_of(int bits) {
    int exponent = bits >> 10, fraction = bits & 0x3FF;
    return exponent ? ldexp(fraction + 0x400, exponent - 25) : ldexp(fraction, -24);
}

int main(void) {
    for (int bits = 0; bits < INFINITE; bits++) {
        double value = value_of(bits), tie = (value + value_of(bits + 1)) / 2;
        EXPECT(widen(bits) == value && widen(bits | SIGN) == -value);
        EXPECT(narrow(half_narrow, -value) == (bits | SIGN));
        EXPECT(narrow(half_narrow, nextafter(tie, 0)) == bits);
        EXPECT(narrow(half_narrow, nextafter(tie, INFINITY)) == bits + 1);
        EXPECT(narrow(half_narrow, tie) == bits + bits % 2);
        EXPECT(narrow(half_narrow_single, tie) == bits + bits % 2);
    }
    EXPECT(signbit(widen(SIGN)) && widen(INFINITE) == INFINITY && isnan(widen(INFINITE + 1)));
    EXPECT(narrow(half_narrow, 1e300) == INFINITE && isnan(widen(narrow(half_narrow, NAN))));
}
