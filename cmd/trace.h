/* Shows a build as it goes: the dumps, diffs and timings that the options ask for. */
#ifndef IRC_CMD_TRACE_H
#define IRC_CMD_TRACE_H

#include "cmd/options.h"

const BuildObserver *trace_create(IrContext *ctx, const Options *options);

#endif
