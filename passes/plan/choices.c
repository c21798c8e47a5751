#include "passes/plan/choices.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "ir/attribute.h"
#include "ir/graph.h"
#include "support/text.h"

#define DECISIONS_KEY "irc.decisions"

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

const char *candidates_show(IrContext *ctx, Candidates candidates) {
    int count = candidates.count;
    if (count > 8 && candidates.items[count - 1] - candidates.items[0] == count - 1)
        return arena_format(ctx->arena, "range(%" PRId64 ", %" PRId64 ")", candidates.items[0],
                            candidates.items[0] + count);
    Text text = {.arena = ctx->arena};
    VECTOR_EACH (const int64_t, candidate, candidates)
        text_format(&text, "%s%" PRId64, text.length ? ", " : "", *candidate);
    return arena_format(ctx->arena, "[%s]", text_string(&text));
}

Decision *decisions_find(Decisions decisions, const char *block, const char *name) {
    VECTOR_EACH (Decision, decision, decisions)
        if (decision->block == block && decision->name == name)
            return decision;
    return NULL;
}

const char *decision_step(IrContext *ctx, const Decision *decision) {
    return ir_intern_bytes(ctx, decision->name, strcspn(decision->name, "."));
}

const char *decision_parameter(const Decision *decision) { return strchr(decision->name, '.') + 1; }

bool decisions_share_step(const Decision *a, const Decision *b) {
    return a->block == b->block && strncmp(a->name, b->name, strcspn(a->name, ".") + 1) == 0;
}

bool decision_read(const IrNode *row, Decision *out) {
    IrList items = ir_as_array(row) ? ir_as_array(row)->items : IR_EMPTY;
    if (items.count < 3 || !ir_as_string(items.items[0]) || !ir_as_string(items.items[1]) ||
        !ir_as_int(items.items[2]))
        return false;
    *out = (Decision){ir_as_string(items.items[0])->text, ir_as_string(items.items[1])->text,
                      ir_int_or(items.items[2], 0)};
    return true;
}

IrList decision_row(IrContext *ctx, const Decision *decision) {
    return IR_LIST(ctx, ir_string(ctx, decision->block), ir_string(ctx, decision->name),
                   ir_int(ctx, DTYPE_INT32, decision->value));
}

Decisions decisions_among(IrContext *ctx, IrList attributes) {
    Decisions decisions = {0};
    Decision decision;
    IR_EACH (IrNode, row, ir_list_attribute(attributes, DECISIONS_KEY))
        if (decision_read(row, &decision))
            VECTOR_PUSH(ctx->arena, &decisions, decision);
    return decisions;
}

Decisions decisions_of(IrContext *ctx, const IrPrimFunc *kernel) {
    return decisions_among(ctx, kernel->attributes);
}

const IrNode *decisions_attach(IrContext *ctx, const IrNode *kernel, Decisions decisions) {
    IrVector rows = {0};
    VECTOR_EACH (const Decision, decision, decisions)
        ir_push(ctx, &rows, ir_array(ctx, decision_row(ctx, decision)));
    if (!rows.count && !ir_attribute(ir_function_attributes(kernel), DECISIONS_KEY))
        return kernel;
    return ir_function_with_attribute(ctx, kernel, DECISIONS_KEY,
                                      rows.count ? ir_array(ctx, ir_finish(rows)) : NULL);
}

static double distance(int64_t a, int64_t b) { return fabs((double)a - (double)b); }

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
    decision.is_wanted = wanted != NULL;
    VECTOR_EACH (const int64_t, candidate, decision.candidates)
        if (wanted && distance(*candidate, wanted->value) < distance(decision.value, wanted->value))
            decision.value = *candidate;
    VECTOR_PUSH(ctx->arena, &choices->made, decision);
    return decision.value;
}
