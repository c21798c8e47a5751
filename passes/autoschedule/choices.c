#include "passes/autoschedule/choices.h"

#include <stdlib.h>
#include <string.h>

Candidates candidates_between(IrContext *ctx, int64_t first, int64_t last) {
    Candidates candidates = {0};
    for (int64_t value = first; value <= last; value++)
        VECTOR_PUSH(ctx->arena, &candidates, value);
    return candidates;
}

Candidates candidates_spread(IrContext *ctx, int64_t first, int64_t last) {
    Candidates candidates = {0};
    if (first < last)
        VECTOR_PUSH(ctx->arena, &candidates, first);
    for (int64_t value = 1; value < last && value < INT32_MAX;
         value += value & (value - 1) ? value / 3 : (value + 1) / 2)
        if (value > first)
            VECTOR_PUSH(ctx->arena, &candidates, value);
    if (first <= last)
        VECTOR_PUSH(ctx->arena, &candidates, last);
    return candidates;
}

Decision *decisions_find(Decisions decisions, const char *block, const char *name) {
    VECTOR_EACH (Decision, decision, decisions)
        if (decision->block == block && decision->name == name)
            return decision;
    return NULL;
}

static Candidates including(IrContext *ctx, Candidates candidates, int64_t value) {
    Candidates all = {0};
    VECTOR_EACH (const int64_t, candidate, candidates)
        if (*candidate < value)
            VECTOR_PUSH(ctx->arena, &all, *candidate);
    VECTOR_PUSH(ctx->arena, &all, value);
    VECTOR_EACH (const int64_t, candidate, candidates)
        if (*candidate > value)
            VECTOR_PUSH(ctx->arena, &all, *candidate);
    return all;
}

static bool is_same_question(const Decision *a, const Decision *b) {
    return a->preferred == b->preferred && a->candidates.count == b->candidates.count &&
           memcmp(a->candidates.items, b->candidates.items,
                  sizeof(int64_t) * (size_t)a->candidates.count) == 0;
}

int64_t choices_ask(Choices *choices, const char *block, const char *name, int64_t preferred,
                    Candidates candidates) {
    if (!choices)
        return preferred;
    IrContext *ctx = choices->ctx;
    IR_ASSERT(strchr(name, '.'));
    Decision decision = {.block = ir_intern(ctx, block),
                         .name = ir_intern(ctx, name),
                         .value = preferred,
                         .preferred = preferred,
                         .candidates = including(ctx, candidates, preferred)};
    const Decision *earlier;
    for (int number = 2; (earlier = decisions_find(choices->made, decision.block, decision.name));
         number++) {
        if (is_same_question(earlier, &decision))
            return earlier->value;
        decision.name = ir_intern(ctx, arena_format(ctx->arena, "%s_%d", name, number));
    }
    const Decision *wanted = decisions_find(choices->wanted, decision.block, decision.name);
    VECTOR_EACH (const int64_t, candidate, decision.candidates)
        if (wanted && llabs(*candidate - wanted->value) < llabs(decision.value - wanted->value))
            decision.value = *candidate;
    VECTOR_PUSH(ctx->arena, &choices->made, decision);
    return decision.value;
}
