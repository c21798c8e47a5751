/* Runs the threads of a block, one warp after another, each as far as the next barrier.
 *
 * A thread needs a fiber of its own only while it waits. One that exits passes its fiber to the
 * next thread, so a kernel in which nobody waits runs as a plain loop. */
#include "codegen/simulator/launch.h"

#include <stdlib.h>
#include <string.h>

/* The stack that the simulator's own functions need on a fiber, sanitizers included. */
enum { HELPER_STACK_BYTES = 48 << 10, SHARED_ALIGNMENT = 128 };

static void split_index(uint64_t index, const uint32_t sizes[3], uint32_t parts[3]) {
    for (int axis = 0; axis < 3; axis++) {
        parts[axis] = (uint32_t)(index % sizes[axis]);
        index /= sizes[axis];
    }
}

static void step_index(const uint32_t sizes[3], uint32_t parts[3]) {
    for (int axis = 0; axis < 3 && ++parts[axis] == sizes[axis]; axis++)
        parts[axis] = 0;
}

ThreadName block_name_thread(const Block *block, int thread, uint64_t block_index) {
    Position at = block->position;
    split_index((uint64_t)thread, at.threads, at.thread);
    split_index(block_index, at.blocks, at.block);
    ThreadName name;
    snprintf(name.text, sizeof name.text, "thread (%u, %u, %u) of block (%u, %u, %u)", at.thread[0],
             at.thread[1], at.thread[2], at.block[0], at.block[1], at.block[2]);
    return name;
}

ThreadName block_name_own_thread(const Block *block, int thread) {
    return block_name_thread(block, thread, block->index);
}

bool block_has_failed_check(const Launch *launch) {
    return launch->kernel->parameters.count && launch->memories[0] &&
           ((const KernelFailure *)(uintptr_t)launch->arguments[0])->check;
}

bool block_fail(Block *block, Result result, const Site *site, const char *format, ...) {
    Launch *launch = block->launch;
    /* A thread that fails a check leaves work undone. What follows from that is no news. */
    if (atomic_exchange(&launch->has_stopped, true) || block_has_failed_check(launch))
        return false;
    char message[FAULT_BYTES / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    snprintf(launch->fault, FAULT_BYTES, "%s%s, in the kernel '%s'", site ? site->place : "",
             message, launch->kernel->name);
    launch->result = result;
    return false;
}

void thread_wait(Thread *thread, const Site *site) {
    thread->site = site;
    fiber_switch(&thread->fiber, thread->block->scheduler);
}

/* After a fault nothing resumes the thread. */
void thread_check_load(Thread *thread, const Site *site, const char *address, Taint *taints) {
    banks_note(thread, site, address);
    if (!shadow_load(thread, site, address, taints))
        thread_wait(thread, site);
}

void thread_check_store(Thread *thread, const Site *site, const char *address, const char *value,
                        const Taint *taints) {
    banks_note(thread, site, address);
    if (!shadow_store(thread, site, address, value, taints))
        thread_wait(thread, site);
}

void thread_check_use(Thread *thread, const Site *site, uint32_t taint) {
    if (taint && !shadow_use(thread, site, (Taint)taint))
        thread_wait(thread, site);
}

static void run_next_thread(Thread *thread) {
    Block *block = thread->block;
    const Launch *launch = block->launch;
    thread->index = block->next_thread++;
    thread->position = block->position;
    thread->copies.count = 0;
    step_index(block->position.threads, block->position.thread);
    block->waiting[thread->index] = thread;
    if (launch->kernel->function(thread, &thread->position, launch->arguments, block->shared.data))
        block_fail(block, RESULT_MISALIGNED_ADDRESS, NULL,
                   "%s makes a misaligned vector access, which --check-bounds locates",
                   block_name_own_thread(block, thread->index).text);
    block->waiting[thread->index] = NULL;
}

static void serve(void *state) {
    Thread *thread = state;
    for (Block *block = thread->block;;) {
        while (block->next_thread < block->warp_end)
            run_next_thread(thread);
        thread->next_idle = block->idle;
        block->idle = thread;
        thread_wait(thread, NULL);
    }
}

static Thread *take_idle_thread(Block *block) {
    Thread *thread = block->idle;
    if (thread) {
        block->idle = thread->next_idle;
        return thread;
    }
    const Kernel *kernel = block->launch->kernel;
    size_t bytes = kernel->private_bytes + kernel->spill_bytes + HELPER_STACK_BYTES;
    /* Most of a stack is never touched, so it is not cleared. */
    if (!(thread = malloc(sizeof(Thread) + bytes))) {
        block_fail(block, RESULT_LAUNCH_OUT_OF_RESOURCES, NULL, "the threads' stacks do not fit");
        return NULL;
    }
    arena_defer(block->arena, free, thread);
    *thread = (Thread){.block = block};
    thread->fiber = fiber_create(thread->stack, bytes, serve, thread);
    return thread;
}

static void resume(Block *block, Thread *thread) {
    if (thread && !block->launch->has_stopped)
        fiber_switch(&block->scheduler, thread->fiber);
}

/* Resumes `lanes`, and goes on until each thread of the warp has exited or is at a barrier. */
static void run_warp(Block *block, int first_thread, uint32_t lanes) {
    do
        for (; lanes; lanes &= lanes - 1)
            resume(block, block->waiting[first_thread + __builtin_ctz(lanes)]);
    while (!block->launch->has_stopped && (lanes = warp_advance(block, first_thread)));
    if (block->banks)
        banks_settle(block->banks);
}

/* Returns false if every thread has exited, or after a fault. */
static bool pass_barrier(Block *block) {
    const Thread *first = NULL;
    for (int i = 0; i < block->thread_count && !first; i++)
        first = block->waiting[i];
    if (!first || block->launch->has_stopped)
        return false;
    for (int i = 0; i < block->thread_count; i++) {
        const Thread *other = block->waiting[i];
        /* A GPU does not wait for a thread that has exited, but only a failed check should exit. */
        if (other ? other->site != first->site : block->shadow != NULL)
            return block_fail(block, RESULT_LAUNCH_FAILED, first->site,
                              "divergent barrier: %s waits here, but %s %s",
                              block_name_own_thread(block, first->index).text,
                              block_name_own_thread(block, i).text,
                              other ? "waits at another barrier" : "has exited");
    }
    if (block->shadow)
        shadow_join_block(block->shadow);
    return true;
}

static void run_block(Block *block) {
    split_index(block->index, block->position.blocks, block->position.block);
    memset(block->shared.data, GARBAGE, block->shared.bytes);
    if (block->shadow)
        shadow_begin_block(block->shadow);
    block->next_thread = 0;
    for (int first = 0; first < block->thread_count; first += IR_WARP_SIZE) {
        int end = first + IR_WARP_SIZE;
        block->warp_end = end < block->thread_count ? end : block->thread_count;
        while (block->next_thread < block->warp_end && !block->launch->has_stopped)
            resume(block, take_idle_thread(block));
        run_warp(block, first, 0);
    }
    while (pass_barrier(block))
        for (int first = 0; first < block->thread_count; first += IR_WARP_SIZE)
            run_warp(block, first, UINT32_MAX);
}

static bool take_block(Block *block, uint64_t limit) {
    Launch *launch = block->launch;
    uint_fast64_t index = launch->next_block;
    while (index < limit && !atomic_compare_exchange_weak(&launch->next_block, &index, index + 1))
        continue;
    block->index = index;
    return index < limit && !launch->has_stopped;
}

void block_run_below(Launch *launch, uint64_t limit) {
    Arena *arena = arena_create();
    Block *block = ARENA_NEW(arena, Block);
    block->launch = launch;
    block->arena = arena;
    block->position = launch->sizes;
    block->thread_count = (int)volume_of(launch->sizes.threads);
    char *shared = arena_allocate(arena, launch->shared_bytes + SHARED_ALIGNMENT);
    block->shared = (Memory){shared + -(uintptr_t)shared % SHARED_ALIGNMENT, launch->shared_bytes};
    if (launch->kernel->is_checked)
        block->shadow = shadow_create(arena, block);
    if (launch->kernel->bank_counts)
        block->banks = banks_create(block);
    while (take_block(block, limit))
        run_block(block);
    arena_destroy(arena);
}
