#include "cmd/progress.h"

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/clock.h"

#define ERASE_LINE "\033[K"

static const double quiet_seconds = 1;
static const struct timespec tick = {.tv_nsec = 100000000};

/* The lock of stderr guards `work`. */
struct Progress {
    pthread_t thread;
    double started;
    char work[56]; /* The line must not wrap. */
};

/* The command to erase the line is left in the stream's buffer. It thus goes out just before the
 * next message, whoever writes that. */
static void draw(const Progress *progress) {
    double seconds = clock_seconds() - progress->started;
    flockfile(stderr);
    if (*progress->work && seconds >= quiet_seconds) {
        fprintf(stderr, "irc: %.0f s, %s\r", seconds, progress->work);
        fflush(stderr);
        fputs(ERASE_LINE, stderr);
    }
    funlockfile(stderr);
}

/* A thread draws, since one step may take most of the time. It is cancelled only as it sleeps. */
static void *keep_drawing(void *progress) {
    for (;;) {
        pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
        nanosleep(&tick, NULL);
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
        draw(progress);
    }
    return NULL;
}

static void stop(void *state) {
    Progress *progress = state;
    pthread_cancel(progress->thread);
    pthread_join(progress->thread, NULL);
    fflush(stderr);
}

Progress *progress_start(Arena *arena) {
    const char *terminal = getenv("TERM");
    if (!isatty(STDERR_FILENO) || (terminal && strcmp(terminal, "dumb") == 0))
        return NULL;
    Progress *progress = ARENA_NEW(arena, Progress);
    progress->started = clock_seconds();
    static char buffer[BUFSIZ];
    setvbuf(stderr, buffer, _IOLBF, sizeof buffer);
    /* Signals are for the command's thread. */
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &previous);
    bool has_started = pthread_create(&progress->thread, NULL, keep_drawing, progress) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (has_started)
        arena_defer(arena, stop, progress);
    return has_started ? progress : NULL;
}

void progress_show(Progress *progress, const char *work) {
    if (!progress)
        return;
    flockfile(stderr);
    snprintf(progress->work, sizeof progress->work, "%s", work ? work : "");
    if (!work)
        fflush(stderr);
    funlockfile(stderr);
}
