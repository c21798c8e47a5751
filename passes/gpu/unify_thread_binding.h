/* UnifyThreadBinding, for the passes that work on its result. */
#ifndef IRC_PASSES_GPU_UNIFY_THREAD_BINDING_H
#define IRC_PASSES_GPU_UNIFY_THREAD_BINDING_H

#include "ir/arith/arith.h"
#include "passes/pass.h"

/* Gives each kernel the form of passes/gpu/kernel.h. One whose loops disagree is left alone. */
const IrPrimFunc *gpu_unify_thread_binding(const PassContext *pass, const IrPrimFunc *function);
/* The same for only the kernels that reduce across threads. */
const IrPrimFunc *gpu_unify_reductions(const PassContext *pass, const IrPrimFunc *function);
/* Fails with the reason why a nest of thread loops was left alone, if there is one. */
void gpu_refuse_disagreement(IrContext *ctx, Arith *arith, const IrNode *nest);

#endif
