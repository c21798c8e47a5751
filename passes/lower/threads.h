/* What the passes need to know about the threads of a GPU, real and virtual. */
#ifndef IRC_PASSES_LOWER_THREADS_H
#define IRC_PASSES_LOWER_THREADS_H

#include "ir/intrinsics/gpu.h"

/* The dimension that `node`, which may be NULL, is a loop over; else IR_NO_DIMENSION. */
IrDimension lower_dimension_of(const IrNode *node);
static inline bool lower_is_within_block(IrDimension dimension) {
    return dimension >= IR_THREAD_X && dimension <= IR_THREAD_Z;
}
bool lower_is_virtual_thread(const IrFor *loop);
/* Whether a statement is or holds a loop over blocks or real threads. */
bool lower_has_launch(IrContext *ctx, const IrNode *statement);
bool lower_has_operation(IrContext *ctx, const IrNode *root, IrGpuOperation operation);
/* Whether the loop's variable feeds a reduce axis of a block within it. */
bool lower_drives_reduction(IrContext *ctx, const IrFor *loop);

/* Whether the buffer's scope gives each thread a copy of its own. */
bool lower_is_private(const IrBuffer *buffer);
/* Whether `root` uses the memory at `data`, through any buffer or as a pointer. */
bool lower_uses_memory(IrContext *ctx, const IrNode *root, const IrVar *data);

/* Adds to the set `varying`, which holds variables that differ between threads, all others in
 * `body` that may. `own` holds the `data` of the buffers that each thread has a copy of, and those
 * whose copies may differ are added too. */
void lower_find_varying(IrContext *ctx, const IrNode *body, const Map *own, Map *varying);
/* Whether `root`, which may be NULL, uses a member of that set, or has an effect. */
bool lower_varies(IrContext *ctx, const Map *varying, const IrNode *root);

#endif
