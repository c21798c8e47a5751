/* Reports a bug in irc: says where it happened, saves what replays it, and exits with 70. */
#ifndef IRC_CMD_CRASH_H
#define IRC_CMD_CRASH_H

#include "cmd/options.h"
#include "passes/manager.h"

/* What irc is doing. A zeroed one says nothing. */
typedef struct {
    const Options *options;
    const PassManager *passes; /* It is running these passes, */
    IrContext *ctx;
    const IrModule *lowered; /* or generating code for this module, */
    bool runs_code;          /* or running that code, where a crash may be the program's fault. */
} CrashScene;

/* Turns fatal signals into reports. Call it on the thread that runs the command. `program` is irc's
 * name in the command that replays a crash. */
void crash_install(const char *program);
/* Returns the scene before, for the caller to restore. */
CrashScene crash_enter(CrashScene scene);
_Noreturn void crash_report(const char *reason);

#endif
