/* The process that compiles, checks and times schedules: `irc measure -`, here or through a runner.
 * It answers each line of JSON with another (see tune/server.c), or else it dies and says why. */
#ifndef IRC_TUNE_WORKER_H
#define IRC_TUNE_WORKER_H

#include <sys/types.h>

#include "support/text.h"
#include "tune/json.h"

enum { TUNE_PROTOCOL_VERSION = 4 };
/* What the worker's messages call the module of a request. */
#define TUNE_MODULE_NAME "kernel.ir"

typedef enum {
    TUNE_ANSWERED,
    TUNE_LATE,   /* It ran out of time, or the user interrupted. */
    TUNE_FAILED, /* irc gave up, or crashed. */
    TUNE_LOST,   /* It was killed from outside, or the runner gave up. */
} TuneEnding;

/* All of it lives until the next request. */
typedef struct {
    TuneEnding ending;
    const json_t *answer;
    const char *request; /* The line that was sent. */
    const char *log;     /* Whatever else it printed. */
} TuneReply;

typedef struct {
    IrContext *ctx;
    const char *runner; /* A shell command to put before irc's, or NULL. */
    Arena *scratch;
    pid_t process;         /* 0 while none runs. */
    int requests, answers; /* Sockets, since a write to one raises no SIGPIPE. */
    bool has_answered;     /* Since it started. */
    bool is_interrupted;
} TuneWorker;

/* The process starts with the first request, and again after any that it did not answer. */
TuneWorker *tune_worker_create(IrContext *ctx, const char *runner);
/* Takes the request. If `yields`, an interrupt ends the wait. */
TuneReply tune_worker_ask(TuneWorker *worker, json_t *request, double seconds, bool yields);

/* From here on, the first SIGINT only makes `tune_is_interrupted` true. A second ends irc. */
void tune_hold_interrupt(void);
bool tune_is_interrupted(TuneWorker *worker);
/* Ends that, and returns whether a SIGINT came. */
bool tune_release_interrupt(TuneWorker *worker);

#endif
