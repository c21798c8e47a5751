/* One line on a terminal that says what a slow command is doing. It appears after a second. */
#ifndef IRC_CMD_PROGRESS_H
#define IRC_CMD_PROGRESS_H

#include "support/arena.h"

typedef struct Progress Progress;

/* Returns NULL unless standard error is a terminal. The line goes when the arena does. */
Progress *progress_start(Arena *arena);
/* Names the work under way, or with NULL erases the line. `progress` may be NULL. */
void progress_show(Progress *progress, const char *work);

#endif
