/* What the database and the workers' messages share: one JSON object to a line. */
#ifndef IRC_TUNE_JSON_H
#define IRC_TUNE_JSON_H

#include <jansson.h>

#include "passes/plan/choices.h"

/* Gives the value, which may be NULL, to the arena. */
json_t *tune_json_own(Arena *arena, json_t *value);
/* The object as a line, with its newline. Takes the object. Fails for NULL, which is what Jansson
 * makes of text that is not UTF-8. */
const char *tune_json_line(IrContext *ctx, Arena *arena, json_t *object);
/* These give "" and 0 for a member that is absent or of another type. */
const char *tune_json_text(const json_t *object, const char *key);
double tune_json_number(const json_t *object, const char *key);
json_t *tune_json_of_numbers(const double *numbers, int count);

/* [[block, name, value], ...], with the list of candidates as a fourth item if wanted. */
json_t *tune_json_of_decisions(Decisions decisions, bool with_candidates);
/* Returns false for any other form. */
bool tune_json_to_decisions(IrContext *ctx, const json_t *rows, Decisions *out);

#endif
