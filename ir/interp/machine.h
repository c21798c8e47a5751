/* The state of one run of the interpreter, and its memory.
 *
 * Reading an element that was never written is no error, since vector code reads lanes that it then
 * drops. Instead the value is flawed, the flaw spreads to all that is computed from it, and the run
 * fails when a flawed value decides something or becomes a result. */
#ifndef IRC_IR_INTERP_MACHINE_H
#define IRC_IR_INTERP_MACHINE_H

#include <string.h>

#include "ir/graph.h"

typedef enum { FLAW_UNWRITTEN = 1, FLAW_DIVIDED_BY_ZERO = 2 } Flaw;

/* One lane of a value. Integers, bools and pointers are in `integer`. */
typedef struct {
    union {
        int64_t integer;
        double real;
    };
    uint64_t flaws; /* As wide as the value, so that a copy is two whole words. */
} Scalar;

/* The number of a memory, counted from one, above the bits of a byte offset. */
typedef int64_t Pointer;
enum { POINTER_OFFSET_BITS = 40 };

typedef struct {
    uint8_t *data;
    uint8_t *flaws; /* One for each byte. NULL while `data` is borrowed, and so read-only. */
    int64_t size;
    bool is_per_thread;
    bool is_workspace; /* No pointer of the program may reach it. */
    uint8_t
        fragment_sizes[3]; /* The m, n and k that it was last used with, if it holds fragments. */
} Memory;

typedef struct {
    IrContext *ctx;
    Arena *scratch; /* Lasts for the run. */
    const IrModule *module;
    int64_t steps_left;
    int longest_sum; /* An operator's sum of more terms has a float64 total. Zero is no limit. */
    int call_depth;
    bool forbids_effects;

    VECTOR(Memory) memories;
    void *spare[POINTER_OFFSET_BITS]; /* Lists of free blocks, by the logarithm of their size. */

    Map programs;   /* A PrimFunc to its Program. */
    uint64_t epoch; /* Changes whenever a remembered value may have. */

    IrModuleEditor lowerings; /* The kernels that operators have been lowered to. */
    Map pointers;             /* A tensor or a storage to its Pointer. */
    Map closures;             /* A variable that stands for a Closure to that. */
} Machine;

/* Errors point at ctx->span, which follows the binding at hand. */
#define INTERP_FAIL(machine, ...) ir_fail((machine)->ctx, (machine)->ctx->span, __VA_ARGS__)

static inline Scalar scalar_integer(int64_t value) { return (Scalar){.integer = value}; }
static inline Scalar scalar_real(double value) { return (Scalar){.real = value}; }
/* Completes "depends on ...". */
const char *interp_flaw_name(uint8_t flaws);

/* Counts work against the run's limit. */
static inline void interp_spend(Machine *machine, int64_t steps) {
    if ((machine->steps_left -= steps) < 0)
        INTERP_FAIL(machine, "the evaluation takes too long");
}
/* Bracket each call, so that endless recursion is an error. */
void interp_enter_call(Machine *machine);
static inline void interp_leave_call(Machine *machine) { machine->call_depth--; }

/* Returns new memory, all unwritten. */
Pointer interp_allocate(Machine *machine, int64_t size);
/* Returns memory that reads as `data`, which is copied before the first write. */
Pointer interp_borrow(Machine *machine, const void *data, int64_t size);
/* Returns new memory with the contents of the one that starts at `original`. */
Pointer interp_copy(Machine *machine, Pointer original);
/* Returns zeroed bytes for the interpreter's own use, which are freed as a memory is. */
void *interp_workspace(Machine *machine, size_t size);
/* Frees the memories after the first `count`. */
void interp_release(Machine *machine, int count);
/* The size of a compact array. Fails for a negative extent or an overflow. */
int64_t interp_byte_count(Machine *machine, IrSpan span, DType dtype, const int64_t *shape,
                          int rank);

static inline int64_t pointer_offset(Pointer pointer) {
    return pointer & (((int64_t)1 << POINTER_OFFSET_BITS) - 1);
}
static inline Memory *interp_memory(const Machine *machine, Pointer pointer) {
    return &machine->memories.items[(pointer >> POINTER_OFFSET_BITS) - 1];
}
/* Whether `size` bytes at `pointer` lie within one memory. */
static inline bool interp_holds(const Machine *machine, Pointer pointer, int64_t size) {
    return ((uint64_t)pointer >> POINTER_OFFSET_BITS) - 1 < (uint64_t)machine->memories.count &&
           !interp_memory(machine, pointer)->is_workspace &&
           size <= interp_memory(machine, pointer)->size - pointer_offset(pointer);
}

/* Gives a borrowed memory data of its own. */
void interp_take_ownership(Machine *machine, Memory *memory);

/* Nearly all that a network loads and stores is float32, which is therefore inline. */
static inline Scalar scalar_load(DType dtype, const void *address) {
    if (dtype_equal(dtype, DTYPE_FLOAT32))
        return scalar_real(*(const float *)memcpy(&(float){0}, address, sizeof(float)));
    return dtype_is_float(dtype) ? scalar_real(dtype_load_float(dtype, address))
                                 : scalar_integer(dtype_load_int(dtype, address));
}

static inline void scalar_store(DType dtype, void *address, Scalar value) {
    if (dtype_equal(dtype, DTYPE_FLOAT32))
        memcpy(address, &(float){(float)value.real}, sizeof(float));
    else if (dtype_is_float(dtype))
        dtype_store_float(dtype, address, value.real);
    else
        dtype_store_int(dtype, address, value.integer);
}

/* These two access one lane that a memory holds. */
static inline Scalar interp_read(const Machine *machine, Pointer pointer, DType dtype) {
    const Memory *memory = interp_memory(machine, pointer);
    int64_t offset = pointer_offset(pointer);
    Scalar value = scalar_load(dtype, memory->data + offset);
    if (memory->flaws)
        value.flaws = memory->flaws[offset] | memory->flaws[offset + dtype.bits / 8 - 1];
    return value;
}

static inline void interp_write(Machine *machine, Pointer pointer, DType dtype, Scalar value) {
    Memory *memory = interp_memory(machine, pointer);
    int64_t offset = pointer_offset(pointer);
    if (!memory->flaws)
        interp_take_ownership(machine, memory);
    scalar_store(dtype, memory->data + offset, value);
    if (memory->flaws[offset] | memory->flaws[offset + dtype.bits / 8 - 1] | value.flaws)
        memset(memory->flaws + offset, (int)value.flaws, dtype.bits / 8);
}

#endif
