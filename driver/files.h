/* Turns the file errors of support/ into diagnostics. */
#ifndef IRC_DRIVER_FILES_H
#define IRC_DRIVER_FILES_H

#include "ir/context.h"
#include "support/file.h"

/* Fails with the message that a function of support/ returned, unless it is NULL. */
void driver_require(IrContext *ctx, const char *error);
/* Writes a whole file. A NULL path is standard output. */
void driver_write_text(IrContext *ctx, const char *path, const char *text);

#endif
