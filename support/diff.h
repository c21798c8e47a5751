/* Compares two texts line by line. */
#ifndef IRC_SUPPORT_DIFF_H
#define IRC_SUPPORT_DIFF_H

#include <stdbool.h>

#include "support/arena.h"

/* The hunks of a unified diff from `before` to `after`, whose lines all end in a newline; "" if
 * they are the same. `in_colour` adds a terminal's escape codes. */
const char *diff_lines(Arena *arena, const char *before, const char *after, bool in_colour);

#endif
