/* Parallel loops, on OpenMP's threads. A module that has none does not link to OpenMP.
 *
 * A call's first loop opens one parallel region, and the call's end closes it. In between, the
 * other threads watch a counter for the next loop. That costs a third of what OpenMP's two barriers
 * do, and no loop waits for a thread that has taken no part in it. */
#include "codegen/runtime/runtime.h"

void GOMP_parallel_start(void (*run)(void *), void *state, unsigned threads);
void GOMP_parallel_end(void);
int omp_get_max_threads(void);
int omp_get_thread_num(void);
int sched_yield(void);
int usleep(unsigned microseconds);

enum {
    PIECES = 16, /* A share is taken in this many. */
    /* A thread that waits spins at first, then offers its core to others, and at last sleeps. */
    SPINS = 1 << 11,
    YIELDS = 1 << 12,
    NAP_MICROSECONDS = 50,
    /* A share's count of pieces lies below this bit, and the number of the loop above it. */
    PIECE_BITS = 8,
};

typedef struct {
    _Alignas(CACHE_LINE) uint64_t taken;
    bool is_busy; /* The thread may be running a piece, of any share. */
    bool has_failed;
    _Alignas(CACHE_LINE) Worker worker;
} Member;

struct Team {
    /* The first thread writes this line, and the others read it. */
    uint64_t loop; /* Odd while a loop is on offer. */
    bool is_ending;
    int size;
    Task *task;
    void *captures;
    int64_t count;
    _Alignas(CACHE_LINE) Member members[];
};

static void wait_a_little(int64_t *waits) {
    if (++*waits > SPINS + YIELDS)
        usleep(NAP_MICROSECONDS);
    else if (*waits > SPINS)
        sched_yield();
    else
#ifdef __x86_64__
        __builtin_ia32_pause();
#else
        __asm__ volatile("yield");
#endif
}

/* The number of the next piece of a share, or -1. A count from an earlier loop stands for none. */
static int64_t take_piece(Member *owner, uint64_t loop, int64_t pieces) {
    uint64_t first = loop << PIECE_BITS, seen = __atomic_load_n(&owner->taken, __ATOMIC_RELAXED),
             next;
    do {
        next = seen < first ? first : seen;
        if (next - first >= (uint64_t)pieces)
            return -1;
    } while (!__atomic_compare_exchange_n(&owner->taken, &seen, next + 1, true, __ATOMIC_RELAXED,
                                          __ATOMIC_RELAXED));
    return (int64_t)(next - first);
}

static void run_pieces(Team *team, Worker *worker, int owner, uint64_t loop) {
    int64_t begin = team->count * owner / team->size, end = team->count * (owner + 1) / team->size;
    int64_t size = (end - begin) / PIECES + 1, pieces = (end - begin + size - 1) / size;
    for (int64_t piece; (piece = take_piece(&team->members[owner], loop, pieces)) >= 0;) {
        int64_t start = begin + piece * size;
        team->task(worker, team->captures, start, start + size < end ? start + size : end);
    }
}

/* Each thread starts on the same share of every loop, so it tends to read what it wrote itself.
 * Then it helps the others, whose cores may be slower or busy. */
static void run_shares(Team *team, int position, uint64_t loop) {
    Member *member = &team->members[position];
    if (_setjmp(&member->worker.landing)) {
        member->has_failed = true;
        return;
    }
    for (int i = 0; i < team->size; i++)
        run_pieces(team, &member->worker, (position + i) % team->size, loop);
}

/* A thread says that it is busy and then looks at the loop again, while the first thread withdraws
 * the loop and then looks for busy ones. So at least one of them sees the other. */
static void serve(void *state) {
    Team *team = state;
    int position = omp_get_thread_num();
    bool *is_busy = &team->members[position].is_busy;
    uint64_t served = 0;
    for (int64_t waits = 0; !__atomic_load_n(&team->is_ending, __ATOMIC_ACQUIRE);) {
        uint64_t loop = __atomic_load_n(&team->loop, __ATOMIC_RELAXED);
        if (loop % 2 == 0 || loop == served) {
            wait_a_little(&waits);
            continue;
        }
        __atomic_store_n(is_busy, true, __ATOMIC_SEQ_CST);
        if (__atomic_load_n(&team->loop, __ATOMIC_SEQ_CST) == loop)
            run_shares(team, position, loop);
        __atomic_store_n(is_busy, false, __ATOMIC_RELEASE);
        served = loop;
        waits = 0;
    }
}

static void end_region(Worker *worker) {
    __atomic_store_n(&worker->team->is_ending, true, __ATOMIC_RELEASE);
    GOMP_parallel_end();
}

void irc_free_team(Worker *worker) {
    for (int i = 0; worker->team && i < worker->team->size; i++)
        irc_region_free(&worker->team->members[i].worker.scratch);
    free(worker->team);
    worker->team = NULL;
}

static void start_region(Worker *worker, int size) {
    if (!worker->team || worker->team->size != size) {
        irc_free_team(worker);
        size_t bytes = sizeof(Team) + (size_t)size * sizeof(Member);
        worker->team = __builtin_memset(irc_system_allocate(worker, (int64_t)bytes), 0, bytes);
        worker->team->size = size;
        for (int i = 0; i < size; i++)
            worker->team->members[i].worker.is_in_team = true;
    }
    worker->team->is_ending = false;
    worker->end_region = end_region;
    GOMP_parallel_start(serve, worker->team, (unsigned)size);
}

void irc_release_threads(Worker *worker) {
    if (worker->end_region)
        worker->end_region(worker);
    worker->end_region = NULL;
}

/* Returns the message of the first member that failed, or NULL. */
static const char *wait_for_members(Team *team) {
    const char *message = NULL;
    for (Member *member = team->members + team->size; member-- > team->members;) {
        for (int64_t waits = 0; __atomic_load_n(&member->is_busy, __ATOMIC_SEQ_CST);)
            wait_a_little(&waits);
        if (member->has_failed) {
            message = member->worker.message;
            member->has_failed = false;
            irc_region_rewind(&member->worker.scratch);
        }
    }
    return message;
}

int64_t irc_thread_count(void) { return omp_get_max_threads(); }

/* With 0 threads, OpenMP chooses. All the loops that use threads ask for the same number. */
void irc_parallel(Worker *worker, Task *task, void *captures, int64_t count, int64_t threads) {
    bool is_alone = count <= 1 || threads == 1 || worker->is_in_team;
    if (!is_alone && !worker->end_region) {
        int size = threads ? (int)threads : omp_get_max_threads();
        is_alone = size == 1 || irc_has_lost_threads();
        if (!is_alone)
            start_region(worker, size);
    }
    if (is_alone) {
        task(worker, captures, 0, count);
        return;
    }
    Team *team = worker->team;
    uint64_t loop = team->loop + 1;
    team->task = task;
    team->captures = captures;
    team->count = count;
    __atomic_store_n(&team->loop, loop, __ATOMIC_RELEASE);
    run_shares(team, 0, loop);
    __atomic_store_n(&team->loop, loop + 1, __ATOMIC_SEQ_CST);
    const char *message = wait_for_members(team);
    if (message)
        irc_fail(worker, "%s", message);
}
