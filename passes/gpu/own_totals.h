/* Tells a reduction across threads from one in which each thread has a total of its own. */
#ifndef IRC_PASSES_GPU_OWN_TOTALS_H
#define IRC_PASSES_GPU_OWN_TOTALS_H

#include "ir/node.h"

/* Whether each thread of `loop` writes the elements of `buffer` before it reads them. */
bool gpu_restarts_in_each_thread(IrContext *ctx, const IrFor *loop, const IrBuffer *buffer);
/* Whether each thread of `loop` keeps to itself the total that `store`, in `block`, updates.
 * `nest` is the whole kernel. */
bool gpu_has_own_total(IrContext *ctx, const IrNode *nest, const IrFor *loop, const IrBlock *block,
                       const IrStore *store);

#endif
