/* Applies --state IN=OUT: results that feed parameters of the next call stay inside the library. */
#ifndef IRC_DRIVER_STATE_H
#define IRC_DRIVER_STATE_H

#include "driver/settings.h"

/* Fails for a pattern that is not IN=OUT, with one * on both sides or on neither. */
void state_check_syntax(IrContext *ctx, Words patterns);
/* Before the passes. Fails for a pattern that matches no pair of the entry function. */
const IrModule *state_mark(IrContext *ctx, const IrModule *module, const BuildSettings *settings);

#endif
