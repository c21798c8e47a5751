/* Makes every access one-dimensional:
 *     A[i, j] = 0    =>    A_flat = T.decl_buffer((32,), data=A.data); A_flat[i * 8 + j] = 0
 * Parameters keep their shapes, which callers rely on, and get a view. Other buffers are replaced.
 * A buffer on either side of a T.match_buffer stays as it is. */
#include "passes/lower/flatten_buffer.h"

#include "ir/statement.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/lower/rewriting.h"
#include "passes/pass.h"

typedef struct {
    Map flat;     /* From a buffer to its flat form. */
    Map accessed; /* The flat forms in use. */
    Map matched;  /* The sources of matches. */
} Flattener;

const IrBuffer *lower_flat_buffer(IrContext *ctx, const IrBuffer *buffer, const char *name) {
    const IrNode *span = ir_buffer_span(ctx, buffer);
    if (!ir_is_pure(span))
        return NULL;
    IrBuffer flat = {.name = name,
                     .dtype = buffer->dtype,
                     .shape = IR_LIST(ctx, span),
                     .data = buffer->data,
                     .scope = buffer->scope,
                     .alignment = buffer->alignment};
    return ir_as_buffer(ir_new_buffer(ctx, buffer->node.span, flat));
}

const IrBuffer *lower_flat_view(IrContext *ctx, const IrBuffer *buffer) {
    return lower_flat_buffer(ctx, buffer, arena_format(ctx->arena, "%s_flat", buffer->name));
}

static bool is_flat(const IrBuffer *buffer) {
    return buffer->shape.count == 1 && buffer->strides.count == 0 && !buffer->offset;
}

static const IrNode *rewrite_access(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    Flattener *flattener = rewriter->state;
    IrPlace place = ir_place_of(node);
    const IrBuffer *flat = map_get(&flattener->flat, place.buffer);
    if (!flat)
        return ir_rewrite_children(rewriter, node);
    map_add(ctx->arena, &flattener->accessed, flat);
    const IrNode *offset =
        ir_buffer_offset(ctx, place.buffer, ir_rewrite_list(rewriter, place.indices));
    return ir_rewrite_to_place(rewriter, node, (IrPlace){flat, IR_LIST(ctx, offset)});
}

/* Returns the buffer to define in place of `buffer`. */
static const IrBuffer *flatten_definition(IrRewriter *rewriter, const IrBuffer *buffer) {
    Flattener *flattener = rewriter->state;
    if (is_flat(buffer) || map_has(&flattener->matched, buffer))
        return buffer;
    const IrBuffer *flat = lower_flat_buffer(rewriter->ctx, buffer, buffer->name);
    if (!flat)
        return buffer;
    map_put(rewriter->ctx->arena, &flattener->flat, buffer, flat);
    ir_replace(rewriter, &buffer->node, &flat->node);
    return flat;
}

static const IrNode *rewrite_allocate(IrRewriter *rewriter, const IrNode *node) {
    IrAllocate allocate = *ir_as_allocate(node);
    allocate.buffer = flatten_definition(rewriter, allocate.buffer);
    return ir_rewrite_children(rewriter, ir_commit(rewriter->ctx, &allocate.node));
}

static const IrNode *rewrite_declare(IrRewriter *rewriter, const IrNode *node) {
    IrDeclare declare = *ir_as_declare(node);
    declare.buffer = flatten_definition(rewriter, declare.buffer);
    return ir_rewrite_children(rewriter, ir_commit(rewriter->ctx, &declare.node));
}

static const IrNode *rewrite_block(IrRewriter *rewriter, const IrNode *node) {
    IrBlock block = lower_without_regions(ir_as_block(node));
    IrVector allocations = {0};
    IR_EACH (IrBuffer, buffer, block.allocations)
        ir_push(rewriter->ctx, &allocations, &flatten_definition(rewriter, buffer)->node);
    block.allocations = ir_finish(allocations);
    return ir_rewrite_children(rewriter, ir_commit(rewriter->ctx, &block.node));
}

static const IrNode *flatten(IrContext *ctx, const IrNode *statement, const Map *views,
                             bool flattens_definitions) {
    Flattener flattener = {0};
    IrRewriter rewriter = {.ctx = ctx,
                           .state = &flattener,
                           .on = {[IR_LOAD] = rewrite_access, [IR_STORE] = rewrite_access}};
    if (flattens_definitions) {
        rewriter.on[IR_ALLOCATE] = rewrite_allocate;
        rewriter.on[IR_DECLARE] = rewrite_declare;
        rewriter.on[IR_BLOCK] = rewrite_block;
        IR_EACH (IrMatch, match, ir_collect(ctx, statement, IR_MATCH))
            map_add(ctx->arena, &flattener.matched, match->source->buffer);
    }
    VECTOR_EACH (MapEntry, view, *views)
        map_put(ctx->arena, &flattener.flat, view->key, view->value);
    statement = ir_rewrite(&rewriter, statement);
    for (int i = views->count - 1; i >= 0; i--) {
        IrDeclare declare = {.buffer = views->items[i].value, .body = statement};
        if (declare.buffer && map_has(&flattener.accessed, declare.buffer))
            statement = ir_new_declare(ctx, statement->span, declare);
    }
    return statement;
}

const IrNode *lower_access_through_views(IrContext *ctx, const IrNode *statement,
                                         const Map *views) {
    return flatten(ctx, statement, views, false);
}

static const IrNode *flatten_buffers(const PassContext *pass, const IrPrimFunc *function) {
    IrContext *ctx = pass->ctx;
    Map views = {0};
    IR_EACH (IrNode, parameter, function->parameters) {
        const IrBuffer *buffer = ir_as_buffer(parameter);
        if (buffer && !is_flat(buffer))
            map_put(ctx->arena, &views, buffer, lower_flat_view(ctx, buffer));
    }
    IrPrimFunc draft = *function;
    draft.body = flatten(ctx, function->body, &views, true);
    return ir_commit(ctx, &draft.node);
}

const PassInfo pass_flatten_buffer = {
    .name = "FlattenBuffer",
    .aliases = "StorageFlatten",
    .summary = "Makes every access one-dimensional; parameters keep their shapes and get views.",
    .on_prim_func = flatten_buffers,
};
