/* Prints a trace that TVM has saved as JSON as the lines of a schedule file. */
#ifndef IRC_TUNE_TRACE_JSON_H
#define IRC_TUNE_TRACE_JSON_H

#include "tune/json.h"

/* Each line is indented, for the body of a function. Returns NULL for JSON of another form. */
const char *tune_trace_steps(IrContext *ctx, const json_t *trace);

#endif
