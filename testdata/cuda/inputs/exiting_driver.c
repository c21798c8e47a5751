/* A driver that does no work, and that must not be called once its exit handler has run. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "exit.h"

static int has_exited;
static char memory[256];

static void at_exit(void) { has_exited = 1; }
static int initialise(void) { return atexit(at_exit); }

static int succeed(void) {
    if (has_exited)
        _exit(3);
    return 0;
}

static int give_handle(void **handle) {
    *handle = memory;
    return succeed();
}

static int give_device(int *device) { return *device = succeed(); }
static int give_no_capture(void *stream, int *status) { return *status = succeed(); }

void *dlopen(const char *name, int flags) { return memory; }

void *dlsym(void *library, const char *name) {
    if (strstr(name, "Alloc") || strstr(name, "GetCurrent"))
        return give_handle;
    if (strstr(name, "CaptureInfo"))
        return give_no_capture;
    if (strstr(name, "GetDevice"))
        return give_device;
    return strstr(name, "Init") ? (void *)initialise : (void *)succeed;
}

int main(void) { return exit_synchronize(); }
