/* Checks each access of shared and global memory: that it is inside, aligned, and ordered with
 * those of other threads.
 *
 * Time advances at each barrier, and each element remembers a few recent accesses. Two accesses are
 * ordered if one thread made both, or if a barrier that both threads passed lies between them; so
 * those of different blocks never are. A store that leaves the value as it is cannot race, since no
 * order changes a result. */
#include "codegen/simulator/launch.h"

#include <string.h>

#include "support/text.h"

enum { PAGE_BYTES = 4096 };

typedef struct {
    uint32_t time; /* 0 if there was none. */
    uint32_t thread : 10, site : 22;
} Access;

typedef struct {
    Access change;   /* The store that gave the element its value. */
    Access repeat;   /* The last store of that same value, */
    uint32_t lanes;  /* and the lanes of its warp that have stored it too. */
    Access reads[2]; /* Unordered, and as far apart as any. */
} Cell;

typedef struct {
    const Memory *memory;
    Cell **pages; /* Each is made when it is first touched. */
} Region;

struct Shadow {
    Arena *arena;
    Block *block;
    VECTOR(Region) regions; /* The first is the shared memory. */
    uint32_t now, barrier_time;
    VECTOR(uint32_t) block_times; /* When each block began. */
    /* For a thread and a lane of its warp: what the lane did before this time, the thread sees. */
    uint32_t joined[BLOCK_THREAD_LIMIT][IR_WARP_SIZE];
};

static void add_region(Shadow *shadow, const Memory *memory) {
    VECTOR_EACH (const Region, region, shadow->regions)
        if (region->memory == memory)
            return;
    Cell **pages = ARENA_ARRAY(shadow->arena, Cell *, memory->bytes / PAGE_BYTES + 1);
    VECTOR_PUSH(shadow->arena, &shadow->regions, (Region){memory, pages});
}

Shadow *shadow_create(Arena *arena, Block *block) {
    Shadow *shadow = ARENA_NEW(arena, Shadow);
    shadow->arena = arena;
    shadow->block = block;
    block->shared.states = arena_allocate(arena, block->shared.bytes);
    add_region(shadow, &block->shared);
    for (int i = 0; i < block->launch->kernel->parameters.count; i++)
        if (block->launch->memories[i])
            add_region(shadow, block->launch->memories[i]);
    return shadow;
}

static size_t cells_in_page(const Shadow *shadow) {
    return PAGE_BYTES / (size_t)shadow->block->launch->kernel->granule;
}

void shadow_begin_block(Shadow *shadow) {
    shadow_join_block(shadow);
    VECTOR_PUSH(shadow->arena, &shadow->block_times, shadow->now);
    const Region *shared = shadow->regions.items;
    memset(shared->memory->states, STATE_UNWRITTEN, shared->memory->bytes);
    for (size_t page = 0; page <= shared->memory->bytes / PAGE_BYTES; page++)
        if (shared->pages[page])
            memset(shared->pages[page], 0, cells_in_page(shadow) * sizeof(Cell));
}

void shadow_join_block(Shadow *shadow) { shadow->barrier_time = ++shadow->now; }

void shadow_join_lanes(Shadow *shadow, int first_thread, uint32_t lanes) {
    uint32_t(*warp)[IR_WARP_SIZE] = shadow->joined + first_thread, seen[IR_WARP_SIZE] = {0};
    shadow->now++;
    for (int lane = 0; lane < IR_WARP_SIZE; lane++) {
        if (!(lanes >> lane & 1))
            continue;
        warp[lane][lane] = shadow->now;
        for (int other = 0; other < IR_WARP_SIZE; other++)
            seen[other] = warp[lane][other] > seen[other] ? warp[lane][other] : seen[other];
    }
    for (int lane = 0; lane < IR_WARP_SIZE; lane++)
        if (lanes >> lane & 1)
            memcpy(warp[lane], seen, sizeof seen);
}

static bool is_of_this_block(const Shadow *shadow, Access access) {
    return access.time >= shadow->block_times.items[shadow->block_times.count - 1];
}

static bool is_of_this_warp(const Shadow *shadow, Access access, Access current) {
    return access.thread / IR_WARP_SIZE == current.thread / IR_WARP_SIZE &&
           is_of_this_block(shadow, access);
}

static bool precedes(const Shadow *shadow, Access access, Access current) {
    if (!is_of_this_block(shadow, access))
        return !access.time;
    return access.time < shadow->barrier_time || access.thread == current.thread ||
           (is_of_this_warp(shadow, access, current) &&
            access.time < shadow->joined[current.thread][access.thread % IR_WARP_SIZE]);
}

static bool report_race(const Shadow *shadow, Access current, const char *verb, Access earlier,
                        const char *earlier_verb) {
    Block *block = shadow->block;
    const Site *const *sites = block->launch->kernel->sites.items;
    int index = shadow->block_times.count - 1;
    while (shadow->block_times.items[index] > earlier.time)
        index--;
    const char *place = sites[earlier.site]->place;
    return block_fail(block, RESULT_LAUNCH_FAILED, sites[current.site],
                      "data race: %s %s an element of %s that %s %s%s%.*s, %s",
                      block_name_own_thread(block, current.thread).text, verb,
                      sites[current.site]->buffer,
                      block_name_thread(block, earlier.thread, (uint64_t)index).text, earlier_verb,
                      *place ? " at " : "", (int)(*place ? strlen(place) - strlen(": ") : 0), place,
                      is_of_this_block(shadow, earlier) ? "with no barrier between"
                                                        : "and blocks run in any order");
}

/* It is enough that one store of the value precedes the load. */
static bool sees_value(const Shadow *shadow, const Cell *cell, Access load) {
    return precedes(shadow, cell->change, load) ||
           (cell->repeat.time && precedes(shadow, cell->repeat, load)) ||
           (is_of_this_warp(shadow, cell->repeat, load) &&
            cell->lanes >> load.thread % IR_WARP_SIZE & 1);
}

static bool read_cell(const Shadow *shadow, Cell *cell, Access load) {
    if (!sees_value(shadow, cell, load))
        return report_race(shadow, load, "reads", cell->change, "writes");
    if (precedes(shadow, cell->reads[0], load))
        cell->reads[0] = load;
    else if (precedes(shadow, cell->reads[1], load) ||
             !is_of_this_warp(shadow, cell->reads[0], load))
        cell->reads[1] = load;
    return true;
}

static void repeat_cell(const Shadow *shadow, Cell *cell, Access store) {
    cell->lanes = (is_of_this_warp(shadow, cell->repeat, store) ? cell->lanes : 0) |
                  1U << store.thread % IR_WARP_SIZE;
    cell->repeat = store;
}

static bool change_cell(const Shadow *shadow, Cell *cell, Access store) {
    const Access earlier[] = {cell->change, cell->repeat, cell->reads[0], cell->reads[1]};
    for (int i = 0; i < COUNT_OF(earlier); i++)
        if (!precedes(shadow, earlier[i], store))
            return report_race(shadow, store, "writes", earlier[i],
                               i < 2 ? "gives another value" : "reads");
    *cell = (Cell){.change = store};
    return true;
}

static Cell *cell_at(const Shadow *shadow, const Region *region, size_t offset) {
    Cell **page = &region->pages[offset / PAGE_BYTES];
    if (!*page)
        *page = ARENA_ARRAY(shadow->arena, Cell, cells_in_page(shadow));
    return *page + (offset % PAGE_BYTES >> __builtin_ctz(shadow->block->launch->kernel->granule));
}

static const Region *refuse(const Thread *thread, const Site *site, Result result, const char *verb,
                            const char *manner) {
    block_fail(thread->block, result, site, "%s %s %s %s",
               block_name_own_thread(thread->block, thread->index).text, verb, site->buffer,
               manner);
    return NULL;
}

/* Returns NULL after a fault. */
static const Region *find_region(const Thread *thread, const Site *site, const char *address,
                                 const char *verb) {
    if ((uintptr_t)address & (uintptr_t)(site->alignment - 1))
        return refuse(thread, site, RESULT_MISALIGNED_ADDRESS, verb, "at a misaligned address");
    VECTOR_EACH (const Region, region, thread->block->shadow->regions) {
        size_t offset = (uintptr_t)address - (uintptr_t)region->memory->data;
        if (offset < region->memory->bytes && (size_t)site->bytes <= region->memory->bytes - offset)
            return region;
    }
    return refuse(thread, site, RESULT_ILLEGAL_ADDRESS, verb,
                  "out of bounds, outside the block's shared memory and the kernel's allocations");
}

static Access access_by(const Thread *thread, const Site *site) {
    return (Access){thread->block->shadow->now, (uint32_t)thread->index, (uint32_t)site->number};
}

bool shadow_load(const Thread *thread, const Site *site, const char *address, Taint *taints) {
    const Shadow *shadow = thread->block->shadow;
    const Region *region = find_region(thread, site, address, "reads");
    if (!region)
        return false;
    size_t offset = (size_t)(address - region->memory->data);
    for (int i = 0; i < site->bytes; i++)
        taints[i] = region->memory->states[offset + i] == STATE_WRITTEN ? 0 : site->origin;
    for (int i = 0; i < site->bytes; i += thread->block->launch->kernel->granule)
        if (!read_cell(shadow, cell_at(shadow, region, offset + i), access_by(thread, site)))
            return false;
    return true;
}

static const char *describe_taint(Arena *arena, const Kernel *kernel, Taint taint) {
    Text text = {.arena = arena};
    for (int i = 0; i < kernel->origin_names.count; i++)
        if (taint >> i % TAINT_BITS & 1)
            text_format(&text, "%s%s",
                        text.length ? " or " : "a value that depends on an uninitialised read of ",
                        kernel->origin_names.items[i]);
    return text_string(&text);
}

/* When the states run out, the last one serves all further stores. */
static uint8_t tainted_state(const Thread *thread, const Site *site, Taint taint) {
    const Launch *launch = thread->block->launch;
    TaintedStores *stores = launch->tainted_stores;
    for (int i = 0; i < stores->messages.count; i++)
        if (stores->messages.items[i].key == site || STATE_TAINTED + i == STATE_LIMIT - 1)
            return (uint8_t)(STATE_TAINTED + i);
    const char *message = "a result depends on an uninitialised read";
    if (STATE_TAINTED + stores->messages.count < STATE_LIMIT - 1)
        message = arena_format(
            stores->arena, "%s%s stores to %s %s, in the kernel '%s'", site->place,
            block_name_own_thread(thread->block, thread->index).text, site->buffer,
            describe_taint(stores->arena, launch->kernel, taint), launch->kernel->name);
    map_put(stores->arena, &stores->messages, site, message);
    return (uint8_t)(STATE_TAINTED + stores->messages.count - 1);
}

bool shadow_store(const Thread *thread, const Site *site, const char *address, const char *value,
                  const Taint *taints) {
    const Shadow *shadow = thread->block->shadow;
    const Region *region = find_region(thread, site, address, "writes");
    if (!region)
        return false;
    size_t offset = (size_t)(address - region->memory->data);
    uint8_t *states = region->memory->states + offset;
    int granule = thread->block->launch->kernel->granule;
    for (int i = 0; i < site->bytes; i += granule) {
        Cell *cell = cell_at(shadow, region, offset + i);
        if (states[i] != STATE_UNWRITTEN && memcmp(address + i, value + i, (size_t)granule) == 0)
            repeat_cell(shadow, cell, access_by(thread, site));
        else if (!change_cell(shadow, cell, access_by(thread, site)))
            return false;
    }
    bool is_shared = region == shadow->regions.items;
    /* The results of a call that fails are undefined, and must not hide why it failed. */
    bool is_excused = block_has_failed_check(thread->block->launch);
    for (int i = 0; i < site->bytes; i++)
        states[i] = !taints[i] || is_excused ? STATE_WRITTEN
                    : is_shared              ? STATE_TAINTED
                                             : tainted_state(thread, site, taints[i]);
    return true;
}

bool shadow_use(const Thread *thread, const Site *site, Taint taint) {
    Block *block = thread->block;
    return block_fail(block, RESULT_LAUNCH_FAILED, site, "%s has as a condition or an index %s",
                      block_name_own_thread(block, thread->index).text,
                      describe_taint(block->shadow->arena, block->launch->kernel, taint));
}
