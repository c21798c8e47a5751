/* Which buffers of a kernel receive weights, and in what form a weight is kept. */
#ifndef IRC_PASSES_PLAN_WEIGHTS_H
#define IRC_PASSES_PLAN_WEIGHTS_H

#include "passes/pass.h"

/* The set of the parameters, of all private kernels, to which every call passes a value that is
 * known before the inputs are. */
Map find_weight_buffers(const PassContext *pass, const IrModule *module);
/* Whether the buffer is in such a set, and no other kernel reads the weights that it receives. */
bool plan_is_own_weight(const Map *weights, const IrBuffer *buffer);

/* Whether a narrow form saves enough bytes to be decoded at each use, and `formula` is cheap enough
 * to do that. */
bool plan_repays_decoding(double stored_bytes, double decoded_bytes);
bool plan_is_cheap_decoding(IrContext *ctx, const IrNode *formula);
/* Whether the stored values of `operand`, a formula of weights over `axes`, are packed as they are
 * and decoded where they are used. Otherwise the formula is computed ahead of time. */
bool plan_keeps_encoded(IrContext *ctx, const IrNode *operand, IrList axes);

#endif
