/* Replaces each buffer that is matched to a region with the buffer underneath:
 *     row = T.match_buffer(A[i, 2:6], (4,)); row[j] = 0    =>    A[i, 2 + j] = 0
 * The variables in its shape, strides and offset become what the region makes them. */
#include "ir/statement.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/lower/rewriting.h"
#include "passes/pass.h"

/* Where a matched buffer starts within a buffer that is not itself matched. */
typedef struct {
    const IrBuffer *buffer;
    IrList origin;
} Alias;

/* What lowering one block's matches leaves to do once its body is rewritten. */
typedef struct {
    IrVector vars, values; /* To bind around the body. */
    Map shadowed;          /* The variables that were replaced, and what they stood for before. */
} Bindings;

/* Makes an access refer to the buffer underneath. Leading dimensions may have been dropped. */
static void resolve(IrRewriter *rewriter, const IrBuffer **buffer, IrList *indices) {
    IrContext *ctx = rewriter->ctx;
    const Alias *alias = map_get(rewriter->state, *buffer);
    *indices = ir_rewrite_list(rewriter, *indices);
    if (!alias) {
        *buffer = ir_as_buffer(ir_rewrite(rewriter, IR_NODE(*buffer)));
        return;
    }
    IrVector resolved = {0};
    for (int i = 0; i < alias->origin.count; i++) {
        int own = i - (alias->origin.count - indices->count);
        const IrNode *start = alias->origin.items[i];
        ir_push(ctx, &resolved, own < 0 ? start : ir_add(ctx, start, indices->items[own]));
    }
    *buffer = alias->buffer;
    *indices = ir_finish(resolved);
}

static const IrNode *rewrite_access(IrRewriter *rewriter, const IrNode *node) {
    IrPlace place = ir_place_of(node);
    if (!map_has(rewriter->state, place.buffer))
        return ir_rewrite_children(rewriter, node);
    resolve(rewriter, &place.buffer, &place.indices);
    return ir_rewrite_to_place(rewriter, node, place);
}

/* A region is evaluated once, on entering the block, whatever the body then overwrites. */
static const IrNode *evaluate_once(IrContext *ctx, Bindings *bindings, const IrNode *value) {
    if (ir_is_pure(value))
        return value;
    const IrNode *var = &ir_var(ctx, "region", value->type)->node;
    ir_push(ctx, &bindings->vars, var);
    ir_push(ctx, &bindings->values, value);
    return var;
}

/* If `pattern` is a variable that was already bound, it equals `value`: replacing it is harmless.
 */
static void bind(IrRewriter *rewriter, Bindings *bindings, const IrNode *pattern,
                 const IrNode *value) {
    IrContext *ctx = rewriter->ctx;
    if (!ir_as_var(pattern) || map_has(&bindings->shadowed, pattern))
        return;
    map_put(ctx->arena, &bindings->shadowed, pattern, ir_rewrite(rewriter, pattern));
    value = evaluate_once(ctx, bindings, value);
    ir_replace(rewriter, pattern, ir_cast(ctx, ir_dtype(pattern), value));
}

static const IrNode *stride_of(IrContext *ctx, const IrBuffer *buffer, int dimension) {
    if (buffer->strides.count)
        return buffer->strides.items[dimension];
    return ir_product(ctx, ir_list_slice(buffer->shape, dimension + 1, buffer->shape.count));
}

static void bind_layout(IrRewriter *rewriter, Bindings *bindings, const IrMatch *match,
                        const Alias *alias) {
    IrContext *ctx = rewriter->ctx;
    const IrBuffer *buffer = match->buffer;
    IrList ranges = match->source->ranges;
    for (int i = 0; i < buffer->shape.count; i++) {
        int from_end = buffer->shape.count - i;
        const IrRange *range = ir_as_range(ranges.items[ranges.count - from_end]);
        bind(rewriter, bindings, buffer->shape.items[i], ir_rewrite(rewriter, range->extent));
        if (buffer->strides.count)
            bind(rewriter, bindings, buffer->strides.items[i],
                 stride_of(ctx, alias->buffer, alias->origin.count - from_end));
    }
    bind(rewriter, bindings, buffer->offset, ir_buffer_offset(ctx, alias->buffer, alias->origin));
}

/* A buffer with no offset has its `data` at its first element. */
static void bind_data(IrRewriter *rewriter, Bindings *bindings, const IrBuffer *buffer,
                      const Alias *alias, const IrNode *body) {
    IrContext *ctx = rewriter->ctx;
    if (buffer->offset && !ir_is_int(buffer->offset, 0)) {
        ir_replace(rewriter, &buffer->data->node, &alias->buffer->data->node);
    } else if (ir_contains(ctx, body, &buffer->data->node)) {
        IrList first = IR_LIST(ctx, ir_load(ctx, alias->buffer, alias->origin));
        ir_push(ctx, &bindings->vars, &buffer->data->node);
        ir_push(ctx, &bindings->values,
                ir_typed_intrinsic(ctx, IR_INTRINSIC_ADDRESS_OF, DTYPE_HANDLE, first));
    }
}

static void add_alias(IrRewriter *rewriter, Bindings *bindings, const IrMatch *match,
                      const IrNode *body) {
    IrContext *ctx = rewriter->ctx;
    IrVector starts = {0}, origin = {0};
    IR_EACH (IrRange, range, match->source->ranges)
        ir_push(ctx, &starts, range->min);
    Alias *alias = ARENA_NEW(ctx->arena, Alias);
    *alias = (Alias){match->source->buffer, ir_finish(starts)};
    resolve(rewriter, &alias->buffer, &alias->origin);
    IR_EACH (IrNode, start, alias->origin)
        ir_push(ctx, &origin, evaluate_once(ctx, bindings, start));
    alias->origin = ir_finish(origin);

    bind_layout(rewriter, bindings, match, alias);
    bind_data(rewriter, bindings, match->buffer, alias, body);
    map_put(ctx->arena, rewriter->state, match->buffer, alias);
    ir_replace(rewriter, &match->buffer->node, &alias->buffer->node);
}

static const IrNode *rewrite_block(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    const IrBlock *block = ir_as_block(node);
    if (block->matches.count == 0)
        return ir_rewrite_children(rewriter, node);
    IrBlock draft = lower_without_regions(block);
    lower_fold_init(ctx, &draft);
    const IrNode *body = draft.body;

    /* The head goes first, since the regions may use its axes and allocations. */
    draft.matches = draft.attributes = IR_EMPTY;
    draft.body = ir_nothing(ctx);
    draft = *ir_as_block(ir_rewrite_children(rewriter, ir_commit(ctx, &draft.node)));

    Bindings bindings = {0};
    IR_EACH (IrMatch, match, block->matches)
        add_alias(rewriter, &bindings, match, body);
    draft.attributes = ir_rewrite_list(rewriter, block->attributes);
    draft.body = ir_rewrite(rewriter, body);
    for (int i = bindings.vars.count - 1; i >= 0; i--)
        draft.body =
            ir_let(ctx, ir_as_var(bindings.vars.items[i]), bindings.values.items[i], draft.body);
    VECTOR_EACH (MapEntry, entry, bindings.shadowed)
        ir_replace(rewriter, entry->key, entry->value);
    return ir_commit(ctx, &draft.node);
}

static const IrNode *lower_match_buffers(const PassContext *pass, const IrPrimFunc *function) {
    if (!ir_contains_kind(pass->ctx, function->body, IR_MATCH))
        return &function->node;
    Map aliases = {0};
    IrRewriter rewriter = {.ctx = pass->ctx,
                           .state = &aliases,
                           .renews_definitions = true,
                           .on = {[IR_BUFFER] = ir_keep,
                                  [IR_BLOCK] = rewrite_block,
                                  [IR_LOAD] = rewrite_access,
                                  [IR_STORE] = rewrite_access}};
    return lower_rewrite_body(&rewriter, function);
}

const PassInfo pass_lower_match_buffer = {
    .name = "LowerMatchBuffer",
    .summary = "Replaces each buffer that is matched to a region with the buffer underneath.",
    .is_required = true,
    .on_prim_func = lower_match_buffers,
};
