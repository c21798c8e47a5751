#include "cmd/interrupt.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "support/vector.h"

static const struct {
    int number;
    const char *message;
} interrupts[] = {
    {SIGINT, "irc: interrupted\n"},
    {SIGTERM, "irc: terminated\n"},
    {SIGHUP, ""},
    {SIGPIPE, "irc: error: cannot write to a pipe that its reader has closed\n"},
};

static pthread_t command_thread;

static void stop(int number) {
    /* The idle threads of OpenMP block no signals. */
    if (!pthread_equal(pthread_self(), command_thread)) {
        pthread_kill(command_thread, number);
        return;
    }
    for (int i = 0; i < COUNT_OF(interrupts); i++)
        if (interrupts[i].number == number &&
            write(STDERR_FILENO, interrupts[i].message, strlen(interrupts[i].message)) < 0)
            break;
    signal(number, SIG_DFL);
    raise(number);
}

void interrupt_install(void) {
    command_thread = pthread_self();
    for (int i = 0; i < COUNT_OF(interrupts); i++) {
        struct sigaction action;
        sigaction(interrupts[i].number, NULL, &action);
        if (action.sa_handler == SIG_IGN) /* As under nohup. */
            continue;
        action = (struct sigaction){.sa_handler = stop, .sa_flags = SA_RESTART};
        sigfillset(&action.sa_mask);
        sigaction(interrupts[i].number, &action, NULL);
    }
}
