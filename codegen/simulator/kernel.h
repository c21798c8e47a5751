/* A GPU kernel that has been rewritten for this machine, and the functions that it calls. */
#ifndef IRC_CODEGEN_SIMULATOR_KERNEL_H
#define IRC_CODEGEN_SIMULATOR_KERNEL_H

#include "ir/intrinsics/gpu.h"

typedef enum {
    SITE_MEMORY, /* A load, a store, or a use of a value as a condition or an index. */
    /* These three never wait for another thread. */
    SITE_COPY,
    SITE_COMMIT_COPIES,
    SITE_AWAIT_COPIES,
    SITE_BARRIER,
    SITE_ACTIVE_MASK,
    /* The first operand of these is a mask of lanes. */
    SITE_WARP_BARRIER,
    SITE_SHUFFLE,
    SITE_SHUFFLE_UP,
    SITE_SHUFFLE_DOWN,
    SITE_SHUFFLE_XOR,
    /* These need the whole warp. */
    SITE_LOAD_MATRIX,
    SITE_STORE_MATRIX,
    SITE_MULTIPLY,
    SITE_LOAD_MATRICES,
    SITE_WARP_PRODUCT
} SiteKind;

typedef struct {
    DType dtype;
    int rows, columns;
    bool is_accumulator, is_column_major;
} Fragment;

/* What a value owes to uninitialised memory: one bit for each buffer that it came from. A kernel
 * with more buffers than bits gives several the same. */
typedef uint8_t Taint;
enum { TAINT_BITS = 8 };

/* One instruction at which a kernel calls the simulator. */
typedef struct {
    SiteKind kind;
    int number;         /* In the order of the code. */
    const char *place;  /* "FILE:LINE:COLUMN: ", or nothing. */
    const char *buffer; /* Its name. */
    int bytes, alignment;
    Taint origin;        /* The buffer's bit. */
    Fragment a, b, c, d; /* Of d = a * b + c. A load or a store has only `a`. */
} Site;

/* In the order of PTX's special registers %tid, %ntid, %ctaid and %nctaid. */
typedef struct {
    uint32_t thread[3], threads[3], block[3], blocks[3];
} Position;

/* The operands of an operation between threads, side by side, and afterwards its results. A thread
 * starts with this. */
enum { EXCHANGE_BYTES = 96 };
typedef struct {
    char data[EXCHANGE_BYTES];
    Taint taints[EXCHANGE_BYTES];
} Exchange;

typedef struct Thread Thread;

/* Runs one thread. Each argument is in the first bytes of its word. Returns nonzero if a vector
 * access was misaligned. */
typedef uint64_t KernelFunction(Thread *thread, const Position *position, const uint64_t *arguments,
                                char *shared);

typedef struct {
    int bytes;
    int alignment; /* What the kernel assumes of a pointer; 0 for a scalar. */
} Parameter;

/* A warp's accesses of shared memory, and the extra cycles that they take for their banks. */
typedef struct {
    int64_t accesses, conflicts;
} BankCounts;

typedef struct {
    const char *name;
    KernelFunction *function;
    VECTOR(Parameter) parameters;
    uint32_t most_threads[3], required_threads[3]; /* maxntid and reqntid; 0 if not stated. */
    size_t private_bytes, spill_bytes;
    VECTOR(const Site *) sites;
    bool is_checked;
    int granule;                       /* The bytes of the smallest element that it accesses. */
    VECTOR(const char *) origin_names; /* The buffer at `i` has the bit `i % TAINT_BITS`. */
    BankCounts *bank_counts;           /* For each site, or NULL if they are not counted. */
} Kernel;

typedef VECTOR(Kernel) Kernels;

/* Suspends the thread until the others have come, and the operation is done. */
void thread_wait(Thread *thread, const Site *site);
/* Starts, commits or awaits asynchronous copies. It does not return from a fault. */
void thread_copy(Thread *thread, const Site *site);
/* These come before an access or a use in a checked kernel, and do not return from a fault. */
void thread_check_load(Thread *thread, const Site *site, const char *address, Taint *taints);
void thread_check_store(Thread *thread, const Site *site, const char *address, const char *value,
                        const Taint *taints);
void thread_check_use(Thread *thread, const Site *site, uint32_t taint);

#endif
