/* Runs the passes of a build, with its tuning database and its checks. */
#ifndef IRC_DRIVER_PIPELINE_H
#define IRC_DRIVER_PIPELINE_H

#include "driver/settings.h"

/* `unscheduled`, which may be NULL, receives the input of the automatic rules if they run. */
const IrModule *pipeline_run(IrContext *ctx, const BuildSettings *settings, Model model,
                             const IrModule **unscheduled);

#endif
