/* How a schedule file spells the decisions of the rules (passes/plan/choices.h). Most are numbers.
 * One that picks among ways of working is a word, as in sch.place_stage("blur", where="inline"). */
#ifndef IRC_PASSES_RULES_CHOICE_NAMES_H
#define IRC_PASSES_RULES_CHOICE_NAMES_H

#include "passes/plan/choices.h"

/* A value of the decision, and all its candidates, as Python. */
const char *choice_show(IrContext *ctx, const Decision *decision, int64_t value);
const char *choice_show_candidates(IrContext *ctx, const Decision *decision);
/* The value that `word` stands for, or -1. */
int64_t choice_value_of(IrContext *ctx, const Decision *decision, const char *word);
/* A few words on what its value counts or decides. NULL if the name says it. */
const char *choice_meaning(const Decision *decision);

#endif
