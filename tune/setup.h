/* Takes a model from its file to the point where tuning starts. */
#ifndef IRC_TUNE_SETUP_H
#define IRC_TUNE_SETUP_H

#include "tune/tuner.h"

/* Reads the model, runs the passes before AutoSchedule, and tunes the result. It fills in
 * `passes`, `entry` and `spaces` of the options. */
TuneSummary tune_model(IrContext *ctx, TuneOptions options);

#endif
