/* A reduce axis that is bound to threads does not by itself ask for an allreduce:
 *     L[0] = 0                                 for tx in thread_binding(32):
 *     for tx in thread_binding(32):                L[0] = 0
 *         for k in range(4): L[0] += ...           for k in range(4): L[0] += ...
 * On the left, the total passes from thread to thread. On the right each thread has its own, and
 * combining them would change the result. The cases here follow the interpreter. */
#include "passes/gpu/own_totals.h"

#include "ir/rewrite.h"
#include "ir/statement.h"
#include "ir/walk.h"
#include "passes/lower/coverage.h"
#include "passes/lower/threads.h"

static bool is_indexed_by_thread(IrContext *ctx, const IrFor *loop, const IrBlock *block,
                                 const IrStore *store) {
    IrRewriter axes = {.ctx = ctx};
    IR_EACH (IrAxis, axis, block->axes)
        ir_replace(&axes, &axis->var->node, ir_cast(ctx, ir_dtype(&axis->var->node), axis->value));
    IR_EACH (IrNode, index, ir_rewrite_list(&axes, store->indices))
        if (index == ir_cast(ctx, ir_dtype(index), &loop->var->node))
            return true;
    return false;
}

/* Threads that wait for each other run side by side, each on its own copy of a local buffer. */
static bool threads_cooperate(IrContext *ctx, const IrFor *loop) {
    IR_EACH (IrNode, call, ir_collect(ctx, loop->body, IR_INTRINSIC))
        if (ir_gpu_operation(call) <= IR_GPU_ALLREDUCE)
            return true;
    return false;
}

/* Only the uses within the loop matter, so they are found in a function that holds nothing else. */
bool gpu_restarts_in_each_thread(IrContext *ctx, const IrFor *loop, const IrBuffer *buffer) {
    if (ir_list_find(ir_free_variables(ctx, &loop->node), &buffer->node) < 0)
        return false;
    IrPrimFunc alone = {.name = "alone", .body = ir_allocate(ctx, buffer, &loop->node)};
    const LowerTemporary *temporary =
        lower_find_temporaries(ctx, ir_as_prim_func(ir_new_prim_func(ctx, IR_NO_SPAN, alone)))
            .all.items[0];
    const LowerScope *scope = temporary->used_in;
    while (scope && scope->parent != temporary->scope)
        scope = scope->parent;
    if (!scope)
        return false;
    Arith *arith = arith_create(ctx);
    lower_enter_scope(arith, scope, NULL);
    return lower_writes_before_reading(ctx, arith, temporary, scope);
}

bool gpu_has_own_total(IrContext *ctx, const IrFor *loop, const IrBlock *block,
                       const IrStore *store) {
    if (is_indexed_by_thread(ctx, loop, block, store))
        return true;
    return lower_is_private(store->buffer) &&
           ((!block->init && threads_cooperate(ctx, loop)) ||
            gpu_restarts_in_each_thread(ctx, loop, store->buffer));
}
