/*     L = alloc(8, "local")                                    L = alloc(8, "global")
 *     for k in thread_binding(32): L[i] += A[i, k]      =>     (the same)
 *     B[i] = L[i] */
#include "passes/gpu/lasting_buffers.h"

#include "ir/attribute.h"
#include "passes/gpu/device_memory.h"
#include "passes/gpu/own_totals.h"
#include "passes/lower/temporaries.h"
#include "passes/lower/threads.h"

static const IrNode *outermost_launch(const IrAccessScope *scope) {
    const IrNode *launch = NULL;
    for (; scope; scope = scope->parent)
        launch =
            lower_dimension_of(scope->statement) != IR_NO_DIMENSION ? scope->statement : launch;
    return launch;
}

static bool spans_launches(const LowerTemporary *temporary) {
    VECTOR_EACH (const LowerAccess, access, temporary->accesses)
        if (outermost_launch(access->scope) != outermost_launch(temporary->accesses.items[0].scope))
            return true;
    return false;
}

/* Whether several threads store to one element, other than to sum into it together. */
static bool is_scratch_store(IrContext *ctx, const IrBuffer *buffer, const LowerAccess *store) {
    for (const IrAccessScope *scope = store->scope; scope; scope = scope->parent) {
        const IrFor *loop = ir_as_for(scope->statement);
        if (loop && loop->thread && lower_is_repeated_by(ctx, store, loop) &&
            (!lower_drives_reduction(ctx, loop) || gpu_restarts_in_each_thread(ctx, loop, buffer)))
            return true;
    }
    return false;
}

static bool is_read_in(const LowerTemporary *temporary, const IrNode *launch) {
    VECTOR_EACH (const LowerAccess, access, temporary->accesses)
        if (!access->is_write && outermost_launch(access->scope) == launch)
            return true;
    return false;
}

static bool is_lasting(IrContext *ctx, const LowerTemporary *temporary) {
    if (!lower_is_private(temporary->buffer) || ir_is_fragment(temporary->buffer) ||
        temporary->escapes || !spans_launches(temporary))
        return false;
    VECTOR_EACH (const LowerAccess, access, temporary->accesses)
        if (access->is_write && is_read_in(temporary, outermost_launch(access->scope)) &&
            is_scratch_store(ctx, temporary->buffer, access))
            return false;
    return true;
}

const IrPrimFunc *gpu_globalize_lasting_buffers(IrContext *ctx, const IrPrimFunc *function) {
    LowerTemporaries temporaries = lower_find_temporaries(ctx, function);
    const IrNode *result = &temporaries.function->node;
    VECTOR_EACH (LowerTemporary *, temporary, temporaries.all)
        if (is_lasting(ctx, *temporary))
            result = gpu_make_global(ctx, result, (*temporary)->buffer);
    return result == &temporaries.function->node ? function : ir_as_prim_func(result);
}
