/* Runs the passes that the command line chose, with its dumps, timings and checks. */
#ifndef IRC_CMD_PIPELINE_H
#define IRC_CMD_PIPELINE_H

#include "cmd/options.h"

/* `unscheduled`, which may be NULL, receives the input of the automatic rules if they run. */
const IrModule *pipeline_run(IrContext *ctx, const Options *options, const IrModule *module,
                             const IrModule **unscheduled);
/* Adds a line for other work to the table of --time-passes. */
void pipeline_print_time(double seconds, const char *work);

#endif
