/* Finds faults in TensorIR that no input can avoid on a GPU. */
#ifndef IRC_IR_ANALYSIS_GPU_PROOF_H
#define IRC_IR_ANALYSIS_GPU_PROOF_H

#include "ir/node.h"

/* Fails, naming the threads, where one reads what only another writes, in a local buffer or in
 * global memory with no barrier, or where several update one shared element at once. Accepts what
 * it cannot decide. */
void ir_refuse_provable_gpu_faults(IrContext *ctx, const IrModule *module);

#endif
