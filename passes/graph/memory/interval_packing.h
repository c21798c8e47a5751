/* Places blocks in one range of addresses, so that those alive at the same time do not overlap. */
#ifndef IRC_PASSES_GRAPH_MEMORY_INTERVAL_PACKING_H
#define IRC_PASSES_GRAPH_MEMORY_INTERVAL_PACKING_H

#include <stdint.h>

#include "support/arena.h"

typedef struct {
    int first, last; /* Alive at both of these times, and between them. */
    int64_t size;
    int64_t offset; /* The result: a sum of sizes, so it keeps any alignment that they all have. */
} PackedBlock;

/* Sets each offset, and returns the size of the range. `blocks` are in order of `first`, and the
 * sum of their sizes is below 2^62.
 *
 * The best packing is NP-hard. This reuses the memory that was freed last, which the cache still
 * holds, unless that takes a sixteenth more than the largest sum alive at once. It then searches
 * for a tighter packing, with a bounded effort. */
int64_t pack_intervals(Arena *arena, PackedBlock *blocks, int count);
/* The same with the largest blocks lowest, where they share memory with each other. */
int64_t pack_largest_first(Arena *arena, PackedBlock *blocks, int count);

#endif
