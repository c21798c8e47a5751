/* Takes a model from its file to the point where tuning starts. */
#ifndef IRC_TUNE_SETUP_H
#define IRC_TUNE_SETUP_H

#include "tune/tuner.h"

/* Reads the model, runs the passes that take no decisions, and tunes the result. It fills in
 * `spaces` of the options, and all from `planning` on. */
TuneSummary tune_model(IrContext *ctx, TuneOptions options);

#endif
