#include "passes/gpu/kernel.h"

#include <string.h>

#include "ir/statement.h"
#include "ir/traversal/walk.h"
#include "passes/lower/rewriting.h"

bool gpu_open_kernel(GpuKernel *kernel, const IrNode *node) {
    *kernel = (GpuKernel){.ctx = kernel->ctx, .arith = kernel->arith, .span = node->span};
    const IrNode *root = node;
    for (IrDimension dimension; (dimension = lower_dimension_of(node)) != IR_NO_DIMENSION;) {
        const IrFor *loop = ir_as_for(node);
        if (loop->loop_kind != IR_LOOP_LAUNCH_THREAD || kernel->loops[dimension] ||
            !ir_is_int(loop->min, 0) || !ir_is_pure(loop->extent))
            return false;
        for (int i = 0; i < IR_NO_DIMENSION; i++)
            if (kernel->loops[i] &&
                ir_contains(kernel->ctx, loop->extent, &kernel->loops[i]->var->node))
                return false;
        kernel->loops[dimension] = loop;
        node = loop->body;
    }
    kernel->body = node;
    return node != root && !lower_has_launch(kernel->ctx, node);
}

const IrNode *gpu_close_kernel(const GpuKernel *kernel, const IrNode *body) {
    static const IrDimension inner_first[] = {IR_THREAD_X, IR_THREAD_Y, IR_THREAD_Z,
                                              IR_BLOCK_X,  IR_BLOCK_Y,  IR_BLOCK_Z};
    for (int i = 0; i < COUNT_OF(inner_first); i++) {
        if (!kernel->loops[inner_first[i]])
            continue;
        IrFor loop = *kernel->loops[inner_first[i]];
        loop.body = body;
        body = ir_commit(kernel->ctx, &loop.node);
    }
    return body;
}

const IrFor *gpu_launch_loop(IrContext *ctx, IrSpan span, IrDimension dimension,
                             const IrNode *extent) {
    static const char *const names[] = {"bx", "by", "bz", "tx", "ty", "tz"};
    extent = extent ? extent : ir_int(ctx, DTYPE_INT32, 1);
    IrFor loop = {.min = ir_int(ctx, ir_dtype(extent), 0),
                  .extent = extent,
                  .var = ir_scalar_var(ctx, names[dimension], ir_dtype(extent)),
                  .body = ir_nothing(ctx),
                  .loop_kind = IR_LOOP_LAUNCH_THREAD,
                  .thread = ir_dimension_tag(dimension)};
    return ir_as_for(ir_new_for(ctx, span, loop));
}

void gpu_enter_kernel(const GpuKernel *kernel) {
    static const IrDimension outer_first[] = {IR_BLOCK_Z,  IR_BLOCK_Y,  IR_BLOCK_X,
                                              IR_THREAD_Z, IR_THREAD_Y, IR_THREAD_X};
    for (int i = 0; i < COUNT_OF(outer_first); i++)
        if (kernel->loops[outer_first[i]])
            arith_enter(kernel->arith, &kernel->loops[outer_first[i]]->node);
}

const IrNode *gpu_index(const GpuKernel *kernel, IrDimension dimension) {
    const IrFor *loop = kernel->loops[dimension];
    return loop ? &loop->var->node : ir_int(kernel->ctx, DTYPE_INT32, 0);
}

const IrNode *gpu_extent(const GpuKernel *kernel, IrDimension dimension) {
    const IrFor *loop = kernel->loops[dimension];
    return loop ? loop->extent : ir_int(kernel->ctx, DTYPE_INT32, 1);
}

const IrNode *gpu_is_first_along(const GpuKernel *kernel, GpuDimensions dimensions) {
    IrContext *ctx = kernel->ctx;
    const IrNode *is_first = NULL;
    for (IrDimension along = IR_THREAD_X; along <= IR_THREAD_Z; along++)
        if ((dimensions & gpu_only(along)) && !ir_is_int(gpu_extent(kernel, along), 1))
            is_first =
                ir_and(ctx, is_first, ir_binary_int(ctx, IR_EQ, gpu_index(kernel, along), 0));
    return is_first;
}

Map gpu_find_varying(const GpuKernel *kernel) {
    IrContext *ctx = kernel->ctx;
    Map own = {0}, varying = {0};
    for (IrDimension dimension = IR_THREAD_X; dimension <= IR_THREAD_Z; dimension++)
        if (!ir_is_int(gpu_extent(kernel, dimension), 1))
            map_add(ctx->arena, &varying, gpu_index(kernel, dimension));
    IR_EACH (IrBuffer, buffer, ir_collect(ctx, kernel->body, IR_BUFFER))
        if (lower_is_private(buffer))
            map_add(ctx->arena, &own, buffer->data);
    IR_EACH (IrAllocate, allocate, ir_collect(ctx, kernel->body, IR_ALLOCATE))
        if (!ir_is_shared(allocate->buffer))
            map_add(ctx->arena, &own, allocate->buffer->data);
    lower_find_varying(ctx, kernel->body, &own, &varying);
    return varying;
}

typedef struct {
    Arith *arith;
    GpuNestFn *change;
    void *state;
} NestRewriter;

static const IrNode *rewrite_scope(IrRewriter *rewriter, const IrNode *node) {
    const NestRewriter *nests = rewriter->state;
    if (lower_dimension_of(node) == IR_NO_DIMENSION)
        return lower_rewrite_inside(rewriter, nests->arith, node);
    int mark = arith_mark(nests->arith);
    node = nests->change(rewriter->ctx, nests->arith, node, nests->state);
    arith_restore(nests->arith, mark);
    return node;
}

const IrPrimFunc *gpu_rewrite_nests(IrContext *ctx, const IrPrimFunc *function, GpuNestFn *change,
                                    void *state) {
    if (!lower_has_launch(ctx, function->body))
        return function;
    NestRewriter nests = {arith_create(ctx), change, state};
    IrRewriter rewriter = {
        .ctx = ctx, .state = &nests, .on = {[IR_FOR] = rewrite_scope, [IR_LET] = rewrite_scope}};
    arith_enter(nests.arith, &function->node);
    return ir_as_prim_func(lower_rewrite_body(&rewriter, function));
}

typedef struct {
    GpuKernelFn *change;
    void *state;
} KernelRewriter;

static const IrNode *rewrite_kernel(IrContext *ctx, Arith *arith, const IrNode *nest, void *state) {
    const KernelRewriter *kernels = state;
    GpuKernel kernel = {.ctx = ctx, .arith = arith};
    if (!gpu_open_kernel(&kernel, nest))
        return nest;
    gpu_enter_kernel(&kernel);
    return kernels->change(&kernel, kernels->state);
}

const IrPrimFunc *gpu_rewrite_kernels(IrContext *ctx, const IrPrimFunc *function,
                                      GpuKernelFn *change, void *state) {
    return gpu_rewrite_nests(ctx, function, rewrite_kernel, &(KernelRewriter){change, state});
}

const IrNode *gpu_store_all(IrContext *ctx, IrList targets, IrList values) {
    IrVector named = {0}, stores = {0};
    for (int i = 0; i < targets.count; i++) {
        const IrLoad *target = ir_as_load(targets.items[i]);
        const IrNode *value = values.items[i];
        bool is_named = targets.count > 1 && !ir_is_pure(value);
        ir_push(ctx, &named, is_named ? IR_NODE(ir_var(ctx, "next", value->type)) : value);
        ir_push(ctx, &stores, ir_store(ctx, target->buffer, target->indices, named.items[i]));
    }
    const IrNode *body = ir_sequence(ctx, ir_finish(stores));
    for (int i = targets.count - 1; i >= 0; i--)
        if (named.items[i] != values.items[i])
            body = ir_let(ctx, ir_as_var(named.items[i]), values.items[i], body);
    return body;
}

const IrNode *gpu_annotate(IrContext *ctx, const char *key, int64_t value, const IrNode *body) {
    return ir_new_annotate(ctx, ctx->span,
                           (IrAnnotate){.subject = ir_int(ctx, DTYPE_INT32, 0),
                                        .key = key,
                                        .value = ir_int64(ctx, value),
                                        .body = body});
}

bool gpu_is_annotated(const IrNode *node, const char *key) {
    return ir_as_annotate(node) && strcmp(ir_as_annotate(node)->key, key) == 0;
}
