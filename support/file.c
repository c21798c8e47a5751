#define _XOPEN_SOURCE 700 /* realpath, nftw */
#include "support/file.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_standard_stream(const char *path) { return strcmp(path, "-") == 0; }

static const char *failure(Arena *arena, const char *verb, const char *path) {
    if (is_standard_stream(path) && strcmp(verb, "write") == 0)
        return arena_format(arena, "cannot write to standard output: %s", strerror(errno));
    return arena_format(arena, "cannot %s '%s': %s", verb, path, strerror(errno));
}

static bool read_all(Arena *arena, int descriptor, File *file) {
    struct stat status;
    bool has_size = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
    size_t capacity = (has_size ? (size_t)status.st_size : 0) + 4096, size = 0;
    char *data = arena_allocate(arena, capacity + 1);
    for (ssize_t count; (count = read(descriptor, data + size, capacity - size)) != 0;) {
        if (count < 0)
            return false;
        size += (size_t)count;
        if (size == capacity) {
            capacity *= 2;
            data = memcpy(arena_allocate(arena, capacity + 1), data, size);
        }
    }
    file->data = data;
    file->size = size;
    return true;
}

static void unmap(void *state) {
    const File *file = state;
    munmap((void *)file->data, file->size);
}

static bool map_all(Arena *arena, int descriptor, File *file) {
    struct stat status;
    if (is_standard_stream(file->path) || fstat(descriptor, &status) != 0 ||
        !S_ISREG(status.st_mode) || !status.st_size)
        return read_all(arena, descriptor, file);
    file->size = (size_t)status.st_size;
    file->data = mmap(NULL, file->size, PROT_READ | PROT_WRITE, MAP_PRIVATE, descriptor, 0);
    if (file->data == MAP_FAILED)
        return false;
    arena_defer(arena, unmap, arena_copy(arena, file, sizeof *file));
    return true;
}

static const char *load(Arena *arena, File *file, bool (*fill)(Arena *, int, File *)) {
    int descriptor =
        is_standard_stream(file->path) ? dup(STDIN_FILENO) : open(file->path, O_RDONLY);
    if (descriptor < 0)
        return failure(arena, "read", file->path);
    const char *error = fill(arena, descriptor, file) ? NULL : failure(arena, "read", file->path);
    close(descriptor);
    return error;
}

const char *file_read(Arena *arena, File *file) { return load(arena, file, read_all); }
const char *file_map(Arena *arena, File *file) { return load(arena, file, map_all); }

static bool copy_pieces(const void *state, FILE *stream) {
    char piece[1 << 16];
    FILE *source = (FILE *)state;
    size_t size;
    while ((size = fread(piece, 1, sizeof piece, source)) && fwrite(piece, size, 1, stream))
        continue;
    return !ferror(source);
}

static void close_stream(void *stream) { fclose(stream); }

bool file_starts_with(File file, const char *start) {
    return file.size >= strlen(start) && memcmp(file.data, start, strlen(start)) == 0;
}

bool file_is_pointer(File file) { return file_starts_with(file, "version https://git-lfs"); }

const char *file_open_copy(Arena *arena, const char *source, File *copy) {
    FILE *stream = fopen(source, "rb");
    if (!stream)
        return failure(arena, "read", source);
    arena_defer(arena, close_stream, stream);
    *copy = (File){.path = copy->path, .produce = copy_pieces, .state = stream};
    return NULL;
}

/* Closes the descriptor, which may be the -1 of a failed `open`. */
static const char *write_and_close(Arena *arena, int descriptor, const File *file) {
    FILE *stream = descriptor < 0 ? NULL : fdopen(descriptor, "wb");
    if (!stream)
        return failure(arena, "write", file->path);
    /* The pieces are large, so a buffer would only split them. */
    setvbuf(stream, NULL, _IONBF, 0);
    bool is_whole = (!file->size || fwrite(file->data, file->size, 1, stream)) &&
                    (!file->produce || file->produce(file->state, stream)) && !ferror(stream);
    const char *error = is_whole ? NULL : failure(arena, "write", file->path);
    if (fclose(stream) != 0 && !error)
        error = failure(arena, "write", file->path);
    return error;
}

/* A stream or a device cannot be replaced by renaming. */
static bool is_written_in_place(const char *path) {
    struct stat status;
    return is_standard_stream(path) || (stat(path, &status) == 0 && !S_ISREG(status.st_mode));
}

static const char *write_in_place(Arena *arena, const File *file) {
    fflush(stdout);
    int descriptor =
        is_standard_stream(file->path) ? dup(STDOUT_FILENO) : open(file->path, O_WRONLY);
    return write_and_close(arena, descriptor, file);
}

typedef struct {
    const char *temporary, *destination;
} Replacement;

static const char *write_beside(Arena *arena, const File *file, int index,
                                Replacement *replacement) {
    char *resolved = ARENA_ARRAY(arena, char, PATH_MAX);
    const char *destination = realpath(file->path, resolved) ? resolved : file->path;
    const char *temporary =
        arena_format(arena, "%.*s.irc-%ld-%d.tmp", (int)(file_base_name(destination) - destination),
                     destination, (long)getpid(), index);
    int descriptor = open(temporary, O_WRONLY | O_CREAT | O_EXCL, 0666);
    if (descriptor >= 0)
        *replacement = (Replacement){temporary, destination};
    return write_and_close(arena, descriptor, file);
}

static const char *replace_regular_files(Arena *arena, const File *files, int count) {
    Replacement *replacements = ARENA_ARRAY(arena, Replacement, count);
    const char *error = NULL;
    for (int i = 0; i < count && !error; i++)
        if (!is_written_in_place(files[i].path))
            error = write_beside(arena, &files[i], i, &replacements[i]);
    for (int i = 0; i < count; i++) {
        if (!replacements[i].temporary)
            continue;
        if (!error && rename(replacements[i].temporary, replacements[i].destination) != 0)
            error = failure(arena, "write", files[i].path);
        if (error)
            unlink(replacements[i].temporary);
    }
    return error;
}

const char *file_write_all(Arena *arena, const File *files, int count) {
    const char *error = NULL;
    for (int i = 0; i < count && !error; i++)
        if (is_written_in_place(files[i].path))
            error = write_in_place(arena, &files[i]);
    if (error)
        return error;
    /* An interrupt waits until the set of files is whole. */
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &previous);
    error = replace_regular_files(arena, files, count);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return error;
}

const char *file_write(Arena *arena, File file) { return file_write_all(arena, &file, 1); }

const char *file_make_folder(Arena *arena, const char *path) {
    for (size_t length = strlen(path), end = 1; end <= length; end++)
        if ((end == length || path[end] == '/') &&
            mkdir(arena_string(arena, path, end), 0777) != 0 && errno != EEXIST)
            return failure(arena, "make the folder", path);
    return NULL;
}

const char *file_make_temporary_folder(Arena *arena, const char **path) {
    const char *parent = getenv("TMPDIR");
    parent = parent && *parent ? parent : "/tmp";
    *path = mkdtemp(arena_format(arena, "%s/irc-XXXXXX", parent));
    return *path ? NULL : failure(arena, "make a folder in", parent);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    remove(path);
    return 0;
}

static void remove_folder(void *path) {
    enum { OPEN_FOLDERS = 16 };
    nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

const char *file_make_scratch_folder(Arena *arena, const char **path) {
    const char *error = file_make_temporary_folder(arena, path);
    if (!error)
        arena_defer(arena, remove_folder, (void *)*path);
    return error;
}

const char *file_base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *file_without_ending(Arena *arena, const char *path) {
    const char *base = file_base_name(path), *dot = strrchr(base, '.');
    return dot && dot != base ? arena_string(arena, path, (size_t)(dot - path)) : path;
}

const char *file_ending(Arena *arena, const char *path) {
    const char *dot = path + strlen(file_without_ending(arena, path));
    char *ending = arena_format(arena, "%s", *dot ? dot + 1 : "");
    for (char *at = ending; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return ending;
}
