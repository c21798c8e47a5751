/* Launches wait in a list until something must follow them. A list of kernels that has come before
 * is then launched as one CUDA graph, in which only the nodes whose arguments differ are changed.
 * The host's code still runs at each call, so a graph never stands for a decision. */
#ifndef IRC_CODEGEN_RUNTIME_CUDA_REPLAY_H
#define IRC_CODEGEN_RUNTIME_CUDA_REPLAY_H

#include "codegen/runtime/cuda/driver.h"

/* The arguments follow it. */
typedef struct {
    int64_t kernel, argument_count;
    unsigned sizes[6]; /* The blocks, and then the threads. */
    void *arguments[];
} QueuedLaunch;

typedef struct {
    char *data;
    int64_t bytes, room, count;
} LaunchList;

typedef struct {
    LaunchList launches;
    Graph *graph; /* NULL until the launches have come a second time. */
    ReadyGraph *ready;
    GraphNode **nodes;
    uint64_t last_use;
} Replay;

enum { REPLAY_COUNT = 16 };
typedef struct {
    LaunchList queue;
    Replay known[REPLAY_COUNT];
    uint64_t time;
} Replays;

/* Appends a launch for the caller to fill in. */
QueuedLaunch *irc_queue_launch(Worker *worker, int64_t argument_count);
void irc_drop_launches(Replays *replays);
/* The context must be current, or else gone, which `is_alive` tells. */
void irc_free_replays(Replays *replays, bool is_alive);

#endif
