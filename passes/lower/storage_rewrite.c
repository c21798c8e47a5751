/* Lets temporaries that are allocated together share memory when their uses do not overlap:
 *     X = alloc(8); Y = alloc(8); Z = alloc(4)           pool = alloc(8); Y = alloc(8)
 *     X[:] = A; Y[:] = X; Z[:] = Y; B[:] = Z      =>     X and Z are views of pool
 * A temporary may also take the place of the one that it is computed from, element by element. */
#include "ir/analysis/dependence.h"
#include "ir/attribute.h"
#include "ir/intrinsics/gpu.h"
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
    const Lifetime *latest; /* The member that is used last. */
    int members;
    const IrVar *data;
};

typedef struct {
    IrContext *ctx;
    Map by_data;
    IrList statements;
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

/* The one store in a nest of loops, blocks and guards, or NULL if the nest holds anything else. */
static const IrStore *only_store(const IrNode *statement) {
    const IrBlock *block = ir_as_block(statement);
    if (block)
        return block->init || block->matches.count ? NULL : only_store(block->body);
    if (ir_as_for(statement))
        return only_store(ir_as_for(statement)->body);
    if (ir_as_if(statement))
        return ir_as_if(statement)->otherwise ? NULL : only_store(ir_as_if(statement)->then);
    return ir_as_store(statement);
}

static bool stores_each_element_once(IrContext *ctx, const IrAccesses *accesses) {
    Arith *arith = arith_create(ctx);
    IrPairs pairs = ir_conflicting_pairs(ctx, arith, accesses);
    VECTOR_EACH (const IrPair, pair, pairs) {
        if (pair->a != pair->b || pair->a->is_read)
            return false;
        for (int i = 0; i < pair->depth; i++)
            if (ir_may_differ(ctx, arith, *pair, ir_first_loops(i), i))
                return false;
    }
    return !accesses->is_incomplete;
}

static bool have_one_layout(const IrBuffer *a, const IrBuffer *b) {
    return ir_list_same(a->shape, b->shape) && ir_list_same(a->strides, b->strides) &&
           a->offset == b->offset;
}

/* Whether `statement` reads each element of `source` only to compute the same one of `target`.
 * Shared memory is left out, since other threads may be running the statement too. */
static bool can_work_in_place(IrContext *ctx, const IrNode *statement, const IrBuffer *source,
                              const IrBuffer *target) {
    const IrStore *store = only_store(statement);
    if (!store || store->buffer != target || ir_is_shared(target) ||
        !have_one_layout(source, target) || !ir_is_pure(ir_array(ctx, store->indices)))
        return false;
    IR_EACH (IrLoad, load, ir_collect(ctx, statement, IR_LOAD))
        if (load->buffer->data == source->data &&
            (load->buffer != source || !ir_list_same(load->indices, store->indices)))
            return false;
    IrAccesses accesses = ir_accesses(ctx, statement);
    return stores_each_element_once(ctx, &accesses);
}

static bool can_follow(const Planner *planner, const Lifetime *earlier, const Lifetime *later) {
    if (earlier->last_statement != later->first_statement)
        return earlier->last_statement < later->first_statement;
    return can_work_in_place(planner->ctx, planner->statements.items[later->first_statement],
                             earlier->allocate->buffer, later->allocate->buffer);
}

static void assign_pool(Planner *planner, Lifetime *lifetime) {
    IrContext *ctx = planner->ctx;
    const IrBuffer *flat = lower_flat_buffer(ctx, lifetime->allocate->buffer, "pool");
    Pool *pool = NULL;
    for (int i = 0; i < planner->pools.count && !pool; i++)
        if (may_share(planner->pools.items[i]->buffer, flat) &&
            can_follow(planner, planner->pools.items[i]->latest, lifetime))
            pool = planner->pools.items[i];
    if (!pool) {
        pool = ARENA_NEW(ctx->arena, Pool);
        *pool = (Pool){.buffer = flat, .data = ir_var(ctx, "pool", flat->data->node.type)};
        VECTOR_PUSH(ctx->arena, &planner->pools, pool);
    }
    if (ir_int_or(flat->shape.items[0], 0) > ir_int_or(pool->buffer->shape.items[0], 0))
        pool->buffer = flat;
    pool->latest = lifetime;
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
    planner.statements = ir_statements(ctx, body);
    IR_EACH (IrNode, statement, planner.statements) {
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
    .summary = "Lets temporaries share memory if their uses do not overlap, or can be in place.",
    .on_prim_func = rewrite_storage,
};
