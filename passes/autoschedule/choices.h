/* The decisions of the automatic rules. Wherever several ways are legal, a rule asks `choices_ask`,
 * and says which it prefers. The answers are what schedule files show and what `irc tune` searches.
 *
 * A choice is called "step.parameter", and a file writes it as sch.step("block", parameter=value).
 * Files and databases hold these names and values, so add to them but keep those that exist. */
#ifndef IRC_PASSES_AUTOSCHEDULE_CHOICES_H
#define IRC_PASSES_AUTOSCHEDULE_CHOICES_H

#include "ir/node.h"

/* In rising order. Each must give the right result, at every value of the symbolic sizes. */
typedef VECTOR(int64_t) Candidates;
#define CANDIDATES(...) \
    ((Candidates){(int64_t[]){__VA_ARGS__}, COUNT_OF(((int64_t[]){__VA_ARGS__})), 0})
/* first, first + 1, ..., last */
Candidates candidates_between(IrContext *ctx, int64_t first, int64_t last);
/* Those of 1, 2, 3, 4, 6, 8, 12, ... that lie between `first` and `last`, and both ends. */
Candidates candidates_spread(IrContext *ctx, int64_t first, int64_t last);

typedef struct {
    const char *block, *name; /* Interned. */
    int64_t value, preferred;
    Candidates candidates;
    IrSpan span; /* Of the step that asked for it, in a schedule file. */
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

#endif
