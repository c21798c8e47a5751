/* The start and the end of a call on a GPU: its context, its stream and its memory. */
#include "codegen/runtime/cuda/workspace.h"

int snprintf(char *text, size_t size, const char *format, ...);

static ThreadSlot stream_slot, lender_slot;

int irc_set_stream(void *stream) {
    return irc_slot_put(&stream_slot, stream, NULL) ? 0 : irc_report("out of memory");
}

int irc_set_lender(Lender *lender) {
    return irc_slot_put(&lender_slot, lender, NULL) ? 0 : irc_report("out of memory");
}

__attribute__((destructor)) static void close_slots(void) {
    irc_slot_close(&stream_slot);
    irc_slot_close(&lender_slot);
}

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

/* A capture forbids allocating unless the thread's mode allows it. Returns the capture's id. */
static uint64_t enter_capture(Worker *worker, Stream *stream) {
    int status;
    uint64_t id = 0;
    irc_require(worker, irc_driver()->find_capture(stream, &status, &id, NULL, NULL, NULL),
                "tell the state of the stream");
    if (!status)
        return 0;
    worker->capture_mode = CAPTURE_MODE_RELAXED;
    irc_require(worker, irc_driver()->exchange_capture_mode(&worker->capture_mode),
                "join a capture");
    worker->is_captured = true;
    return id;
}

void irc_require_no_capture(Worker *worker) {
    if (worker->is_captured)
        irc_fail(worker, "a call that copies to or from the host cannot be captured in a graph; "
                         "keep the tensors on the GPU, and make one call before the capture");
}

static bool serves(const Worker *worker, const Workspace *workspace, Stream *stream,
                   uint64_t capture_id) {
    return workspace->session->context_id == worker->context_id &&
           workspace->is_captured == worker->is_captured &&
           (!worker->is_captured ||
            (workspace->capture_id == capture_id && workspace->stream == stream));
}

static void set_up(Worker *worker, Stream *stream, uint64_t capture_id) {
    Region region = {.is_on_gpu = true, .keeps_chunks = worker->is_captured};
    Workspace *workspace = irc_zeroed_allocate(worker, sizeof *workspace);
    *workspace = (Workspace){.next = worker->workspaces,
                             .values = region,
                             .scratch = region,
                             .stream = stream,
                             .is_captured = worker->is_captured,
                             .capture_id = capture_id};
    worker->workspace = worker->workspaces = workspace;
    void *pinned;
    irc_require(worker, irc_driver()->allocate_pinned(&pinned, sizeof(KernelFailure)),
                "allocate memory");
    workspace->seen = pinned;
    workspace->seen->check = 0;
    irc_join_session(worker, worker->context, worker->context_id, &workspace->session);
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
    worker->lender = irc_slot_get(&lender_slot);
    irc_set_lender(NULL);
    irc_load_driver(worker);
    const Driver *driver = irc_driver();
    int ordinal = find_ordinal(tensors, count);
    worker->has_gpu_tensors = ordinal >= 0;
    Context *context = worker->context = enter_context(worker, ordinal);
    irc_require(worker, driver->identify_context(context, &worker->context_id),
                "identify its context");
    Stream *stream = irc_slot_get(&stream_slot);
    uint64_t capture_id = enter_capture(worker, stream);
    Workspace *workspace = worker->workspaces;
    while (workspace && !serves(worker, workspace, stream, capture_id))
        workspace = workspace->next;
    worker->workspace = workspace;
    if (!workspace)
        set_up(worker, stream, capture_id);
    /* The last call may still be using this memory. An equal handle does not prove one stream: it
     * may be that of each thread's own, or have been a destroyed one's. */
    else if (!worker->is_captured)
        irc_require(worker, driver->follow_event(stream, workspace->finished, 0),
                    "order two streams");
    worker->workspace->stream = stream;
    settle_failure(worker);
}

/* Queues the copy that fills `seen`. */
static void fetch_failure(Worker *worker) {
    const Workspace *workspace = worker->workspace;
    irc_gpu_flush(worker);
    if (workspace->unseen)
        irc_require(worker,
                    irc_driver()->download(workspace->seen, workspace->failure,
                                           sizeof(KernelFailure), workspace->stream),
                    "copy memory");
}

static void report_failure(Worker *worker, KernelFailure failure, bool is_overdue) {
    if (!failure.check)
        return;
    const ImageCheck *check = irc_image.checks[failure.check - 1];
    char message[MESSAGE_BYTES];
    snprintf(message, sizeof message, check->format, check->text, failure.numbers[0],
             failure.numbers[1], failure.numbers[2]);
    irc_fail(worker, "%s%s", message, is_overdue ? " (perhaps in an earlier call)" : "");
}

void irc_gpu_wait(Worker *worker) {
    Workspace *workspace = worker->workspace;
    irc_require_no_capture(worker);
    fetch_failure(worker);
    irc_require(worker, irc_driver()->wait(workspace->stream), "finish its work");
    bool was_overdue = workspace->is_overdue;
    workspace->is_overdue = false;
    report_failure(worker, *workspace->seen, was_overdue);
    workspace->unseen = CHECKS_NONE;
}

/* A caller's graph clears its record at each launch, and copies it at the end of each call. */
static void report_captured_failures(Worker *worker) {
    for (Workspace *workspace = worker->workspaces; workspace; workspace = workspace->next) {
        if (!workspace->is_captured || workspace->session->context_id != worker->context_id)
            continue;
        irc_require(worker, irc_driver()->wait_for_context(), "finish its work");
        KernelFailure failure = *workspace->seen;
        workspace->seen->check = 0;
        report_failure(worker, failure, true);
    }
}

/* Each idle worker may hold a failure. One that was taken from them still points to the rest. */
static void synchronize(Worker *worker, const Entry *entry, void **arguments) {
    (void)entry;
    irc_gpu_open(worker, arguments, 0);
    irc_gpu_wait(worker);
    report_captured_failures(worker);
    if (worker->next_idle && irc_synchronize())
        irc_fail(worker, "%s", irc_last_error());
}

int irc_synchronize(void) { return irc_with_worker(synchronize, NULL, NULL); }

void irc_gpu_finish(Worker *worker) {
    Workspace *workspace = worker->workspace;
    if (workspace->unseen == CHECKS_AWAITED && !worker->is_captured)
        irc_gpu_wait(worker);
    fetch_failure(worker);
    workspace->is_overdue = workspace->unseen != CHECKS_NONE;
    if (!worker->is_captured)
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
    irc_free_replays(&workspace->replays, is_alive);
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
        irc_drop_launches(&workspace->replays);
        if (worker->has_failed && !worker->is_captured)
            irc_driver()->wait(workspace->stream);
        irc_region_rewind(&workspace->values);
        irc_region_rewind(&workspace->scratch);
        if (!workspace->is_ready)
            free_workspace(&worker->workspaces, true);
    }
    if (worker->is_captured)
        irc_driver()->exchange_capture_mode(&worker->capture_mode);
    if (worker->has_pushed_context)
        irc_driver()->pop_context(&(Context *){0});
    worker->has_pushed_context = worker->is_captured = false;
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
