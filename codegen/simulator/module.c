/* The stand-in's modules and launches. Whatever its image, a module has the simulator's kernels. */
#include "codegen/simulator/driver.h"

#include <stdlib.h>
#include <string.h>

enum {
    ATTRIBUTE_DYNAMIC_SHARED_BYTES = 8,
    DEFAULT_SHARED_LIMIT = 48 << 10,
    PRIVATE_LIMIT = 512 << 10,
    PARAMETER_BYTE_LIMIT = 32764 /* With PTX 8.1, which the emitter chooses when it must. */
};

Result module_load(Driver *driver, Object **module, const void *image) {
    if (!image)
        return driver_refuse(driver, RESULT_INVALID_VALUE, "the image is NULL");
    *module = driver_create(driver, OBJECT_MODULE, sizeof **module, context_current(driver));
    return RESULT_SUCCESS;
}

static KernelHandle *as_function_of(Object *object, const Object *module) {
    KernelHandle *function = (KernelHandle *)object;
    return object->kind == OBJECT_FUNCTION && function->module == module ? function : NULL;
}

Result module_unload(Driver *driver, Object *module) {
    DRIVER_TRY(driver_check(driver, module, OBJECT_MODULE, context_current(driver)));
    stream_finish_all(driver, module->context);
    for (int i = driver->living.count - 1; i >= 0; i--)
        if (as_function_of(driver->living.items[i], module))
            driver_destroy(driver, driver->living.items[i]);
    driver_destroy(driver, module);
    return RESULT_SUCCESS;
}

Result module_find(Driver *driver, KernelHandle **function, Object *module, const char *name) {
    DRIVER_TRY(driver_check(driver, module, OBJECT_MODULE, context_current(driver)));
    VECTOR_EACH (Object *, object, driver->living)
        if ((*function = as_function_of(*object, module)) &&
            strcmp((*function)->kernel->name, name) == 0)
            return RESULT_SUCCESS;
    VECTOR_EACH (const Kernel, kernel, driver->kernels) {
        if (strcmp(kernel->name, name) != 0)
            continue;
        *function = driver_create(driver, OBJECT_FUNCTION, sizeof **function, module->context);
        **function = (KernelHandle){(*function)->object, kernel, module, DEFAULT_SHARED_LIMIT};
        (*function)->object.is_implicit = true;
        return RESULT_SUCCESS;
    }
    return driver_refuse(driver, RESULT_NOT_FOUND, "the module has no kernel '%s'", name);
}

Result module_set_attribute(Driver *driver, KernelHandle *function, int attribute, int value) {
    DRIVER_TRY(driver_check(driver, function, OBJECT_FUNCTION, context_current(driver)));
    if (attribute != ATTRIBUTE_DYNAMIC_SHARED_BYTES)
        return driver_refuse(driver, RESULT_INVALID_VALUE, "attribute %d is not simulated",
                             attribute);
    if (value < 0 || value > driver->gpu.shared_bytes)
        return driver_refuse(driver, RESULT_INVALID_VALUE,
                             "a block cannot have %d bytes of shared memory on sm_%d", value,
                             driver->gpu.architecture);
    function->shared_limit = value;
    return RESULT_SUCCESS;
}

/* An annotation that states some sizes means 1 for the others. */
static uint32_t stated_size(const uint32_t sizes[3], int axis) {
    return sizes[axis] ? sizes[axis] : 1;
}

static bool is_stated(const uint32_t sizes[3]) { return sizes[0] || sizes[1] || sizes[2]; }

static const char *fault_in_sizes(const Gpu *gpu, const Kernel *kernel, const Position *sizes) {
    uint64_t most = 1;
    for (int axis = 0; axis < 3; axis++) {
        uint32_t threads = sizes->threads[axis];
        if (!sizes->blocks[axis] || !threads)
            return "is empty";
        if (sizes->blocks[axis] > grid_limit(axis))
            return "has too many blocks";
        if (threads > (uint32_t)(axis == 2 ? gpu->threads_along_z : gpu->threads_per_block) ||
            volume_of(sizes->threads) > (uint64_t)gpu->threads_per_block)
            return "has too many threads";
        if (is_stated(kernel->required_threads) &&
            threads != stated_size(kernel->required_threads, axis))
            return "differs from the kernel's reqntid";
        most *= stated_size(kernel->most_threads, axis);
    }
    return is_stated(kernel->most_threads) && volume_of(sizes->threads) > most
               ? "exceeds the kernel's maxntid"
               : NULL;
}

static Result check_resources(Driver *driver, const KernelHandle *function, const Launch *launch) {
    const Kernel *kernel = function->kernel;
    const uint32_t *blocks = launch->sizes.blocks, *threads = launch->sizes.threads;
    const char *fault = fault_in_sizes(&driver->gpu, kernel, &launch->sizes);
    if (fault)
        return driver_refuse(driver, RESULT_INVALID_VALUE,
                             "a launch of '%s' with (%u, %u, %u) blocks of (%u, %u, %u) threads %s",
                             kernel->name, blocks[0], blocks[1], blocks[2], threads[0], threads[1],
                             threads[2], fault);
    if (launch->shared_bytes > (size_t)function->shared_limit)
        return driver_refuse(driver, RESULT_INVALID_VALUE,
                             "'%s' is launched with %zu bytes of shared memory, but may have %d",
                             kernel->name, launch->shared_bytes, function->shared_limit);
    int parameter_bytes = 0;
    VECTOR_EACH (const Parameter, parameter, kernel->parameters)
        parameter_bytes += (-parameter_bytes & (parameter->bytes - 1)) + parameter->bytes;
    if (kernel->private_bytes > PRIVATE_LIMIT || parameter_bytes > PARAMETER_BYTE_LIMIT)
        return driver_refuse(driver, RESULT_LAUNCH_OUT_OF_RESOURCES,
                             "'%s' has %zu bytes of private memory and %d of parameters; a GPU "
                             "allows %d and %d",
                             kernel->name, kernel->private_bytes, parameter_bytes, PRIVATE_LIMIT,
                             PARAMETER_BYTE_LIMIT);
    return RESULT_SUCCESS;
}

typedef struct {
    Work work;
    Launch launch;
    uint64_t words[]; /* The arguments, and then the memories. */
} LaunchWork;

static void point_at_words(LaunchWork *queued) {
    Launch *launch = &queued->launch;
    launch->arguments = queued->words;
    launch->memories = (const Memory **)(queued->words + launch->kernel->parameters.count);
}

/* Turns a device address into this machine's. */
static Result translate(Driver *driver, LaunchWork *queued, int index) {
    const Kernel *kernel = queued->launch.kernel;
    uint64_t *address = &queued->words[index];
    const Allocation *allocation = memory_find(driver, *address, 0);
    const char *fault = NULL;
    if (!allocation)
        fault = "is not an address on the device";
    else if (allocation->object.context != context_current(driver))
        fault = "belongs to another context";
    else if (*address % (uint64_t)kernel->parameters.items[index].alignment)
        fault = "is less aligned than the kernel assumes";
    if (fault)
        return driver_refuse(driver, RESULT_INVALID_VALUE, "argument %d of '%s' %s", index,
                             kernel->name, fault);
    *address &= ~DEVICE_TAG;
    queued->launch.memories[index] = &allocation->memory;
    return RESULT_SUCCESS;
}

static Result take_arguments(Driver *driver, LaunchWork *queued, void **arguments) {
    const Kernel *kernel = queued->launch.kernel;
    point_at_words(queued);
    for (int i = 0; i < kernel->parameters.count; i++) {
        memcpy(&queued->words[i], arguments[i], (size_t)kernel->parameters.items[i].bytes);
        if (kernel->parameters.items[i].alignment && queued->words[i])
            DRIVER_TRY(translate(driver, queued, i));
    }
    return RESULT_SUCCESS;
}

static bool is_freed(const Memory *memory) {
    return memory && ((const Allocation *)((const char *)memory - offsetof(Allocation, memory)))
                         ->object.is_destroyed;
}

/* A graph copies the record, and may outlive the memory that it names. */
static Result run_launch(Driver *driver, Work *work) {
    LaunchWork *queued = (LaunchWork *)work;
    Launch *launch = &queued->launch;
    point_at_words(queued);
    for (int i = 0; i < launch->kernel->parameters.count; i++)
        if (is_freed(launch->memories[i]))
            return driver_fault(driver, RESULT_ILLEGAL_ADDRESS, "a kernel's memory has been freed");
    char fault[FAULT_BYTES];
    launch->fault = fault;
    launch_run(launch);
    return launch->result ? driver_fault(driver, launch->result, fault) : RESULT_SUCCESS;
}

Result module_prepare_launch(Driver *driver, const KernelNode *node, Work **work) {
    KernelHandle *function = node->function;
    DRIVER_TRY(driver_check(driver, function, OBJECT_FUNCTION, context_current(driver)));
    size_t count = (size_t)function->kernel->parameters.count;
    if (node->extra || (count && !node->arguments))
        return driver_refuse(driver, RESULT_INVALID_VALUE, "the arguments must be an array");
    Launch launch = {.kernel = function->kernel,
                     .shared_bytes = node->shared_bytes,
                     .tainted_stores = &driver->tainted_stores,
                     .cores = driver->cores};
    memcpy(launch.sizes.blocks, node->blocks, sizeof node->blocks);
    memcpy(launch.sizes.threads, node->threads, sizeof node->threads);
    DRIVER_TRY(check_resources(driver, function, &launch));
    size_t bytes = sizeof(LaunchWork) + 2 * count * sizeof(uint64_t);
    LaunchWork *queued = calloc(1, bytes);
    if (!queued)
        return driver_refuse(driver, RESULT_OUT_OF_MEMORY, "out of memory");
    *queued = (LaunchWork){{run_launch, bytes}, launch};
    Result result = take_arguments(driver, queued, node->arguments);
    if (result)
        free(queued);
    else
        *work = &queued->work;
    return result;
}

Result module_launch(Driver *driver, KernelHandle *function, unsigned blocks_x, unsigned blocks_y,
                     unsigned blocks_z, unsigned threads_x, unsigned threads_y, unsigned threads_z,
                     unsigned shared_bytes, Stream *stream, void **arguments, void **extra) {
    KernelNode node = {function,
                       {blocks_x, blocks_y, blocks_z},
                       {threads_x, threads_y, threads_z},
                       shared_bytes,
                       arguments,
                       extra};
    Work *work = NULL;
    DRIVER_TRY(module_prepare_launch(driver, &node, &work));
    return stream_add(driver, stream, work);
}
