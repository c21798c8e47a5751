/* The stand-in's functions by name, what all of them check, and the life of its handles. */
#include "codegen/simulator/driver.h"

#include <stdlib.h>
#include <string.h>

static const char *const object_names[] = {[OBJECT_CONTEXT] = "context",
                                           [OBJECT_STREAM] = "stream",
                                           [OBJECT_EVENT] = "event",
                                           [OBJECT_MODULE] = "module",
                                           [OBJECT_FUNCTION] = "function",
                                           [OBJECT_GRAPH] = "graph",
                                           [OBJECT_READY_GRAPH] = "executable graph",
                                           [OBJECT_ALLOCATION] = "allocation",
                                           [OBJECT_PINNED] = "pinned allocation"};

Result driver_refuse(Driver *driver, Result result, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    driver->refusal_text = arena_vformat(driver->arena, format, arguments);
    va_end(arguments);
    return driver->refusal = result;
}

Result driver_fault(Driver *driver, Result result, const char *message) {
    driver_refuse(driver, result, "%s", message);
    driver->fault = driver->fault ? driver->fault : driver->refusal_text;
    return result;
}

void *driver_create(Driver *driver, ObjectKind kind, size_t bytes, Context *context) {
    Object *object = arena_allocate(driver->arena, bytes);
    *object = (Object){kind, context};
    map_add(driver->arena, &driver->handles, object);
    VECTOR_PUSH(driver->arena, &driver->living, object);
    return object;
}

void driver_destroy(Driver *driver, Object *object) {
    if (object->kind == OBJECT_ALLOCATION) {
        free(((Allocation *)object)->memory.data);
        free(((Allocation *)object)->memory.states);
    }
    object->is_destroyed = true;
    int index = --driver->living.count;
    while (driver->living.items[index] != object)
        index--;
    memmove(&driver->living.items[index], &driver->living.items[index + 1],
            (size_t)(driver->living.count - index) * sizeof object);
}

Result driver_check(Driver *driver, const void *handle, ObjectKind kind, const Context *context) {
    const Object *object = handle;
    const char *name = object_names[kind];
    Result result = kind == OBJECT_CONTEXT ? RESULT_INVALID_CONTEXT : RESULT_INVALID_HANDLE;
    if (!handle || !map_has(&driver->handles, handle) || object->kind != kind)
        return driver_refuse(driver, result, "the handle is not of any %s", name);
    if (object->is_destroyed)
        return driver_refuse(driver, kind == OBJECT_CONTEXT ? RESULT_CONTEXT_IS_DESTROYED : result,
                             "the %s has been destroyed", name);
    if (context && object->context != context)
        return driver_refuse(driver, result, "the %s belongs to another context", name);
    return RESULT_SUCCESS;
}

static Result initialise(Driver *driver, unsigned flags) {
    if (flags)
        return driver_refuse(driver, RESULT_INVALID_VALUE, "the flags must be 0");
    driver->is_initialised = true;
    return RESULT_SUCCESS;
}

static Result describe_error(Driver *driver, Result result, const char **text) {
    *text = !result                     ? "no error"
            : result == driver->refusal ? driver->refusal_text
                                        : "an earlier error";
    return RESULT_SUCCESS;
}

#define ROW(name, parameters, function, ...) \
    {name, parameters, (JitFunction *)function, __VA_ARGS__}
const DriverFunction driver_functions[] = {
    ROW("cuGetErrorString", "ip", describe_error, NEEDS_NOTHING),
    ROW("cuInit", "i", initialise, NEEDS_NOTHING),
    ROW("cuDeviceGet", "pi", context_get_device_at, NEEDS_INIT),
    ROW("cuDevicePrimaryCtxRetain", "pi", context_retain_primary, NEEDS_INIT),
    ROW("cuCtxCreate_v2", "pii", context_create, NEEDS_INIT),
    ROW("cuCtxDestroy_v2", "p", context_destroy, NEEDS_INIT, true),
    ROW("cuCtxGetCurrent", "p", context_get_current, NEEDS_INIT),
    ROW("cuCtxGetId", "pp", context_get_id, NEEDS_INIT),
    ROW("cuCtxGetDevice", "p", context_get_device, NEEDS_CONTEXT),
    ROW("cuCtxPushCurrent_v2", "p", context_push, NEEDS_INIT),
    ROW("cuCtxPopCurrent_v2", "p", context_pop, NEEDS_INIT, true),
    ROW("cuCtxSynchronize", "", context_synchronize, NEEDS_CONTEXT, true),
    ROW("cuModuleLoadData", "pp", module_load, NEEDS_CONTEXT),
    ROW("cuModuleUnload", "p", module_unload, NEEDS_CONTEXT, true),
    ROW("cuModuleGetFunction", "ppp", module_find, NEEDS_CONTEXT),
    ROW("cuFuncSetAttribute", "pii", module_set_attribute, NEEDS_CONTEXT),
    ROW("cuLaunchKernel", "piiiiiiippp", module_launch, NEEDS_CONTEXT),
    ROW("cuMemAlloc_v2", "pp", memory_allocate, NEEDS_CONTEXT),
    ROW("cuMemFree_v2", "p", memory_free, NEEDS_CONTEXT, true),
    ROW("cuMemAllocHost_v2", "pp", memory_allocate_pinned, NEEDS_CONTEXT),
    ROW("cuMemFreeHost", "p", memory_free_pinned, NEEDS_CONTEXT, true),
    ROW("cuMemcpyHtoDAsync_v2", "pppp", memory_copy_in, NEEDS_CONTEXT),
    ROW("cuMemcpyDtoHAsync_v2", "pppp", memory_copy_out, NEEDS_CONTEXT),
    ROW("cuMemcpyDtoDAsync_v2", "pppp", memory_copy, NEEDS_CONTEXT),
    ROW("cuMemsetD8Async", "pipp", memory_fill, NEEDS_CONTEXT),
    ROW("cuStreamCreate", "pi", stream_create, NEEDS_CONTEXT),
    ROW("cuStreamDestroy_v2", "p", stream_destroy, NEEDS_INIT, true),
    ROW("cuStreamSynchronize", "p", stream_synchronize, NEEDS_CONTEXT),
    ROW("cuStreamWaitEvent", "ppi", stream_wait, NEEDS_CONTEXT),
    ROW("cuEventCreate", "pi", event_create, NEEDS_CONTEXT),
    ROW("cuEventRecord", "pp", event_record, NEEDS_CONTEXT),
    ROW("cuEventDestroy_v2", "p", event_destroy, NEEDS_INIT, true),
    ROW("cuGraphCreate", "pi", graph_create, NEEDS_CONTEXT),
    ROW("cuGraphAddKernelNode_v2", "ppppp", graph_add_kernel, NEEDS_CONTEXT),
    ROW("cuGraphInstantiateWithFlags", "ppp", graph_instantiate, NEEDS_CONTEXT),
    ROW("cuGraphExecKernelNodeSetParams_v2", "ppp", graph_change_kernel, NEEDS_CONTEXT),
    ROW("cuGraphLaunch", "pp", graph_launch, NEEDS_CONTEXT),
    ROW("cuGraphDestroy", "p", graph_destroy, NEEDS_INIT, true),
    ROW("cuGraphExecDestroy", "p", graph_destroy_ready, NEEDS_INIT, true),
    ROW("cuStreamBeginCapture_v2", "pi", capture_begin, NEEDS_CONTEXT),
    ROW("cuStreamEndCapture", "pp", capture_end, NEEDS_CONTEXT),
    ROW("cuStreamGetCaptureInfo_v2", "ppp", capture_describe, NEEDS_CONTEXT),
    ROW("cuThreadExchangeStreamCaptureMode", "p", capture_exchange_mode, NEEDS_INIT, true),
};
const int driver_function_count = COUNT_OF(driver_functions);

Result driver_enter(Driver *driver, const DriverFunction *function) {
    pthread_mutex_lock(&driver->lock);
    driver->is_failing = function->function != (JitFunction *)describe_error &&
                         ++driver->trouble.calls == driver->trouble.failing_call;
    if (driver->is_failing)
        driver->trouble.failed = function->name;
    if (driver->is_failing && !function->is_release) {
        stream_finish_all(driver, NULL);
        return RESULT_UNKNOWN;
    }
    if (function->need >= NEEDS_INIT && !driver->is_initialised)
        return driver_refuse(driver, RESULT_NOT_INITIALIZED, "cuInit has not been called");
    if (function->need < NEEDS_CONTEXT)
        return RESULT_SUCCESS;
    const Context *context = context_current(driver);
    if (!context)
        return driver_refuse(driver, RESULT_INVALID_CONTEXT, "no context is current");
    DRIVER_TRY(driver_check(driver, context, OBJECT_CONTEXT, NULL));
    if (context->fault && !function->is_release)
        return driver_refuse(driver, context->fault, "%s", driver->fault);
    return RESULT_SUCCESS;
}

Result driver_leave(Driver *driver, Result result) {
    if (driver->is_failing)
        result = driver_refuse(driver, RESULT_UNKNOWN, "this call was told to fail");
    pthread_mutex_unlock(&driver->lock);
    return result;
}

void *driver_open(Driver *driver, const char *name) {
    return !driver->trouble.has_no_driver && strcmp(name, "libcuda.so.1") == 0 ? driver : NULL;
}

JitFunction *driver_find(void *library, const char *name) {
    return library ? simulator_driver_function(library, name) : NULL;
}

JitFunction *simulator_driver_function(Simulator *simulator, const char *name) {
    for (int i = 0; i < driver_function_count; i++)
        if (strcmp(name, driver_functions[i].name) == 0)
            return simulator->entries[i];
    return NULL;
}

/* Work that is still waiting is dropped: the code of its kernels has been unloaded. */
void driver_dispose(void *state) {
    Driver *driver = state;
    VECTOR_EACH (Object *, object, driver->living)
        if ((*object)->kind == OBJECT_CONTEXT)
            ((Context *)*object)->fault = RESULT_CONTEXT_IS_DESTROYED;
    stream_finish_all(driver, NULL);
    while (driver->living.count)
        driver_destroy(driver, driver->living.items[driver->living.count - 1]);
    pthread_mutex_destroy(&driver->lock);
    arena_destroy(driver->arena);
}

const char *simulator_leak(Simulator *simulator) {
    for (int i = simulator->living.count - 1; i >= 0; i--)
        if (!simulator->living.items[i]->is_implicit)
            return object_names[simulator->living.items[i]->kind];
    VECTOR_EACH (const MapEntry, entry, simulator->stacks)
        if (((const ContextStack *)entry->value)->count)
            return "current context";
    return NULL;
}

const char *simulator_fault(const Simulator *simulator) { return simulator->fault; }

SimulatorTrouble *simulator_trouble(Simulator *simulator) { return &simulator->trouble; }
