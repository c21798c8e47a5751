/* Calls the simulator's stand-in for CUDA's driver, as a program that owns the GPU would. */
#ifndef IRC_TESTS_DRIVER_H
#define IRC_TESTS_DRIVER_H

#include "codegen/simulator/launch.h"
#include "codegen/simulator/simulator.h"
#include "tests/test.h"

/* Each test file sets this. */
static Simulator *simulator;

/* Each argument after the first must have its parameter's width. Both architectures pass those of a
 * variadic function as they do any others. */
#define DRIVER(name, ...) \
    ((int (*)(uintptr_t, ...))simulator_driver_function(simulator, name))((uintptr_t)__VA_ARGS__)
#define MUST(name, ...) ck_assert_int_eq(DRIVER(name, __VA_ARGS__), RESULT_SUCCESS)

static inline void *create_gpu_context(int device) {
    void *context;
    MUST("cuInit", 0);
    MUST("cuCtxCreate_v2", &context, 0, device);
    return context;
}

static inline void *create_stream(void) {
    void *stream;
    MUST("cuStreamCreate", &stream, 1);
    return stream;
}

/* `data` may be NULL. */
static inline char *upload(const void *data, size_t bytes) {
    char *memory;
    MUST("cuMemAlloc_v2", &memory, bytes);
    if (data)
        MUST("cuMemcpyHtoDAsync_v2", memory, data, bytes, NULL);
    MUST("cuStreamSynchronize", NULL);
    return memory;
}

static inline void download(void *data, const void *memory, size_t bytes, void *stream) {
    MUST("cuMemcpyDtoHAsync_v2", data, memory, bytes, stream);
    MUST("cuStreamSynchronize", stream);
}

#endif
