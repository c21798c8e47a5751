/* Loads the kernels and the constants, once for each context. */
#include "codegen/runtime/cuda/workspace.h"

/* A kernel must ask for more shared memory than this. */
enum { USUAL_SHARED_BYTES = 48 << 10 };

static Mutex mutex;
static Session *sessions;

static void load_kernels(Worker *worker, Session *session) {
    const Driver *driver = irc_driver();
    if (irc_image.kernel_count)
        irc_require(worker, driver->load_module(&session->module, irc_image.ptx),
                    "load the kernels");
    for (int64_t i = 0; i < irc_image.kernel_count; i++) {
        const ImageKernel *kernel = irc_image.kernels[i];
        irc_require(worker,
                    driver->find_kernel(&session->kernels[i], session->module, kernel->name),
                    "find a kernel");
        if (kernel->shared_bytes > USUAL_SHARED_BYTES)
            irc_require(worker,
                        driver->set_attribute(session->kernels[i], ATTRIBUTE_DYNAMIC_SHARED_BYTES,
                                              (int)kernel->shared_bytes),
                        "give a kernel its shared memory");
    }
}

/* Each copy waits, so other workers may then read them from other streams. */
static void load_constants(Worker *worker, Session *session) {
    if (!irc_image.constant_count)
        return;
    session->constants = irc_gpu_allocate(worker, irc_image.constant_bytes);
    for (int64_t i = 0; i < irc_image.constant_count; i++) {
        const ImageConstant *constant = irc_image.constants[i];
        irc_copy(worker, session->constants + constant->offset, constant->data, constant->bytes,
                 TO_GPU);
    }
}

/* Loading runs outside the lock, since a failure jumps. Two threads may then both load. */
void irc_join_session(Worker *worker, Context *context, uint64_t context_id, Session **out) {
    pthread_mutex_lock(&mutex);
    Session *session = sessions;
    while (session && session->context_id != context_id)
        session = session->next;
    if (session)
        session->user_count++;
    pthread_mutex_unlock(&mutex);
    *out = session;
    if (session)
        return;
    *out = session = irc_zeroed_allocate(worker, sizeof *session + (size_t)irc_image.kernel_count *
                                                                       sizeof(Launchable *));
    *session = (Session){.context_id = context_id, .context = context, .user_count = 1};
    load_kernels(worker, session);
    load_constants(worker, session);
    pthread_mutex_lock(&mutex);
    session->next = sessions;
    sessions = session;
    pthread_mutex_unlock(&mutex);
}

void irc_leave_session(Session *session, bool is_alive) {
    pthread_mutex_lock(&mutex);
    bool is_last = --session->user_count == 0;
    for (Session **link = &sessions; is_last && *link; link = &(*link)->next)
        if (*link == session) {
            *link = session->next;
            break;
        }
    pthread_mutex_unlock(&mutex);
    if (!is_last)
        return;
    if (is_alive)
        irc_gpu_free(NULL, session->constants);
    if (is_alive && session->module)
        irc_driver()->unload_module(session->module);
    free(session);
}

void *irc_gpu_constant(Worker *worker, int64_t offset) {
    return worker->workspace->session->constants + offset;
}
