#include "support/dtype.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/vector.h"

typedef struct {
    const char *name;
    uint8_t code, bits; /* With no bits, they follow the name. */
} Family;

/* Longer names stand before their prefixes, and a type is printed under its first name. */
static const Family families[] = {
    {"float8_e3m4", 7, 8},
    {"float8_e4m3b11fnuz", 9, 8},
    {"float8_e4m3fnuz", 11, 8},
    {"float8_e4m3fn", 10, 8},
    {"float8_e4m3", 8, 8},
    {"float8_e5m2fnuz", 13, 8},
    {"float8_e5m2", 12, 8},
    {"float8_e8m0fnu", 14, 8},
    {"float6_e2m3fn", 15, 6},
    {"float6_e3m2fn", 16, 6},
    {"float4_e2m1fn", 17, 4},
    {"e4m3_float8", 10, 8},
    {"e5m2_float8", 12, 8},
    {"bool", DTYPE_CODE_BOOL, 8},
    {"handle", DTYPE_CODE_HANDLE, 64},
    {"int", DTYPE_CODE_INT, 0},
    {"uint", DTYPE_CODE_UINT, 0},
    {"float", DTYPE_CODE_FLOAT, 0},
    {"bfloat", DTYPE_CODE_BFLOAT, 0},
};

/* Reads a positive decimal number, or returns 0. */
static long read_number(const char **text) {
    if (**text < '1' || **text > '9')
        return 0;
    char *end;
    long number = strtol(*text, &end, 10);
    *text = end;
    return number;
}

static bool parse_width(const Family *family, const char *rest, DType *dtype) {
    long bits = family->bits, lanes = 1;
    if (!bits)
        bits = *rest ? read_number(&rest) : 32;
    if (*rest == 'x') {
        rest++;
        lanes = read_number(&rest);
    }
    bool is_float = family->code == DTYPE_CODE_FLOAT;
    if (*rest || bits < 1 || (bits > 32 && bits != 64) || lanes < 1 || lanes > UINT16_MAX ||
        (is_float && bits != 16 && bits != 32 && bits != 64) ||
        (family->code == DTYPE_CODE_BFLOAT && bits != 16))
        return false;
    /* Before DLPack had a bool, TVM wrote it as an unsigned bit. */
    bool is_bit = family->code == DTYPE_CODE_UINT && bits == 1;
    *dtype =
        dtype_with_lanes(is_bit ? DTYPE_BOOL : (DType){family->code, (uint8_t)bits, 1}, (int)lanes);
    return true;
}

bool dtype_parse(const char *text, DType *dtype) {
    if (!*text || strcmp(text, "void") == 0) {
        *dtype = DTYPE_VOID;
        return true;
    }
    for (const Family *family = families; family < families + COUNT_OF(families); family++) {
        size_t length = strlen(family->name);
        if (strncmp(text, family->name, length) == 0)
            return parse_width(family, text + length, dtype);
    }
    return false;
}

const char *dtype_name(Arena *arena, DType dtype) {
    if (dtype_is_void(dtype))
        return "void";
    if (dtype.lanes > 1)
        return arena_format(arena, "%sx%d", dtype_name(arena, dtype_element(dtype)), dtype.lanes);
    for (const Family *family = families; family < families + COUNT_OF(families); family++)
        if (family->code == dtype.code)
            return family->bits ? family->name
                                : arena_format(arena, "%s%d", family->name, dtype.bits);
    return arena_format(arena, "custom[%d]%d", dtype.code, dtype.bits);
}

bool dtype_is_computable(DType dtype) {
    bool is_standard = dtype.bits == 8 || dtype.bits == 16 || dtype.bits == 32 || dtype.bits == 64;
    return is_standard && dtype.code < DTYPE_CODE_FIRST_MINIFLOAT;
}

int64_t dtype_truncate(DType dtype, double value) {
    if (dtype_is_bool(dtype))
        return value != 0;
    bool is_signed = dtype_is_signed(dtype);
    int digits = dtype.bits - is_signed;
    uint64_t highest = digits > 0 ? UINT64_MAX >> (64 - digits) : 0;
    if (value >= ldexp(1, digits))
        return (int64_t)highest;
    if (!(value < 0))
        return isnan(value) ? 0 : (int64_t)(uint64_t)value;
    return !is_signed ? 0 : value <= -ldexp(1, digits) ? (int64_t)~highest : (int64_t)value;
}

int64_t dtype_wrap(DType dtype, int64_t value) {
    if (dtype_is_bool(dtype))
        return value != 0;
    if (dtype.bits >= 64 || dtype.bits == 0)
        return value;
    uint64_t modulus = (uint64_t)1 << dtype.bits;
    uint64_t low = (uint64_t)value & (modulus - 1);
    return (int64_t)(dtype_is_signed(dtype) && low >= modulus / 2 ? low - modulus : low);
}

/* The two 16-bit formats differ only in how they divide their bits. */
static int fraction_bits(DType dtype) { return dtype.code == DTYPE_CODE_BFLOAT ? 7 : 10; }
static int exponent_bias(DType dtype) { return dtype.code == DTYPE_CODE_BFLOAT ? 127 : 15; }

/* The exponent of the leading bit; subnormal numbers share that of the least normal one. */
static int half_exponent(DType dtype, double value) {
    int least = 1 - exponent_bias(dtype);
    return value == 0 || ilogb(value) < least ? least : ilogb(value);
}

double dtype_largest_float(DType dtype) {
    static const double minifloats[] = {15.5, 240, 30, 448, 240, 57344, 57344, 0x1p127, 7.5, 28, 6};
    int minifloat = dtype.code - DTYPE_CODE_FIRST_MINIFLOAT;
    if (minifloat >= 0 && minifloat < COUNT_OF(minifloats))
        return minifloats[minifloat];
    if (dtype.bits == 16)
        return ldexp(2 - ldexp(1, -fraction_bits(dtype)), exponent_bias(dtype));
    return dtype.bits == 32 ? FLT_MAX : DBL_MAX;
}

double dtype_round(DType dtype, double value) {
    if (dtype.bits == 32)
        return (float)value;
    if (dtype.bits != 16 || !isfinite(value))
        return value;
    int unit = half_exponent(dtype, value) - fraction_bits(dtype);
    double rounded = ldexp(nearbyint(ldexp(value, -unit)), unit);
    return fabs(rounded) > dtype_largest_float(dtype) ? copysign(INFINITY, value) : rounded;
}

static uint16_t encode_half(DType dtype, double value) {
    int fraction = fraction_bits(dtype), infinity = (2 * exponent_bias(dtype) + 1) << fraction;
    int sign = signbit(value) ? 0x8000 : 0;
    value = fabs(dtype_round(dtype, value));
    if (!isfinite(value))
        return (uint16_t)(sign | infinity | (isnan(value) ? 1 << (fraction - 1) : 0));
    int exponent = half_exponent(dtype, value);
    /* The leading bit of a normal number carries into the exponent. */
    int significand = (int)ldexp(value, fraction - exponent);
    return (uint16_t)(sign | (((exponent + exponent_bias(dtype) - 1) << fraction) + significand));
}

static double decode_half(DType dtype, uint16_t bits) {
    int fraction = fraction_bits(dtype), bias = exponent_bias(dtype);
    int field = (bits & 0x7FFF) >> fraction, significand = bits & ((1 << fraction) - 1);
    double magnitude;
    if (field == 2 * bias + 1)
        magnitude = significand ? NAN : INFINITY;
    else if (field)
        magnitude = ldexp(significand + (1 << fraction), field - bias - fraction);
    else
        magnitude = ldexp(significand, 1 - bias - fraction);
    return bits & 0x8000 ? -magnitude : magnitude;
}

/* Tensors are little-endian, as are all the machines that irc runs on. */
int64_t dtype_load_int(DType dtype, const void *address) {
    int64_t value = 0;
    memcpy(&value, address, (size_t)dtype_bytes(dtype_element(dtype)));
    return dtype_wrap(dtype, value);
}

void dtype_store_int(DType dtype, void *address, int64_t value) {
    value = dtype_wrap(dtype, value);
    memcpy(address, &value, (size_t)dtype_bytes(dtype_element(dtype)));
}

typedef union {
    uint16_t half;
    float single;
    double full;
} FloatBits;

double dtype_load_float(DType dtype, const void *address) {
    FloatBits bits = {.full = 0};
    memcpy(&bits, address, (size_t)dtype_bytes(dtype_element(dtype)));
    if (dtype.bits <= 16)
        return decode_half(dtype, bits.half);
    return dtype.bits == 32 ? bits.single : bits.full;
}

void dtype_store_float(DType dtype, void *address, double value) {
    FloatBits bits = {.full = value};
    if (dtype.bits <= 16)
        bits.half = encode_half(dtype, value);
    else if (dtype.bits == 32)
        bits.single = (float)value;
    memcpy(address, &bits, (size_t)dtype_bytes(dtype_element(dtype)));
}
