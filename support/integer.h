/* Arithmetic on integers that C lacks. A divisor or a unit must be positive. */
#ifndef IRC_SUPPORT_INTEGER_H
#define IRC_SUPPORT_INTEGER_H

#include <stdint.h>

static inline int64_t int_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t int_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t int_floor_div(int64_t a, int64_t divisor) {
    return a / divisor - (a % divisor < 0);
}
/* The greatest common divisor, which is never negative. Either number may be 0. */
static inline int64_t int_gcd(int64_t a, int64_t b) {
    return b ? int_gcd(b, a % b) : a < 0 ? -a : a;
}

/* These two take a count that is not negative. */
static inline int64_t int_ceil_div(int64_t count, int64_t divisor) {
    return (count + divisor - 1) / divisor;
}
static inline int64_t int_round_up(int64_t count, int64_t unit) {
    return int_ceil_div(count, unit) * unit;
}

#endif
