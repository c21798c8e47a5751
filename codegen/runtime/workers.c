/* The module's only state: idle workers with their workspaces, and each thread's last error. */
#include "codegen/runtime/runtime.h"

enum { STACK_LIMIT = 4 << 20 };

static Mutex mutex;
static Worker *idle;
static ThreadSlot error_slot;

void *irc_slot_get(ThreadSlot *slot) {
    return __atomic_load_n(&slot->has_key, __ATOMIC_ACQUIRE) ? pthread_getspecific(slot->key)
                                                             : NULL;
}

bool irc_slot_put(ThreadSlot *slot, void *value, void (*destroy)(void *)) {
    if (irc_slot_get(slot) == value)
        return true;
    pthread_mutex_lock(&mutex);
    bool has_key = slot->has_key || pthread_key_create(&slot->key, destroy) == 0;
    __atomic_store_n(&slot->has_key, has_key, __ATOMIC_RELEASE);
    pthread_mutex_unlock(&mutex);
    return has_key && pthread_setspecific(slot->key, value) == 0;
}

void irc_slot_close(ThreadSlot *slot) {
    if (__atomic_exchange_n(&slot->has_key, false, __ATOMIC_ACQ_REL))
        pthread_key_delete(slot->key);
}

int irc_report(const char *message) {
    char *buffer = irc_slot_get(&error_slot);
    buffer = buffer ? buffer : malloc(MESSAGE_BYTES);
    if (!irc_slot_put(&error_slot, buffer, free)) {
        free(buffer);
        return 1;
    }
    for (int i = 0; buffer && (i == 0 || message[i - 1]); i++)
        buffer[i] = message[i];
    return 1;
}

const char *irc_last_error(void) {
    const char *buffer = irc_slot_get(&error_slot);
    return buffer ? buffer : "no error, or no memory to describe it";
}

static Worker *take_idle(void) {
    pthread_mutex_lock(&mutex);
    Worker *worker = idle;
    if (worker)
        idle = worker->next_idle;
    pthread_mutex_unlock(&mutex);
    return worker;
}

static void make_idle(Worker *worker) {
    pthread_mutex_lock(&mutex);
    worker->next_idle = idle;
    idle = worker;
    pthread_mutex_unlock(&mutex);
}

static void put_back(Worker *worker) {
    irc_release_threads(worker);
    for (int64_t i = 0; i < worker->destination_count; i++) {
        const Destination *place = &worker->destinations[i];
        if (place->is_ours) {
            irc_lasting_free(place->is_lent ? NULL : place->data, place->is_on_gpu, NULL);
            free(place->shape);
        }
    }
    if (worker->state)
        irc_state_close(worker);
    if (HAS_GPU)
        irc_gpu_close(worker);
    irc_unmap(&worker->mapping);
    worker->uploads = NULL;
    worker->destination_count = 0;
    worker->offered = NULL;
    irc_region_rewind(&worker->values);
    irc_region_rewind(&worker->scratch);
    make_idle(worker);
}

int irc_with_worker(void (*action)(Worker *, const Entry *, void **), const Entry *entry,
                    void **arguments) {
    if (!irc_cpu_is_sufficient())
        return irc_report(
            "this CPU lacks instructions that the code was compiled for; compile it with "
            "another -mcpu");
    Worker *worker = take_idle();
    if (!worker)
        worker = calloc(1, sizeof *worker);
    if (!worker)
        return irc_report("out of memory");
    worker->stack_base = __builtin_frame_address(0);
    worker->has_failed = false;
    if (_setjmp(&worker->landing) == 0)
        action(worker, entry, arguments);
    int status = worker->has_failed ? irc_report(worker->message) : 0;
    put_back(worker);
    return status;
}

void irc_check_stack(Worker *worker) {
    if (!worker->is_in_team &&
        worker->stack_base - (const char *)__builtin_frame_address(0) > STACK_LIMIT)
        irc_fail(worker, "functions call each other too deeply, past %d MiB of stack",
                 STACK_LIMIT >> 20);
}

static void free_workers(bool is_last_chance) {
    pthread_mutex_lock(&mutex);
    Worker *worker = idle;
    idle = NULL;
    pthread_mutex_unlock(&mutex);
    for (Worker *next; worker; worker = next) {
        next = worker->next_idle;
        irc_free_team(worker);
        if (HAS_GPU)
            irc_gpu_free_workspaces(worker, is_last_chance);
        irc_region_free(&worker->values);
        irc_region_free(&worker->scratch);
        if (worker->workspaces)
            make_idle(worker);
        else
            free(worker);
    }
    free(irc_slot_get(&error_slot));
    irc_slot_put(&error_slot, NULL, free);
}

void irc_free_workspace(void) { free_workers(false); }

/* ---- Forking, loading and unloading ---- */

/* glibc's record that the process has never started a thread. Older versions lack it. */
extern char __libc_single_threaded __attribute__((weak)); // NOLINT(bugprone-reserved-identifier)

/* OpenMP keeps a pool for each thread that starts parallel loops, in any library. A child has only
 * the thread that forked, which would wait for its pool for ever. Its new threads are unaffected.
 */
static uintptr_t forked_thread;
static bool parent_had_threads;

bool irc_has_lost_threads(void) { return forked_thread == pthread_self(); }

/* Holds the mutex across the fork, since no other thread could release it in the child. */
static void before_fork(void) {
    pthread_mutex_lock(&mutex);
    parent_had_threads = !&__libc_single_threaded || !__libc_single_threaded;
}

static void after_fork(void) { pthread_mutex_unlock(&mutex); }

static void after_fork_in_child(void) {
    if (parent_had_threads)
        forked_thread = pthread_self();
    after_fork();
}

/* The C library drops these handlers when a shared library is unloaded. */
static void load(void) { pthread_atfork(before_fork, after_fork, after_fork_in_child); }

static void unload(void) {
    free_workers(true);
    irc_slot_close(&error_slot);
}

/* Through its C interface, LLVM would put a constructor in .ctors, which lld's programs never run.
 */
__attribute__((used, section(".init_array"))) static void (*on_load)(void) = load;
__attribute__((used, section(".fini_array"))) static void (*on_unload)(void) = unload;
