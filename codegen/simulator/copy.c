/* cp.async. A copy spoils its target when it starts and fills it only when it is awaited, which are
 * the two ends of what PTX allows. So a missing wait reads garbage, and a missing barrier on either
 * side is a race. */
#include "codegen/simulator/launch.h"

#include <string.h>

typedef struct {
    char *target;
    const char *source;
    int32_t read_bytes; /* The rest are zeros. */
} Operands;

static bool write_target(const Thread *thread, const PendingCopy *copy) {
    if (thread->block->shadow &&
        !shadow_store(thread, copy->site, copy->target, copy->data, copy->taints))
        return false;
    memcpy(copy->target, copy->data, (size_t)copy->site->bytes);
    return true;
}

static bool start(Thread *thread, const Site *site) {
    Block *block = thread->block;
    Operands operands;
    memcpy(&operands, thread->exchange.data, sizeof operands);
    if (((uintptr_t)operands.target | (uintptr_t)operands.source) % (uintptr_t)site->bytes)
        return block_fail(block, RESULT_MISALIGNED_ADDRESS, site, "%s copies to %s misaligned",
                          block_name_own_thread(block, thread->index).text, site->buffer);
    PendingCopy copy = {site, operands.target, thread->group_count}, garbage = copy;
    if (operands.read_bytes && block->shadow &&
        !shadow_load(thread, site, operands.source, copy.taints))
        return false;
    if (operands.read_bytes)
        memcpy(copy.data, operands.source, (size_t)operands.read_bytes);
    VECTOR_PUSH(block->arena, &thread->copies, copy);
    banks_note(thread, site, operands.target);
    memset(garbage.data, GARBAGE, sizeof garbage.data);
    memset(garbage.taints, site->origin, sizeof garbage.taints);
    return write_target(thread, &garbage);
}

static bool await(Thread *thread) {
    int32_t left_pending;
    memcpy(&left_pending, thread->exchange.data, sizeof left_pending);
    int kept = 0;
    VECTOR_EACH (const PendingCopy, copy, thread->copies)
        if (copy->group >= thread->group_count - left_pending)
            thread->copies.items[kept++] = *copy;
        else if (!write_target(thread, copy))
            return false;
    thread->copies.count = kept;
    return true;
}

void thread_copy(Thread *thread, const Site *site) {
    if (site->kind == SITE_COMMIT_COPIES)
        thread->group_count++;
    else if (!(site->kind == SITE_COPY ? start(thread, site) : await(thread)))
        thread_wait(thread, site);
}
