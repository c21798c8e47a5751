/*     for k in range(n):                    S_partial[:] = 0
 *         S[i] = S[i] + A[i, k]      =>     for k in range(n): S_partial[slot] += A[i, k]
 *                                           S[i] = S[i] + sum(S_partial) */
#include "passes/lower/accumulators.h"

#include "ir/analysis/reduction.h"
#include "ir/statement.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"

/* Four updates in flight cover the latency of an addition. A long body covers it by itself. */
enum { UPDATES_IN_FLIGHT = 4, LONG_BODY_SIZE = 96 };

typedef struct {
    IrContext *ctx;
    int lanes;
    bool strict_float, has_failed;
    LowerAccumulators *out;
    Map defined;      /* The variables and buffers of the loop. */
    Map destinations; /* From a destination's `data` to its IrReduction. */
    int depth;        /* Of the conditions and loops around the current statement. */
    IrVector buffers, start, finish;
} Splitter;

static IrWalkStep stop_at_defined(const IrNode *node, void *state) {
    return map_has(state, node) ? IR_WALK_STOP : IR_WALK_ENTER;
}

static bool stays_put(IrContext *ctx, const Map *defined, const IrStore *store) {
    IR_EACH (IrNode, index, store->indices)
        if (!ir_is_pure(index) || !ir_walk(ctx, index, stop_at_defined, (void *)defined))
            return false;
    return !map_has(defined, store->buffer);
}

static IrList vector_at(const Splitter *splitter, int vector) {
    IrContext *ctx = splitter->ctx;
    const IrNode *first = ir_int64(ctx, (int64_t)vector * splitter->lanes);
    return IR_LIST(ctx, ir_ramp(ctx, first, ir_int64(ctx, 1), splitter->lanes));
}

/* Returns the new buffer, and sets `*total` to the reduction of all its elements. */
static const IrBuffer *add_buffer(Splitter *splitter, const char *name, DType dtype,
                                  IrReduction reduction, const IrNode **total) {
    static const IrIntrinsicKind across_lanes[] = {[IR_ADD] = IR_INTRINSIC_REDUCE_ADD,
                                                   [IR_MUL] = IR_INTRINSIC_REDUCE_MUL,
                                                   [IR_MIN] = IR_INTRINSIC_REDUCE_MIN,
                                                   [IR_MAX] = IR_INTRINSIC_REDUCE_MAX};
    IrContext *ctx = splitter->ctx;
    const IrNode *size = ir_int64(ctx, (int64_t)splitter->out->vectors * splitter->lanes);
    const IrBuffer *buffer = ir_buffer(ctx, name, dtype, IR_LIST(ctx, size), "local");
    const IrNode *identity =
        ir_broadcast(ctx, ir_reduction_identity(ctx, reduction, dtype), splitter->lanes);
    const IrNode *folded = NULL;
    for (int i = 0; i < splitter->out->vectors; i++) {
        ir_push(ctx, &splitter->start, ir_store(ctx, buffer, vector_at(splitter, i), identity));
        const IrNode *vector = ir_load(ctx, buffer, vector_at(splitter, i));
        folded = folded ? ir_combine(ctx, reduction, vector, folded) : vector;
    }
    ir_push(ctx, &splitter->buffers, &buffer->node);
    *total = ir_math(ctx, across_lanes[reduction.combiner], folded);
    return buffer;
}

static bool may_reorder(Splitter *splitter, const IrStore *store, IrReduction reduction) {
    DType dtype = store->buffer->dtype;
    if (dtype_is_bool(dtype) ||
        (splitter->strict_float && dtype_is_float(dtype) && !reduction.keeps_nan))
        return false;
    /* Two updates of one buffer may meet in an element. */
    const IrReduction *other = map_get(&splitter->destinations, store->buffer->data);
    map_put(splitter->ctx->arena, &splitter->destinations, store->buffer->data,
            arena_copy(splitter->ctx->arena, &reduction, sizeof reduction));
    return !other || other->combiner == reduction.combiner;
}

static const IrNode *rewrite_store(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    Splitter *splitter = rewriter->state;
    const IrStore *store = ir_as_store(node);
    IrReduction reduction;
    if (!stays_put(ctx, &splitter->defined, store))
        return node;
    if (!ir_match_reduction(ctx, store, &reduction) || !may_reorder(splitter, store, reduction)) {
        splitter->has_failed = true;
        return node;
    }
    IrList slot = IR_LIST(ctx, &splitter->out->slot->node);
    const char *name = arena_format(ctx->arena, "%s_partial", store->buffer->name);
    const IrNode *total, *has_run = NULL;
    const IrBuffer *partial = add_buffer(splitter, name, store->buffer->dtype, reduction, &total);
    const IrNode *value = ir_combine(ctx, reduction, ir_load(ctx, partial, slot), reduction.term);
    const IrNode *update = ir_store(ctx, partial, slot, value);
    /* If a condition keeps the update from ever running, its destination may not even exist. */
    if (splitter->depth > 0) {
        IrReduction any = {.combiner = IR_MAX};
        const IrBuffer *ran = add_buffer(splitter, "has_run", DTYPE_INT32, any, &has_run);
        has_run = ir_binary_int(ctx, IR_GT, has_run, 0);
        const IrNode *note = ir_store(ctx, ran, slot, ir_int(ctx, DTYPE_INT32, 1));
        update = ir_sequence(ctx, IR_LIST(ctx, update, note));
    }
    value = ir_combine(ctx, reduction, ir_load(ctx, store->buffer, store->indices), total);
    ir_push(ctx, &splitter->finish,
            ir_if(ctx, has_run, ir_store(ctx, store->buffer, store->indices, value), NULL));
    return update;
}

static const IrNode *rewrite_control(IrRewriter *rewriter, const IrNode *node) {
    Splitter *splitter = rewriter->state;
    bool may_skip = !ir_as_for(node) || ir_int_or(ir_as_for(node)->extent, 0) <= 0;
    splitter->depth += may_skip;
    node = ir_rewrite_children(rewriter, node);
    splitter->depth -= may_skip;
    return node;
}

static IrWalkStep note_definition(const IrNode *node, void *state) {
    Splitter *splitter = state;
    const void *defined = ir_as_for(node)       ? (const void *)ir_as_for(node)->var
                          : ir_as_let(node)     ? (const void *)ir_as_let(node)->var
                          : ir_as_declare(node) ? (const void *)ir_as_declare(node)->buffer
                                                : NULL;
    if (defined)
        map_add(splitter->ctx->arena, &splitter->defined, defined);
    return ir_is_statement(node) ? IR_WALK_ENTER : IR_WALK_SKIP;
}

static IrWalkStep stop_at_destination(const IrNode *node, void *state) {
    const IrBuffer *buffer = ir_as_buffer(node);
    return buffer && map_has(state, buffer->data) ? IR_WALK_STOP : IR_WALK_ENTER;
}

static int count_vectors(const Splitter *splitter, const IrFor *loop) {
    int reductions = 0;
    IR_EACH (IrStore, store, ir_collect(splitter->ctx, loop->body, IR_STORE))
        reductions += stays_put(splitter->ctx, &splitter->defined, store);
    int64_t whole_vectors = ir_int_or(loop->extent, INT64_MAX) / splitter->lanes;
    int vectors = loop->body->size > LONG_BODY_SIZE ? UPDATES_IN_FLIGHT / 2 : UPDATES_IN_FLIGHT;
    while (vectors > 1 && (reductions == 0 || vectors * reductions > 2 * UPDATES_IN_FLIGHT ||
                           vectors > whole_vectors))
        vectors /= 2;
    return vectors;
}

bool lower_make_accumulators(IrContext *ctx, const IrFor *loop, int lanes, bool strict_float,
                             LowerAccumulators *out) {
    Splitter splitter = {.ctx = ctx, .lanes = lanes, .strict_float = strict_float, .out = out};
    ir_walk(ctx, &loop->node, note_definition, &splitter);
    out->slot = ir_scalar_var(ctx, "slot", DTYPE_INT64);
    out->vectors = count_vectors(&splitter, loop);
    IrRewriter rewriter = {
        .ctx = ctx,
        .state = &splitter,
        .on = {[IR_STORE] = rewrite_store, [IR_IF] = rewrite_control, [IR_FOR] = rewrite_control}};
    out->body = ir_rewrite(&rewriter, loop->body);
    out->buffers = ir_finish(splitter.buffers);
    out->start = ir_sequence(ctx, ir_finish(splitter.start));
    out->finish = ir_sequence(ctx, ir_finish(splitter.finish));
    return !splitter.has_failed &&
           ir_walk(ctx, out->body, stop_at_destination, &splitter.destinations);
}
