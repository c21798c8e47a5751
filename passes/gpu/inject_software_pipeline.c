/* Overlaps the iterations of a kernel's loop as its software_pipeline_* annotations ask. A
 * statement of stage s runs for iteration k - s, and a shared buffer gets a copy for each stage
 * that it spans:
 *     for k in range(n):  # stages 0, 1          for k in range(n + 1):
 *         S = A[k]                         =>        if k < n: S[k % 2] = A[k]
 *         x += S                                     if k >= 1: x += S[(k - 1) % 2]
 * The annotations are hints, so a loop stays as it is unless they are seen to be safe. Runs on flat
 * buffers, before ThreadSync. */
#include <string.h>

#include "ir/analysis/access_walk.h"
#include "ir/attribute.h"
#include "ir/statement.h"
#include "passes/gpu/converge.h"
#include "passes/lower/rewriting.h"
#include "passes/pass.h"
#include "support/integer.h"

enum { MOST_STAGES = 16, READS = 1, WRITES = 2, UNKNOWN_USE = 4 };
static const char *const keys[] = {"software_pipeline_stage", "software_pipeline_order",
                                   "software_pipeline_async_stages"};

typedef struct {
    const IrNode *statement;
    int64_t stage, order;
    Map uses; /* By `data`. */
} Step;

typedef struct {
    IrContext *ctx;
    const IrFor *loop;
    IrList buffers; /* Those that the loop allocates. */
    VECTOR(Step) steps;
    Map copies; /* From the `data` of each that spans stages to its number of copies. */
    int64_t last_stage;
    const IrNode *iteration; /* Of the statement that is being rewritten. */
    Map rings;               /* From such a `data` to the buffer that holds the copies. */
} Pipeline;

typedef struct {
    double room; /* The bytes of shared memory that the kernel has left. */
    bool has_barriers;
} Injector;

static const IrBuffer *own_buffer(const Pipeline *pipeline, const IrVar *data) {
    IR_EACH (IrBuffer, buffer, pipeline->buffers)
        if (buffer->data == data)
            return buffer;
    return NULL;
}

static void note_use(IrAccessWalk *walk, const IrUse *use) {
    Pipeline *pipeline = walk->state;
    Map *uses = &pipeline->steps.items[pipeline->steps.count - 1].uses;
    const IrBuffer *own = own_buffer(pipeline, use->data);
    const IrIntrinsic *pointer = use->kind == IR_USE_POINTER ? ir_as_intrinsic(use->node) : NULL;
    bool can_move =
        pointer ? own && pointer->arguments.items[0]->type == ir_scalar_type(walk->ctx, own->dtype)
                : use->kind <= IR_USE_STORE && use->buffer == own;
    map_put_int(walk->ctx->arena, uses, use->data,
                map_get_int(uses, use->data) | (use->is_write ? WRITES : READS) |
                    (can_move ? 0 : UNKNOWN_USE));
}

static bool read_steps(Pipeline *pipeline) {
    IrContext *ctx = pipeline->ctx;
    IrKernelBody body = ir_open_body(ctx, pipeline->loop->body);
    IrList stages = ir_list_attribute(pipeline->loop->attributes, keys[0]),
           orders = ir_list_attribute(pipeline->loop->attributes, keys[1]);
    if (stages.count != body.statements.count || orders.count != stages.count)
        return false;
    pipeline->buffers = body.buffers;
    for (int i = 0; i < stages.count; i++) {
        Step step = {body.statements.items[i], ir_int_or(stages.items[i], -1),
                     ir_int_or(orders.items[i], -1)};
        if (step.stage < 0 || step.stage >= MOST_STAGES || step.order < 0 ||
            step.order >= stages.count)
            return false;
        pipeline->last_stage = int_max(pipeline->last_stage, step.stage);
        VECTOR_PUSH(ctx->arena, &pipeline->steps, step);
        ir_access_walk(&(IrAccessWalk){ctx, pipeline, note_use}, step.statement);
    }
    return pipeline->last_stage > 0;
}

/* Only a shared buffer of the loop's own may pass from one stage to a later one. */
static bool keeps_order(Pipeline *pipeline, const Step *first, const Step *second,
                        const IrVar *data) {
    intptr_t before = map_get_int(&first->uses, data), after = map_get_int(&second->uses, data);
    if (!after || !((before | after) & WRITES))
        return true;
    if (first->stage == second->stage)
        return first->order <= second->order;
    const IrBuffer *buffer = own_buffer(pipeline, data);
    if (first->stage > second->stage || !buffer || !ir_is_shared(buffer) ||
        buffer->shape.count != 1 || buffer->strides.count || buffer->offset ||
        !ir_as_int(buffer->shape.items[0]))
        return false;
    map_put_int(pipeline->ctx->arena, &pipeline->copies, data, pipeline->last_stage + 1);
    return true;
}

/* Global buffers may overlap, so none may be written. */
static bool is_safe(Pipeline *pipeline) {
    IrContext *ctx = pipeline->ctx;
    const IrFor *loop = pipeline->loop;
    bool is_safe = ir_is_pure(loop->extent) && ir_is_int(loop->min, 0) &&
                   !ir_contains_kind(ctx, loop->body, IR_JUMP) &&
                   !ir_contains_kind(ctx, loop->body, IR_CALL) &&
                   !ir_copies_pointer(ctx, loop->body);
    IR_EACH (IrBuffer, buffer, ir_collect(ctx, loop->body, IR_BUFFER))
        VECTOR_EACH (const Step, step, pipeline->steps)
            is_safe &= strcmp(buffer->scope, "global") != 0 ||
                       !(map_get_int(&step->uses, buffer->data) & WRITES);
    const Step *end = pipeline->steps.items + pipeline->steps.count;
    VECTOR_EACH (const Step, first, pipeline->steps)
        for (const Step *second = first + 1; second < end; second++)
            VECTOR_EACH (const MapEntry, use, first->uses)
                is_safe &= keeps_order(pipeline, first, second, use->key);
    VECTOR_EACH (const Step, step, pipeline->steps)
        VECTOR_EACH (const MapEntry, ring, pipeline->copies)
            is_safe &= !(map_get_int(&step->uses, ring->key) & UNKNOWN_USE);
    return is_safe;
}

/* Copies start at multiples of 32 elements, which keeps every alignment. */
static int64_t copy_size(const IrBuffer *buffer) {
    return int_round_up(ir_int_or(buffer->shape.items[0], 0), IR_WARP_SIZE);
}

/* Returns the bytes that they add. */
static double add_rings(Pipeline *pipeline) {
    IrContext *ctx = pipeline->ctx;
    double bytes = 0;
    VECTOR_EACH (const MapEntry, entry, pipeline->copies) {
        const IrBuffer *buffer = own_buffer(pipeline, entry->key);
        int64_t size = copy_size(buffer) * (pipeline->last_stage + 1);
        map_put(ctx->arena, &pipeline->rings, entry->key,
                ir_buffer(ctx, buffer->name, buffer->dtype, IR_LIST(ctx, ir_int64(ctx, size)),
                          buffer->scope));
        bytes += (double)(size - ir_int_or(buffer->shape.items[0], 0)) * dtype_bytes(buffer->dtype);
    }
    return bytes;
}

static const IrNode *in_copy(const Pipeline *pipeline, const IrVar *data, const IrNode *offset) {
    IrContext *ctx = pipeline->ctx;
    const IrNode *copy =
        ir_binary_int(ctx, IR_FLOOR_MOD, pipeline->iteration, pipeline->last_stage + 1);
    return ir_add(ctx, ir_mul_int(ctx, copy, copy_size(own_buffer(pipeline, data))), offset);
}

static const IrNode *move_access(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    const Pipeline *pipeline = rewriter->state;
    node = ir_rewrite_children(rewriter, node);
    IrPlace place = ir_place_of(node);
    const IrBuffer *ring = map_get(&pipeline->rings, place.buffer->data);
    return ring ? ir_with_place(ctx, node,
                                (IrPlace){ring, IR_LIST(ctx, in_copy(pipeline, place.buffer->data,
                                                                     place.indices.items[0]))})
                : node;
}

static const IrNode *move_pointer(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    const Pipeline *pipeline = rewriter->state;
    node = ir_rewrite_children(rewriter, node);
    IrList arguments =
        ir_gpu_operation(node) == IR_GPU_POINTER ? ir_as_intrinsic(node)->arguments : IR_EMPTY;
    const IrBuffer *ring = arguments.count ? map_get(&pipeline->rings, arguments.items[1]) : NULL;
    if (!ring)
        return node;
    arguments = ir_list_with(ctx, arguments, 2,
                             in_copy(pipeline, ir_as_var(arguments.items[1]), arguments.items[2]));
    return ir_gpu_call(ctx, IR_GPU_POINTER, ir_list_with(ctx, arguments, 1, IR_NODE(ring->data)));
}

static const IrNode *delayed(Pipeline *pipeline, const Step *step) {
    IrContext *ctx = pipeline->ctx;
    const IrNode *var = IR_NODE(pipeline->loop->var);
    pipeline->iteration = ir_add_int(ctx, var, -step->stage);
    IrRewriter rewriter = {
        .ctx = ctx,
        .state = pipeline,
        .on = {[IR_LOAD] = move_access, [IR_STORE] = move_access, [IR_INTRINSIC] = move_pointer}};
    const IrNode *runs = ir_and(ctx, ir_binary_int(ctx, IR_GE, var, step->stage),
                                ir_lt(ctx, pipeline->iteration, pipeline->loop->extent));
    return ir_if(
        ctx, runs,
        ir_rewrite(&rewriter, ir_substitute(ctx, step->statement, var, pipeline->iteration)), NULL);
}

/* The first stage's copies can be asynchronous if it does nothing but fill buffers of its own for
 * later stages, each with one store: such copies have no order. */
static bool is_asynchronous(const Pipeline *pipeline) {
    bool is_asked = false;
    IR_EACH (IrNode, stage, ir_list_attribute(pipeline->loop->attributes, keys[2]))
        is_asked |= ir_is_int(stage, 0);
    VECTOR_EACH (const Step, step, pipeline->steps)
        VECTOR_EACH (const MapEntry, use, step->uses) {
            intptr_t how = map_get_int(&step->uses, use->key);
            if (step->stage == 0 &&
                (map_has(&pipeline->rings, use->key) ? how & READS : how & WRITES))
                return false;
        }
    Map filled = {0};
    IR_EACH (IrStore, store, ir_collect(pipeline->ctx, pipeline->loop->body, IR_STORE))
        if (map_has(&pipeline->rings, store->buffer->data) &&
            !map_add(pipeline->ctx->arena, &filled, store->buffer->data))
            return false;
    return is_asked;
}

static const IrNode *evaluate(IrContext *ctx, IrGpuOperation operation, IrList arguments) {
    return ir_evaluate(ctx, ir_gpu_call(ctx, operation, arguments));
}

/* Each iteration commits one group at its end, so a statement of stage s may leave s - 1 pending.
 */
static const IrNode *overlapped_body(Pipeline *pipeline, Injector *injector) {
    IrContext *ctx = pipeline->ctx;
    bool copies_ahead = is_asynchronous(pipeline);
    int64_t awaited = MOST_STAGES;
    IrVector body = {0};
    for (int order = 0; order < pipeline->steps.count; order++)
        VECTOR_EACH (const Step, step, pipeline->steps) {
            if (step->order != order)
                continue;
            const IrNode *statement = delayed(pipeline, step);
            if (copies_ahead && step->stage > 0 && step->stage < awaited) {
                awaited = step->stage;
                ir_push(ctx, &body,
                        evaluate(ctx, IR_GPU_AWAIT_COPIES,
                                 IR_LIST(ctx, ir_int(ctx, DTYPE_INT32, awaited - 1))));
                ir_push(ctx, &body, gpu_together(ctx, gpu_barrier(ctx)));
                injector->has_barriers = true;
            }
            ir_push(ctx, &body,
                    copies_ahead && step->stage == 0
                        ? gpu_annotate(ctx, IR_KEY_ASYNCHRONOUS, 1, statement)
                        : statement);
        }
    if (copies_ahead)
        ir_push(ctx, &body, evaluate(ctx, IR_GPU_COMMIT_COPIES, IR_EMPTY));
    return ir_sequence(ctx, ir_finish(body));
}

static const IrNode *rewrite_for(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    Injector *injector = rewriter->state;
    Pipeline pipeline = {ctx, ir_as_for(ir_rewrite_children(rewriter, node))};
    IrFor loop = *pipeline.loop;
    if (loop.loop_kind != IR_LOOP_SERIAL || !ir_attribute(loop.attributes, keys[0]) ||
        !read_steps(&pipeline) || !is_safe(&pipeline))
        return &pipeline.loop->node;
    double bytes = add_rings(&pipeline);
    if (bytes > injector->room)
        return &pipeline.loop->node;
    injector->room -= bytes;
    IrVector inside = {0}, outside = {0};
    IR_EACH (IrBuffer, buffer, pipeline.buffers) {
        const IrNode *ring = map_get(&pipeline.rings, buffer->data);
        ir_push(ctx, ring ? &outside : &inside, ring ? ring : &buffer->node);
    }
    loop.body = ir_close_body(
        ctx, (IrKernelBody){ir_finish(inside), IR_LIST(ctx, overlapped_body(&pipeline, injector))});
    loop.extent = ir_add_int(ctx, loop.extent, pipeline.last_stage);
    for (int i = 0; i < COUNT_OF(keys); i++)
        loop.attributes = ir_with_attribute(ctx, loop.attributes, keys[i], NULL);
    return ir_close_body(
        ctx, (IrKernelBody){ir_finish(outside), IR_LIST(ctx, ir_commit(ctx, &loop.node))});
}

static const IrNode *inject_in_kernel(const GpuKernel *kernel, void *gpu) {
    enum { ALIGNMENT = 128 };
    IrContext *ctx = kernel->ctx;
    Injector injector = {target_shared_bytes(gpu)};
    IR_EACH (IrAllocate, allocate, ir_collect(ctx, kernel->body, IR_ALLOCATE))
        if (ir_is_shared(allocate->buffer))
            injector.room -= (double)ir_int_or(ir_buffer_span(ctx, allocate->buffer), INT32_MAX) *
                                 dtype_bytes(allocate->buffer->dtype) +
                             ALIGNMENT;
    GpuKernel changed = *kernel;
    changed.body =
        ir_rewrite(&(IrRewriter){.ctx = ctx, .state = &injector, .on = {[IR_FOR] = rewrite_for}},
                   kernel->body);
    return gpu_close_kernel(kernel, injector.has_barriers ? gpu_converge(&changed) : changed.body);
}

static const IrNode *inject(const PassContext *pass, const IrPrimFunc *function) {
    Gpu gpu = target_gpu(pass->target);
    return &gpu_rewrite_kernels(pass->ctx, function, inject_in_kernel, &gpu)->node;
}

const PassInfo pass_inject_software_pipeline = {
    .name = "InjectSoftwarePipeline",
    .summary =
        "Overlaps the iterations of a kernel's loops that have software_pipeline annotations.",
    .on_prim_func = inject,
};
