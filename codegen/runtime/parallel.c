/* Parallel loops, on OpenMP's threads. A module that has none does not link to OpenMP. */
#include "codegen/runtime/runtime.h"

void GOMP_parallel(void (*run)(void *), void *state, unsigned threads, unsigned flags);
int omp_get_max_threads(void);
int omp_get_num_threads(void);
int omp_get_thread_num(void);

typedef struct {
    Worker *team;
    Task *task;
    void *captures;
    int64_t count;
} Launch;

/* Each thread takes the same share of every loop, so it tends to read what it wrote itself. */
static void run_share(void *state) {
    const Launch *launch = state;
    int64_t member = omp_get_thread_num(), members = omp_get_num_threads();
    Worker *worker = &launch->team[member];
    if (_setjmp(&worker->landing) == 0)
        launch->task(worker, launch->captures, launch->count * member / members,
                     launch->count * (member + 1) / members);
}

static void grow_team(Worker *worker, int size) {
    irc_free_team(worker);
    worker->team = calloc((size_t)size, sizeof(Worker));
    if (!worker->team)
        irc_fail(worker, "out of memory");
    worker->team_size = size;
    for (int i = 0; i < size; i++)
        worker->team[i].is_in_team = true;
}

/* With 0 threads, OpenMP chooses. */
void irc_parallel(Worker *worker, Task *task, void *captures, int64_t count, int64_t threads) {
    int size = threads ? (int)threads : omp_get_max_threads();
    if (count <= 1 || size == 1 || worker->is_in_team) {
        task(worker, captures, 0, count);
        return;
    }
    if (worker->team_size < size)
        grow_team(worker, size);
    GOMP_parallel(run_share, &(Launch){worker->team, task, captures, count}, (unsigned)size, 0);
    const char *message = NULL;
    for (Worker *member = worker->team + size; member-- > worker->team;)
        if (member->has_failed) {
            message = member->message;
            member->has_failed = false;
            irc_region_rewind(&member->scratch);
        }
    if (message)
        irc_fail(worker, "%s", message);
}
