/* Two packers: one that follows time, as malloc would, and a slower one that knows the future. */
#include "passes/graph/memory/interval_packing.h"

#include "support/integer.h"
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* The search compares at most this many pairs of blocks, in at most this many attempts. */
enum { SEARCH_BUDGET = 1 << 26, SEARCH_ATTEMPTS = 256 };

typedef struct {
    int64_t begin, end;
    int freed_at;
} Gap;

/* The free ranges in order of address. The last one reaches past any block. */
typedef struct {
    Gap *gaps;
    int count;
} FreeList;

static int64_t end_of(const PackedBlock *block) { return block->offset + block->size; }

static int order_of(int64_t a, int64_t b) { return (a > b) - (a < b); }

static int by_last(const void *a, const void *b) {
    const PackedBlock *x = *(PackedBlock *const *)a, *y = *(PackedBlock *const *)b;
    return x->last != y->last ? order_of(x->last, y->last) : order_of(x - y, 0);
}

static int by_falling_size(const void *a, const void *b) {
    const PackedBlock *x = *(PackedBlock *const *)a, *y = *(PackedBlock *const *)b;
    return x->size != y->size ? order_of(y->size, x->size) : order_of(x - y, 0);
}

static PackedBlock **sorted(Arena *arena, PackedBlock *blocks, int count,
                            int (*compare)(const void *, const void *)) {
    PackedBlock **order = ARENA_ARRAY(arena, PackedBlock *, count);
    for (int i = 0; i < count; i++)
        order[i] = &blocks[i];
    qsort(order, (size_t)count, sizeof *order, compare);
    return order;
}

static int highest_block(PackedBlock *const *order, int count) {
    int highest = 0;
    for (int i = 1; i < count; i++)
        if (end_of(order[i]) > end_of(order[highest]))
            highest = i;
    return highest;
}

static int64_t largest_live_sum(const PackedBlock *blocks, PackedBlock *const *deaths, int count) {
    int64_t live = 0, largest = 0;
    for (int born = 0, dead = 0; born < count; born++) {
        while (deaths[dead]->last < blocks[born].first)
            live -= deaths[dead++]->size;
        live += blocks[born].size;
        largest = int_max(live, largest);
    }
    return largest;
}

static void remove_gap(FreeList *list, int index) {
    list->count--;
    memmove(&list->gaps[index], &list->gaps[index + 1],
            sizeof(Gap) * (size_t)(list->count - index));
}

static void release(FreeList *list, const PackedBlock *block) {
    if (block->size == 0)
        return;
    int index = 0;
    while (list->gaps[index].begin < block->offset)
        index++;
    Gap gap = {block->offset, end_of(block), block->last};
    if (list->gaps[index].begin == gap.end) {
        gap.end = list->gaps[index].end;
        remove_gap(list, index);
    }
    if (index > 0 && list->gaps[index - 1].end == gap.begin) {
        gap.begin = list->gaps[--index].begin;
        remove_gap(list, index);
    }
    memmove(&list->gaps[index + 1], &list->gaps[index],
            sizeof(Gap) * (size_t)(list->count - index));
    list->gaps[index] = gap;
    list->count++;
}

/* Takes the latest gap that holds the block below `peak`, and raises the peak only if none does. */
static void acquire(FreeList *list, PackedBlock *block, int64_t peak) {
    int best = -1;
    for (int i = 0; i < list->count; i++) {
        const Gap *gap = &list->gaps[i];
        bool fits = gap->begin + block->size <= int_min(gap->end, peak);
        if (fits && (best < 0 || gap->freed_at > list->gaps[best].freed_at))
            best = i;
    }
    best = best < 0 ? list->count - 1 : best;
    block->offset = list->gaps[best].begin;
    list->gaps[best].begin += block->size;
    if (list->gaps[best].begin == list->gaps[best].end)
        remove_gap(list, best);
}

static int64_t pack_in_time(Arena *arena, PackedBlock *blocks, PackedBlock *const *deaths,
                            int count) {
    FreeList list = {.gaps = ARENA_ARRAY(arena, Gap, count + 1), .count = 1};
    list.gaps[0] = (Gap){0, INT64_MAX, -1};
    int64_t peak = 0;
    for (int born = 0, dead = 0; born < count; born++) {
        while (deaths[dead]->last < blocks[born].first)
            release(&list, deaths[dead++]);
        acquire(&list, &blocks[born], peak);
        peak = end_of(&blocks[born]) > peak ? end_of(&blocks[born]) : peak;
    }
    return peak;
}

/* Gives each block in turn the lowest offset that suits it. `placed` is kept in order of offset. */
static void pack_in_order(PackedBlock *const *order, PackedBlock **placed, int count) {
    for (int i = 0; i < count; i++) {
        PackedBlock *block = order[i];
        block->offset = 0;
        for (int j = 0; j < i && placed[j]->offset < end_of(block); j++) {
            bool meets = placed[j]->first <= block->last && block->first <= placed[j]->last;
            if (meets && end_of(placed[j]) > block->offset)
                block->offset = end_of(placed[j]);
        }
        int index = i;
        for (; index > 0 && placed[index - 1]->offset > block->offset; index--)
            placed[index] = placed[index - 1];
        placed[index] = block;
    }
}

/* Starts with the largest blocks. After each attempt, the block that ended up highest goes first.
 */
static int64_t search(Arena *arena, PackedBlock *blocks, int count, int64_t peak, int64_t goal) {
    size_t bytes = sizeof *blocks * (size_t)count;
    PackedBlock *trial = arena_copy(arena, blocks, bytes);
    PackedBlock **order = sorted(arena, trial, count, by_falling_size);
    PackedBlock **placed = ARENA_ARRAY(arena, PackedBlock *, count);
    int64_t affordable = SEARCH_BUDGET / ((int64_t)count * count);
    for (int attempt = 0; attempt < affordable && attempt < SEARCH_ATTEMPTS && peak > goal;
         attempt++) {
        pack_in_order(order, placed, count);
        int index = highest_block(order, count);
        PackedBlock *highest = order[index];
        if (end_of(highest) < peak) {
            peak = end_of(highest);
            memcpy(blocks, trial, bytes);
        }
        memmove(&order[1], &order[0], sizeof *order * (size_t)index);
        order[0] = highest;
    }
    return peak;
}

int64_t pack_intervals(Arena *arena, PackedBlock *blocks, int count) {
    if (count == 0)
        return 0;
    PackedBlock **deaths = sorted(arena, blocks, count, by_last);
    int64_t least = largest_live_sum(blocks, deaths, count), goal = least + least / 16;
    int64_t peak = pack_in_time(arena, blocks, deaths, count);
    return peak <= goal ? peak : search(arena, blocks, count, peak, goal);
}

int64_t pack_largest_first(Arena *arena, PackedBlock *blocks, int count) {
    if (count == 0 || (int64_t)count * count > SEARCH_BUDGET)
        return pack_intervals(arena, blocks, count);
    PackedBlock **order = sorted(arena, blocks, count, by_falling_size);
    pack_in_order(order, ARENA_ARRAY(arena, PackedBlock *, count), count);
    return end_of(order[highest_block(order, count)]);
}
