/* The part of CUDA's driver API that the runtime uses. It is loaded at first use, so that a program
 * links and starts on a machine that has no driver. */
#ifndef IRC_CODEGEN_RUNTIME_CUDA_DRIVER_H
#define IRC_CODEGEN_RUNTIME_CUDA_DRIVER_H

#include "codegen/runtime/runtime.h"

typedef struct Context Context;
typedef struct Module Module;
typedef struct Launchable Launchable;
typedef struct Stream Stream;
typedef struct Event Event;
typedef struct Graph Graph;
typedef struct GraphNode GraphNode;
typedef struct ReadyGraph ReadyGraph;

/* CUDA_KERNEL_NODE_PARAMS_v2. */
typedef struct {
    Launchable *kernel;
    unsigned sizes[6], shared_bytes;
    void **arguments;
    void *unused[3];
} KernelNode;

enum { CAPTURE_MODE_RELAXED = 2, EVENT_WITHOUT_TIMING = 2, ATTRIBUTE_DYNAMIC_SHARED_BYTES = 8 };

// clang-format off
/* X(field, symbol, parameters). Each returns 0 for success. A device address is a 64-bit integer,
 * which both architectures pass as they do a pointer. */
#define DRIVER_FUNCTIONS(X) \
    X(initialise, "cuInit", (unsigned flags)) \
    X(describe_error, "cuGetErrorString", (int status, const char **text)) \
    X(find_device, "cuDeviceGet", (int *device, int ordinal)) \
    X(current_context, "cuCtxGetCurrent", (Context **context)) \
    X(current_device, "cuCtxGetDevice", (int *device)) \
    X(identify_context, "cuCtxGetId", (Context *context, uint64_t *id)) \
    X(retain_primary_context, "cuDevicePrimaryCtxRetain", (Context **context, int device)) \
    X(push_context, "cuCtxPushCurrent_v2", (Context *context)) \
    X(pop_context, "cuCtxPopCurrent_v2", (Context **context)) \
    X(wait_for_context, "cuCtxSynchronize", (void)) \
    X(load_module, "cuModuleLoadData", (Module **module, const void *image)) \
    X(unload_module, "cuModuleUnload", (Module *module)) \
    X(find_kernel, "cuModuleGetFunction", (Launchable **kernel, Module *module, const char *name)) \
    X(set_attribute, "cuFuncSetAttribute", (Launchable *kernel, int attribute, int value)) \
    X(launch, "cuLaunchKernel", \
      (Launchable *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, \
       unsigned block_y, unsigned block_z, unsigned shared_bytes, Stream *stream, \
       void **parameters, void **extra)) \
    X(allocate, "cuMemAlloc_v2", (void **memory, size_t bytes)) \
    X(free, "cuMemFree_v2", (void *memory)) \
    X(allocate_pinned, "cuMemAllocHost_v2", (void **memory, size_t bytes)) \
    X(free_pinned, "cuMemFreeHost", (void *memory)) \
    X(upload, "cuMemcpyHtoDAsync_v2", (void *to, const void *from, size_t bytes, Stream *stream)) \
    X(download, "cuMemcpyDtoHAsync_v2", (void *to, const void *from, size_t bytes, Stream *stream)) \
    X(copy, "cuMemcpyDtoDAsync_v2", (void *to, const void *from, size_t bytes, Stream *stream)) \
    X(fill, "cuMemsetD8Async", (void *memory, unsigned char value, size_t bytes, Stream *stream)) \
    X(wait, "cuStreamSynchronize", (Stream *stream)) \
    X(follow_event, "cuStreamWaitEvent", (Stream *stream, Event *event, unsigned flags)) \
    X(create_event, "cuEventCreate", (Event **event, unsigned flags)) \
    X(record_event, "cuEventRecord", (Event *event, Stream *stream)) \
    X(create_graph, "cuGraphCreate", (Graph **graph, unsigned flags)) \
    X(add_kernel, "cuGraphAddKernelNode_v2", \
      (GraphNode **node, Graph *graph, GraphNode **earlier, size_t count, const KernelNode *kernel)) \
    X(prepare_graph, "cuGraphInstantiateWithFlags", (ReadyGraph **ready, Graph *graph, uint64_t flags)) \
    X(change_kernel, "cuGraphExecKernelNodeSetParams_v2", \
      (ReadyGraph *ready, GraphNode *node, const KernelNode *kernel)) \
    X(launch_graph, "cuGraphLaunch", (ReadyGraph *ready, Stream *stream)) \
    X(destroy_graph, "cuGraphDestroy", (Graph *graph)) \
    X(destroy_ready_graph, "cuGraphExecDestroy", (ReadyGraph *ready)) \
    X(find_capture, "cuStreamGetCaptureInfo_v2", \
      (Stream *stream, int *status, uint64_t *id, Graph **graph, void *nodes, size_t *count)) \
    X(exchange_capture_mode, "cuThreadExchangeStreamCaptureMode", (int *mode)) \
    X(destroy_event, "cuEventDestroy_v2", (Event *event))
// clang-format on

// NOLINTNEXTLINE(bugprone-macro-parentheses): these are parts of a declaration.
#define DRIVER_FIELD(field, symbol, parameters) int(*field) parameters;
typedef struct {
    DRIVER_FUNCTIONS(DRIVER_FIELD)
} Driver;

/* NULL until `irc_load_driver` has succeeded, and again once the process is exiting. */
const Driver *irc_driver(void);
void irc_load_driver(Worker *worker);
/* Fails the call unless `status` is success. `action` completes "the GPU could not". */
void irc_require(Worker *worker, int status, const char *action);
/* The context that the CUDA runtime and PyTorch use for a device. It is kept for good, as they keep
 * it, since results and weights may outlive everything else. */
Context *irc_primary_context(Worker *worker, int device);
/* Whether the context is current, or one of those. The handle of any other may have been destroyed.
 */
bool irc_context_exists(const Context *context);

#endif
