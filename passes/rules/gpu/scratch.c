/* Finds memory for the temporaries of loops that were not written for a GPU. */
#include <math.h>
#include <string.h>

#include "ir/traversal/walk.h"
#include "passes/rules/gpu/loops.h"

/* The driver sets local memory aside for every thread that the GPU can hold. */
enum { LOCAL_BYTES = 1024, POOL_BYTES = 256 << 20, GUESSED_WORKERS = 1024 };

/* Where a temporary's memory now is. `offset` is in bytes, and NULL unless it is part of a pool. */
typedef struct {
    const IrVar *data;
    const char *scope;
    const IrNode *offset;
} Home;

static IrList temporaries_of(IrContext *ctx, const IrNode *statement) {
    IrVector buffers = {0};
    IR_EACH (IrAllocate, allocate, ir_collect(ctx, statement, IR_ALLOCATE))
        ir_push(ctx, &buffers, &allocate->buffer->node);
    IR_EACH (IrBlock, block, ir_collect(ctx, statement, IR_BLOCK))
        ir_push_all(ctx, &buffers, block->allocations);
    return ir_finish(buffers);
}

static const IrNode *move_buffer(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    IrBuffer buffer = *ir_as_buffer(node);
    const Home *home = map_get(rewriter->state, buffer.data);
    if (!home)
        return ir_rewrite_children(rewriter, node);
    buffer.data = home->data;
    buffer.scope = home->scope;
    if (home->offset) {
        const IrNode *start =
            ir_binary_int(ctx, IR_FLOOR_DIV, home->offset, dtype_bytes(buffer.dtype));
        buffer.offset = buffer.offset ? ir_add(ctx, start, buffer.offset) : start;
    }
    ir_replace(rewriter, node, ir_commit(ctx, &buffer.node));
    return ir_rewrite(rewriter, node);
}

static bool is_pooled(const IrRewriter *rewriter, const IrBuffer *buffer) {
    const Home *home = map_get(rewriter->state, buffer->data);
    return home && home->offset;
}

static const IrNode *declare(IrRewriter *rewriter, const IrBuffer *buffer, const IrNode *body) {
    return ir_new_declare(
        rewriter->ctx, rewriter->ctx->span,
        (IrDeclare){.buffer = ir_as_buffer(ir_rewrite(rewriter, &buffer->node)), .body = body});
}

static const IrNode *move_allocation(IrRewriter *rewriter, const IrNode *node) {
    const IrAllocate *allocate = ir_as_allocate(node);
    return is_pooled(rewriter, allocate->buffer)
               ? declare(rewriter, allocate->buffer, ir_rewrite(rewriter, allocate->body))
               : ir_rewrite_children(rewriter, node);
}

static const IrNode *move_block(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    IrBlock block = *ir_as_block(node);
    IrList allocations = block.allocations;
    block.allocations = IR_EMPTY;
    IR_EACH (IrBuffer, buffer, allocations)
        if (is_pooled(rewriter, buffer))
            block.body = ir_allocate(ctx, buffer, block.body);
        else
            block.allocations = ir_list_append(ctx, block.allocations, &buffer->node);
    return ir_rewrite_children(rewriter, ir_commit(ctx, &block.node));
}

static const IrNode *move_temporaries(IrContext *ctx, const IrNode *root, Map *homes) {
    IrRewriter rewriter = {
        .ctx = ctx,
        .state = homes,
        .on = {
            [IR_BUFFER] = move_buffer, [IR_ALLOCATE] = move_allocation, [IR_BLOCK] = move_block}};
    VECTOR_EACH (const MapEntry, entry, *homes)
        ir_replace(&rewriter, entry->key, IR_NODE(((const Home *)entry->value)->data));
    return homes->count ? ir_rewrite(&rewriter, root) : root;
}

static void set_home(IrContext *ctx, Map *homes, const IrBuffer *buffer, Home home) {
    Home *copy = ARENA_NEW(ctx->arena, Home);
    *copy = home;
    map_put(ctx->arena, homes, buffer->data, copy);
}

static void set_scope(IrContext *ctx, Map *homes, const IrBuffer *buffer, const char *scope) {
    if (strcmp(buffer->scope, scope) != 0)
        set_home(ctx, homes, buffer,
                 (Home){ir_buffer(ctx, buffer->name, buffer->dtype, IR_EMPTY, scope)->data, scope,
                        NULL});
}

const IrPrimFunc *gpu_with_global_temporaries(IrContext *ctx, const IrPrimFunc *kernel) {
    Map homes = {0};
    IR_EACH (IrBuffer, buffer, temporaries_of(ctx, kernel->body))
        set_scope(ctx, &homes, buffer, "global");
    IrPrimFunc result = *kernel;
    result.body = move_temporaries(ctx, kernel->body, &homes);
    return homes.count ? ir_as_prim_func(ir_commit(ctx, &result.node)) : kernel;
}

/* The range of each variable that loops, blocks and lets define in `statement`, and of `axes`. */
static Map inner_ranges(IrContext *ctx, IrList axes, const IrNode *statement) {
    Map ranges = {0};
    IR_EACH (IrFor, loop, ir_collect(ctx, statement, IR_FOR))
        map_put(ctx->arena, &ranges, loop->var, ir_range(ctx, loop->min, loop->extent));
    IR_EACH (IrAxis, axis, ir_list_concat(ctx, axes, ir_collect(ctx, statement, IR_AXIS)))
        map_put(ctx->arena, &ranges, axis->var, ir_range(ctx, axis->min, axis->extent));
    IR_EACH (IrLet, let, ir_collect(ctx, statement, IR_LET))
        if (dtype_is_signed(ir_dtype(let->value)) && ir_dtype(let->value).lanes == 1)
            map_put(ctx->arena, &ranges, let->var,
                    ir_range(ctx, let->value, ir_int(ctx, ir_dtype(let->value), 1)));
    return ranges;
}

/* A bound on the buffer's bytes that is known at the launch, or NULL. */
static const IrNode *most_bytes(Scheduler *scheduler, const IrBuffer *buffer, const Map *ranges) {
    IrContext *ctx = scheduler->ctx;
    const IrNode *span = arith_interval(scheduler->arith, ir_buffer_span(ctx, buffer), ranges).max;
    if (!span || !ir_is_pure(span))
        return NULL;
    IR_EACH (IrNode, var, ir_free_variables(ctx, span))
        if (map_has(ranges, var))
            return NULL;
    return ir_mul_int(ctx, ir_binary_int(ctx, IR_MAX, span, 0), dtype_bytes(buffer->dtype));
}

bool gpu_emit_with_scratch(Scheduler *scheduler, IrList axes, const IrNode *statement) {
    IrContext *ctx = scheduler->ctx;
    IrList temporaries = temporaries_of(ctx, statement);
    Map ranges = temporaries.count ? inner_ranges(ctx, axes, statement) : (Map){0}, homes = {0};
    IrVector large = {0}, sizes = {0};
    double workers = POOL_BYTES;
    IR_EACH (IrBuffer, buffer, temporaries) {
        const IrNode *bytes = most_bytes(scheduler, buffer, &ranges);
        if (!bytes)
            return false;
        if (ir_int_or(bytes, INT64_MAX) <= LOCAL_BYTES) {
            set_scope(ctx, &homes, buffer, "local");
            continue;
        }
        ir_push(ctx, &large, &buffer->node);
        ir_push(ctx, &sizes, ir_ceil_div(ctx, bytes, ir_int64(ctx, 4 * GPU_VECTOR_BYTES)));
        workers = fmin(workers, ir_as_int(bytes) ? ceil(POOL_BYTES / (double)ir_int_or(bytes, 1))
                                                 : GUESSED_WORKERS);
    }
    if (!large.count) {
        gpu_emit_each(scheduler, axes, move_temporaries(ctx, statement, &homes));
        return true;
    }
    /* To bound the memory, a limited number of threads take the work in turns. */
    const IrNode *count = gpu_count(scheduler, axes);
    const IrAxis *worker = axis_create(scheduler->arith, "worker",
                                       ir_binary_int(ctx, IR_MIN, count, (int64_t)workers)),
                 *turn = gpu_pieces(scheduler, "turn", count, (int64_t)workers);
    for (int i = 0; i < large.count; i++) {
        const IrBuffer *buffer = ir_as_buffer(large.items[i]);
        const IrNode *bytes = ir_mul_int(ctx, sizes.items[i], 4 * GPU_VECTOR_BYTES);
        const IrBuffer *pool =
            ir_buffer(ctx, buffer->name, buffer->dtype,
                      IR_LIST(ctx, worker->extent,
                              ir_ceil_div(ctx, bytes, ir_int64(ctx, dtype_bytes(buffer->dtype)))),
                      NULL);
        ir_push(ctx, &scheduler->section->buffers, &pool->node);
        set_home(ctx, &homes, buffer,
                 (Home){pool->data, "global", ir_mul(ctx, axis_var(worker), bytes)});
    }
    statement = gpu_at(scheduler, move_temporaries(ctx, statement, &homes), axes,
                       gpu_within(ctx, axis_var(turn), (int64_t)workers, axis_var(worker)));
    gpu_emit_each(scheduler, IR_LIST(ctx, &worker->node),
                  rule_loop(scheduler, IR_LOOP_SERIAL, turn, statement));
    return true;
}
