/* A reduce axis that is bound to threads does not by itself ask for an allreduce:
 *     L[0] = 0                                 for tx in thread_binding(32):
 *     for tx in thread_binding(32):                L[0] = 0
 *         for k in range(4): L[0] += ...           for k in range(4): L[0] += ...
 * On the left, the total passes from thread to thread. On the right each thread has its own, and
 * combining them would change the result. */
#include "passes/gpu/own_totals.h"

#include "ir/statement.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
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

/* The uses of a buffer within one statement, found in a function that holds nothing else. */
static const LowerTemporary *find_uses(IrContext *ctx, const IrNode *statement,
                                       const IrBuffer *buffer) {
    if (ir_list_find(ir_free_variables(ctx, statement), &buffer->node) >= 0)
        statement = ir_allocate(ctx, buffer, statement);
    const IrNode *alone =
        ir_new_prim_func(ctx, IR_NO_SPAN, (IrPrimFunc){.name = "alone", .body = statement});
    LowerTemporaries temporaries = lower_find_temporaries(ctx, ir_as_prim_func(alone));
    VECTOR_EACH (LowerTemporary *, temporary, temporaries.all)
        if ((*temporary)->buffer == buffer)
            return *temporary;
    return ARENA_NEW(ctx->arena, LowerTemporary);
}

bool gpu_restarts_in_each_thread(IrContext *ctx, const IrFor *loop, const IrBuffer *buffer) {
    const LowerTemporary *temporary = find_uses(ctx, &loop->node, buffer);
    const IrAccessScope *scope = temporary->used_in;
    while (scope && scope->parent != temporary->scope)
        scope = scope->parent;
    if (!scope)
        return false;
    Arith *arith = arith_create(ctx);
    ir_scope_enter(arith, scope, NULL);
    return lower_writes_before_reading(ctx, arith, temporary, scope);
}

/* The innermost loop around an access that runs over the same threads as `like`, or NULL. */
static const IrFor *thread_loop_of(const LowerAccess *access, const IrFor *like) {
    for (const IrAccessScope *scope = access->scope; scope; scope = scope->parent)
        if (lower_dimension_of(scope->statement) == lower_dimension_of(&like->node))
            return ir_as_for(scope->statement);
    return NULL;
}

static bool is_made_by_each_thread(IrContext *ctx, const LowerAccess *access, const IrFor *loop) {
    for (const IrAccessScope *scope = access->scope; scope; scope = scope->parent)
        if (scope->condition && ir_contains(ctx, scope->condition, &loop->var->node))
            return false;
    return lower_is_repeated_by(ctx, access, loop);
}

/* Threads that all set one element in an earlier loop can only mean copies of their own. */
static bool was_started_by_each_thread(IrContext *ctx, const IrNode *nest, const IrFor *loop,
                                       const IrBuffer *buffer) {
    const LowerTemporary *temporary = find_uses(ctx, nest, buffer);
    bool is_started = false;
    VECTOR_EACH (const LowerAccess, access, temporary->accesses) {
        const IrFor *around = thread_loop_of(access, loop);
        if (around == loop)
            return is_started;
        if (access->is_write && !(around && lower_drives_reduction(ctx, around)))
            is_started = around && is_made_by_each_thread(ctx, access, around);
    }
    return false;
}

bool gpu_has_own_total(IrContext *ctx, const IrNode *nest, const IrFor *loop, const IrBlock *block,
                       const IrStore *store) {
    const IrBuffer *buffer = store->buffer;
    if (is_indexed_by_thread(ctx, loop, block, store))
        return true;
    if (!lower_is_private(buffer))
        return false;
    return gpu_restarts_in_each_thread(ctx, loop, buffer) ||
           (!block->init &&
            (threads_cooperate(ctx, loop) || was_started_by_each_thread(ctx, nest, loop, buffer)));
}
