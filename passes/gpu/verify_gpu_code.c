/* Refuses a kernel that the GPU cannot run. Sizes are first simplified with the ranges of the
 * threads and loops around them, which makes most of them literals. */
#include <inttypes.h>
#include <math.h>

#include "ir/print.h"
#include "ir/statement.h"
#include "ir/traversal/walk.h"
#include "passes/gpu/kernel.h"
#include "passes/gpu/unify_thread_binding.h"
#include "passes/pass.h"
#include "support/text.h"

enum { SHARED_ALIGNMENT = 128, MOST_PRIVATE_BYTES = 512 << 10 };

typedef struct {
    const GpuKernel *kernel;
    Map varying;
    double shared_bytes;
} Usage;

static void check_threads(const GpuKernel *kernel, const Gpu *gpu) {
    double total = 1;
    const IrFor *widest = NULL;
    for (IrDimension dimension = IR_THREAD_X; dimension <= IR_THREAD_Z; dimension++) {
        const IrFor *loop = kernel->loops[dimension];
        int64_t extent = loop ? ir_int_or(loop->extent, 1) : 1;
        int limit = dimension == IR_THREAD_Z ? gpu->threads_along_z : gpu->threads_per_block;
        if (extent > limit)
            ir_fail(kernel->ctx, loop->node.span,
                    "%s has %" PRId64 " threads, but sm_%d allows at most %d", loop->thread, extent,
                    gpu->architecture, limit);
        if (extent > (widest ? ir_int_or(widest->extent, 1) : 1))
            widest = loop;
        total *= (double)extent;
    }
    if (widest && total > gpu->threads_per_block)
        ir_fail(kernel->ctx, widest->node.span,
                "this kernel has %.0f threads in a block, but sm_%d allows at most %d", total,
                gpu->architecture, gpu->threads_per_block);
}

static IrSpan span_of(const Usage *usage, const IrBuffer *buffer) {
    return buffer->node.span.end ? buffer->node.span : usage->kernel->span;
}

static void check_allocation(Usage *usage, const IrBuffer *buffer) {
    IrContext *ctx = usage->kernel->ctx;
    const IrNode *span = arith_simplify(usage->kernel->arith, ir_buffer_span(ctx, buffer));
    int64_t most = arith_bounds(usage->kernel->arith, span).max;
    bool is_bounded = most < INT32_MAX || ir_as_int(span);
    bool varies = lower_varies(ctx, &usage->varying, span);
    if (!is_bounded || (varies && ir_is_shared(buffer)) ||
        (!ir_as_int(span) && ir_is_fragment(buffer)))
        ir_fail(ctx, span_of(usage, buffer), "the size of '%s', %s, %s", buffer->name,
                ir_show(ctx, span),
                varies ? "depends on the thread's index"
                       : "has no bound that is known at the launch");
    double bytes = (double)most * dtype_bytes(buffer->dtype);
    if (ir_is_shared(buffer)) {
        usage->shared_bytes =
            ceil(usage->shared_bytes / SHARED_ALIGNMENT) * SHARED_ALIGNMENT + bytes;
    } else if (!ir_is_fragment(buffer) && bytes > MOST_PRIVATE_BYTES) {
        ir_fail(ctx, span_of(usage, buffer), "'%s' takes %.0f bytes, but a thread has at most %d",
                buffer->name, bytes, MOST_PRIVATE_BYTES);
    }
}

static IrWalkStep check_statement(const IrNode *node, void *state) {
    Usage *usage = state;
    Arith *arith = usage->kernel->arith;
    if (!ir_is_statement(node))
        return IR_WALK_SKIP;
    int mark = arith_mark(arith);
    arith_enter(arith, node);
    if (ir_as_allocate(node))
        check_allocation(usage, ir_as_allocate(node)->buffer);
    IR_EACH (IrBuffer, buffer, ir_as_block(node) ? ir_as_block(node)->allocations : IR_EMPTY)
        check_allocation(usage, buffer);
    ir_walk_children(usage->kernel->ctx, node, check_statement, usage);
    arith_restore(arith, mark);
    return IR_WALK_SKIP;
}

/* Names the buffers that the kernel accesses, since the allocation may be a pool. */
static _Noreturn void refuse_shared_memory(const Usage *usage, const Gpu *gpu) {
    IrContext *ctx = usage->kernel->ctx;
    Text names = {.arena = ctx->arena};
    IrSpan span = usage->kernel->span;
    Map named = {0};
    IR_EACH (IrStore, store, ir_collect(ctx, usage->kernel->body, IR_STORE)) {
        if (!ir_is_shared(store->buffer) || !map_add(ctx->arena, &named, store->buffer->name))
            continue;
        text_format(&names, "%s'%s'", named.count > 1 ? ", " : " for ", store->buffer->name);
        span = named.count == 1 ? span_of(usage, store->buffer) : span;
    }
    ir_fail(ctx, span,
            "this kernel needs %.0f bytes of shared memory%s, but sm_%d allows at most %d",
            usage->shared_bytes, text_string(&names), gpu->architecture, gpu->shared_bytes);
}

static const IrNode *check_nest(IrContext *ctx, Arith *arith, const IrNode *nest, void *gpu) {
    GpuKernel kernel = {.ctx = ctx, .arith = arith};
    if (!gpu_open_kernel(&kernel, nest)) {
        gpu_refuse_disagreement(ctx, arith, nest);
        return nest;
    }
    gpu_enter_kernel(&kernel);
    check_threads(&kernel, gpu);
    Usage usage = {.kernel = &kernel, .varying = gpu_find_varying(&kernel)};
    check_statement(kernel.body, &usage);
    if (usage.shared_bytes > ((const Gpu *)gpu)->shared_bytes)
        refuse_shared_memory(&usage, gpu);
    return nest;
}

/* ---- Fragments ---- */

typedef struct {
    IrContext *ctx;
    Map fragments; /* From a `data` to its first buffer. */
    IrSpan span;   /* Of the statement at hand. */
} FragmentUses;

static bool takes_fragment(const IrNode *call, int position) {
    IrGpuOperation operation = ir_gpu_operation(call);
    if (operation == IR_GPU_MULTIPLY)
        return position % 2 == 0;
    return operation >= IR_GPU_FILL_FRAGMENT && operation <= IR_GPU_STORE_MATRIX && position == 0;
}

static void refuse_fragment(const FragmentUses *uses, const IrNode *memory) {
    const IrBuffer *buffer = map_get(&uses->fragments, ir_identity_of(memory));
    if (buffer)
        ir_fail(uses->ctx, uses->span,
                "'%s' has the scope %s, so only the tensor cores' intrinsics can use it; "
                "tensorize this statement, or choose another scope",
                buffer->name, buffer->scope);
}

/* A warp spreads a fragment over its lanes in a secret order, so its elements have no addresses. */
static IrWalkStep check_fragment_use(const IrNode *node, void *state) {
    FragmentUses *uses = state;
    if (ir_is_statement(node) && node->span.end)
        uses->span = node->span;
    if (ir_as_load(node) || ir_as_store(node))
        refuse_fragment(
            uses, IR_NODE(ir_as_load(node) ? ir_as_load(node)->buffer : ir_as_store(node)->buffer));
    if (ir_as_let(node))
        refuse_fragment(uses, ir_as_let(node)->value);
    IrList arguments = ir_as_intrinsic(node) ? ir_as_intrinsic(node)->arguments
                       : ir_as_call(node)    ? ir_as_call(node)->arguments
                                             : IR_EMPTY;
    for (int i = 0; i < arguments.count; i++)
        if (!takes_fragment(node, i))
            refuse_fragment(uses, arguments.items[i]);
    return IR_WALK_ENTER;
}

static void check_fragments(IrContext *ctx, const IrPrimFunc *function) {
    FragmentUses uses = {ctx, .span = function->node.span};
    IR_EACH (IrBuffer, buffer, ir_collect(ctx, function->body, IR_BUFFER))
        if (ir_is_fragment(buffer) && !map_has(&uses.fragments, buffer->data))
            map_put(ctx->arena, &uses.fragments, buffer->data, buffer);
    if (uses.fragments.count)
        ir_walk(ctx, function->body, check_fragment_use, &uses);
}

static const IrNode *verify(const PassContext *pass, const IrPrimFunc *function) {
    Gpu gpu = target_gpu(pass->target);
    check_fragments(pass->ctx, function);
    gpu_rewrite_nests(pass->ctx, gpu_unify_thread_binding(pass, function), check_nest, &gpu);
    return &function->node;
}

const PassInfo pass_verify_gpu_code = {
    .name = "VerifyGPUCode",
    .summary = "Refuses a kernel with too many threads, too much memory, or sizes that vary.",
    .is_required_for_gpu = true,
    .on_prim_func = verify,
};
