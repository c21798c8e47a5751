/* A growable string in an arena. Start one with `(Text){.arena = arena}`. */
#ifndef IRC_SUPPORT_TEXT_H
#define IRC_SUPPORT_TEXT_H

#include "support/arena.h"

typedef struct {
    Arena *arena;
    char *data;
    size_t length, capacity;
} Text;

void text_append_bytes(Text *text, const void *data, size_t size);
void text_append(Text *text, const char *string);
void text_format(Text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* The terminated contents, valid until the next append. */
const char *text_string(const Text *text);

/* Returns whichever of `best` and `candidate` is the likelier intent behind the misspelt `word`,
 * or NULL if neither is close. Fold it over the candidates, starting from NULL. */
const char *text_closer(const char *word, const char *best, const char *candidate);

#endif
