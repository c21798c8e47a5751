/* Element types, laid out and numbered as in DLPack. */
#ifndef IRC_SUPPORT_DTYPE_H
#define IRC_SUPPORT_DTYPE_H

#include <stdbool.h>
#include <stdint.h>

#include "support/arena.h"

typedef enum {
    DTYPE_CODE_INT = 0,
    DTYPE_CODE_UINT = 1,
    DTYPE_CODE_FLOAT = 2,
    DTYPE_CODE_HANDLE = 3,
    DTYPE_CODE_BFLOAT = 4,
    DTYPE_CODE_BOOL = 6,
    /* Codes from here up are floats of at most 8 bits, which irc holds but does no arithmetic on.
     */
    DTYPE_CODE_FIRST_MINIFLOAT = 7,
    DTYPE_CODE_E4M3FN = 10,
    DTYPE_CODE_E4M3FNUZ = 11,
    DTYPE_CODE_E5M2 = 12,
    DTYPE_CODE_E5M2FNUZ = 13,
    DTYPE_CODE_E8M0 = 14,
    DTYPE_CODE_E2M1 = 17,
} DTypeCode;

/* A zeroed DType is "void": no value, or a dtype that is not known. */
typedef struct {
    uint8_t code, bits;
    uint16_t lanes;
} DType;

#define DTYPE_VOID ((DType){0, 0, 0})
#define DTYPE_BOOL ((DType){DTYPE_CODE_BOOL, 8, 1})
#define DTYPE_INT8 ((DType){DTYPE_CODE_INT, 8, 1})
#define DTYPE_INT16 ((DType){DTYPE_CODE_INT, 16, 1})
#define DTYPE_INT32 ((DType){DTYPE_CODE_INT, 32, 1})
#define DTYPE_INT64 ((DType){DTYPE_CODE_INT, 64, 1})
#define DTYPE_UINT8 ((DType){DTYPE_CODE_UINT, 8, 1})
#define DTYPE_FLOAT16 ((DType){DTYPE_CODE_FLOAT, 16, 1})
#define DTYPE_BFLOAT16 ((DType){DTYPE_CODE_BFLOAT, 16, 1})
#define DTYPE_FLOAT32 ((DType){DTYPE_CODE_FLOAT, 32, 1})
#define DTYPE_FLOAT64 ((DType){DTYPE_CODE_FLOAT, 64, 1})
#define DTYPE_HANDLE ((DType){DTYPE_CODE_HANDLE, 64, 1})

static inline bool dtype_equal(DType a, DType b) {
    return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}
static inline bool dtype_is_void(DType dtype) { return dtype.bits == 0; }
static inline bool dtype_is_bool(DType dtype) { return dtype.code == DTYPE_CODE_BOOL; }
static inline bool dtype_is_handle(DType dtype) { return dtype.code == DTYPE_CODE_HANDLE; }
static inline bool dtype_is_signed(DType dtype) {
    return dtype.code == DTYPE_CODE_INT && dtype.bits;
}
static inline bool dtype_is_unsigned(DType dtype) { return dtype.code == DTYPE_CODE_UINT; }
/* Signed or unsigned; bool is not an integer. */
static inline bool dtype_is_integer(DType dtype) {
    return dtype_is_signed(dtype) || dtype_is_unsigned(dtype);
}
static inline bool dtype_is_float(DType dtype) {
    return dtype.code == DTYPE_CODE_FLOAT || dtype.code == DTYPE_CODE_BFLOAT ||
           dtype.code >= DTYPE_CODE_FIRST_MINIFLOAT;
}
static inline DType dtype_with_lanes(DType dtype, int lanes) {
    return (DType){dtype.code, dtype.bits, (uint16_t)lanes};
}
static inline DType dtype_element(DType dtype) { return dtype_with_lanes(dtype, 1); }
static inline int dtype_bytes(DType dtype) { return (dtype.bits * dtype.lanes + 7) / 8; }

/* Reads "float32", "int8x4", "bool", "handle", "void" and the like. */
bool dtype_parse(const char *text, DType *dtype);
const char *dtype_name(Arena *arena, DType dtype);

/* Whether irc can compute with the type: bool, handle, and the 8- to 64-bit standard types. */
bool dtype_is_computable(DType dtype);

/* Reduces `value` to the range of an integer type, as two's complement does. A uint64 is held in
 * the bits of an int64. For bool, compares with zero. */
int64_t dtype_wrap(DType dtype, int64_t value);
/* A float as an integer or a bool. One past an end of the dtype gives that end, and a NaN 0. */
int64_t dtype_truncate(DType dtype, double value);
/* Rounds `value` to the nearest that a float type holds, ties to even. */
double dtype_round(DType dtype, double value);
/* The largest finite value of a float type. */
double dtype_largest_float(DType dtype);

/* Read and write one element in memory. The int pair serves bool too. */
int64_t dtype_load_int(DType dtype, const void *address);
void dtype_store_int(DType dtype, void *address, int64_t value);
double dtype_load_float(DType dtype, const void *address);
void dtype_store_float(DType dtype, void *address, double value);

#endif
