/* The operations between the lanes of a warp, as PTX defines them. An operation with a mask waits
 * for each lane of the mask that exists and has not exited. */
#include "codegen/simulator/launch.h"

#include <string.h>

/* The operands of shfl.sync. The last holds a mask of segments above the last lane of one. */
enum { MASK, VALUE, LANE, LIMITS };

#define EACH_LANE(lane, lanes) \
    for (int lane = 0; lane < IR_WARP_SIZE; lane++) \
        if ((lanes) >> lane & 1)

static uint32_t operand(const Thread *thread, int index) {
    uint32_t word;
    memcpy(&word, thread->exchange.data + index * sizeof word, sizeof word);
    return word;
}

static void set_result(Thread *thread, uint32_t word, uint32_t taints) {
    memcpy(thread->exchange.data, &word, sizeof word);
    memcpy(thread->exchange.taints, &taints, sizeof taints);
}

/* A lane whose source lies outside its segment keeps its own value. */
static int source_lane(const Thread *thread) {
    int lane = thread->index % IR_WARP_SIZE, given = operand(thread, LANE) & 31;
    int segments = operand(thread, LIMITS) >> 8 & 31;
    int first = lane & segments, limit = first | (operand(thread, LIMITS) & 31 & ~segments);
    SiteKind kind = thread->site->kind;
    if (kind == SITE_SHUFFLE_UP)
        return lane - given >= limit ? lane - given : lane;
    int source = kind == SITE_SHUFFLE_DOWN  ? lane + given
                 : kind == SITE_SHUFFLE_XOR ? lane ^ given
                                            : first | (given & ~segments);
    return source <= limit ? source : lane;
}

/* A lane that takes no part gives an undefined value. */
static void shuffle(Thread *const *warp, uint32_t lanes) {
    uint32_t values[IR_WARP_SIZE], taints[IR_WARP_SIZE];
    EACH_LANE(lane, lanes) {
        int source = source_lane(warp[lane]);
        memset(&values[lane], GARBAGE, sizeof *values);
        memset(&taints[lane], warp[lane]->site->origin, sizeof *taints);
        if (lanes >> source & 1) {
            values[lane] = operand(warp[source], VALUE);
            memcpy(&taints[lane], warp[source]->exchange.taints + VALUE * sizeof *taints,
                   sizeof *taints);
        }
    }
    EACH_LANE(lane, lanes) set_result(warp[lane], values[lane], taints[lane]);
}

static bool needs_whole_warp(const Site *site) { return site->kind >= SITE_LOAD_MATRIX; }

/* Lanes may meet at different instructions of one kind, but not for the tensor cores. */
static bool meets(const Thread *thread, const Thread *other) {
    if (needs_whole_warp(thread->site))
        return other->site == thread->site;
    return other->site->kind == thread->site->kind && operand(other, MASK) == operand(thread, MASK);
}

static uint32_t needed_lanes(const Thread *thread, uint32_t living) {
    return needs_whole_warp(thread->site) ? UINT32_MAX : operand(thread, MASK) & living;
}

/* Returns -1 if all have come. */
static int missing_lane(Thread *const *warp, const Thread *thread, uint32_t lanes) {
    EACH_LANE(lane, lanes) if (!warp[lane] || !meets(thread, warp[lane])) return lane;
    return -1;
}

static bool operate(Block *block, int first_thread, const Thread *thread, uint32_t lanes) {
    Thread *const *warp = block->waiting + first_thread;
    if (!(lanes >> (thread->index - first_thread) & 1))
        return block_fail(block, RESULT_LAUNCH_FAILED, thread->site,
                          "%s is not in its own mask of lanes, 0x%08x",
                          block_name_own_thread(block, thread->index).text, operand(thread, MASK));
    if (thread->site->kind >= SITE_LOAD_MATRICES)
        return warp_matrices_operate(block, warp);
    if (needs_whole_warp(thread->site))
        return matrix_operate(block, warp);
    if (thread->site->kind != SITE_WARP_BARRIER)
        shuffle(warp, lanes);
    else if (block->shadow)
        shadow_join_lanes(block->shadow, first_thread, lanes);
    return true;
}

/* The active lanes are those at the earliest such instruction, once no others can catch up. */
static uint32_t report_active_lanes(Thread *const *warp, uint32_t asking) {
    const Site *earliest = NULL;
    EACH_LANE(lane, asking)
    if (!earliest || warp[lane]->site->number < earliest->number)
        earliest = warp[lane]->site;
    uint32_t active = 0;
    EACH_LANE(lane, asking) active |= (uint32_t)(warp[lane]->site == earliest) << lane;
    EACH_LANE(lane, active) set_result(warp[lane], active, 0);
    return active;
}

uint32_t warp_advance(Block *block, int first_thread) {
    Thread *const *warp = block->waiting + first_thread;
    uint32_t living = 0, asking = 0, meeting = 0;
    for (int lane = 0; lane < IR_WARP_SIZE; lane++) {
        if (!warp[lane])
            continue;
        living |= 1U << lane;
        asking |= (uint32_t)(warp[lane]->site->kind == SITE_ACTIVE_MASK) << lane;
        meeting |= (uint32_t)(warp[lane]->site->kind >= SITE_WARP_BARRIER) << lane;
    }
    if (!asking && !meeting)
        return 0;
    EACH_LANE(lane, meeting) {
        uint32_t lanes = needed_lanes(warp[lane], living);
        if (missing_lane(warp, warp[lane], lanes) < 0)
            return operate(block, first_thread, warp[lane], lanes) ? lanes : 0;
    }
    if (asking)
        return report_active_lanes(warp, asking);
    const Thread *stuck = warp[__builtin_ctz(meeting)];
    block_fail(block, RESULT_LAUNCH_FAILED, stuck->site,
               "divergent warp: %s waits here for lane %d, which never comes",
               block_name_own_thread(block, stuck->index).text,
               missing_lane(warp, stuck, needed_lanes(stuck, living)));
    return 0;
}
