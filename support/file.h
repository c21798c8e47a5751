/* Whole files. A function that can fail returns a message, or NULL for success. */
#ifndef IRC_SUPPORT_FILE_H
#define IRC_SUPPORT_FILE_H

#include <stdbool.h>
#include <stdio.h>

#include "support/arena.h"

typedef struct {
    const char *path; /* "-" is standard input or output. */
    const char *data;
    size_t size;
    /* For output that is too large to gather in memory: writes it, after `data`. Returns false for
     * a failure that the stream does not record. May be NULL. */
    bool (*produce)(const void *state, FILE *stream);
    const void *state;
} File;

/* Fills in the data of `file`, followed by a zero byte. */
const char *file_read(Arena *arena, File *file);
/* The same without the zero byte. A regular file is mapped; changes to its data stay private. */
const char *file_map(Arena *arena, File *file);
bool file_starts_with(File file, const char *start);
/* Whether the data is the stand-in that Git LFS leaves for a large file, and what to say of one. */
bool file_is_pointer(File file);
#define FILE_IS_POINTER "is a Git LFS pointer; get the real file with 'git lfs pull'"
/* Makes `copy` produce the file at `source`, even if that is removed before `copy` is written. */
const char *file_open_copy(Arena *arena, const char *source, File *copy);
/* Writes every file, or on failure leaves those of the same names as they were. */
const char *file_write_all(Arena *arena, const File *files, int count);
const char *file_write(Arena *arena, File file);

/* Makes a folder and the folders above it. */
const char *file_make_folder(Arena *arena, const char *path);
/* Makes a new folder under $TMPDIR. */
const char *file_make_temporary_folder(Arena *arena, const char **path);
/* The same, but it goes, with all that it holds, when the arena does. */
const char *file_make_scratch_folder(Arena *arena, const char **path);

/* The last component of a path. */
const char *file_base_name(const char *path);
/* The path up to the last dot of its last component. */
const char *file_without_ending(Arena *arena, const char *path);
/* What follows that dot, in lower case; "" if there is none. */
const char *file_ending(Arena *arena, const char *path);

#endif
