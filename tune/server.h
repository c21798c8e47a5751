/* The worker's side of tuning, which `irc measure` runs. */
#ifndef IRC_TUNE_SERVER_H
#define IRC_TUNE_SERVER_H

#include "ir/context.h"

/* Answers the requests in a file, on standard output. "-" is standard input. */
void tune_serve(IrContext *ctx, const char *path);

#endif
