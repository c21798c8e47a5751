/* Counts the bank conflicts of shared memory. It has 32 banks of four bytes, and serves at once the
 * neighbouring lanes that ask for 128 bytes between them. Each further word that those want from
 * one bank takes another cycle.
 *
 * Lanes run one after another here, so a warp's access is put together from the nth time that each
 * lane came to one instruction. */
#include "codegen/simulator/launch.h"

#include <string.h>

#include "support/integer.h"

enum { BANKS = 32, BANK_BYTES = 4 };

typedef struct {
    uint32_t lanes, words[IR_WARP_SIZE]; /* The first word of each of those lanes. */
} Request;

typedef struct {
    VECTOR(Request) requests;
    int visits[IR_WARP_SIZE];
} SiteLog;

struct Banks {
    const Kernel *kernel;
    SiteLog *logs;
};

Banks *banks_create(Block *block) {
    Banks *banks = ARENA_NEW(block->arena, Banks);
    banks->kernel = block->launch->kernel;
    banks->logs = ARENA_ARRAY(block->arena, SiteLog, banks->kernel->sites.count + 1);
    return banks;
}

void banks_note(const Thread *thread, const Site *site, const char *address) {
    const Block *block = thread->block;
    uintptr_t offset = (uintptr_t)address - (uintptr_t)block->shared.data;
    if (!block->banks || offset >= block->shared.bytes)
        return;
    SiteLog *log = &block->banks->logs[site->number];
    int lane = thread->index % IR_WARP_SIZE, visit = log->visits[lane]++;
    if (visit == log->requests.count)
        VECTOR_PUSH(block->arena, &log->requests, (Request){0});
    log->requests.items[visit].lanes |= 1U << lane;
    log->requests.items[visit].words[lane] = (uint32_t)(offset / BANK_BYTES);
}

/* Accesses are aligned, so their first words tell whether they meet. */
static int64_t count_conflicts(const Request *request, int first, int end) {
    int64_t most = 1, wanted[BANKS] = {0};
    for (int lane = first; lane < end; lane++) {
        bool is_new = request->lanes >> lane & 1;
        for (int other = first; is_new && other < lane; other++)
            is_new =
                !(request->lanes >> other & 1) || request->words[other] != request->words[lane];
        if (is_new)
            most = int_max(most, ++wanted[request->words[lane] % BANKS]);
    }
    return most - 1;
}

void banks_settle(Banks *banks) {
    for (int i = 0; i < banks->kernel->sites.count; i++) {
        SiteLog *log = &banks->logs[i];
        if (!log->requests.count)
            continue;
        int at_once =
            (int)int_max(1, BANKS / int_ceil_div(banks->kernel->sites.items[i]->bytes, BANK_BYTES));
        BankCounts *counts = &banks->kernel->bank_counts[i];
        counts->accesses += log->requests.count;
        VECTOR_EACH (const Request, request, log->requests)
            for (int first = 0; first + at_once <= IR_WARP_SIZE; first += at_once)
                counts->conflicts += count_conflicts(request, first, first + at_once);
        log->requests.count = 0;
        memset(log->visits, 0, sizeof log->visits);
    }
}
