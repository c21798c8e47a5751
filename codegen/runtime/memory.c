/* Regions: the workspace of a call, which later calls use again. */
#include "codegen/runtime/runtime.h"

enum { LEAST_CHUNK = 1 << 16, HUGE_PAGE = 1 << 21, ADVISE_HUGE_PAGES = 14 };
#define LARGEST_BLOCK ((int64_t)1 << 48)

struct Chunk {
    Chunk *previous, *next;
    int64_t size, used;
    char *data; /* `bytes`, or memory on a GPU. */
    _Alignas(CACHE_LINE) char bytes[];
};

static int64_t round_up(int64_t size, int64_t unit) { return (size + unit - 1) & -unit; }

void *irc_system_allocate(Worker *worker, int64_t bytes) {
    /* Weights and large tensors are swept too quickly for the TLB to cover them in small pages. */
    int64_t unit = bytes >= 2 * (int64_t)HUGE_PAGE ? HUGE_PAGE : CACHE_LINE;
    size_t size = (size_t)round_up(bytes ? bytes : 1, CACHE_LINE);
    void *memory;
    /* aligned_alloc would need a whole number of huge pages, up to half as much again. */
    if (posix_memalign(&memory, (size_t)unit, size))
        irc_fail(worker, "out of memory: %ld bytes were needed", bytes);
    if (unit == HUGE_PAGE)
        madvise(memory, size, ADVISE_HUGE_PAGES);
    return memory;
}

void *irc_zeroed_allocate(Worker *worker, size_t bytes) {
    void *memory = calloc(1, bytes);
    if (!memory)
        irc_fail(worker, "out of memory");
    return memory;
}

void irc_copy(Worker *worker, void *to, const void *from, int64_t bytes, Sides sides) {
    if (bytes && HAS_GPU && sides != WITHIN_HOST)
        irc_gpu_copy(worker, to, from, bytes, sides);
    else if (bytes)
        memmove(to, from, (size_t)bytes);
}

static void free_chunks(const Region *region, Chunk **link) {
    while (*link) {
        Chunk *chunk = *link;
        *link = chunk->next;
        if (HAS_GPU && region->is_on_gpu)
            irc_gpu_free(NULL, chunk->data);
        free(chunk);
    }
}

/* The chunk is linked before it is whole, so that a failure leaks nothing. */
static void add_chunk(Worker *worker, const Region *region, Chunk **link, int64_t size) {
    bool is_on_gpu = HAS_GPU && region->is_on_gpu;
    Chunk *chunk = irc_system_allocate(worker, (int64_t)sizeof(Chunk) + (is_on_gpu ? 0 : size));
    *chunk = (Chunk){.previous = region->current, .next = *link};
    if (chunk->next)
        chunk->next->previous = chunk;
    *link = chunk;
    chunk->data = is_on_gpu ? irc_gpu_allocate(worker, size) : chunk->bytes;
    chunk->size = size;
}

void *irc_region_allocate(Worker *worker, Region *region, int64_t bytes) {
    if (bytes < 0 || bytes > LARGEST_BLOCK)
        irc_fail(worker, "cannot allocate %ld bytes", bytes);
    bytes = round_up(bytes ? bytes : 1, CACHE_LINE);
    Chunk *chunk = region->current;
    if (!chunk || chunk->used + bytes > chunk->size) {
        Chunk **link = chunk ? &chunk->next : &region->first;
        /* Chunks that no longer suit are dropped, so that calls of many sizes add up to no more. */
        if (!*link || (*link)->size < bytes) {
            if (HAS_GPU && region->is_on_gpu && *link)
                irc_gpu_flush(worker);
            if (!region->keeps_chunks)
                free_chunks(region, link);
            add_chunk(worker, region, link, bytes > LEAST_CHUNK ? bytes : LEAST_CHUNK);
        }
        chunk = region->current = *link;
        chunk->used = 0;
    }
    chunk->used += bytes;
    return chunk->data + chunk->used - bytes;
}

void irc_region_release(Region *region, const char *memory) {
    Chunk *chunk = region->current;
    while ((uintptr_t)memory - (uintptr_t)chunk->data >= (uintptr_t)chunk->size)
        chunk = chunk->previous;
    chunk->used = memory - chunk->data;
    region->current = chunk;
}

bool irc_region_exceeds(const Region *region, const char *memory, int64_t bytes) {
    const Chunk *chunk = region->current;
    for (; bytes >= 0 && (uintptr_t)memory - (uintptr_t)chunk->data >= (uintptr_t)chunk->size;
         chunk = chunk->previous)
        bytes -= chunk->used;
    return bytes < 0 || chunk->data + chunk->used - memory > bytes;
}

void irc_region_rewind(Region *region) { region->current = NULL; }

void irc_region_free(Region *region) {
    free_chunks(region, &region->first);
    region->current = NULL;
}

void *irc_allocate(Worker *worker, int64_t bytes) {
    return irc_region_allocate(worker, &worker->values, bytes);
}

void *irc_allocate_elements(Worker *worker, int64_t bytes) {
    return irc_region_allocate(worker, HAS_GPU ? irc_gpu_values(worker) : &worker->values, bytes);
}

void *irc_as_elements(Worker *worker, const void *data, int64_t bytes) {
    if (!HAS_GPU)
        return (void *)data;
    void *elements = irc_allocate_elements(worker, bytes);
    irc_copy(worker, elements, data, bytes, TO_GPU);
    return elements;
}

void *irc_duplicate(Worker *worker, Region *region, const void *data, int64_t bytes) {
    void *copy = irc_region_allocate(worker, region, bytes);
    return bytes ? memmove(copy, data, (size_t)bytes) : copy;
}

void *irc_push_scratch(Worker *worker, int64_t bytes) {
    return irc_region_allocate(worker, &worker->scratch, bytes);
}

void irc_pop_scratch(Worker *worker, const char *memory) {
    irc_region_release(&worker->scratch, memory);
}

int64_t irc_count_bytes(Worker *worker, const char *place, int64_t element_bytes, int64_t rank,
                        const int64_t *shape) {
    int64_t bytes = element_bytes;
    for (int64_t i = 0; i < rank; i++) {
        if (shape[i] < 0)
            irc_fail(worker, "%sa tensor cannot have the dimension %ld", place, shape[i]);
        if (__builtin_mul_overflow(bytes, shape[i], &bytes))
            bytes = INT64_MAX;
    }
    if (bytes > LARGEST_BLOCK)
        irc_fail(worker, "%sa tensor would have more than %ld bytes", place, LARGEST_BLOCK);
    return bytes;
}

/* Only the function that the caller named may use its destinations, so the first to ask has them.
 */
Destination *irc_take_destinations(Worker *worker) {
    Destination *destinations = worker->offered;
    worker->offered = NULL;
    return destinations;
}

void irc_fill_destination(Worker *worker, Destination *place, int64_t bytes) {
    bool is_on_gpu = HAS_GPU && place->is_on_gpu;
    place->is_lent = is_on_gpu && worker->lender;
    place->data = place->is_lent ? worker->lender->allocate(worker->lender, worker,
                                                            place - worker->destinations, bytes)
                                 : irc_lasting_allocate(worker, bytes, is_on_gpu);
    place->bytes = bytes;
    place->is_ours = true;
}

void *irc_lasting_allocate(Worker *worker, int64_t bytes, bool is_on_gpu) {
    return HAS_GPU && is_on_gpu ? irc_gpu_allocate(worker, bytes)
                                : irc_system_allocate(worker, bytes);
}

void irc_lasting_free(void *data, bool is_on_gpu, void *context) {
    if (HAS_GPU && is_on_gpu)
        irc_gpu_free(context, data);
    else
        free(data);
}

void *irc_allocate_result(Worker *worker, Destination *destinations, int64_t index, int64_t bytes) {
    Destination *place = destinations ? &destinations[index] : NULL;
    if (place && place->is_usable && !place->data)
        irc_fill_destination(worker, place, bytes);
    return place && place->is_usable && place->bytes == bytes
               ? place->data
               : irc_allocate_elements(worker, bytes);
}
