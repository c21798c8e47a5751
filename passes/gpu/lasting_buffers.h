/* A thread's own memory ends with its launch, so a local buffer that lasts longer must move. */
#ifndef IRC_PASSES_GPU_LASTING_BUFFERS_H
#define IRC_PASSES_GPU_LASTING_BUFFERS_H

#include "ir/statement.h"

/* This must precede the unifying of launches, which lets all threads store to a local buffer what
 * only one may store to a global one. A buffer that is scratch space for each thread stays. */
const IrPrimFunc *gpu_globalize_lasting_buffers(IrContext *ctx, const IrPrimFunc *function);

#endif
