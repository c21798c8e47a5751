/* Moves the shared allocations of each kernel to its top, so that unrolling cannot copy them, and
 * lets those that are never alive together take the same memory:
 *     A = alloc(1024); ...A...              pool = alloc(4096, "uint8")
 *     C = alloc(512); ...C...       =>      A and C are views of pool
 * Sharing costs a barrier, so it is left out for small buffers and when it saves nothing. */
#include "ir/statement.h"
#include "ir/traversal/walk.h"
#include "passes/gpu/kernel.h"
#include "passes/graph/memory/interval_packing.h"
#include "passes/lower/rewriting.h"
#include "passes/pass.h"

enum { ALIGNMENT = 128, SMALLEST_MERGED_BYTES = 1024, LARGEST_MERGED_BYTES = 1 << 30 };

/* A loop, and when it runs. */
typedef struct {
    int first, last;
} Period;

typedef struct {
    const IrBuffer *buffer;
    int loop_depth; /* Of its allocation. */
    const Period *first_use, *last_use;
    bool is_fixed;  /* It is reached through a pointer or a view that cannot be given an offset. */
    int64_t offset; /* In the pool, in bytes. */
} Lifetime;

typedef struct {
    IrContext *ctx;
    Map by_data;
    VECTOR(Lifetime *) all;
    VECTOR(Lifetime *) by_first_use;
    VECTOR(Period *) loops; /* Around the statement at hand. */
    int time;
} Planner;

static int64_t literal_bytes(IrContext *ctx, const IrBuffer *buffer) {
    int64_t span = ir_int_or(ir_buffer_span(ctx, buffer), -1);
    return span < 0 || span > LARGEST_MERGED_BYTES ? -1 : span * dtype_bytes(buffer->dtype);
}

/* A use within a loop keeps the buffer alive through all of that loop. */
static Lifetime *note_use(Planner *planner, const IrNode *data) {
    Lifetime *lifetime = map_get(&planner->by_data, data);
    if (!lifetime)
        return NULL;
    Period now = {planner->time, planner->time};
    lifetime->last_use = lifetime->loop_depth < planner->loops.count
                             ? planner->loops.items[lifetime->loop_depth]
                             : arena_copy(planner->ctx->arena, &now, sizeof now);
    if (!lifetime->first_use)
        lifetime->first_use = lifetime->last_use;
    return lifetime;
}

static bool points_at_elements(const IrNode *call, const Lifetime *lifetime) {
    const IrNode *annotation = ir_as_intrinsic(call)->arguments.items[0];
    return ir_is_scalar(annotation) && dtype_equal(ir_dtype(annotation), lifetime->buffer->dtype);
}

static IrWalkStep visit(const IrNode *node, void *state) {
    Planner *planner = state;
    IrContext *ctx = planner->ctx;
    const IrAllocate *allocate = ir_as_allocate(node);
    const IrBuffer *buffer = ir_as_buffer(node);
    planner->time += ir_is_statement(node);
    if (allocate && ir_is_shared(allocate->buffer) && literal_bytes(ctx, allocate->buffer) >= 0) {
        Lifetime *lifetime = ARENA_NEW(ctx->arena, Lifetime);
        *lifetime = (Lifetime){.buffer = allocate->buffer, .loop_depth = planner->loops.count};
        map_put(ctx->arena, &planner->by_data, allocate->buffer->data, lifetime);
        VECTOR_PUSH(ctx->arena, &planner->all, lifetime);
        return ir_walk(ctx, allocate->body, visit, planner), IR_WALK_SKIP;
    }
    if (node->kind == IR_FOR || node->kind == IR_WHILE) {
        Period *period = ARENA_NEW(ctx->arena, Period);
        period->first = planner->time;
        VECTOR_PUSH(ctx->arena, &planner->loops, period);
        ir_walk_children(ctx, node, visit, planner);
        period->last = planner->time;
        planner->loops.count--;
        return IR_WALK_SKIP;
    }
    bool is_pointer = ir_gpu_operation(node) == IR_GPU_POINTER;
    Lifetime *lifetime = note_use(planner, is_pointer ? ir_as_intrinsic(node)->arguments.items[1]
                                           : buffer   ? &buffer->data->node
                                                      : node);
    if (lifetime)
        lifetime->is_fixed |=
            is_pointer ? !points_at_elements(node, lifetime) : buffer != lifetime->buffer;
    /* A pointer that is given a name may be used at any later time. */
    if (ir_as_let(node) && dtype_is_handle(ir_dtype(ir_as_let(node)->value)))
        VECTOR_EACH (Lifetime *, other, planner->all)
            (*other)->is_fixed |=
                lower_uses_memory(ctx, ir_as_let(node)->value, (*other)->buffer->data);
    if (ir_as_match(node) &&
        (lifetime = note_use(planner, IR_NODE(ir_as_match(node)->source->buffer->data))))
        lifetime->is_fixed = true;
    if (!is_pointer)
        return IR_WALK_ENTER;
    return ir_walk(ctx, ir_as_intrinsic(node)->arguments.items[2], visit, planner), IR_WALK_SKIP;
}

static bool may_merge(IrContext *ctx, const Lifetime *lifetime) {
    return lifetime->first_use && !lifetime->is_fixed && !lifetime->buffer->offset &&
           ALIGNMENT % dtype_bytes(lifetime->buffer->dtype) == 0 &&
           literal_bytes(ctx, lifetime->buffer) >= SMALLEST_MERGED_BYTES;
}

/* Leaves the pool's members in `by_first_use`, and returns its size; 0 if there is no gain. */
static int64_t plan_pool(Planner *planner) {
    IrContext *ctx = planner->ctx;
    VECTOR_EACH (Lifetime *, lifetime, planner->all) {
        if (!may_merge(ctx, *lifetime))
            continue;
        VECTOR_PUSH(ctx->arena, &planner->by_first_use, *lifetime);
        Lifetime **sorted = planner->by_first_use.items;
        for (int i = planner->by_first_use.count - 1;
             i > 0 && sorted[i - 1]->first_use->first > (*lifetime)->first_use->first; i--) {
            sorted[i] = sorted[i - 1];
            sorted[i - 1] = *lifetime;
        }
    }
    int count = planner->by_first_use.count;
    PackedBlock *blocks = ARENA_ARRAY(ctx->arena, PackedBlock, count + 1);
    int64_t sum = 0;
    for (int i = 0; i < count; i++) {
        const Lifetime *lifetime = planner->by_first_use.items[i];
        int64_t size =
            (literal_bytes(ctx, lifetime->buffer) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
        blocks[i] = (PackedBlock){lifetime->first_use->first, lifetime->last_use->last, size, 0};
        sum += size;
    }
    int64_t size = count > 1 ? pack_largest_first(ctx->arena, blocks, count) : sum;
    for (int i = 0; i < count; i++)
        planner->by_first_use.items[i]->offset = blocks[i].offset;
    planner->by_first_use.count = size < sum ? count : 0;
    return size < sum ? size : 0;
}

static const IrNode *rewrite_allocate(IrRewriter *rewriter, const IrNode *node) {
    const Planner *planner = rewriter->state;
    const IrAllocate *allocate = ir_as_allocate(node);
    return map_has(&planner->by_data, allocate->buffer->data) ? ir_rewrite(rewriter, allocate->body)
                                                              : ir_rewrite_children(rewriter, node);
}

static const IrNode *rewrite_pointer(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    const Planner *planner = rewriter->state;
    if (ir_gpu_operation(node) != IR_GPU_POINTER)
        return ir_rewrite_children(rewriter, node);
    IrList arguments = ir_as_intrinsic(node)->arguments;
    const Lifetime *lifetime = map_get(&planner->by_data, arguments.items[1]);
    const IrBuffer *view =
        lifetime ? ir_as_buffer(ir_rewrite(rewriter, &lifetime->buffer->node)) : NULL;
    arguments = ir_rewrite_list(rewriter, arguments);
    if (view && view != lifetime->buffer) {
        arguments = ir_list_with(ctx, arguments, 1, &view->data->node);
        if (view->offset)
            arguments =
                ir_list_with(ctx, arguments, 2, ir_add(ctx, arguments.items[2], view->offset));
    }
    return ir_gpu_call(ctx, IR_GPU_POINTER, arguments);
}

static const IrNode *view_in_pool(IrContext *ctx, const Lifetime *lifetime, const IrBuffer *pool) {
    IrBuffer view = *lifetime->buffer;
    view.data = pool->data;
    view.scope = pool->scope;
    view.offset =
        lifetime->offset ? ir_int64(ctx, lifetime->offset / dtype_bytes(view.dtype)) : NULL;
    return ir_commit(ctx, &view.node);
}

static const IrNode *merge_kernel(const GpuKernel *kernel, void *state) {
    (void)state;
    IrContext *ctx = kernel->ctx;
    Planner planner = {.ctx = ctx};
    /* In a copy, no buffer is allocated in two places. */
    const IrNode *body = ir_clone(ctx, kernel->body);
    ir_walk(ctx, body, visit, &planner);
    int64_t size = plan_pool(&planner);
    const IrBuffer *pool =
        ir_buffer(ctx, "pool", DTYPE_UINT8, IR_LIST(ctx, ir_int64(ctx, size)), "shared.dyn");
    IrRewriter rewriter = {
        .ctx = ctx,
        .state = &planner,
        .on = {[IR_ALLOCATE] = rewrite_allocate, [IR_INTRINSIC] = rewrite_pointer}};
    VECTOR_EACH (Lifetime *, member, planner.by_first_use)
        ir_replace(&rewriter, &(*member)->buffer->node, view_in_pool(ctx, *member, pool));
    body = ir_rewrite(&rewriter, body);
    for (int i = planner.all.count - 1; i >= 0; i--) {
        const IrBuffer *own = planner.all.items[i]->buffer;
        const IrBuffer *buffer = ir_as_buffer(ir_rewrite(&rewriter, &own->node));
        body =
            buffer == own
                ? ir_new_allocate(ctx, own->node.span, (IrAllocate){.buffer = own, .body = body})
                : ir_new_declare(ctx, own->node.span, (IrDeclare){.buffer = buffer, .body = body});
    }
    return gpu_close_kernel(kernel, size ? ir_allocate(ctx, pool, body) : body);
}

static const IrNode *merge_allocations(const PassContext *pass, const IrPrimFunc *function) {
    return &gpu_rewrite_kernels(pass->ctx, function, merge_kernel, NULL)->node;
}

const PassInfo pass_merge_shared_memory_allocations = {
    .name = "MergeSharedMemoryAllocations",
    .summary = "Lets the shared buffers of a kernel that are never alive together share memory.",
    .is_required_for_gpu = true,
    .on_prim_func = merge_allocations,
};
