#include "support/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ;

/* Returns 0 or an error number. The child writes to the pipe, and has no signal blocked. */
static int start(const char *const *arguments, const int pipe_ends[2], pid_t *child) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addclose(&actions, pipe_ends[0]);
    posix_spawn_file_actions_adddup2(&actions, pipe_ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, pipe_ends[1], STDERR_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    int error =
        posix_spawnp(child, arguments[0], &actions, &attributes, (char *const *)arguments, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

static ProcessResult failure_to_start(Arena *arena, const char *program, int error) {
    return (ProcessResult){
        .error = arena_format(arena, "cannot run '%s': %s", program, strerror(error))};
}

ProcessResult process_run(Arena *arena, const char *const *arguments) {
    int pipe_ends[2];
    if (pipe(pipe_ends) != 0)
        return failure_to_start(arena, arguments[0], errno);
    pid_t child;
    int error = start(arguments, pipe_ends, &child);
    close(pipe_ends[1]);
    Text output = {.arena = arena};
    char chunk[4096];
    for (ssize_t count; (count = read(pipe_ends[0], chunk, sizeof chunk)) > 0;)
        text_append_bytes(&output, chunk, (size_t)count);
    close(pipe_ends[0]);
    int status;
    if (error || waitpid(child, &status, 0) < 0)
        return failure_to_start(arena, arguments[0], error ? error : errno);
    return (ProcessResult){.status =
                               WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
                           .output = text_string(&output)};
}

const char *process_require(Arena *arena, const char *const *arguments) {
    ProcessResult result = process_run(arena, arguments);
    if (result.error || result.status == 0)
        return result.error;
    size_t length = strlen(result.output);
    return arena_format(arena, "'%s' failed with status %d:\n%.*s", arguments[0], result.status,
                        (int)(length - (length && result.output[length - 1] == '\n')),
                        result.output);
}
