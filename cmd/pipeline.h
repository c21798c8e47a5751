/* Runs the passes that the command line chose, with its dumps, timings and checks. */
#ifndef IRC_CMD_PIPELINE_H
#define IRC_CMD_PIPELINE_H

#include "cmd/options.h"

const IrModule *pipeline_run(IrContext *ctx, const Options *options, const IrModule *module);

#endif
