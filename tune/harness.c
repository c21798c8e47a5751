#define _DEFAULT_SOURCE /* MAP_ANONYMOUS */
#include "tune/harness.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/cache_line.h"
#include "tune/random.h"

enum { POISON = 0xFF, STAGGER = 17 * CACHE_LINE };

/* Whole pages, between two that fault. */
typedef struct {
    char *start;
    size_t size;
    Tensor tensor;
    const void *initial; /* NULL for poison. */
    bool is_result;
} Region;

struct TuneHarness {
    VECTOR(Region *) regions;
    VECTOR(const Tensor *) tensors; /* The inputs, and then a Relax function's results. */
    VECTOR(const Tensor *) results;
};

static size_t page_size(void) { return (size_t)sysconf(_SC_PAGESIZE); }

static void unmap(void *state) {
    const Region *region = state;
    munmap(region->start - page_size(), region->size + 2 * page_size());
}

/* A negative `offset` puts the tensor at the end. */
static Region *map_region(IrContext *ctx, const Tensor *tensor, ptrdiff_t offset) {
    size_t page = page_size(), bytes = tensor_byte_count(tensor),
           size = (bytes + (offset > 0 ? (size_t)offset : 0) + page) / page * page;
    char *pages = mmap(NULL, size + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages + page, size, PROT_READ | PROT_WRITE) != 0)
        ir_fail(ctx, IR_NO_SPAN, "cannot allocate %zu bytes: %s", size, strerror(errno));
    Region *region = ARENA_NEW(ctx->arena, Region);
    *region = (Region){pages + page, size, *tensor};
    region->tensor.data = region->start + (offset < 0 ? size - bytes : (size_t)offset);
    arena_defer(ctx->arena, unmap, region);
    return region;
}

static void reset(const Region *region) {
    memset(region->start, POISON, region->size);
    if (region->initial)
        memcpy(region->tensor.data, region->initial, tensor_byte_count(&region->tensor));
}

const Tensor *tune_guarded_copy(IrContext *ctx, const Tensor *tensor) {
    Region *region = map_region(ctx, tensor, -1);
    region->initial = tensor->data;
    reset(region);
    return &region->tensor;
}

/* Integers may be indices or sizes, so those that were given stay. */
static const void *seeded(Arena *arena, const Tensor *tensor, bool is_result, TuneRandom *random) {
    DType dtype = dtype_element(tensor->dtype);
    if (!dtype_is_float(dtype) && !is_result)
        return tensor->data;
    char *data = tensor_create(arena, tensor->dtype, tensor->rank, tensor->shape)->data;
    for (size_t at = 0; at < tensor_byte_count(tensor); at += (size_t)dtype_bytes(dtype))
        if (dtype_is_float(dtype))
            dtype_store_float(dtype, data + at, 0.1 + 0.9 * tune_random_fraction(random));
        else
            dtype_store_int(dtype, data + at, tune_random_below(random, 2));
    return data;
}

TuneHarness *tune_harness_create(IrContext *ctx, const IrEntryPoint *entry,
                                 const Tensor *const *inputs, const Tensor *const *results,
                                 TuneSetting setting) {
    TuneHarness *harness = ARENA_NEW(ctx->arena, TuneHarness);
    TuneRandom random = {0};
    int count = entry->inputs.count;
    for (int i = 0; i < count + entry->results.count; i++) {
        const Tensor *given = i < count ? inputs[i] : results[harness->results.count];
        /* Tensors that all start a page would contend for the same sets of the cache. */
        Region *region = map_region(ctx, given,
                                    setting == TUNE_POISONED ? -1
                                    : setting == TUNE_SEEDED ? 0
                                                             : (ptrdiff_t)i * STAGGER);
        region->is_result = i >= count || entry->inputs.items[i].is_written;
        if (setting != TUNE_POISONED)
            region->initial = seeded(ctx->arena, given, region->is_result, &random);
        /* A PrimFunc may read indices from an integer buffer that it also writes. */
        else if (!region->is_result || (i < count && !dtype_is_float(given->dtype)))
            region->initial = given->data;
        VECTOR_PUSH(ctx->arena, &harness->regions, region);
        VECTOR_PUSH(ctx->arena, &harness->tensors, &region->tensor);
        if (region->is_result)
            VECTOR_PUSH(ctx->arena, &harness->results, &region->tensor);
    }
    return harness;
}

void tune_harness_attach(const TuneHarness *harness, Program *program) {
    for (int i = 0; i < harness->regions.count; i++)
        reset(harness->regions.items[i]);
    program_use_memory(program, harness->tensors.items);
}

static bool is_poison(const char *start, const char *end) {
    while (start < end && (unsigned char)*start == POISON)
        start++;
    return start == end;
}

bool tune_harness_is_damaged(const TuneHarness *harness) {
    for (int i = 0; i < harness->regions.count; i++) {
        const Region *region = harness->regions.items[i];
        const char *data = region->tensor.data;
        size_t bytes = tensor_byte_count(&region->tensor);
        if (!is_poison(region->start, data) ||
            !is_poison(data + bytes, region->start + region->size) ||
            (!region->is_result && bytes && memcmp(data, region->initial, bytes) != 0))
            return true;
    }
    return false;
}

const Tensor *const *tune_harness_results(const TuneHarness *harness) {
    return harness->results.items;
}

void tune_touch(const void *data, size_t size) {
    for (size_t at = 0; at < size; at += CACHE_LINE)
        (void)((const volatile char *)data)[at];
}

void tune_harness_warm(const TuneHarness *harness) {
    for (int i = 0; i < harness->regions.count; i++)
        tune_touch(harness->regions.items[i]->start, harness->regions.items[i]->size);
}
