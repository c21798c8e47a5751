/* Shows a build as it goes: its progress, and the dumps, diffs and timings that the options ask
 * for. */
#ifndef IRC_CMD_TRACE_H
#define IRC_CMD_TRACE_H

#include "cmd/options.h"

const BuildObserver *trace_create(IrContext *ctx, const Options *options, unsigned groups);

#endif
