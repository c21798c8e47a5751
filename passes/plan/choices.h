/* The decisions of the automatic rules. Wherever several ways are legal, a rule asks `choices_ask`,
 * and says which it prefers. The answers are what schedule files show and what `irc tune` searches.
 *
 * A choice is called "step.parameter", and a file writes it as sch.step("block", parameter=value).
 * Files and databases hold these names and values, so add to them but keep those that exist. */
#ifndef IRC_PASSES_PLAN_CHOICES_H
#define IRC_PASSES_PLAN_CHOICES_H

#include "ir/node.h"

/* In rising order. Each must give the right result, at every value of the symbolic sizes. */
typedef VECTOR(int64_t) Candidates;
#define CANDIDATES(...) \
    ((Candidates){(int64_t[]){__VA_ARGS__}, COUNT_OF(((int64_t[]){__VA_ARGS__})), 0})
/* first, first + 1, ..., last */
Candidates candidates_between(IrContext *ctx, int64_t first, int64_t last);
/* Those of 1, 2, 3, 4, 6, 8, 12, ... that lie between `first` and `last`, and both ends. */
Candidates candidates_spread(IrContext *ctx, int64_t first, int64_t last);
/* As a Python list or range. */
const char *candidates_show(IrContext *ctx, Candidates candidates);

typedef struct {
    const char *block, *name; /* Interned. */
    int64_t value;
    /* The rest is known only once the decision is made. */
    int64_t preferred;
    Candidates candidates;
    bool is_wanted;
} Decision;
typedef VECTOR(Decision) Decisions;

/* The choices of one kernel. */
typedef struct {
    IrContext *ctx;
    Decisions wanted; /* A value that is no candidate gives way to the nearest one. */
    Decisions made;   /* In the order of asking. */
} Choices;

/* Returns the wanted value, or else `preferred`, which counts as a candidate. `choices` may be
 * NULL. The same question gets the same answer; another under that name becomes name_2, name_3...
 */
int64_t choices_ask(Choices *choices, const char *block, const char *name, int64_t preferred,
                    Candidates candidates);
/* NULL if there is none. The names are interned. */
Decision *decisions_find(Decisions decisions, const char *block, const char *name);
/* The two halves of its name. The first is interned. */
const char *decision_step(IrContext *ctx, const Decision *decision);
const char *decision_parameter(const Decision *decision);
/* Whether the two are parameters of one step on one block. */
bool decisions_share_step(const Decision *a, const Decision *b);

/* A kernel carries the decisions that it wants in an attribute, until it is scheduled:
 *     "irc.decisions": [["matmul", "tile_contraction.rows", 6], ...]
 * Reading skips whatever has another form. */
Decisions decisions_of(IrContext *ctx, const IrPrimFunc *kernel);
Decisions decisions_among(IrContext *ctx, IrList attributes);
const IrNode *decisions_attach(IrContext *ctx, const IrNode *kernel, Decisions decisions);
/* One row of that attribute. Reading returns false for another form. */
bool decision_read(const IrNode *row, Decision *out);
IrList decision_row(IrContext *ctx, const Decision *decision);

#endif
