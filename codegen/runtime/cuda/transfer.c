/* A GPU's memory, and copies to and from it. */
#include "codegen/runtime/cuda/workspace.h"

void *irc_gpu_allocate(Worker *worker, int64_t bytes) {
    void *memory;
    irc_require(worker, irc_driver()->allocate(&memory, bytes ? (size_t)bytes : 1),
                "allocate memory");
    return memory;
}

/* The driver does not promise to wait for the work that uses the memory. */
void irc_gpu_free(void *context, void *memory) {
    const Driver *driver = irc_driver();
    if (!memory || !driver || (context && driver->push_context(context) != 0))
        return;
    driver->wait_for_context();
    driver->free(memory);
    if (context)
        driver->pop_context(&(Context *){0});
}

void irc_gpu_copy(Worker *worker, void *to, const void *from, int64_t bytes, Sides sides) {
    const Driver *driver = irc_driver();
    if (sides != WITHIN_GPU)
        irc_require_no_capture(worker);
    irc_gpu_flush(worker);
    irc_require(worker,
                (sides == TO_GPU ? driver->upload
                 : sides == FROM_GPU
                     ? driver->download
                     : driver->copy)(to, from, (size_t)bytes, worker->workspace->stream),
                "copy memory");
    /* The driver may touch the host's memory after it returns, even if that is not pinned. */
    if (sides != WITHIN_GPU)
        irc_gpu_wait(worker);
}

Region *irc_gpu_values(Worker *worker) { return &worker->workspace->values; }

void *irc_push_gpu_scratch(Worker *worker, int64_t bytes) {
    return irc_region_allocate(worker, &worker->workspace->scratch, bytes);
}

void irc_pop_gpu_scratch(Worker *worker, const char *memory) {
    irc_region_release(&worker->workspace->scratch, memory);
}
