/* Which kernels read a narrow tensor as it is stored, and decode it themselves.
 *
 * A weight's decoder moves into any product or lookup. That of an input would run again for each
 * use of an element, so it moves only into a product that is then one of integers, or a kernel that
 * reads elements about once. Quantised tensors then stay narrow between kernels. */
#ifndef IRC_PASSES_PLAN_DECODING_H
#define IRC_PASSES_PLAN_DECODING_H

#include "passes/plan/scheduler.h"

/* Whether `pipeline`, which reads the output of the map `decoder`, should compute that itself. */
bool plan_takes_decoder(IrContext *ctx, const Pipeline *pipeline, const Stage *decoder,
                        bool is_weight);
/* Whether the pipeline, with all its decoders inlined, has one product, and sums it as integers. */
bool plan_is_integer_product(const Scheduler *scheduler, const Pipeline *pipeline);

#endif
