/* The stand-in's device memory. A copy touches the host's memory only when its turn in the stream
 * comes, which is the latest that the driver's documentation allows. */
#include "codegen/simulator/driver.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ALLOCATION_ALIGNMENT = 256 };

static DeviceAddress address_of(const Allocation *allocation) {
    return (uintptr_t)allocation->memory.data | DEVICE_TAG;
}

const Allocation *memory_find(const Driver *driver, DeviceAddress address, size_t bytes) {
    for (int i = driver->living.count - 1; i >= 0; i--) {
        const Allocation *allocation = (const Allocation *)driver->living.items[i];
        if (allocation->object.kind != OBJECT_ALLOCATION)
            continue;
        uint64_t offset = address - address_of(allocation);
        if (offset <= allocation->memory.bytes && bytes <= allocation->memory.bytes - offset)
            return allocation;
    }
    return NULL;
}

Result memory_allocate(Driver *driver, DeviceAddress *address, size_t bytes) {
    DRIVER_TRY(capture_allow_allocation(driver));
    if (!bytes)
        return driver_refuse(driver, RESULT_INVALID_VALUE, "an allocation cannot be empty");
    /* The system would promise more than it has, and filling that would end the process. */
    size_t capacity = (size_t)sysconf(_SC_PHYS_PAGES) / 2 * (size_t)sysconf(_SC_PAGESIZE);
    void *data = NULL;
    /* With a byte to spare, the end of one allocation is never the start of another. */
    bool fits = bytes < capacity && posix_memalign(&data, ALLOCATION_ALIGNMENT, bytes + 1) == 0;
    uint8_t *states = fits && driver->is_checked ? calloc(bytes, 1) : NULL;
    if (!fits || (driver->is_checked && !states)) {
        free(data);
        return driver_refuse(driver, RESULT_OUT_OF_MEMORY, "out of memory");
    }
    Allocation *allocation =
        driver_create(driver, OBJECT_ALLOCATION, sizeof *allocation, context_current(driver));
    allocation->memory = (Memory){memset(data, GARBAGE, bytes), bytes, states};
    *address = address_of(allocation);
    return RESULT_SUCCESS;
}

Result memory_free(Driver *driver, DeviceAddress address) {
    if (!address)
        return RESULT_SUCCESS;
    Allocation *allocation = (Allocation *)memory_find(driver, address, 0);
    if (!allocation || address != address_of(allocation))
        return driver_refuse(driver, RESULT_INVALID_VALUE, "no allocation starts at this address");
    DRIVER_TRY(driver_check(driver, allocation, OBJECT_ALLOCATION, context_current(driver)));
    DRIVER_TRY(stream_require_idle(driver));
    driver_destroy(driver, &allocation->object);
    return RESULT_SUCCESS;
}

Result memory_allocate_pinned(Driver *driver, void **memory, size_t bytes) {
    DRIVER_TRY(capture_allow_allocation(driver));
    Object *object =
        driver_create(driver, OBJECT_PINNED, sizeof *object + bytes, context_current(driver));
    *memory = memset(object + 1, GARBAGE, bytes);
    return RESULT_SUCCESS;
}

Result memory_free_pinned(Driver *driver, void *memory) {
    Object *object = (Object *)memory - 1;
    DRIVER_TRY(driver_check(driver, object, OBJECT_PINNED, NULL));
    driver_destroy(driver, object);
    return RESULT_SUCCESS;
}

/* Host memory has no states. A fill has no source, and its byte in `staged`. */
typedef struct {
    Work work;
    Memory to, from;
    bool is_to_host;
    char filler; /* Stands in for `from` if that has no data. */
} Copy;

static Result run_copy(Driver *driver, Work *work) {
    const Copy *copy = (const Copy *)work;
    size_t bytes = copy->to.bytes;
    for (size_t i = 0; copy->is_to_host && copy->from.states && i < bytes; i++)
        if (copy->from.states[i] >= STATE_TAINTED)
            return driver_fault(
                driver, RESULT_LAUNCH_FAILED,
                driver->tainted_stores.messages.items[copy->from.states[i] - STATE_TAINTED].value);
    if (copy->from.data)
        memcpy(copy->to.data, copy->from.data, bytes);
    else
        memset(copy->to.data, copy->filler, bytes);
    if (copy->to.states && copy->from.states)
        memcpy(copy->to.states, copy->from.states, bytes);
    else if (copy->to.states)
        memset(copy->to.states, STATE_WRITTEN, bytes);
    return RESULT_SUCCESS;
}

/* Returns NULL if there is no memory. */
static Work *queueable(Copy copy) {
    Copy *queued = malloc(sizeof *queued);
    copy.work = (Work){run_copy, sizeof copy};
    if (queued)
        *queued = copy;
    return (Work *)queued;
}

static Result find_on_device(Driver *driver, DeviceAddress address, size_t bytes, Memory *range) {
    const Allocation *allocation = memory_find(driver, address, bytes);
    if (!allocation)
        return driver_refuse(driver, RESULT_INVALID_VALUE,
                             "these %zu bytes are not within one allocation on the device", bytes);
    size_t offset = address - address_of(allocation);
    const Memory *whole = &allocation->memory;
    *range = (Memory){whole->data + offset, bytes, whole->states ? whole->states + offset : NULL};
    return RESULT_SUCCESS;
}

static Result check_on_host(Driver *driver, const void *pointer) {
    if (!pointer || (uintptr_t)pointer & DEVICE_TAG)
        return driver_refuse(driver, RESULT_INVALID_VALUE, "this is not an address on the host");
    return RESULT_SUCCESS;
}

Result memory_copy_in(Driver *driver, DeviceAddress to, const void *from, size_t bytes,
                      Stream *stream) {
    if (!bytes)
        return RESULT_SUCCESS;
    Memory target = {0};
    DRIVER_TRY(find_on_device(driver, to, bytes, &target));
    DRIVER_TRY(check_on_host(driver, from));
    return stream_add(driver, stream,
                      queueable((Copy){.to = target, .from = {(char *)from, bytes}}));
}

Result memory_copy_out(Driver *driver, void *to, DeviceAddress from, size_t bytes, Stream *stream) {
    if (!bytes)
        return RESULT_SUCCESS;
    Memory source = {0};
    DRIVER_TRY(find_on_device(driver, from, bytes, &source));
    DRIVER_TRY(check_on_host(driver, to));
    return stream_add(driver, stream,
                      queueable((Copy){.to = {to, bytes}, .from = source, .is_to_host = true}));
}

Result memory_copy(Driver *driver, DeviceAddress to, DeviceAddress from, size_t bytes,
                   Stream *stream) {
    if (!bytes)
        return RESULT_SUCCESS;
    Memory target = {0}, source = {0};
    DRIVER_TRY(find_on_device(driver, to, bytes, &target));
    DRIVER_TRY(find_on_device(driver, from, bytes, &source));
    if (to < from + bytes && from < to + bytes)
        return driver_refuse(driver, RESULT_INVALID_VALUE, "the two sides of a copy overlap");
    return stream_add(driver, stream, queueable((Copy){.to = target, .from = source}));
}

Result memory_fill(Driver *driver, DeviceAddress to, unsigned value, size_t bytes, Stream *stream) {
    if (!bytes)
        return RESULT_SUCCESS;
    Memory target = {0};
    DRIVER_TRY(find_on_device(driver, to, bytes, &target));
    return stream_add(driver, stream, queueable((Copy){.to = target, .filler = (char)value}));
}
