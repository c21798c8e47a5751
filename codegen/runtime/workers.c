/* The module's only state: idle workers with their workspaces, and each thread's last error. */
#include "codegen/runtime/runtime.h"

enum { STACK_LIMIT = 4 << 20 };

static _Alignas(16) char mutex[64]; /* Zeroed, it is an unlocked pthread_mutex_t. */
static Worker *idle;
/* A key, since a JIT cannot load thread-local variables. It is made at the first failure. */
static unsigned error_key;
static bool has_error_key;

static char *error_buffer(bool creates) {
    pthread_mutex_lock(mutex);
    if (creates && !has_error_key)
        has_error_key = pthread_key_create(&error_key, free) == 0;
    bool has_key = has_error_key;
    pthread_mutex_unlock(mutex);
    char *buffer = has_key ? pthread_getspecific(error_key) : NULL;
    if (has_key && creates && !buffer) {
        buffer = malloc(MESSAGE_BYTES);
        if (pthread_setspecific(error_key, buffer) != 0) {
            free(buffer);
            return NULL;
        }
    }
    return buffer;
}

static int report(const char *message) {
    char *buffer = error_buffer(true);
    for (int i = 0; buffer && (i == 0 || message[i - 1]); i++)
        buffer[i] = message[i];
    return 1;
}

const char *irc_last_error(void) {
    const char *buffer = error_buffer(false);
    return buffer ? buffer : "no error, or no memory to describe it";
}

static Worker *take_idle(void) {
    pthread_mutex_lock(mutex);
    Worker *worker = idle;
    if (worker)
        idle = worker->next_idle;
    pthread_mutex_unlock(mutex);
    return worker;
}

static void put_back(Worker *worker) {
    for (int64_t i = 0; i < worker->destination_count; i++)
        if (worker->destinations[i].is_ours) {
            free(worker->destinations[i].data);
            free(worker->destinations[i].shape);
        }
    worker->destination_count = 0;
    worker->offered = NULL;
    irc_region_rewind(&worker->values);
    irc_region_rewind(&worker->scratch);
    pthread_mutex_lock(mutex);
    worker->next_idle = idle;
    idle = worker;
    pthread_mutex_unlock(mutex);
}

int irc_with_worker(void (*action)(Worker *, const Entry *, void **), const Entry *entry,
                    void **arguments) {
    if (!irc_cpu_is_sufficient())
        return report("this CPU lacks instructions that the code was compiled for; compile it with "
                      "another -mcpu");
    Worker *worker = take_idle();
    if (!worker)
        worker = calloc(1, sizeof *worker);
    if (!worker)
        return report("out of memory");
    worker->stack_base = __builtin_frame_address(0);
    worker->has_failed = false;
    if (_setjmp(&worker->landing) == 0)
        action(worker, entry, arguments);
    int status = worker->has_failed ? report(worker->message) : 0;
    put_back(worker);
    return status;
}

void irc_check_stack(Worker *worker) {
    if (!worker->is_in_team &&
        worker->stack_base - (const char *)__builtin_frame_address(0) > STACK_LIMIT)
        irc_fail(worker, "functions call each other too deeply, past %d MiB of stack",
                 STACK_LIMIT >> 20);
}

void irc_free_team(Worker *worker) {
    for (int i = 0; i < worker->team_size; i++)
        irc_region_free(&worker->team[i].scratch);
    free(worker->team);
    worker->team = NULL;
    worker->team_size = 0;
}

__attribute__((destructor)) void irc_free_workspace(void) {
    for (Worker *worker; (worker = take_idle());) {
        irc_free_team(worker);
        irc_region_free(&worker->values);
        irc_region_free(&worker->scratch);
        free(worker);
    }
    char *buffer = error_buffer(false);
    if (buffer)
        pthread_setspecific(error_key, NULL);
    free(buffer);
}
