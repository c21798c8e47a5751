/* Interleaves the virtual threads of each "vthread" loop, by moving the loop inward as far as the
 * threads run in step and marking it for unrolling. Each gets a row of the temporaries passed:
 *     for v in T.thread_binding(2, thread="vthread"):         T = alloc(2, 4)
 *         T = alloc(4)                                  =>    for k in range(4):
 *         for k in range(4): T[k] = A[v, k]                       for v in T.unroll(2):
 *                                                                     T[v, k] = A[v, k]
 * A shared buffer that all would fill alike keeps one row, and is filled once. */
#include "ir/attribute.h"
#include "ir/statement.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/lower/place_allocations.h"
#include "passes/lower/rewriting.h"
#include "passes/lower/temporaries.h"
#include "passes/lower/threads.h"
#include "passes/pass.h"

typedef struct {
    IrContext *ctx;
    Map parameters; /* The `data` of each. */
    Map private;    /* The `data` of each temporary that is only loaded and stored. */
    IrFor loop;     /* The one being moved. */
    bool is_launched;
    Map varying; /* What differs between its threads. */
} Injector;

static bool is_same_in_all_threads(const Injector *injector, const IrNode *value) {
    return ir_is_pure(value) && !ir_contains(injector->ctx, value, &injector->loop.var->node);
}

typedef struct {
    const IrBuffer *narrow, *wide;
    const IrNode *row;
} Expansion;

static const IrNode *add_row(IrRewriter *rewriter, const IrNode *node) {
    const Expansion *expansion = rewriter->state;
    node = ir_rewrite_children(rewriter, node);
    IrPlace place = ir_place_of(node);
    if (place.buffer != expansion->narrow)
        return node;
    IrList indices = ir_list_insert(rewriter->ctx, place.indices, 0, expansion->row);
    return ir_with_place(rewriter->ctx, node, (IrPlace){expansion->wide, indices});
}

static IrAllocate expand(const Injector *injector, IrAllocate allocate) {
    IrContext *ctx = injector->ctx;
    IrBuffer wide = *allocate.buffer;
    wide.shape = ir_list_insert(ctx, wide.shape, 0, injector->loop.extent);
    Expansion expansion = {allocate.buffer, ir_as_buffer(ir_commit(ctx, &wide.node)),
                           ir_sub(ctx, &injector->loop.var->node, injector->loop.min)};
    IrRewriter rewriter = {
        .ctx = ctx,
        .state = &expansion,
        .on = {
            [IR_LOAD] = add_row, [IR_STORE] = add_row, [IR_BLOCK] = lower_rewrite_without_regions}};
    allocate.buffer = expansion.wide;
    allocate.body = ir_rewrite(&rewriter, allocate.body);
    return allocate;
}

static bool may_expand(const Injector *injector, const IrBuffer *buffer) {
    return map_has(&injector->private, buffer->data) && !buffer->strides.count && !buffer->offset &&
           is_same_in_all_threads(injector, ir_buffer_span(injector->ctx, buffer));
}

static const IrNode *loop_around(const Injector *injector, const IrNode *body) {
    IrFor loop = injector->loop;
    loop.body = body;
    return ir_clone(injector->ctx, ir_commit(injector->ctx, &loop.node));
}

/* Whether running `node` again, for another thread, would change nothing. */
static bool is_needed_once(const Injector *injector, const IrNode *node) {
    IrContext *ctx = injector->ctx;
    if (ir_as_evaluate(node))
        return ir_gpu_operation(ir_as_evaluate(node)->value) == IR_GPU_BARRIER;
    IrList stores = ir_collect(ctx, node, IR_STORE);
    IR_EACH (IrStore, store, stores)
        if (!ir_is_shared(store->buffer) ||
            lower_uses_memory(ctx, store->value, store->buffer->data))
            return false;
    return stores.count && !lower_varies(ctx, &injector->varying, node);
}

/* Runs `node` for every thread. */
static const IrNode *interleave(const Injector *injector, const IrNode *node) {
    IrContext *ctx = injector->ctx;
    const IrFor *loop = ir_as_for(node);
    const IrIf *branch = ir_as_if(node);
    const IrAllocate *allocate = ir_as_allocate(node);
    const IrLet *let = ir_as_let(node);
    if (is_needed_once(injector, node))
        return node;
    if (ir_as_annotate(node) || (let && is_same_in_all_threads(injector, let->value)) ||
        (allocate && !map_has(&injector->varying, allocate->buffer->data) &&
         is_same_in_all_threads(injector, ir_buffer_span(ctx, allocate->buffer))))
        return lower_with_body(ctx, node, interleave(injector, lower_body_of(node)));
    if (node->kind == IR_SEQUENCE) {
        IrVector statements = {0};
        IR_EACH (IrNode, statement, ir_as_sequence(node)->statements)
            ir_push(ctx, &statements, interleave(injector, statement));
        return ir_sequence(ctx, ir_finish(statements));
    }
    if (loop && is_same_in_all_threads(injector, loop->min) &&
        is_same_in_all_threads(injector, loop->extent)) {
        IrFor draft = *loop;
        draft.body = interleave(injector, loop->body);
        return ir_commit(ctx, &draft.node);
    }
    if (branch && is_same_in_all_threads(injector, branch->condition))
        return ir_if(ctx, branch->condition, interleave(injector, branch->then),
                     branch->otherwise ? interleave(injector, branch->otherwise) : NULL);
    if (allocate && may_expand(injector, allocate->buffer)) {
        IrAllocate draft = expand(injector, *allocate);
        draft.body = interleave(injector, draft.body);
        return ir_commit(ctx, &draft.node);
    }
    return loop_around(injector, node);
}

static IrWalkStep stop_at_ordered(const IrNode *node, void *state) {
    (void)state;
    bool has_effect = !ir_is_statement(node) && (node->effects & IR_HAS_EFFECT) &&
                      ir_gpu_operation(node) != IR_GPU_BARRIER;
    return has_effect || node->kind == IR_JUMP || node->kind == IR_MATCH ? IR_WALK_STOP
                                                                         : IR_WALK_ENTER;
}

static bool is_indexed_by_thread(const Injector *injector, const IrStore *store) {
    return ir_contains(injector->ctx, ir_array(injector->ctx, store->indices),
                       &injector->loop.var->node);
}

/* Each thread needs a row of every temporary, but for a shared one that all fill alike or that each
 * fills its own part of. */
static void find_varying(Injector *injector) {
    IrContext *ctx = injector->ctx;
    Map own = {0}, *varying = &injector->varying;
    *varying = (Map){0};
    map_add(ctx->arena, varying, injector->loop.var);
    IR_EACH (IrAllocate, allocate, ir_collect(ctx, injector->loop.body, IR_ALLOCATE))
        if (!ir_is_shared(allocate->buffer))
            map_add(ctx->arena, varying, allocate->buffer->data);
    IR_EACH (IrStore, store, ir_collect(ctx, injector->loop.body, IR_STORE))
        if (ir_is_shared(store->buffer) && !is_indexed_by_thread(injector, store))
            map_add(ctx->arena,
                    lower_uses_memory(ctx, store->value, store->buffer->data) ? varying : &own,
                    store->buffer->data);
    lower_find_varying(ctx, injector->loop.body, &own, varying);
}

/* Threads write separate parts of a parameter, but may take turns with an outer temporary. */
static bool may_interleave(const Injector *injector, const IrFor *loop) {
    IrContext *ctx = injector->ctx;
    if (!ir_is_pure(loop->min) || ir_int_or(loop->extent, 0) <= 0 ||
        !ir_walk(ctx, loop->body, stop_at_ordered, NULL))
        return false;
    IrList outer = ir_free_variables(ctx, loop->body);
    IR_EACH (IrStore, store, ir_collect(ctx, loop->body, IR_STORE)) {
        const IrBuffer *buffer = store->buffer;
        bool is_own =
            map_has(&injector->private, buffer->data) && ir_list_find(outer, &buffer->node) < 0;
        bool is_common = ir_is_shared(buffer) && !map_has(&injector->varying, buffer->data);
        if (!is_own && !is_common && !map_has(&injector->parameters, buffer->data) &&
            !(injector->is_launched && is_indexed_by_thread(injector, store)))
            return false;
    }
    return true;
}

static const IrNode *rewrite_for(IrRewriter *rewriter, const IrNode *node) {
    Injector *injector = rewriter->state;
    bool was_launched = injector->is_launched;
    injector->is_launched |= ir_as_for(node)->loop_kind == IR_LOOP_LAUNCH_THREAD;
    const IrFor *loop = ir_as_for(ir_rewrite_children(rewriter, node));
    injector->is_launched = was_launched;
    if (!lower_is_virtual_thread(loop))
        return &loop->node;
    injector->loop = *loop;
    injector->loop.loop_kind = IR_LOOP_UNROLLED;
    injector->loop.thread = NULL;
    if (ir_is_int(loop->extent, 1) && injector->is_launched)
        return loop_around(injector, loop->body);
    find_varying(injector);
    return may_interleave(injector, loop) ? interleave(injector, loop->body)
                                          : loop_around(injector, loop->body);
}

static const IrNode *inject_virtual_threads(const PassContext *pass, const IrPrimFunc *function) {
    IrContext *ctx = pass->ctx;
    bool has_virtual_loop = false;
    IR_EACH (IrFor, loop, ir_collect(ctx, function->body, IR_FOR))
        has_virtual_loop |= lower_is_virtual_thread(loop);
    if (!has_virtual_loop)
        return &function->node;
    function = lower_place_allocations(ctx, function);
    Injector injector = {.ctx = ctx};
    IR_EACH (IrNode, parameter, function->parameters)
        if (ir_as_buffer(parameter))
            map_add(ctx->arena, &injector.parameters, ir_as_buffer(parameter)->data);
    LowerTemporaries temporaries = lower_find_temporaries(ctx, function);
    VECTOR_EACH (LowerTemporary *, temporary, temporaries.all)
        if (!(*temporary)->escapes)
            map_add(ctx->arena, &injector.private, (*temporary)->buffer->data);
    IrRewriter rewriter = {.ctx = ctx, .state = &injector, .on = {[IR_FOR] = rewrite_for}};
    return ir_rewrite(&rewriter, &temporaries.function->node);
}

const PassInfo pass_inject_virtual_thread = {
    .name = "InjectVirtualThread",
    .summary = "Interleaves virtual threads, as unrolled loops around their innermost statements.",
    .is_required_for_gpu = true,
    .on_prim_func = inject_virtual_threads,
};
