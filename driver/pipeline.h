/* Runs the passes of a build, with its tuning database and its checks. */
#ifndef IRC_DRIVER_PIPELINE_H
#define IRC_DRIVER_PIPELINE_H

#include "driver/settings.h"

/* `unscheduled`, which may be NULL, receives the input of the automatic rules if they run. */
const IrModule *pipeline_run(IrContext *ctx, const BuildSettings *settings, Model model,
                             const IrModule **unscheduled);
/* Runs only the passes from position `first` up to `end`, and without the database. */
const IrModule *pipeline_run_part(IrContext *ctx, const BuildSettings *settings, Model model,
                                  int first, int end);

#endif
