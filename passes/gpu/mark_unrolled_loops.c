/* Marks for unrolling the serial loops of a kernel that index a small buffer of one thread, which
 * can then live in registers, and those that pragma_auto_unroll_max_step asks for. */
#include "ir/attribute.h"
#include "ir/statement.h"
#include "ir/traversal/walk.h"
#include "passes/gpu/kernel.h"
#include "passes/lower/rewriting.h"
#include "passes/pass.h"

/* A thread has 255 registers of four bytes. */
enum { REGISTER_BYTES = 1024, LONGEST_UNROLLED_LOOP = 1024 };

typedef struct {
    IrContext *ctx;
    Map in_registers; /* By `data`. */
    Map indexing;     /* The variables in the indices of those. */
    int64_t most_steps;
    double steps; /* The statements that the innermost loop has so far, unrolled. */
} Marker;

static void note_index(Marker *marker, const IrNode *index) {
    IR_EACH (IrNode, var, ir_collect(marker->ctx, index, IR_VAR))
        map_add(marker->ctx->arena, &marker->indexing, var);
}

static IrWalkStep find_indexing(const IrNode *node, void *state) {
    Marker *marker = state;
    IrContext *ctx = marker->ctx;
    const IrBuffer *buffer = ir_as_allocate(node) ? ir_as_allocate(node)->buffer : NULL;
    if (buffer && !ir_is_shared(buffer) &&
        ir_int_or(ir_buffer_span(ctx, buffer), INT32_MAX) <=
            REGISTER_BYTES / dtype_bytes(buffer->dtype))
        map_add(ctx->arena, &marker->in_registers, buffer->data);
    const IrLoad *load = ir_as_load(node);
    const IrStore *store = ir_as_store(node);
    if ((load || store) &&
        map_has(&marker->in_registers, (load ? load->buffer : store->buffer)->data))
        IR_EACH (IrNode, index, load ? load->indices : store->indices)
            note_index(marker, index);
    IrGpuOperation operation = ir_gpu_operation(node);
    if (operation == IR_GPU_MULTIPLY)
        note_index(marker, node);
    else if (operation >= IR_GPU_FILL_FRAGMENT && operation <= IR_GPU_STORE_MATRIX)
        note_index(marker, ir_as_intrinsic(node)->arguments.items[4]);
    if (!ir_as_let(node))
        return IR_WALK_ENTER;
    ir_walk_children(ctx, node, find_indexing, marker);
    if (map_has(&marker->indexing, ir_as_let(node)->var))
        note_index(marker, ir_as_let(node)->value);
    return IR_WALK_SKIP;
}

static const IrNode *rewrite_for(IrRewriter *rewriter, const IrNode *node) {
    Marker *marker = rewriter->state;
    int64_t outer_most = marker->most_steps;
    double earlier = marker->steps;
    marker->most_steps =
        ir_int_attribute(ir_as_for(node)->attributes, GPU_KEY_UNROLL_STEPS, outer_most);
    marker->steps = 0;
    IrFor loop = *ir_as_for(ir_rewrite_children(rewriter, node));
    int64_t extent = ir_int_or(loop.extent, INT64_MAX);
    marker->steps *= loop.loop_kind == IR_LOOP_VECTORIZED ? 1 : (double)extent;
    if (loop.loop_kind == IR_LOOP_SERIAL && extent <= LONGEST_UNROLLED_LOOP &&
        (map_has(&marker->indexing, loop.var) || marker->steps <= (double)marker->most_steps))
        loop.loop_kind = IR_LOOP_UNROLLED;
    loop.attributes = ir_with_attribute(rewriter->ctx, loop.attributes, GPU_KEY_UNROLL_STEPS, NULL);
    marker->steps += earlier;
    marker->most_steps = outer_most;
    return ir_commit(rewriter->ctx, &loop.node);
}

static const IrNode *rewrite_annotate(IrRewriter *rewriter, const IrNode *node) {
    Marker *marker = rewriter->state;
    if (!gpu_is_annotated(node, GPU_KEY_UNROLL_STEPS))
        return ir_rewrite_children(rewriter, node);
    int64_t outer_most = marker->most_steps;
    marker->most_steps = ir_int_or(ir_as_annotate(node)->value, 0);
    node = ir_rewrite(rewriter, ir_as_annotate(node)->body);
    marker->most_steps = outer_most;
    return node;
}

static const IrNode *count_step(IrRewriter *rewriter, const IrNode *node) {
    ((Marker *)rewriter->state)->steps++;
    return node;
}

static const IrNode *mark_kernel(const GpuKernel *kernel, void *state) {
    (void)state;
    Marker marker = {.ctx = kernel->ctx};
    ir_walk(kernel->ctx, kernel->body, find_indexing, &marker);
    IrRewriter rewriter = {.ctx = kernel->ctx,
                           .state = &marker,
                           .on = {[IR_FOR] = rewrite_for,
                                  [IR_ANNOTATE] = rewrite_annotate,
                                  [IR_STORE] = count_step,
                                  [IR_EVALUATE] = count_step}};
    return gpu_close_kernel(kernel, ir_rewrite(&rewriter, kernel->body));
}

static const IrNode *mark_loops(const PassContext *pass, const IrPrimFunc *function) {
    return &gpu_rewrite_kernels(pass->ctx, function, mark_kernel, NULL)->node;
}

const PassInfo pass_mark_unrolled_loops = {
    .name = "MarkUnrolledLoops",
    .summary = "Marks the loops of kernels that index registers, or that a pragma asks to unroll.",
    .on_prim_func = mark_loops,
};
