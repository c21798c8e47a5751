/* A stand-in for NVIDIA's driver, which refuses whatever its documentation leaves undefined.
 *
 *   driver.c  the table of functions, errors and leaks;  context.c  devices and contexts
 *   stream.c  work and its order;  memory.c  allocations and copies;  module.c  launches
 *   graph.c   graphs and their capture
 *
 * Each function has the parameters of the driver's own, after the Driver. */
#ifndef IRC_CODEGEN_SIMULATOR_DRIVER_H
#define IRC_CODEGEN_SIMULATOR_DRIVER_H

#include <pthread.h>

#include "codegen/simulator/launch.h"
#include "codegen/simulator/simulator.h"

/* A device address is this machine's with a bit that makes the CPU refuse it. */
typedef uint64_t DeviceAddress;
#define DEVICE_TAG ((DeviceAddress)1 << 54)

enum { DEVICE_COUNT = 2 };

typedef enum {
    OBJECT_CONTEXT,
    OBJECT_STREAM,
    OBJECT_EVENT,
    OBJECT_MODULE,
    OBJECT_FUNCTION,
    OBJECT_GRAPH,
    OBJECT_READY_GRAPH,
    OBJECT_ALLOCATION,
    OBJECT_PINNED /* Its bytes follow it. */
} ObjectKind;

typedef struct Context Context;
typedef struct Work Work;

/* Every handle points to one of these. It outlives its destruction, so that later use is noticed.
 */
typedef struct {
    ObjectKind kind;
    Context *context;
    bool is_implicit; /* It goes with its owner or with the process, so it cannot leak. */
    bool is_destroyed;
} Object;

typedef struct Graph {
    Object object;
    VECTOR(Work *) nodes;
    const struct Graph *origin; /* Of one that is ready to launch. */
    uint64_t id;                /* Of its capture. */
    bool is_spoiled;
} Graph;

typedef struct {
    Object object;
    Graph *capture; /* Gets its work instead, unless NULL. */
    Work *first, *last;
    uint64_t queued, done;
} Stream;

struct Context {
    Object object;
    int device;
    unsigned long long id;
    Stream *default_stream;
    Result fault; /* A kernel's fault ruins its context. */
};

/* A point in a stream: after this much of its work. */
typedef struct {
    Stream *stream;
    uint64_t count;
} Mark;

typedef struct {
    Object object;
    Mark mark;
} Event;

typedef struct {
    Object object;
    Memory memory;
} Allocation;

typedef struct {
    Object object;
    const Kernel *kernel;
    const Object *module;
    int shared_limit;
} KernelHandle;

/* The start of CUDA_KERNEL_NODE_PARAMS. */
typedef struct {
    KernelHandle *function;
    unsigned blocks[3], threads[3], shared_bytes;
    void **arguments, **extra;
} KernelNode;

typedef Simulator Driver;

/* Work waits in its stream until something needs it done, so that a missing synchronisation shows.
 * It is the start of a larger record from malloc. */
struct Work {
    Result (*run)(Driver *driver, Work *work); /* Or NULL. */
    size_t bytes;                              /* Of that record. */
    Mark after;
    Work *next;
};

typedef VECTOR(Context *) ContextStack;

struct Simulator {
    Arena *arena;
    pthread_mutex_t lock; /* Held through each call, and so while kernels run. */
    Gpu gpu;
    int cores;
    bool is_checked;
    Kernels kernels;
    JitFunction *const *entries; /* One for each of `driver_functions`. */

    bool is_initialised;
    Map handles;             /* Every Object that there has been. */
    VECTOR(Object *) living; /* Oldest first. */
    Map stacks;              /* A thread of this process to its ContextStack. */
    Context *primaries[DEVICE_COUNT];
    unsigned long long last_id;
    TaintedStores tainted_stores;
    Stream *capturing; /* One capture at a time is simulated, and one thread's mode. */
    int capture_mode;

    Result refusal; /* The last, and what cuGetErrorString says of it. */
    const char *refusal_text;
    const char *fault;
    SimulatorTrouble trouble;
    bool is_failing; /* The call in progress is the one that `trouble` names. */
};

typedef enum {
    NEEDS_NOTHING,
    NEEDS_INIT,
    NEEDS_CONTEXT, /* One that is current. */
} DriverNeed;

typedef struct {
    const char *name;
    const char *parameters; /* "i" for at most 32 bits, and "p" for 64. */
    JitFunction *function;
    DriverNeed need;
    bool is_release; /* It takes effect even when it returns an error from earlier. */
} DriverFunction;

/* driver.c */
extern const DriverFunction driver_functions[];
extern const int driver_function_count;
/* A call is `driver_enter`, the function if that gave no error, and `driver_leave`. */
Result driver_enter(Driver *driver, const DriverFunction *function);
Result driver_leave(Driver *driver, Result result);
/* dlopen and dlsym. */
void *driver_open(Driver *driver, const char *name);
JitFunction *driver_find(void *library, const char *name);
void driver_dispose(void *driver);

Result driver_refuse(Driver *driver, Result result, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Refuses with a message that starts with its place in the program. */
Result driver_fault(Driver *driver, Result result, const char *message);
void *driver_create(Driver *driver, ObjectKind kind, size_t bytes, Context *context);
void driver_destroy(Driver *driver, Object *object);
/* Whether the handle is a living object of this kind and, unless that is NULL, of this context. */
Result driver_check(Driver *driver, const void *handle, ObjectKind kind, const Context *context);

#define DRIVER_TRY(call) \
    do { \
        Result failure = (call); \
        if (failure) \
            return failure; \
    } while (0)

/* context.c */
/* The calling thread's, or NULL. */
Context *context_current(Driver *driver);
Result context_get_device_at(Driver *driver, int *device, int ordinal);
Result context_get_current(Driver *driver, Context **context);
Result context_get_id(Driver *driver, Context *context, unsigned long long *id);
Result context_get_device(Driver *driver, int *device);
Result context_retain_primary(Driver *driver, Context **context, int device);
Result context_create(Driver *driver, Context **context, unsigned flags, int device);
Result context_destroy(Driver *driver, Context *context);
Result context_push(Driver *driver, Context *context);
Result context_pop(Driver *driver, Context **context);
Result context_synchronize(Driver *driver);

/* stream.c */
/* Replaces the handle of a default stream, and checks any other. */
Result stream_resolve(Driver *driver, Stream **stream);
/* Takes over `work`, even on failure. NULL is refused as a lack of memory. */
Result stream_add(Driver *driver, Stream *stream, Work *work);
/* Does the work of every stream of a context, or with NULL of all. */
void stream_finish_all(Driver *driver, const Context *context);
/* Refuses if the current context has work that is not done. */
Result stream_require_idle(Driver *driver);
Result stream_create(Driver *driver, Stream **stream, unsigned flags);
Result stream_destroy(Driver *driver, Stream *stream);
Result stream_synchronize(Driver *driver, Stream *stream);
Result stream_wait(Driver *driver, Stream *stream, Event *event, unsigned flags);
Result event_create(Driver *driver, Event **event, unsigned flags);
Result event_record(Driver *driver, Event *event, Stream *stream);
Result event_destroy(Driver *driver, Event *event);

/* memory.c */
/* The allocation that holds these bytes, or NULL. */
const Allocation *memory_find(const Driver *driver, DeviceAddress address, size_t bytes);
Result memory_allocate(Driver *driver, DeviceAddress *address, size_t bytes);
Result memory_free(Driver *driver, DeviceAddress address);
Result memory_allocate_pinned(Driver *driver, void **memory, size_t bytes);
Result memory_free_pinned(Driver *driver, void *memory);
Result memory_copy_in(Driver *driver, DeviceAddress to, const void *from, size_t bytes,
                      Stream *stream);
Result memory_copy_out(Driver *driver, void *to, DeviceAddress from, size_t bytes, Stream *stream);
Result memory_copy(Driver *driver, DeviceAddress to, DeviceAddress from, size_t bytes,
                   Stream *stream);
Result memory_fill(Driver *driver, DeviceAddress to, unsigned value, size_t bytes, Stream *stream);

/* module.c */
Result module_load(Driver *driver, Object **module, const void *image);
Result module_unload(Driver *driver, Object *module);
Result module_find(Driver *driver, KernelHandle **function, Object *module, const char *name);
Result module_set_attribute(Driver *driver, KernelHandle *function, int attribute, int value);
Result module_launch(Driver *driver, KernelHandle *function, unsigned blocks_x, unsigned blocks_y,
                     unsigned blocks_z, unsigned threads_x, unsigned threads_y, unsigned threads_z,
                     unsigned shared_bytes, Stream *stream, void **arguments, void **extra);
/* Checks a launch, and gives its work from malloc. */
Result module_prepare_launch(Driver *driver, const KernelNode *node, Work **work);

/* graph.c */
Result graph_create(Driver *driver, Graph **graph, unsigned flags);
/* Takes over `work`. */
void graph_append(Driver *driver, Graph *graph, Work *work);
Result graph_add_kernel(Driver *driver, Work **node, Graph *graph, Work *const *dependencies,
                        size_t count, const KernelNode *kernel);
Result graph_instantiate(Driver *driver, Graph **ready, Graph *graph, uint64_t flags);
Result graph_change_kernel(Driver *driver, Graph *ready, const Work *node,
                           const KernelNode *kernel);
Result graph_launch(Driver *driver, Graph *ready, Stream *stream);
Result graph_destroy(Driver *driver, Graph *graph);
Result graph_destroy_ready(Driver *driver, Graph *ready);
Result capture_begin(Driver *driver, Stream *stream, int mode);
Result capture_end(Driver *driver, Stream *stream, Graph **graph);
Result capture_describe(Driver *driver, Stream *stream, int *status, uint64_t *id);
Result capture_exchange_mode(Driver *driver, int *mode);
/* Refuses, and spoils the capture, if that stream is being captured, or with NULL if any is. */
Result capture_forbid(Driver *driver, const Stream *stream, const char *action);
Result capture_allow_allocation(Driver *driver);

#endif
