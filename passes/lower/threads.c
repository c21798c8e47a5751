#include "passes/lower/threads.h"

#include "ir/traversal/walk.h"
#include "support/words.h"

IrDimension lower_dimension_of(const IrNode *node) {
    const IrFor *loop = ir_as_for(node);
    return loop && loop->thread ? ir_dimension_of(loop->thread) : IR_NO_DIMENSION;
}

bool lower_is_virtual_thread(const IrFor *loop) {
    return words_has_prefix(loop->thread, "vthread") || words_has_prefix(loop->thread, "cthread");
}

static bool is_launch(const IrNode *node) { return lower_dimension_of(node) != IR_NO_DIMENSION; }

bool lower_has_launch(IrContext *ctx, const IrNode *statement) {
    return ir_has_statement(ctx, statement, is_launch);
}

static IrWalkStep stop_at_operation(const IrNode *node, void *operation) {
    if (ir_gpu_operation(node) == *(IrGpuOperation *)operation)
        return IR_WALK_STOP;
    return ir_is_statement(node) || (node->effects & IR_HAS_EFFECT) ? IR_WALK_ENTER : IR_WALK_SKIP;
}

bool lower_has_operation(IrContext *ctx, const IrNode *root, IrGpuOperation operation) {
    return !ir_walk(ctx, root, stop_at_operation, &operation);
}

bool lower_drives_reduction(IrContext *ctx, const IrFor *loop) {
    IR_EACH (IrBlock, block, ir_collect(ctx, loop->body, IR_BLOCK))
        IR_EACH (IrAxis, axis, block->axes)
            if (axis->axis_kind == IR_AXIS_REDUCE &&
                ir_contains(ctx, axis->value, &loop->var->node))
                return true;
    return false;
}

bool lower_is_private(const IrBuffer *buffer) {
    return words_has_prefix(buffer->scope, "local") || ir_is_fragment(buffer);
}

/* A buffer stands for its memory. */
static const IrNode *identity_of(const IrNode *node) {
    return ir_as_buffer(node) ? IR_NODE(ir_as_buffer(node)->data) : node;
}

static IrWalkStep stop_at_memory(const IrNode *node, void *data) {
    return identity_of(node) == data ? IR_WALK_STOP : IR_WALK_ENTER;
}

bool lower_uses_memory(IrContext *ctx, const IrNode *root, const IrVar *data) {
    return !ir_walk(ctx, root, stop_at_memory, (void *)data);
}

static IrWalkStep stop_at_varying(const IrNode *node, void *varying) {
    if (ir_as_intrinsic(node) && ir_as_intrinsic(node)->intrinsic == IR_INTRINSIC_THREAD_INVARIANT)
        return IR_WALK_SKIP;
    bool has_effect = !ir_is_statement(node) && (node->effects & IR_HAS_EFFECT);
    bool is_named = node->kind == IR_VAR || node->kind == IR_BUFFER;
    return has_effect || (is_named && map_has(varying, identity_of(node))) ? IR_WALK_STOP
                                                                           : IR_WALK_ENTER;
}

bool lower_varies(IrContext *ctx, const Map *varying, const IrNode *root) {
    return !ir_walk(ctx, root, stop_at_varying, (void *)varying);
}

typedef struct {
    IrContext *ctx;
    const Map *own;
    Map *varying;
    bool has_diverged; /* Only some threads may be here. */
} Spread;

/* The statements within have their own turn. */
static IrWalkStep stop_at_varying_operand(const IrNode *node, void *state) {
    const Spread *spread = state;
    return !ir_is_statement(node) && lower_varies(spread->ctx, spread->varying, node)
               ? IR_WALK_STOP
               : IR_WALK_SKIP;
}

static IrWalkStep add_own_memory(const IrNode *node, void *state) {
    Spread *spread = state;
    if (map_has(spread->own, identity_of(node)))
        map_add(spread->ctx->arena, spread->varying, identity_of(node));
    return IR_WALK_ENTER;
}

static IrWalkStep spread_through(const IrNode *node, void *state) {
    Spread *spread = state;
    IrContext *ctx = spread->ctx;
    if (!ir_is_statement(node)) {
        /* Anything may be written through a pointer, or through a matched buffer. */
        if ((node->effects & IR_HAS_EFFECT) || node->kind == IR_MATCH)
            ir_walk(ctx, node, add_own_memory, spread);
        return IR_WALK_SKIP;
    }
    bool varies = !ir_walk_children(ctx, node, stop_at_varying_operand, spread);
    bool had_diverged = spread->has_diverged;
    if (ir_as_store(node) && (varies || had_diverged))
        add_own_memory(IR_NODE(ir_as_store(node)->buffer), spread);
    if (varies && (ir_as_let(node) || ir_as_for(node)))
        map_add(ctx->arena, spread->varying,
                ir_as_let(node) ? ir_as_let(node)->var : ir_as_for(node)->var);
    IR_EACH (IrAxis, axis, ir_as_block(node) ? ir_as_block(node)->axes : IR_EMPTY)
        if (lower_varies(ctx, spread->varying, axis->value))
            map_add(ctx->arena, spread->varying, axis->var);
    spread->has_diverged |=
        varies && node->kind != IR_LET && node->kind != IR_ALLOCATE && node->kind != IR_DECLARE;
    ir_walk_children(ctx, node, spread_through, spread);
    spread->has_diverged = had_diverged;
    return IR_WALK_SKIP;
}

void lower_find_varying(IrContext *ctx, const IrNode *body, const Map *own, Map *varying) {
    Spread spread = {ctx, own, varying, ir_contains_kind(ctx, body, IR_JUMP)};
    for (int known = -1; known != varying->count;) {
        known = varying->count;
        ir_walk(ctx, body, spread_through, &spread);
    }
}
