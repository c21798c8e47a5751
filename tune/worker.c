#include "tune/worker.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/clock.h"
#include "support/words.h"

extern char **environ;

enum { POLL_MILLISECONDS = 100, LAST_WORDS_SECONDS = 3, QUIET_START_SECONDS = 5 };

static sigset_t only_interrupt(void) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    return signals;
}

void tune_hold_interrupt(void) {
    sigset_t signals = only_interrupt();
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
}

bool tune_is_interrupted(TuneWorker *worker) {
    sigset_t signals = only_interrupt();
    if (!worker->is_interrupted && sigtimedwait(&signals, NULL, &(struct timespec){0}) == SIGINT) {
        worker->is_interrupted = true;
        pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
    }
    return worker->is_interrupted;
}

bool tune_release_interrupt(TuneWorker *worker) {
    bool was_interrupted = tune_is_interrupted(worker);
    sigset_t signals = only_interrupt();
    pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
    worker->is_interrupted = false;
    return was_interrupted;
}

/* Gives the process some milliseconds to end by itself, and returns its status as a shell would. */
static int stop(TuneWorker *worker, int patience) {
    close(worker->requests);
    close(worker->answers);
    int status = 0;
    pid_t ended = 0;
    while (patience-- > 0 && !(ended = waitpid(worker->process, &status, WNOHANG)))
        poll(NULL, 0, 1);
    if (!ended) {
        kill(-worker->process, SIGKILL);
        waitpid(worker->process, &status, 0);
    }
    worker->process = 0;
    worker->has_answered = false;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

static void destroy(void *state) {
    TuneWorker *worker = state;
    if (worker->process)
        stop(worker, 2000);
    arena_destroy(worker->scratch);
}

TuneWorker *tune_worker_create(IrContext *ctx, const char *runner) {
    TuneWorker *worker = ARENA_NEW(ctx->arena, TuneWorker);
    *worker = (TuneWorker){ctx, runner, arena_create()};
    arena_defer(ctx->arena, destroy, worker);
    return worker;
}

/* Returns 0 or an error number. The child leads a process group, so that Ctrl-C passes it by and a
 * kill reaches all of a runner's processes. */
static int spawn(const char *const *arguments, int input, int output, pid_t *child) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        posix_spawn_file_actions_adddup2(&actions, stream == STDIN_FILENO ? input : output, stream);
    sigset_t none, broken_pipe;
    sigemptyset(&none);
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &broken_pipe);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                              POSIX_SPAWN_SETPGROUP);
    int error =
        posix_spawn(child, arguments[0], &actions, &attributes, (char *const *)arguments, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

static void start(TuneWorker *worker) {
    IrContext *ctx = worker->ctx;
    char self[PATH_MAX] = {0};
    int input[2], output[2];
    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, input) != 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, output) != 0)
        ir_fail(ctx, IR_NO_SPAN, "cannot start a process to measure in: %s", strerror(errno));
    const char *direct[] = {"/proc/self/exe", "measure", "-", NULL};
    const char *through_runner[] = {"/bin/sh", "-c",
                                    arena_format(ctx->arena, "%s %s measure -",
                                                 worker->runner ? worker->runner : "",
                                                 words_shell_quote(ctx->arena, self)),
                                    NULL};
    direct[0] = access(self, X_OK) == 0 ? self : direct[0]; /* It may have been replaced since. */
    int error =
        spawn(worker->runner ? through_runner : direct, input[1], output[1], &worker->process);
    close(input[1]);
    close(output[1]);
    worker->requests = input[0];
    worker->answers = output[0];
    if (!error)
        return;
    close(input[0]);
    close(output[0]);
    worker->process = 0;
    ir_fail(ctx, IR_NO_SPAN, "cannot start a process to measure in: %s", strerror(error));
}

typedef struct {
    const char *unsent;
    size_t unsent_bytes;
    Text line, log;
    const json_t *answer;
} Exchange;

/* A runner may print lines of its own, so only one with the protocol's mark is the answer. */
static void take_byte(Exchange *exchange, char byte) {
    text_append_bytes(&exchange->line, &byte, 1);
    if (byte != '\n')
        return;
    const char *line = text_string(&exchange->line), *brace = strchr(line, '{');
    const json_t *object =
        brace ? tune_json_own(exchange->line.arena, json_loads(brace, 0, NULL)) : NULL;
    if (json_object_get(object, "protocol"))
        exchange->answer = object;
    else
        text_append(&exchange->log, line);
    exchange->line = (Text){.arena = exchange->line.arena};
}

/* Sends and receives what it can within a moment. Returns false once the other end has closed. */
static bool converse(const TuneWorker *worker, Exchange *exchange) {
    struct pollfd ends[] = {{worker->answers, POLLIN, 0}, {worker->requests, POLLOUT, 0}};
    if (poll(ends, exchange->unsent_bytes ? 2 : 1, POLL_MILLISECONDS) <= 0)
        return true;
    if (!ends[0].revents) {
        ssize_t sent = send(worker->requests, exchange->unsent, exchange->unsent_bytes,
                            MSG_NOSIGNAL | MSG_DONTWAIT);
        size_t done = sent >= 0 ? (size_t)sent : errno == EAGAIN ? 0 : exchange->unsent_bytes;
        exchange->unsent += done;
        exchange->unsent_bytes -= done;
        return true;
    }
    char chunk[4096];
    ssize_t count = read(worker->answers, chunk, sizeof chunk);
    for (ssize_t i = 0; i < count; i++)
        take_byte(exchange, chunk[i]);
    return count > 0;
}

/* Whether irc itself has said that it failed. */
static bool has_last_words(Exchange *exchange) {
    static const char *const marks[] = {
        "irc: error: ", "irc: internal error: ", TUNE_MODULE_NAME ":", "Sanitizer: "};
    for (int i = 0; i < COUNT_OF(marks); i++)
        if (strstr(text_string(&exchange->log), marks[i]))
            return true;
    return false;
}

/* A runner has statuses of its own, such as for a job that was pre-empted or ran out of time. */
static TuneEnding ending_of(const TuneWorker *worker, Exchange *exchange, int status) {
    static const int crashes[] = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV};
    bool has_failed = has_last_words(exchange) || (!worker->runner && status > 0 && status < 128);
    for (int i = 0; i < COUNT_OF(crashes); i++)
        has_failed |= status == 128 + crashes[i];
    return has_failed ? TUNE_FAILED : TUNE_LOST;
}

/* A runner that is a pipeline learns that its worker has died only when it next writes to it, so it
 * gets an empty line to pass on. */
static void mark_second(const TuneWorker *worker, Exchange *exchange, int second) {
    if (!exchange->unsent_bytes) {
        exchange->unsent = "\n";
        exchange->unsent_bytes = 1;
    }
    if (second == QUIET_START_SECONDS && !worker->has_answered)
        fprintf(stderr, "irc: note: waiting for the runner to answer\n%s",
                text_string(&exchange->log));
}

static TuneEnding await_answer(TuneWorker *worker, Exchange *exchange, double seconds,
                               bool yields) {
    for (double waited = 0; !exchange->answer;) {
        if (has_last_words(exchange))
            seconds = fmin(seconds, waited + LAST_WORDS_SECONDS);
        if ((tune_is_interrupted(worker) && yields) || waited > seconds) {
            stop(worker, 0);
            return has_last_words(exchange) ? TUNE_FAILED : TUNE_LATE;
        }
        double started = clock_seconds();
        int second = (int)waited;
        if (!converse(worker, exchange))
            return ending_of(worker, exchange, stop(worker, 2000));
        /* A longer turn means that this process was suspended, which is not the trial's fault. */
        waited += fmin(clock_seconds() - started, 2e-3 * POLL_MILLISECONDS);
        if (worker->runner && (int)waited > second)
            mark_second(worker, exchange, (int)waited);
    }
    worker->has_answered = true;
    return TUNE_ANSWERED;
}

TuneReply tune_worker_ask(TuneWorker *worker, json_t *request, double seconds, bool yields) {
    arena_destroy(worker->scratch);
    Arena *arena = worker->scratch = arena_create();
    json_object_set_new(request, "protocol", json_integer(TUNE_PROTOCOL_VERSION));
    /* No kill may reach a worker elsewhere, so it keeps a limit of its own. */
    json_object_set_new(request, "limit", json_real(fmin(seconds + 5, INT_MAX)));
    TuneReply reply = {.request = tune_json_line(worker->ctx, arena, request)};
    if (!worker->process)
        start(worker);
    Exchange exchange = {reply.request, strlen(reply.request), {.arena = arena}, {.arena = arena}};
    reply.ending = await_answer(worker, &exchange, seconds, yields);
    reply.answer = exchange.answer;
    reply.log = arena_format(arena, "%s%s%s", text_string(&exchange.log),
                             text_string(&exchange.line), exchange.line.length ? "\n" : "");
    return reply;
}
