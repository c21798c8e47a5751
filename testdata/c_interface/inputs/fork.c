#include "dense.h"

#include "expect.h"

#include <pthread.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ROWS = 262144, PATIENCE_SECONDS = 60 }; /* So many rows are worth threads. */

static void call(void) {
    static float rows[ROWS][3];
    memcpy(rows[ROWS - 2], counting, sizeof counting);
    DLTensor y = {0};
    EXPECT(dense_main(&MATRIX(rows, ROWS, 3), &MATRIX(counting, 2, 3), &y) == 0);
    EXPECT(holds_product(&MATRIX((float *)y.data + 2 * (size_t)(ROWS - 2), 2, 2)));
    dense_free(&y);
}

/* The folder has a link for itself, one for its parent, and one for each thread. */
static int count_threads(void) {
    struct stat status;
    EXPECT(stat("/proc/self/task", &status) == 0);
    return (int)status.st_nlink - 2;
}

static void call_with_threads(void) {
    int before = count_threads();
    call();
    EXPECT(count_threads() > before);
}

static void *call_in_thread(void *unused) {
    call_with_threads();
    return unused;
}

static void call_here_and_in_thread(void) {
    call();
    pthread_t thread;
    EXPECT(pthread_create(&thread, NULL, call_in_thread, NULL) == 0);
    pthread_join(thread, NULL);
}

static void in_child(void (*action)(void)) {
    if (fork() == 0) {
        alarm(PATIENCE_SECONDS);
        action();
        _exit(0);
    }
    int status;
    EXPECT(wait(&status) > 0 && status == 0);
}

/* Spends much of its time holding the model's lock. */
static void *keep_busy(void *unused) {
    for (;;)
        dense_free_workspace();
    return unused;
}

int main(int count, char **arguments) {
    const char *parent = arguments[count - 1];
    if (strcmp(parent, "model") == 0)
        call();
    if (strcmp(parent, "openmp") == 0) {
#pragma omp parallel num_threads(2)
        EXPECT(count_threads() == 2);
    }
    if (strcmp(parent, "busy") == 0) {
        EXPECT(pthread_create(&(pthread_t){0}, NULL, keep_busy, NULL) == 0);
        for (int i = 0; i < 100; i++)
            in_child(dense_free_workspace);
    }
    in_child(strcmp(parent, "idle") == 0 ? call_with_threads : call_here_and_in_thread);
}
