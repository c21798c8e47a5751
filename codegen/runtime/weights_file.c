/* Maps the file of --emit=weights, and checks that it is the one that this code was made with. */
#include "codegen/runtime/runtime.h"

int open(const char *path, int flags, ...);
int close(int descriptor);
int64_t read(int descriptor, void *data, size_t size);
int64_t lseek(int descriptor, int64_t offset, int whence);
void *mmap(void *address, size_t size, int protection, int flags, int descriptor, int64_t offset);
int munmap(void *address, size_t size);
char *strerror(int number);
int *__errno_location(void); // NOLINT(bugprone-reserved-identifier)

/* Linux's values, which are the same on x86-64 and aarch64. */
enum { OPEN_CLOSE_ON_EXEC = 0x80000, SEEK_FROM_END = 2, READ_AND_WRITE = 3, MAP_PRIVATELY = 2 };

/* The descriptor may be the -1 of a failed `open`. */
static _Noreturn void fail_to_read(Worker *worker, const char *path, int descriptor) {
    const char *reason = strerror(*__errno_location());
    if (descriptor >= 0)
        close(descriptor);
    irc_fail(worker, "cannot read '%s': %s", path, reason);
}

static void check(Worker *worker, const char *path, WeightsHeader found, int64_t bytes,
                  const WeightsHeader *expected) {
    if (found.magic != expected->magic)
        irc_fail(worker, "'%s' is not a file of prepared weights; --emit=weights writes one", path);
    if (bytes >= (int64_t)sizeof found && found.build != expected->build)
        irc_fail(worker, "'%s' is from another build; compile the code and its weights together",
                 path);
    if (bytes != expected->bytes)
        irc_fail(worker, "'%s' is %s: it has %ld bytes, but must have %ld", path,
                 bytes < expected->bytes ? "truncated" : "too long", bytes, expected->bytes);
}

void irc_map_weights(Worker *worker, const char *path, const WeightsHeader *expected) {
    WeightsHeader found = {0};
    int descriptor = open(path, OPEN_CLOSE_ON_EXEC);
    if (descriptor < 0 || read(descriptor, &found, sizeof found) < 0)
        fail_to_read(worker, path, descriptor);
    int64_t bytes = lseek(descriptor, 0, SEEK_FROM_END);
    /* An in-place call may write to a weight. The mapping is private, so the file stays as it is.
     */
    char *data = mmap(NULL, (size_t)expected->bytes, READ_AND_WRITE, MAP_PRIVATELY, descriptor, 0);
    if ((intptr_t)data == -1)
        fail_to_read(worker, path, descriptor);
    close(descriptor);
    worker->mapping = (Mapping){data, expected->bytes};
    check(worker, path, found, bytes, expected);
}

void irc_unmap(Mapping *mapping) {
    if (mapping->data)
        munmap(mapping->data, (size_t)mapping->bytes);
    *mapping = (Mapping){0};
}
