/* Region allocation. Nothing is freed alone, so an error can jump past any stack frame. */
#ifndef IRC_SUPPORT_ARENA_H
#define IRC_SUPPORT_ARENA_H

#include <stdarg.h>
#include <stddef.h>

typedef struct Arena Arena;

Arena *arena_create(void);
/* Runs the deferred cleanups, newest first, and frees every allocation. */
void arena_destroy(Arena *arena);

/* Returns zeroed memory aligned for any type. Ends the process when the system has none left. */
void *arena_allocate(Arena *arena, size_t size);
#define ARENA_NEW(arena, Type) ((Type *)arena_allocate(arena, sizeof(Type)))
#define ARENA_ARRAY(arena, Type, count) \
    ((Type *)arena_allocate(arena, sizeof(Type) * (size_t)(count)))

void *arena_copy(Arena *arena, const void *data, size_t size);
/* Copies `length` bytes and terminates them. */
char *arena_string(Arena *arena, const char *text, size_t length);
char *arena_format(Arena *arena, const char *format, ...) __attribute__((format(printf, 2, 3)));
char *arena_vformat(Arena *arena, const char *format, va_list arguments);

/* Gives a foreign handle to the arena: `cleanup(handle)` runs when the arena is destroyed. */
void arena_defer(Arena *arena, void (*cleanup)(void *), void *handle);

#endif
