/* Runs a kernel over its grid.
 *
 *   launch.c  blocks over the cores;  block.c  the threads of one block, and its barriers
 *   warp.c    shuffles and masks;  matrix.c  wmma;  warp_matrices.c  ldmatrix and mma
 *   copy.c    asynchronous copies;  shadow.c  the checks of memory;  banks.c  bank conflicts */
#ifndef IRC_CODEGEN_SIMULATOR_LAUNCH_H
#define IRC_CODEGEN_SIMULATOR_LAUNCH_H

#include <stdatomic.h>

#include "codegen/runtime/interface.h"
#include "codegen/simulator/fiber.h"
#include "codegen/simulator/kernel.h"
#include "passes/target/target.h"
#include "support/map.h"

/* CUresult, with the driver's numbers. */
typedef enum {
    RESULT_SUCCESS = 0,
    RESULT_INVALID_VALUE = 1,
    RESULT_OUT_OF_MEMORY = 2,
    RESULT_NOT_INITIALIZED = 3,
    RESULT_INVALID_DEVICE = 101,
    RESULT_INVALID_CONTEXT = 201,
    RESULT_INVALID_HANDLE = 400,
    RESULT_NOT_FOUND = 500,
    RESULT_ILLEGAL_ADDRESS = 700,
    RESULT_LAUNCH_OUT_OF_RESOURCES = 701,
    RESULT_CONTEXT_IS_DESTROYED = 709,
    RESULT_MISALIGNED_ADDRESS = 716,
    RESULT_LAUNCH_FAILED = 719,
    RESULT_STREAM_CAPTURE_UNSUPPORTED = 900,
    RESULT_UNKNOWN = 999
} Result;

/* Fresh memory holds this byte, which makes a NaN of every float type. */
enum { GARBAGE = 0xFF };
enum { FAULT_BYTES = 4096 };

/* What a byte of checked memory holds. From STATE_TAINTED up, it was computed from uninitialised
 * memory, and the number says by which store. */
enum { STATE_UNWRITTEN, STATE_WRITTEN, STATE_TAINTED, STATE_LIMIT = 256 };

typedef struct {
    char *data;
    size_t bytes;
    uint8_t *states; /* One for each byte, or NULL if nothing is checked. */
} Memory;

/* The message for each state from STATE_TAINTED up, by site. Such a store is a fault only if its
 * value reaches the host: tiles compute on padding that nothing uses. */
typedef struct {
    Arena *arena;
    Map messages;
} TaintedStores;

typedef struct {
    const Kernel *kernel;
    Position sizes;
    size_t shared_bytes;
    const uint64_t *arguments; /* With this machine's addresses. */
    const Memory **memories;   /* What each argument points into, or NULL. */
    TaintedStores *tainted_stores;
    int cores;

    atomic_uint_fast64_t next_block;
    atomic_bool has_stopped;
    Result result;
    char *fault; /* Room for FAULT_BYTES. */
} Launch;

static inline uint64_t volume_of(const uint32_t sizes[3]) {
    return (uint64_t)sizes[0] * sizes[1] * sizes[2];
}

/* launch.c */
/* Sets the result, and for a failure the fault. */
void launch_run(Launch *launch);

typedef struct Block Block;
typedef struct Shadow Shadow;
typedef struct Banks Banks;

/* An asynchronous copy that has read its source, and has not been awaited. */
typedef struct {
    const Site *site;
    char *target;
    int64_t group;
    char data[GPU_VECTOR_BYTES];
    Taint taints[GPU_VECTOR_BYTES];
} PendingCopy;

struct Thread {
    Exchange exchange;
    Position position;
    int index;        /* In its block. */
    const Site *site; /* Where it waits, or NULL. */
    VECTOR(PendingCopy) copies;
    int64_t group_count;
    Block *block;
    Fiber fiber;
    Thread *next_idle;
    char stack[];
};

/* One core's state, which serves each block that the core runs. */
struct Block {
    Launch *launch;
    Arena *arena;
    uint64_t index; /* In the grid. */
    Position position;
    int thread_count;
    Memory shared;
    Shadow *shadow; /* NULL if nothing is checked. */
    Banks *banks;   /* NULL if conflicts are not counted. */

    Thread *waiting[BLOCK_THREAD_LIMIT]; /* NULL before a thread starts and after it exits. */
    int next_thread, warp_end;           /* The threads between are to be started. */
    Thread *idle;
    Fiber scheduler;
};

/* block.c */
/* Takes blocks from the launch and runs them, until it has none left with an index below `limit`.
 */
void block_run_below(Launch *launch, uint64_t limit);
/* Whether the code has recorded a failed check of its own, in this launch or an earlier one. */
bool block_has_failed_check(const Launch *launch);
/* Stops the launch with a fault at `site`, which may be NULL. Returns false. */
bool block_fail(Block *block, Result result, const Site *site, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

typedef struct {
    char text[128];
} ThreadName;
/* "thread (1, 0, 0) of block (2, 0, 0)", from their linear indices. */
ThreadName block_name_thread(const Block *block, int thread, uint64_t block_index);
ThreadName block_name_own_thread(const Block *block, int thread);

/* warp.c */
/* Carries out one operation that threads of this warp wait for, and returns the lanes that may go
 * on. Returns none if all wait for the block, or after a fault. */
uint32_t warp_advance(Block *block, int first_thread);

/* matrix.c */
/* `lanes` are a whole warp, waiting at one site. */
bool matrix_operate(Block *block, Thread *const *lanes);

/* warp_matrices.c. The same for the instructions whose layout PTX defines. */
bool warp_matrices_operate(Block *block, Thread *const *lanes);

/* banks.c */
Banks *banks_create(Block *block);
void banks_note(const Thread *thread, const Site *site, const char *address);
/* Counts what the lanes of one warp have noted. */
void banks_settle(Banks *banks);

/* shadow.c: each check returns false after a fault. */
Shadow *shadow_create(Arena *arena, Block *block);
void shadow_begin_block(Shadow *shadow);
void shadow_join_block(Shadow *shadow);
void shadow_join_lanes(Shadow *shadow, int first_thread, uint32_t lanes);
/* The taints are one for each byte. The caller makes the access itself, afterwards. */
bool shadow_load(const Thread *thread, const Site *site, const char *address, Taint *taints);
bool shadow_store(const Thread *thread, const Site *site, const char *address, const char *value,
                  const Taint *taints);
bool shadow_use(const Thread *thread, const Site *site, Taint taint);

#endif
