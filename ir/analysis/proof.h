/* Finds faults in TensorIR that no input can avoid. */
#ifndef IRC_IR_ANALYSIS_PROOF_H
#define IRC_IR_ANALYSIS_PROOF_H

#include "ir/node.h"

/* Fails, naming the iterations, at an access that is out of bounds or a parallel or thread-bound
 * loop that races, if it does so for all sizes at which it runs. Accepts what it cannot decide. */
void ir_refuse_provable_faults(IrContext *ctx, const IrModule *module);

#endif
