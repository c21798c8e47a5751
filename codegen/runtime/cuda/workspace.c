/* The start and the end of a call on a GPU: its context, its stream and its memory. */
#include "codegen/runtime/cuda/workspace.h"

int snprintf(char *text, size_t size, const char *format, ...);

static ThreadSlot stream_slot;

int irc_set_stream(void *stream) {
    return irc_slot_put(&stream_slot, stream, NULL) ? 0 : irc_report("out of memory");
}

__attribute__((destructor)) static void close_stream_slot(void) { irc_slot_close(&stream_slot); }

/* The GPU of the first tensor that lies on one, or -1. */
static int find_ordinal(void *const *tensors, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (tensors[i] && irc_is_on_gpu(tensors[i]))
            return ((const DLTensor *)tensors[i])->device_id;
    return -1;
}

/* The caller's context serves, unless it has none or the tensors lie on another GPU. */
static Context *enter_context(Worker *worker, int ordinal) {
    const Driver *driver = irc_driver();
    Context *context;
    int current, wanted;
    irc_require(worker, driver->current_context(&context), "tell its context");
    if (context)
        irc_require(worker, driver->current_device(&current), "tell its device");
    if (context && ordinal < 0)
        wanted = current;
    else
        irc_require(worker, driver->find_device(&wanted, ordinal < 0 ? 0 : ordinal), "be found");
    /* A device's handle is its ordinal. */
    worker->gpu_id = wanted;
    if (context && current == wanted)
        return context;
    context = irc_primary_context(worker, wanted);
    irc_require(worker, driver->push_context(context), "change its context");
    worker->has_pushed_context = true;
    return context;
}

static void set_up(Worker *worker, Context *context, uint64_t context_id, Stream *stream) {
    Workspace *workspace = irc_zeroed_allocate(worker, sizeof *workspace);
    *workspace = (Workspace){.next = worker->workspaces,
                             .values.is_on_gpu = true,
                             .scratch.is_on_gpu = true,
                             .stream = stream};
    worker->workspace = worker->workspaces = workspace;
    void *pinned;
    irc_require(worker, irc_driver()->allocate_pinned(&pinned, sizeof(KernelFailure)),
                "allocate memory");
    workspace->seen = pinned;
    workspace->seen->check = 0;
    irc_join_session(worker, context, context_id, &workspace->session);
    workspace->failure = irc_gpu_allocate(worker, sizeof(KernelFailure));
    irc_require(worker, irc_driver()->create_event(&workspace->finished, EVENT_WITHOUT_TIMING),
                "create an event");
    workspace->unseen = CHECKS_AWAITED; /* So that the record is cleared. */
    workspace->is_ready = true;
}

/* Reports an earlier call's failure if it has arrived. That of a call that failed is forgotten. */
static void settle_failure(Worker *worker) {
    Workspace *workspace = worker->workspace;
    if (workspace->is_overdue) {
        if (__atomic_load_n(&workspace->seen->check, __ATOMIC_RELAXED))
            irc_gpu_wait(worker);
    } else if (workspace->unseen) {
        irc_require(
            worker,
            irc_driver()->fill(workspace->failure, 0, sizeof(KernelFailure), workspace->stream),
            "clear memory");
        workspace->seen->check = 0;
        workspace->unseen = CHECKS_NONE;
    }
}

void irc_gpu_open(Worker *worker, void *const *tensors, int64_t count) {
    irc_load_driver(worker);
    const Driver *driver = irc_driver();
    int ordinal = find_ordinal(tensors, count);
    worker->has_gpu_tensors = ordinal >= 0;
    Context *context = worker->context = enter_context(worker, ordinal);
    irc_require(worker, driver->identify_context(context, &worker->context_id),
                "identify its context");
    Stream *stream = irc_slot_get(&stream_slot);
    Workspace *workspace = worker->workspaces;
    while (workspace && workspace->session->context_id != worker->context_id)
        workspace = workspace->next;
    worker->workspace = workspace;
    if (!workspace)
        set_up(worker, context, worker->context_id, stream);
    /* The last call may still be using this memory. An equal handle does not prove one stream: it
     * may be that of each thread's own, or have been a destroyed one's. */
    else
        irc_require(worker, driver->follow_event(stream, workspace->finished, 0),
                    "order two streams");
    worker->workspace->stream = stream;
    settle_failure(worker);
}

/* Queues the copy that fills `seen`. */
static void fetch_failure(Worker *worker) {
    const Workspace *workspace = worker->workspace;
    if (workspace->unseen)
        irc_require(worker,
                    irc_driver()->download(workspace->seen, workspace->failure,
                                           sizeof(KernelFailure), workspace->stream),
                    "copy memory");
}

void irc_gpu_wait(Worker *worker) {
    Workspace *workspace = worker->workspace;
    fetch_failure(worker);
    irc_require(worker, irc_driver()->wait(workspace->stream), "finish its work");
    const KernelFailure *failure = workspace->seen;
    bool was_overdue = workspace->is_overdue;
    workspace->is_overdue = false;
    if (failure->check) {
        const ImageCheck *check = irc_image.checks[failure->check - 1];
        char message[MESSAGE_BYTES];
        snprintf(message, sizeof message, check->format, check->text, failure->numbers[0],
                 failure->numbers[1], failure->numbers[2]);
        irc_fail(worker, "%s%s", message, was_overdue ? " (perhaps in an earlier call)" : "");
    }
    workspace->unseen = CHECKS_NONE;
}

/* Each idle worker may hold a failure. One that was taken from them still points to the rest. */
static void synchronize(Worker *worker, const Entry *entry, void **arguments) {
    (void)entry;
    irc_gpu_open(worker, arguments, 0);
    irc_gpu_wait(worker);
    if (worker->next_idle && irc_synchronize())
        irc_fail(worker, "%s", irc_last_error());
}

int irc_synchronize(void) { return irc_with_worker(synchronize, NULL, NULL); }

void irc_gpu_finish(Worker *worker) {
    Workspace *workspace = worker->workspace;
    if (workspace->unseen == CHECKS_AWAITED)
        irc_gpu_wait(worker);
    fetch_failure(worker);
    workspace->is_overdue = workspace->unseen != CHECKS_NONE;
    irc_require(worker, irc_driver()->record_event(workspace->finished, workspace->stream),
                "record an event");
}

static void free_workspace(Workspace **link, bool is_alive) {
    Workspace *workspace = *link;
    *link = workspace->next;
    /* The memory of a context that is gone went with it. */
    workspace->values.is_on_gpu = workspace->scratch.is_on_gpu = is_alive;
    irc_region_free(&workspace->values);
    irc_region_free(&workspace->scratch);
    if (is_alive)
        irc_gpu_free(NULL, workspace->failure);
    /* That has waited for any copy from it. */
    if (is_alive && workspace->seen)
        irc_driver()->free_pinned(workspace->seen);
    if (is_alive && workspace->finished)
        irc_driver()->destroy_event(workspace->finished);
    if (workspace->session)
        irc_leave_session(workspace->session, is_alive);
    free(workspace);
}

/* From here on nothing can be done about an error, so statuses only decide what to skip. */

void irc_gpu_close(Worker *worker) {
    Workspace *workspace = worker->workspace;
    if (workspace) {
        if (worker->has_failed)
            irc_driver()->wait(workspace->stream);
        irc_region_rewind(&workspace->values);
        irc_region_rewind(&workspace->scratch);
        if (!workspace->is_ready)
            free_workspace(&worker->workspaces, true);
    }
    if (worker->has_pushed_context)
        irc_driver()->pop_context(&(Context *){0});
    worker->has_pushed_context = false;
    worker->workspace = NULL;
}

void irc_gpu_free_workspaces(Worker *worker, bool is_last_chance) {
    const Driver *driver = irc_driver();
    for (Workspace **link = &worker->workspaces; *link;) {
        const Session *session = (*link)->session;
        bool exists = driver && irc_context_exists(session->context);
        if (!exists && !is_last_chance) {
            link = &(*link)->next;
            continue;
        }
        /* A new context may have the handle of a destroyed one. */
        uint64_t id;
        bool is_alive = exists && driver->identify_context(session->context, &id) == 0 &&
                        id == session->context_id && driver->push_context(session->context) == 0;
        free_workspace(link, is_alive);
        if (is_alive)
            driver->pop_context(&(Context *){0});
    }
}
