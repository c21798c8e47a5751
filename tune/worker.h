/* The process that compiles, checks and times schedules: `irc measure -`, here or through a runner.
 * It answers each line of JSON with another (see cmd/measure.c), or else it dies and says why. */
#ifndef IRC_TUNE_WORKER_H
#define IRC_TUNE_WORKER_H

#include <sys/types.h>

#include "support/text.h"
#include "tune/json.h"

enum { TUNE_PROTOCOL_VERSION = 1 };
/* What the worker's messages call the module of a request. */
#define TUNE_MODULE_NAME "kernel.ir"

typedef enum {
    TUNE_ANSWERED,
    TUNE_LATE,   /* It ran out of time, or the user interrupted. */
    TUNE_FAILED, /* irc gave up, or crashed. */
    TUNE_LOST,   /* It was killed from outside, or the runner went away. */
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
} TuneWorker;

/* The process starts with the first request, and again after any that it did not answer. */
TuneWorker *tune_worker_create(IrContext *ctx, const char *runner);
/* Takes the request. If `yields`, a pending SIGINT ends the wait. */
TuneReply tune_worker_ask(TuneWorker *worker, json_t *request, double seconds, bool yields);
/* Whether a SIGINT is waiting for this thread, which has blocked it. */
bool tune_is_interrupted(void);
/* Blocks or unblocks SIGINT. */
void tune_hold_interrupts(bool holds);
/* Discards a waiting SIGINT, and returns whether there was one. */
bool tune_take_interrupt(void);

#endif
