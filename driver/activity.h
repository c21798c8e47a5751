/* Records what irc is doing, so that the report of a crash can say where it was and replay it. */
#ifndef IRC_DRIVER_ACTIVITY_H
#define IRC_DRIVER_ACTIVITY_H

#include "driver/settings.h"

/* A zeroed one says nothing. */
typedef struct {
    const BuildSettings *settings;
    const PassManager *passes; /* It is running these passes, */
    IrContext *ctx;
    const IrModule *lowered; /* or generating code for this module, */
    bool runs_code;          /* or running that code, where a crash may be the program's fault. */
} Activity;

/* Returns the activity before, for the caller to restore. */
Activity activity_enter(Activity activity);
Activity activity_current(void);

/* Sets the function that reports a bug in irc. It must not return. */
void activity_set_reporter(void (*report)(const char *reason));
/* Ends the process, through the reporter if there is one. */
_Noreturn void activity_report_bug(const char *reason);

#endif
