/* Runs other programs. No shell is involved. */
#ifndef IRC_SUPPORT_PROCESS_H
#define IRC_SUPPORT_PROCESS_H

#include "support/text.h"

typedef struct {
    const char *error;  /* Why it could not be started, or NULL. */
    int status;         /* Its exit status, or 128 plus the signal that ended it. */
    const char *output; /* Standard output and standard error together. */
} ProcessResult;

/* Runs a program from the PATH, with no input, and waits for it. `arguments` ends with NULL. */
ProcessResult process_run(Arena *arena, const char *const *arguments);
/* The same for a program that should succeed. Returns NULL if it does, and otherwise a message. */
const char *process_require(Arena *arena, const char *const *arguments);

#endif
