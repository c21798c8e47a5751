#include "support/arena.h"

#include <stdalign.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Under AddressSanitizer each allocation is followed by a poisoned gap, so overruns are caught. */
#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
enum { GAP = 16 };
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
enum { GAP = 0 };
#endif

enum { CHUNK_BYTES = 256 * 1024, LARGE_BYTES = CHUNK_BYTES / 8 };

typedef struct Chunk {
    struct Chunk *next;
    alignas(max_align_t) char data[];
} Chunk;

typedef struct Cleanup {
    struct Cleanup *next;
    void (*run)(void *);
    void *handle;
} Cleanup;

struct Arena {
    Chunk *chunks;
    Cleanup *cleanups;
    char *free;
    size_t left;
};

static void *allocate_zeroed(size_t header, size_t size) {
    void *memory = size < PTRDIFF_MAX - header ? calloc(1, header + size) : NULL;
    if (!memory) {
        fprintf(stderr, "irc: error: out of memory (%zu bytes wanted)\n", size);
        exit(1);
    }
    return memory;
}

Arena *arena_create(void) { return allocate_zeroed(0, sizeof(Arena)); }

void arena_destroy(Arena *arena) {
    for (Cleanup *cleanup = arena->cleanups; cleanup; cleanup = cleanup->next)
        cleanup->run(cleanup->handle);
    while (arena->chunks) {
        Chunk *chunk = arena->chunks;
        arena->chunks = chunk->next;
        free(chunk);
    }
    free(arena);
}

static char *add_chunk(Arena *arena, size_t size) {
    Chunk *chunk = allocate_zeroed(sizeof(Chunk), size);
    chunk->next = arena->chunks;
    arena->chunks = chunk;
    return chunk->data;
}

void *arena_allocate(Arena *arena, size_t size) {
    if (size > LARGE_BYTES)
        return add_chunk(arena, size);
    size_t alignment = alignof(max_align_t);
    size_t padded = ((size ? size : 1) + GAP + alignment - 1) / alignment * alignment;
    if (padded > arena->left) {
        arena->free = add_chunk(arena, CHUNK_BYTES);
        arena->left = CHUNK_BYTES;
        ASAN_POISON_MEMORY_REGION(arena->free, CHUNK_BYTES);
    }
    char *memory = arena->free;
    arena->free += padded;
    arena->left -= padded;
    ASAN_UNPOISON_MEMORY_REGION(memory, size);
    return memory;
}

void *arena_copy(Arena *arena, const void *data, size_t size) {
    void *copy = arena_allocate(arena, size);
    return size ? memcpy(copy, data, size) : copy;
}

char *arena_string(Arena *arena, const char *text, size_t length) {
    char *copy = arena_allocate(arena, length + 1);
    return length ? memcpy(copy, text, length) : copy;
}

char *arena_vformat(Arena *arena, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    char brief[128];
    size_t length = (size_t)vsnprintf(brief, sizeof brief, format, arguments);
    char *text = arena_allocate(arena, length + 1);
    if (length < sizeof brief)
        memcpy(text, brief, length);
    else
        vsnprintf(text, length + 1, format, again);
    va_end(again);
    return text;
}

char *arena_format(Arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = arena_vformat(arena, format, arguments);
    va_end(arguments);
    return text;
}

void arena_defer(Arena *arena, void (*cleanup)(void *), void *handle) {
    arena->cleanups =
        arena_copy(arena, &(Cleanup){arena->cleanups, cleanup, handle}, sizeof(Cleanup));
}
