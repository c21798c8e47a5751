/* The conversions of float16 that LLVM calls where an x86-64 CPU has no instruction for them.
 *
 * A C compiler's runtime may lack these, or pass float16 in an integer register as clang's did
 * before version 15. So each part of a module that uses float16 has its own copy, as local symbols
 * that do not affect the rest of the program. */
#include <stdint.h>

typedef union {
    _Float16 value;
    uint16_t bits;
} Half;
typedef union {
    float value;
    uint32_t bits;
} Single;
typedef union {
    double value;
    uint64_t bits;
} Double;

enum {
    HALF_SIGN = 0x8000,
    HALF_INFINITY = 0x7C00,
    HALF_QUIET_NAN = 0x7E00,
    HALF_FRACTION = 0x3FF,
    HALF_FRACTION_BITS = 10,
    HALF_BIAS = 15,
    SINGLE_QUIET_NAN = 0x7FC00000,
    SINGLE_INFINITY = 0x7F800000,
    SINGLE_FRACTION_BITS = 23,
    SINGLE_BIAS = 127,
    DOUBLE_FRACTION_BITS = 52,
    DOUBLE_BIAS = 1023,
};

static float widen_magnitude(uint32_t half) {
    uint32_t shifted = half << (SINGLE_FRACTION_BITS - HALF_FRACTION_BITS);
    if (half <= HALF_FRACTION)
        return (float)half * 0x1p-24f;
    if (half < HALF_INFINITY)
        return (Single){.bits = shifted + ((SINGLE_BIAS - HALF_BIAS) << SINGLE_FRACTION_BITS)}
            .value;
    return (Single){.bits = shifted | (half > HALF_INFINITY ? SINGLE_QUIET_NAN : SINGLE_INFINITY)}
        .value;
}

static uint64_t narrow_magnitude(Double magnitude) {
    enum { LOST_BITS = DOUBLE_FRACTION_BITS - HALF_FRACTION_BITS };
    if (__builtin_isnan(magnitude.value))
        return HALF_QUIET_NAN | (magnitude.bits >> LOST_BITS & HALF_FRACTION);
    if (magnitude.value >= 0x1p16)
        return HALF_INFINITY;
    uint64_t least = DOUBLE_BIAS - HALF_BIAS + 1, exponent = magnitude.bits >> DOUBLE_FRACTION_BITS;
    exponent = exponent < least ? least : exponent;
    /* The last bit of this number is worth as much as the result's, so adding it does the rounding.
     * The leading one of the rounded fraction carries into the result's exponent. */
    Double large = {.bits = (exponent + LOST_BITS) << DOUBLE_FRACTION_BITS};
    uint64_t fraction = (Double){large.value + magnitude.value}.bits - large.bits;
    return ((exponent - least) << HALF_FRACTION_BITS) + fraction;
}

// NOLINTBEGIN(bugprone-reserved-identifier): LLVM chooses these names.
__attribute__((used)) static float __extendhfsf2(_Float16 value) {
    uint32_t bits = (Half){value}.bits;
    float magnitude = widen_magnitude(bits & ~HALF_SIGN);
    return bits & HALF_SIGN ? -magnitude : magnitude;
}

__attribute__((used)) static _Float16 __truncdfhf2(double value) {
    uint64_t sign = __builtin_signbit(value) ? HALF_SIGN : 0;
    return (Half){.bits = (uint16_t)(sign | narrow_magnitude((Double){__builtin_fabs(value)}))}
        .value;
}

__attribute__((used)) static _Float16 __truncsfhf2(float value) { return __truncdfhf2(value); }
// NOLINTEND(bugprone-reserved-identifier)
