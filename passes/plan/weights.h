/* Which buffers of a kernel receive weights. */
#ifndef IRC_PASSES_PLAN_WEIGHTS_H
#define IRC_PASSES_PLAN_WEIGHTS_H

#include "passes/pass.h"

/* The set of the parameters, of all private kernels, to which every call passes a value that is
 * known before the inputs are. */
Map find_weight_buffers(const PassContext *pass, const IrModule *module);

#endif
