/* A growable array in an arena. A zeroed one is empty. */
#ifndef IRC_SUPPORT_VECTOR_H
#define IRC_SUPPORT_VECTOR_H

#include "support/arena.h"

#define VECTOR(Type) \
    struct { \
        Type *items; \
        int count, capacity; \
    }

/* Appends a value, which must not itself push to the same vector. */
#define VECTOR_PUSH(arena, vector, ...) \
    ((vector)->items = vector_reserve(arena, (vector)->items, (vector)->count, \
                                      &(vector)->capacity, sizeof *(vector)->items), \
     (vector)->items[(vector)->count] = (__VA_ARGS__), (void)(vector)->count++)

/* Declares `item` as a pointer to each element of anything with `items` and `count`. */
#define VECTOR_EACH(Type, item, vector) \
    for (Type *item = (vector).items; item && item < (vector).items + (vector).count; item++)

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

/* Returns storage that holds the first `count` items and has room for one more. */
void *vector_reserve(Arena *arena, void *items, int count, int *capacity, size_t item_size);

#endif
