/* What the runtime keeps on a GPU between calls. */
#ifndef IRC_CODEGEN_RUNTIME_CUDA_WORKSPACE_H
#define IRC_CODEGEN_RUNTIME_CUDA_WORKSPACE_H

#include "codegen/runtime/cuda/replay.h"

/* The emitter defines it. */
extern const Image irc_image;

/* The image, loaded into one context. All workers share it. */
typedef struct Session {
    struct Session *next;
    uint64_t context_id; /* Unlike its address, no later context has the same. */
    Context *context;
    int user_count;
    Module *module;
    char *constants;
    Launchable *kernels[];
} Session;

/* One worker's memory in one context. */
struct Workspace {
    Workspace *next;
    Session *session;
    bool is_ready; /* Else a failure cut its setting up short. */
    Region values, scratch;
    /* On the GPU, and its copy in pinned memory, which the GPU fills with no wait. */
    KernelFailure *failure, *seen;
    KernelChecks unseen; /* The most urgent that have run since `failure` was seen to be clear. */
    bool is_overdue;     /* A call has returned success without waiting for those. */
    Event *finished;     /* Marks the end of the last call, which used `stream`. */
    Stream *stream;
    Replays replays;
    /* A caller's graph may run at any time, so the workspace that it captured serves no other call.
     */
    bool is_captured;
    uint64_t capture_id;
};

/* workspace.c. Fails a call that is about to wait for a stream that is being captured. */
void irc_require_no_capture(Worker *worker);

/* session.c */
/* Finds or loads the session of the current context. `*out` is set before anything can fail. */
void irc_join_session(Worker *worker, Context *context, uint64_t context_id, Session **out);
/* The session's context must be current, or else gone, which `is_alive` tells. */
void irc_leave_session(Session *session, bool is_alive);

#endif
