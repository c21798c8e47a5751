/*     bx = launch(8); tx = launch(32)             all = alloc(8 * 32 * n)
 *     T = alloc(n)                        =>      bx = launch(8); tx = launch(32)
 *                                                 T = view of all[(bx * 32 + tx) * n:] */
#include "passes/gpu/device_memory.h"

#include "ir/statement.h"
#include "ir/traversal/walk.h"
#include "passes/lower/flatten_buffer.h"
#include "passes/lower/rewriting.h"

/* The driver reserves a thread's memory for every thread that the GPU can hold. */
enum { LARGEST_PRIVATE_BYTES = 16 << 10, LARGEST_ROUNDED_SHARED_BYTES = 32 << 10 };
/* Each copy starts at a multiple of this many elements, so that vectors stay aligned. */
enum { COPY_ALIGNMENT = 32 };

typedef struct {
    const GpuKernel *kernel;
    const Map *moved; /* NULL when sizes decide. */
    Map ranges;       /* Of the loops around the statement at hand. */
    IrList outer;     /* The variables that the launcher has. */
    Map varying;
    IrVector buffers; /* For the launcher to allocate. */
} Mover;

static const IrNode *rewrite_view(IrRewriter *rewriter, const IrNode *node) {
    const IrBuffer *buffer = ir_as_buffer(ir_rewrite_children(rewriter, node));
    if (buffer->data != rewriter->state)
        return &buffer->node;
    IrBuffer draft = *buffer;
    draft.scope = "global";
    ir_replace(rewriter, node, ir_commit(rewriter->ctx, &draft.node));
    return ir_rewrite(rewriter, node);
}

const IrNode *gpu_make_global(IrContext *ctx, const IrNode *root, const IrBuffer *buffer) {
    if (buffer->scope == ir_intern(ctx, "global"))
        return root;
    const IrVar *data =
        ir_var(ctx, buffer->data->name, ir_pointer_type(ctx, buffer->dtype, "global"));
    IrRewriter rewriter = {.ctx = ctx, .state = (void *)data, .on = {[IR_BUFFER] = rewrite_view}};
    ir_replace(&rewriter, &buffer->data->node, &data->node);
    return ir_rewrite(&rewriter, root);
}

/* A bound on the elements of `buffer` that the launcher can compute, or NULL. */
static const IrNode *outer_bound(Mover *mover, const IrBuffer *buffer) {
    IrContext *ctx = mover->kernel->ctx;
    const IrNode *most =
        arith_interval(mover->kernel->arith, ir_buffer_span(ctx, buffer), &mover->ranges).max;
    return most && ir_is_pure(most) && ir_uses_only(ctx, most, mover->outer) ? most : NULL;
}

static const IrNode *declare(IrContext *ctx, const IrAllocate *allocate) {
    return ir_new_declare(ctx, allocate->node.span,
                          (IrDeclare){.buffer = allocate->buffer, .body = allocate->body});
}

static const IrNode *move(Mover *mover, const IrAllocate *allocate, const IrNode *size,
                          GpuDimensions copies) {
    const GpuKernel *kernel = mover->kernel;
    IrContext *ctx = kernel->ctx;
    const IrNode *alignment = ir_int64(ctx, COPY_ALIGNMENT), *start = ir_int64(ctx, 0);
    size = ir_mul(ctx, ir_ceil_div(ctx, ir_binary_int(ctx, IR_MAX, size, 1), alignment), alignment);
    for (int i = IR_NO_DIMENSION - 1; i >= 0; i--) {
        if (!(copies & gpu_only(i)))
            continue;
        start = ir_add(ctx, start, ir_mul(ctx, gpu_index(kernel, i), size));
        size = ir_mul(ctx, size, ir_binary_int(ctx, IR_MAX, gpu_extent(kernel, i), 0));
    }
    allocate = ir_as_allocate(gpu_make_global(ctx, &allocate->node, allocate->buffer));
    const IrBuffer *buffer = allocate->buffer;
    const IrBuffer *all = ir_buffer(ctx, arena_format(ctx->arena, "all_%s", buffer->name),
                                    buffer->dtype, IR_LIST(ctx, size), NULL);
    ir_push(ctx, &mover->buffers, &all->node);
    IrList first = IR_LIST(ctx, ir_load(ctx, all, IR_LIST(ctx, start)));
    return ir_let(ctx, buffer->data,
                  ir_typed_intrinsic(ctx, IR_INTRINSIC_ADDRESS_OF, DTYPE_HANDLE, first),
                  declare(ctx, allocate));
}

static const IrNode *round_up(IrContext *ctx, const IrAllocate *allocate, int64_t size) {
    IrBuffer whole = *lower_flat_buffer(ctx, allocate->buffer, allocate->buffer->name);
    whole.shape = IR_LIST(ctx, ir_int64(ctx, size > 0 ? size : 0));
    return ir_allocate(ctx, ir_as_buffer(ir_commit(ctx, &whole.node)), declare(ctx, allocate));
}

static const IrNode *bound(Mover *mover, const IrAllocate *allocate) {
    IrContext *ctx = mover->kernel->ctx;
    const IrBuffer *buffer = allocate->buffer;
    const IrNode *span = ir_buffer_span(ctx, buffer);
    bool is_shared = ir_is_shared(buffer);
    if (!ir_is_pure(span) || ir_is_fragment(buffer) ||
        (is_shared && (ir_as_int(span) || lower_varies(ctx, &mover->varying, span))))
        return &allocate->node;
    int64_t most = arith_bounds(mover->kernel->arith, span).max;
    int64_t limit = is_shared ? LARGEST_ROUNDED_SHARED_BYTES : LARGEST_PRIVATE_BYTES;
    if (most <= limit / dtype_bytes(buffer->dtype))
        return ir_as_int(span) ? &allocate->node : round_up(ctx, allocate, most);
    const IrNode *size = outer_bound(mover, buffer);
    return size ? move(mover, allocate, size, is_shared ? GPU_ALL_BLOCKS : GPU_ALL_DIMENSIONS)
                : &allocate->node;
}

static const IrNode *rewrite_allocate(IrRewriter *rewriter, const IrNode *node) {
    Mover *mover = rewriter->state;
    const IrAllocate *allocate = ir_as_allocate(ir_rewrite_children(rewriter, node));
    if (!mover->moved)
        return bound(mover, allocate);
    intptr_t copies = map_get_int(mover->moved, allocate->buffer->data) - 1;
    if (copies < 0)
        return &allocate->node;
    const IrNode *size = outer_bound(mover, allocate->buffer);
    if (!size)
        ir_fail(rewriter->ctx, rewriter->ctx->span,
                "threads share '%s', so its size must be known before the launch",
                allocate->buffer->name);
    return move(mover, allocate, size, (GpuDimensions)copies);
}

static void add_range(Mover *mover, const IrVar *var, const IrNode *min, const IrNode *extent) {
    IrContext *ctx = mover->kernel->ctx;
    if (ir_is_pure(min) && ir_is_pure(extent))
        map_put(ctx->arena, &mover->ranges, var, ir_range(ctx, min, extent));
}

static const IrNode *rewrite_scope(IrRewriter *rewriter, const IrNode *node) {
    Mover *mover = rewriter->state;
    const IrFor *loop = ir_as_for(node);
    const IrLet *let = ir_as_let(node);
    if (loop)
        add_range(mover, loop->var, loop->min, loop->extent);
    else if (dtype_is_signed(ir_dtype(let->value)) && ir_dtype(let->value).lanes == 1)
        add_range(mover, let->var, let->value, ir_int(rewriter->ctx, ir_dtype(let->value), 1));
    return lower_rewrite_inside(rewriter, mover->kernel->arith, node);
}

const IrNode *gpu_move_allocations(const GpuKernel *kernel, const Map *moved) {
    IrContext *ctx = kernel->ctx;
    const IrNode *whole = gpu_close_kernel(kernel, kernel->body);
    if (moved ? !moved->count : !ir_collect(ctx, whole, IR_ALLOCATE).count)
        return whole;
    Mover mover = {.kernel = kernel,
                   .moved = moved,
                   .outer = ir_free_variables(ctx, whole),
                   .varying = gpu_find_varying(kernel)};
    IrRewriter rewriter = {
        .ctx = ctx,
        .state = &mover,
        .on = {
            [IR_ALLOCATE] = rewrite_allocate, [IR_FOR] = rewrite_scope, [IR_LET] = rewrite_scope}};
    whole = ir_rewrite(&rewriter, whole);
    return ir_close_body(ctx, (IrKernelBody){ir_finish(mover.buffers), IR_LIST(ctx, whole)});
}

const IrNode *gpu_bound_allocations(const GpuKernel *kernel) {
    return gpu_move_allocations(kernel, NULL);
}
