#include "support/vector.h"

#include <string.h>

void *vector_reserve(Arena *arena, void *items, int count, int *capacity, size_t item_size) {
    if (count < *capacity)
        return items;
    *capacity = count < 2 ? 4 : 2 * count;
    void *larger = arena_allocate(arena, (size_t)*capacity * item_size);
    return count ? memcpy(larger, items, (size_t)count * item_size) : larger;
}
