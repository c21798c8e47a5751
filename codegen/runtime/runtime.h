/* The runtime that is compiled into every module. It is built to LLVM bitcode for each
 * architecture, with no system headers. Its `irc_` symbols get the module's prefix, so each module
 * has its own.
 *
 * A failure jumps back to the call's entry, as `ir_fail` does in the compiler. All memory belongs
 * to regions that the call owns, so generated code checks no status and frees nothing.
 *
 * It is built a second time, with HAS_GPU and the files of cuda/. The elements of every tensor then
 * lie in the GPU's memory; shapes, scalars and boxes stay on the host. */
#ifndef IRC_CODEGEN_RUNTIME_RUNTIME_H
#define IRC_CODEGEN_RUNTIME_RUNTIME_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

#include "codegen/dlpack.h"
#include "codegen/runtime/interface.h"

// NOLINTBEGIN(bugprone-reserved-identifier): these are the C library's own.
typedef struct {
    _Alignas(16) char opaque[512];
} JumpBuffer;
int _setjmp(JumpBuffer *buffer) __attribute__((returns_twice));
_Noreturn void _longjmp(JumpBuffer *buffer, int value);
// NOLINTEND(bugprone-reserved-identifier)
void *malloc(size_t size);
void *calloc(size_t count, size_t size);
int posix_memalign(void **memory, size_t alignment, size_t size);
void free(void *memory);
int madvise(void *memory, size_t size, int advice);
void *memmove(void *to, const void *from, size_t size);
int memcmp(const void *first, const void *second, size_t size);
int vsnprintf(char *text, size_t size, const char *format, va_list arguments);
int vprintf(const char *format, va_list arguments);
int pthread_mutex_lock(void *mutex);
int pthread_mutex_unlock(void *mutex);
int pthread_atfork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));
uintptr_t pthread_self(void);
int pthread_key_create(unsigned *key, void (*destroy)(void *));
int pthread_key_delete(unsigned key);
void *pthread_getspecific(unsigned key);
int pthread_setspecific(unsigned key, const void *value);

#ifndef HAS_GPU
#define HAS_GPU 0
#endif

enum { MESSAGE_BYTES = 1024 };

/* Zeroed, it is an unlocked pthread_mutex_t. */
typedef struct {
    _Alignas(16) char opaque[64];
} Mutex;

/* A pointer for each thread. It has a key, since a JIT cannot load thread-local variables. */
typedef struct {
    unsigned key;
    bool has_key;
} ThreadSlot;

/* The ends of a copy that lie on a GPU. */
typedef enum { WITHIN_HOST, FROM_GPU, TO_GPU, WITHIN_GPU } Sides;

/* Memory that is handed out and taken back like a stack, and kept for the next call. */
typedef struct Chunk Chunk;
typedef struct {
    Chunk *first, *current;
    bool is_on_gpu;
    bool keeps_chunks; /* Even those that no longer suit. */
} Region;

/* Where a result may be computed, to save copying it. */
typedef struct {
    void *data;
    int64_t bytes;
    bool is_ours; /* Allocated here, for a DLTensor that came zeroed. */
    bool is_usable, is_on_gpu;
    bool is_lent;   /* Its memory is the Lender's to free. */
    int64_t *shape; /* Allocated with data that is ours. */
} Destination;

typedef struct {
    char *data;
    int64_t bytes;
} Mapping;

/* A framework's allocator for the results on a GPU. It fails the call if it has no memory. */
typedef struct Lender {
    void *(*allocate)(struct Lender *lender, Worker *worker, int64_t result, int64_t bytes);
} Lender;

typedef struct Workspace Workspace;
typedef struct Upload Upload;
typedef struct State State;
typedef struct Team Team;

/* One thread's part in one call. */
struct Worker {
    JumpBuffer landing;
    Region values;  /* Lasts as long as the call. */
    Region scratch; /* The large buffers of kernels. */
    const char *stack_base;
    Destination *destinations, *offered;
    int64_t destination_count;
    Mapping mapping; /* A weights file that is being loaded. The end of the call unmaps it. */
    State *state;    /* The one that the call has opened, or NULL. */
    Team *team;      /* The workers of parallel loops. */
    /* Set while their parallel region is open. Only a module with such loops links to OpenMP. */
    void (*end_region)(Worker *worker);
    bool is_in_team, has_failed;
    Worker *next_idle;
    char message[MESSAGE_BYTES];
    /* The rest is for a GPU. The worker has a workspace in each context that it has run in. */
    Workspace *workspace, *workspaces;
    void *context;
    uint64_t context_id;
    int gpu_id;
    bool has_gpu_tensors, has_pushed_context;
    bool is_captured; /* The caller is capturing the stream, in the mode that follows. */
    int capture_mode;
    Lender *lender;
    Upload *uploads;
};

/* entry.c and weights.c: the C functions, with their arguments in an array. */
typedef struct Prepared Prepared;
int irc_call(const Entry *entry, void **arguments);
int irc_prepare(const Entry *entry, void **arguments);
int irc_run(const Entry *entry, void **arguments);
int irc_load_weights(const WeightsHeader *file, const char *path, Prepared **prepared);
void irc_free(DLTensor *result);
void irc_free_weights(Prepared *prepared);

/* state.c */
int irc_state_create(State **state);
void irc_state_free(State *state);
/* For timing. The axes that grow start at `length`, and calls leave the state as it is. */
void irc_state_pin(State *state, int64_t length);
/* The rows of both tensors. If `rows` is one of the call's states, it grows where it lies. */
Value *irc_append(Worker *worker, const Value *rows, const Value *more);
/* Ends the worker's use of its state, whether or not the call has failed. */
void irc_state_close(Worker *worker);

/* weights_file.c */
/* Sets the worker's mapping, or fails if the file is not the expected one. */
void irc_map_weights(Worker *worker, const char *path, const WeightsHeader *expected);
void irc_unmap(Mapping *mapping);

/* memory.c */
void *irc_system_allocate(Worker *worker, int64_t bytes);
void *irc_zeroed_allocate(Worker *worker, size_t bytes);
/* Gives a destination memory of its own, and frees such memory. */
void irc_fill_destination(Worker *worker, Destination *place, int64_t bytes);
void *irc_lasting_allocate(Worker *worker, int64_t bytes, bool is_on_gpu);
void irc_lasting_free(void *data, bool is_on_gpu, void *context);
void irc_copy(Worker *worker, void *to, const void *from, int64_t bytes, Sides sides);
void *irc_region_allocate(Worker *worker, Region *region, int64_t bytes);
/* Takes back `memory` and all that was handed out after it. */
void irc_region_release(Region *region, const char *memory);
/* Whether that would take back more than `bytes`. */
bool irc_region_exceeds(const Region *region, const char *memory, int64_t bytes);
void irc_region_rewind(Region *region);
void irc_region_free(Region *region);
void *irc_allocate(Worker *worker, int64_t bytes);
/* Memory for a tensor's elements, and the same holding the host's `data`. */
void *irc_allocate_elements(Worker *worker, int64_t bytes);
void *irc_as_elements(Worker *worker, const void *data, int64_t bytes);
void *irc_duplicate(Worker *worker, Region *region, const void *data, int64_t bytes);
/* Fails for a negative dimension, or a size that no machine has. `place` opens the message. */
int64_t irc_count_bytes(Worker *worker, const char *place, int64_t element_bytes, int64_t rank,
                        const int64_t *shape);

/* workers.c */
/* Runs `action` with a worker, and returns 0, or 1 with the message kept for this thread. */
int irc_with_worker(void (*action)(Worker *, const Entry *, void **), const Entry *entry,
                    void **arguments);
/* Whether this thread came through a fork that may have left its OpenMP threads behind. */
bool irc_has_lost_threads(void);
/* Keeps the message for this thread, and returns 1. */
int irc_report(const char *message);
const char *irc_last_error(void);
void *irc_slot_get(ThreadSlot *slot);
/* `destroy` is called at the thread's end. Returns false if there is no memory. */
bool irc_slot_put(ThreadSlot *slot, void *value, void (*destroy)(void *));
/* A process has few keys, so a library that is unloaded gives its own back. */
void irc_slot_close(ThreadSlot *slot);

/* parallel.c */
int64_t irc_thread_count(void);
/* Closes the call's parallel region, if it is open. Other code may then use OpenMP's threads. */
void irc_release_threads(Worker *worker);
void irc_free_team(Worker *worker);

/* value.c */
Value *irc_box(Worker *worker, int64_t kind, int64_t dtype, int64_t count, void *data,
               const int64_t *shape);
Value *irc_join(Worker *worker, const Value *first, const Value *second);
void irc_expect(Worker *worker, const Value *value, const Expectation *expected);
/* The value, with any tensors in it where the host can read them. */
Value *irc_readable(Worker *worker, Value *value);
/* `vector` must be readable. */
Value *irc_read_shape(Worker *worker, const Value *vector);
int64_t irc_read_int(const Value *value, int64_t index);
int64_t irc_value_bytes(Worker *worker, const Value *value);
bool irc_is_compact(int64_t rank, const int64_t *shape, const int64_t *strides);
DLTensor *irc_describe(Worker *worker, const Value *value);

static inline Value **fields_of(const Value *value) { return (Value **)value->data; }

/* messages.c */
_Noreturn void irc_fail(Worker *worker, const char *format, ...);
/* `shape` is what the expected type's dimensions came to, or NULL. */
_Noreturn void irc_mismatch(Worker *worker, const Value *value, const Expectation *expected,
                            const int64_t *shape);
_Noreturn void irc_mismatch_result(Worker *worker, const Value *given, const Value *result,
                                   const char *name);

/* cuda/. Only code under HAS_GPU may call these. */
static inline bool irc_is_on_gpu(const DLTensor *tensor) {
    return HAS_GPU &&
           (tensor->device_type == DL_DEVICE_CUDA || tensor->device_type == DL_DEVICE_MANAGED);
}
int irc_set_stream(void *stream);
int irc_synchronize(void);
/* For this thread's next call. */
int irc_set_lender(Lender *lender);
/* Gives the stream the launches that have been queued. */
void irc_gpu_flush(Worker *worker);
/* Starts a call with these DLTensors, any of which may be NULL. */
void irc_gpu_open(Worker *worker, void *const *tensors, int64_t count);
/* Waits for the stream, and fails if a kernel did. */
void irc_gpu_wait(Worker *worker);
/* Ends a call's work, waiting only if it must. `close` follows, and also ends a call that failed.
 */
void irc_gpu_finish(Worker *worker);
void irc_gpu_close(Worker *worker);
/* Keeps those whose context may have been destroyed, unless this is the last chance. */
void irc_gpu_free_workspaces(Worker *worker, bool is_last_chance);
void *irc_gpu_allocate(Worker *worker, int64_t bytes);
/* A NULL context is the current one. */
void irc_gpu_free(void *context, void *memory);
void irc_gpu_copy(Worker *worker, void *to, const void *from, int64_t bytes, Sides sides);
/* A copy for `irc_append` that may wait among the launches, and is dropped if the call fails. */
void irc_gpu_append(Worker *worker, void *to, void *from, int64_t bytes);
Region *irc_gpu_values(Worker *worker);
void *irc_push_gpu_scratch(Worker *worker, int64_t bytes);
void irc_pop_gpu_scratch(Worker *worker, const char *memory);
/* Moves an argument to the side where a value of its kind belongs. */
Value *irc_place_argument(Worker *worker, Value *tensor, bool is_on_gpu, char kind,
                          const char *name);
/* Brings back what a PrimFunc wrote to arguments that came from the host. */
void irc_download_buffers(Worker *worker);

/* cpu.c */
bool irc_cpu_is_sufficient(void);

#endif
