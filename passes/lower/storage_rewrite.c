/* Lets temporaries that are allocated together share memory when their uses do not overlap:
 *     X = alloc(8); Y = alloc(8); Z = alloc(4)           pool = alloc(8); Y = alloc(8)
 *     X[:] = A; Y[:] = X; Z[:] = Y; B[:] = Z      =>     X and Z are views of pool */
#include "ir/statement.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/lower/flatten_buffer.h"
#include "passes/lower/place_allocations.h"
#include "passes/pass.h"

typedef struct Pool Pool;

typedef struct {
    const IrAllocate *allocate;
    int first_statement, last_statement; /* The first is -1 until a use is met. */
    Pool *pool;
} Lifetime;

struct Pool {
    const IrBuffer *buffer; /* Flat, and as large as the largest member. */
    int last_statement, members;
    const IrVar *data;
};

typedef struct {
    IrContext *ctx;
    Map by_data;
    int statement;
    VECTOR(Lifetime *) by_first_use;
    VECTOR(Pool *) pools;
} Planner;

static IrWalkStep note_use(const IrNode *node, void *state) {
    Planner *planner = state;
    const IrBuffer *buffer = ir_as_buffer(node);
    Lifetime *lifetime = map_get(&planner->by_data, buffer ? &buffer->data->node : node);
    if (lifetime && lifetime->first_statement < 0) {
        VECTOR_PUSH(planner->ctx->arena, &planner->by_first_use, lifetime);
        lifetime->first_statement = planner->statement;
    }
    if (lifetime)
        lifetime->last_statement = planner->statement;
    return IR_WALK_ENTER;
}

static bool may_share(const IrBuffer *a, const IrBuffer *b) {
    const IrNode *first = a->shape.items[0], *second = b->shape.items[0];
    return dtype_equal(a->dtype, b->dtype) && a->scope == b->scope &&
           a->alignment == b->alignment &&
           (first == second || (ir_as_int(first) && ir_as_int(second)));
}

static void assign_pool(Planner *planner, Lifetime *lifetime) {
    IrContext *ctx = planner->ctx;
    const IrBuffer *flat = lower_flat_buffer(ctx, lifetime->allocate->buffer, "pool");
    Pool *pool = NULL;
    for (int i = 0; i < planner->pools.count && !pool; i++)
        if (planner->pools.items[i]->last_statement < lifetime->first_statement &&
            may_share(planner->pools.items[i]->buffer, flat))
            pool = planner->pools.items[i];
    if (!pool) {
        pool = ARENA_NEW(ctx->arena, Pool);
        *pool = (Pool){.buffer = flat, .data = ir_var(ctx, "pool", flat->data->node.type)};
        VECTOR_PUSH(ctx->arena, &planner->pools, pool);
    }
    if (ir_int_or(flat->shape.items[0], 0) > ir_int_or(pool->buffer->shape.items[0], 0))
        pool->buffer = flat;
    pool->last_statement = lifetime->last_statement;
    pool->members++;
    lifetime->pool = pool;
}

static const IrBuffer *with_data(IrContext *ctx, const IrBuffer *buffer, const IrVar *data) {
    IrBuffer draft = *buffer;
    draft.data = data;
    return ir_as_buffer(ir_commit(ctx, &draft.node));
}

/* The pool that a buffer shares with another, or NULL. */
static const Pool *shared_pool(const Planner *planner, const IrBuffer *buffer) {
    const Lifetime *lifetime = map_get(&planner->by_data, buffer->data);
    return lifetime->pool && lifetime->pool->members > 1 ? lifetime->pool : NULL;
}

static const IrNode *rebuild(const Planner *planner, IrList buffers, const IrNode *body) {
    IrContext *ctx = planner->ctx;
    IrRewriter views = {.ctx = ctx};
    IR_EACH (IrBuffer, buffer, buffers) {
        const Pool *pool = shared_pool(planner, buffer);
        if (pool) {
            ir_replace(&views, &buffer->node, &with_data(ctx, buffer, pool->data)->node);
            ir_replace(&views, &buffer->data->node, &pool->data->node);
        }
    }
    body = ir_rewrite(&views, body);
    for (int i = buffers.count - 1; i >= 0; i--) {
        const IrBuffer *buffer = ir_as_buffer(ir_rewrite(&views, buffers.items[i]));
        body = &buffer->node == buffers.items[i]
                   ? ir_allocate(ctx, buffer, body)
                   : ir_new_declare(ctx, ctx->span, (IrDeclare){.buffer = buffer, .body = body});
    }
    for (int i = planner->pools.count - 1; i >= 0; i--) {
        const Pool *pool = planner->pools.items[i];
        if (pool->members > 1)
            body = ir_allocate(ctx, with_data(ctx, pool->buffer, pool->data), body);
    }
    return body;
}

static bool is_plain(IrContext *ctx, const IrAllocate *allocate) {
    return allocate && allocate->attributes.count == 0 &&
           ir_is_pure(ir_buffer_span(ctx, allocate->buffer));
}

static const IrNode *rewrite_allocate(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    Planner planner = {.ctx = ctx};
    IrVector buffers = {0};
    const IrNode *body = node;
    for (const IrAllocate *next; is_plain(ctx, next = ir_as_allocate(body)); body = next->body) {
        Lifetime lifetime = {.allocate = next, .first_statement = -1};
        map_put(ctx->arena, &planner.by_data, next->buffer->data,
                arena_copy(ctx->arena, &lifetime, sizeof lifetime));
        ir_push(ctx, &buffers, &next->buffer->node);
    }
    if (buffers.count < 2)
        return ir_rewrite_children(rewriter, node);
    body = ir_rewrite(rewriter, body);
    IR_EACH (IrNode, statement, ir_statements(ctx, body)) {
        ir_walk(ctx, statement, note_use, &planner);
        planner.statement++;
    }
    for (int i = 0; i < planner.by_first_use.count; i++)
        assign_pool(&planner, planner.by_first_use.items[i]);
    return rebuild(&planner, ir_finish(buffers), body);
}

static const IrNode *rewrite_storage(const PassContext *pass, const IrPrimFunc *function) {
    if (lower_has_parallel_loop(pass->ctx, function->body))
        function = lower_place_allocations(pass->ctx, function);
    IrRewriter rewriter = {.ctx = pass->ctx, .on = {[IR_ALLOCATE] = rewrite_allocate}};
    return ir_rewrite(&rewriter, &function->node);
}

const PassInfo pass_storage_rewrite = {
    .name = "StorageRewrite",
    .summary = "Lets temporaries whose uses do not overlap share memory.",
    .on_prim_func = rewrite_storage,
};
