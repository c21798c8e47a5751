/* Parallel loops, on OpenMP's threads. A module that has none does not link to OpenMP. */
#include "codegen/runtime/runtime.h"

void GOMP_parallel(void (*run)(void *), void *state, unsigned threads, unsigned flags);
int omp_get_max_threads(void);
int omp_get_thread_num(void);

/* A share is taken in this many pieces. */
enum { PIECES = 16 };

typedef struct {
    Worker *team;
    int size;
    Task *task;
    void *captures;
    int64_t count;
} Launch;

static void run_pieces(const Launch *launch, Worker *worker, int owner) {
    int64_t begin = launch->count * owner / launch->size,
            end = launch->count * (owner + 1) / launch->size;
    int64_t piece = (end - begin) / PIECES + 1;
    for (int64_t next; (next = begin + __atomic_fetch_add(&launch->team[owner].taken, piece,
                                                          __ATOMIC_RELAXED)) < end;)
        launch->task(worker, launch->captures, next, next + piece < end ? next + piece : end);
}

/* Each thread starts on the same share of every loop, so it tends to read what it wrote itself.
 * Then it helps the others, whose cores may be slower or busy. */
static void run_share(void *state) {
    const Launch *launch = state;
    int member = omp_get_thread_num();
    Worker *worker = &launch->team[member];
    if (_setjmp(&worker->landing) == 0)
        for (int i = 0; i < launch->size; i++)
            run_pieces(launch, worker, (member + i) % launch->size);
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
    if (count <= 1 || size == 1 || worker->is_in_team || irc_has_lost_threads()) {
        task(worker, captures, 0, count);
        return;
    }
    if (worker->team_size < size)
        grow_team(worker, size);
    for (int i = 0; i < size; i++)
        worker->team[i].taken = 0;
    GOMP_parallel(run_share, &(Launch){worker->team, size, task, captures, count}, (unsigned)size,
                  0);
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
