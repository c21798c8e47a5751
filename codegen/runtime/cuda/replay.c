#include "codegen/runtime/cuda/workspace.h"

void *realloc(void *memory, size_t size);

/* A graph costs about as much as two launches. A long list keeps the GPU waiting for the host. */
enum { FEWEST_IN_GRAPH = 3, MOST_IN_GRAPH = 1024 };

static int64_t bytes_of(int64_t argument_count) {
    return (int64_t)sizeof(QueuedLaunch) + argument_count * (int64_t)sizeof(void *);
}

static QueuedLaunch *launch_at(const LaunchList *list, int64_t offset) {
    return (QueuedLaunch *)(list->data + offset);
}

#define EACH_OFFSET(offset, list) \
    for (int64_t offset = 0; (offset) < (list)->bytes; \
         (offset) += bytes_of(launch_at(list, offset)->argument_count))

QueuedLaunch *irc_queue_launch(Worker *worker, int64_t argument_count) {
    LaunchList *queue = &worker->workspace->replays.queue;
    if (queue->count == MOST_IN_GRAPH)
        irc_gpu_flush(worker);
    int64_t end = queue->bytes + bytes_of(argument_count);
    if (end > queue->room) {
        char *data = realloc(queue->data, 2 * (size_t)end);
        if (!data)
            irc_fail(worker, "out of memory");
        queue->data = data;
        queue->room = 2 * end;
    }
    QueuedLaunch *launch = launch_at(queue, queue->bytes);
    launch->argument_count = argument_count;
    queue->bytes = end;
    queue->count++;
    return launch;
}

void irc_drop_launches(Replays *replays) { replays->queue.bytes = replays->queue.count = 0; }

/* `addresses` needs room for each argument. */
static KernelNode describe(const Workspace *workspace, QueuedLaunch *launch, void **addresses) {
    KernelNode node = {workspace->session->kernels[launch->kernel],
                       .shared_bytes = (unsigned)irc_image.kernels[launch->kernel]->shared_bytes,
                       .arguments = addresses};
    memmove(node.sizes, launch->sizes, sizeof node.sizes);
    for (int64_t i = 0; i < launch->argument_count; i++)
        addresses[i] = (void *)&launch->arguments[i];
    return node;
}

static void launch_each(Worker *worker, const LaunchList *list) {
    EACH_OFFSET(offset, list) {
        void *addresses[launch_at(list, offset)->argument_count];
        KernelNode node = describe(worker->workspace, launch_at(list, offset), addresses);
        const unsigned *sizes = node.sizes;
        irc_require(worker,
                    irc_driver()->launch(node.kernel, sizes[0], sizes[1], sizes[2], sizes[3],
                                         sizes[4], sizes[5], node.shared_bytes,
                                         worker->workspace->stream, addresses, NULL),
                    "launch a kernel");
    }
}

static bool have_same_kernels(const LaunchList *first, const LaunchList *second) {
    if (first->bytes != second->bytes)
        return false;
    EACH_OFFSET(offset, first)
    if (launch_at(first, offset)->kernel != launch_at(second, offset)->kernel)
        return false;
    return true;
}

/* The driver frees a graph that is in flight once it has finished. */
static void forget_graph(Replay *replay, bool is_alive) {
    if (is_alive && replay->ready)
        irc_driver()->destroy_ready_graph(replay->ready);
    if (is_alive && replay->graph)
        irc_driver()->destroy_graph(replay->graph);
    free((void *)replay->nodes);
    *replay = (Replay){replay->launches};
}

/* Each node follows the one before. */
static void build_graph(Worker *worker, Replay *replay, const LaunchList *list) {
    const Driver *driver = irc_driver();
    forget_graph(replay, true);
    GraphNode **node = replay->nodes =
        irc_zeroed_allocate(worker, (size_t)list->count * sizeof(GraphNode *));
    irc_require(worker, driver->create_graph(&replay->graph, 0), "create a graph");
    EACH_OFFSET(offset, list) {
        void *addresses[launch_at(list, offset)->argument_count];
        KernelNode kernel = describe(worker->workspace, launch_at(list, offset), addresses);
        irc_require(
            worker,
            driver->add_kernel(node, replay->graph, offset ? node - 1 : NULL, offset != 0, &kernel),
            "launch a kernel");
        node++;
    }
    irc_require(worker, driver->prepare_graph(&replay->ready, replay->graph, 0), "prepare a graph");
}

/* Launches that are in flight keep the arguments that they had. */
static void update_graph(Worker *worker, Replay *replay, const LaunchList *list) {
    GraphNode **node = replay->nodes;
    EACH_OFFSET(offset, list) {
        QueuedLaunch *launch = launch_at(list, offset), *old = launch_at(&replay->launches, offset);
        size_t bytes = (size_t)bytes_of(launch->argument_count);
        if (memcmp(launch, old, bytes) != 0) {
            void *addresses[launch->argument_count];
            KernelNode kernel = describe(worker->workspace, launch, addresses);
            irc_require(worker, irc_driver()->change_kernel(replay->ready, *node, &kernel),
                        "launch a kernel");
            memmove(old, launch, bytes);
        }
        node++;
    }
}

/* The one with the queue's kernels, or else the one that was used longest ago. */
static Replay *find_replay(Replays *replays) {
    Replay *oldest = replays->known;
    for (Replay *replay = oldest; replay < replays->known + REPLAY_COUNT; replay++) {
        if (have_same_kernels(&replay->launches, &replays->queue))
            return replay;
        oldest = replay->last_use < oldest->last_use ? replay : oldest;
    }
    return oldest;
}

static void launch_and_remember(Worker *worker, Replays *replays) {
    Replay *replay = find_replay(replays);
    LaunchList list = replays->queue;
    if (!have_same_kernels(&replay->launches, &list)) {
        forget_graph(replay, true);
        launch_each(worker, &list);
    } else if (replay->ready) {
        update_graph(worker, replay, &list);
    } else {
        build_graph(worker, replay, &list);
    }
    replays->queue = replay->launches;
    replay->launches = list;
    replay->last_use = ++replays->time;
    if (replay->ready)
        irc_require(worker, irc_driver()->launch_graph(replay->ready, worker->workspace->stream),
                    "launch a graph");
}

void irc_gpu_flush(Worker *worker) {
    Replays *replays = &worker->workspace->replays;
    if (replays->queue.count < FEWEST_IN_GRAPH || worker->is_captured)
        launch_each(worker, &replays->queue);
    else
        launch_and_remember(worker, replays);
    irc_drop_launches(replays);
}

void irc_free_replays(Replays *replays, bool is_alive) {
    for (Replay *replay = replays->known; replay < replays->known + REPLAY_COUNT; replay++) {
        forget_graph(replay, is_alive);
        free(replay->launches.data);
    }
    free(replays->queue.data);
}
