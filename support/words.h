/* Lists of words, as tables and command lines hold them. A NULL list is empty. */
#ifndef IRC_SUPPORT_WORDS_H
#define IRC_SUPPORT_WORDS_H

#include <stdbool.h>

#include "support/vector.h"

typedef VECTOR(const char *) Words;

/* Splits at any of the `separators`, and drops empty words. */
Words words_split(Arena *arena, const char *list, const char *separators);
/* Whether a list that is separated by spaces has `word`. */
bool words_contain(const char *list, const char *word);
/* `text_closer` over such a list. */
const char *words_closer(Arena *arena, const char *word, const char *best, const char *list);
/* "; did you mean 'x'?", or "" for NULL. */
const char *words_suggestion(Arena *arena, const char *closest);
/* False for a NULL word. */
bool words_has_prefix(const char *word, const char *prefix);
bool words_has_suffix(const char *word, const char *suffix);
/* The word as a POSIX shell reads it back. */
const char *words_shell_quote(Arena *arena, const char *word);

#endif
