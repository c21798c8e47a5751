/* Gathers the memory that a statement reads and writes, in one cheap walk. */
#include "ir/analysis/footprint.h"

#include "ir/traversal/walk.h"
#include "ir/types/type.h"

typedef struct {
    IrContext *ctx;
    IrFootprint footprint;
    IrList skipped;
} Gatherer;

bool ir_is_opaque(const IrNode *node) {
    const IrIntrinsic *call = ir_as_intrinsic(node);
    if (call)
        return call->intrinsic != IR_INTRINSIC_PREFETCH &&
               (ir_intrinsic_info(call->intrinsic)->effects & IR_HAS_EFFECT);
    /* A second name for a pointer hides what is accessed through it. */
    if (node->kind == IR_LET)
        return dtype_is_handle(ir_dtype(ir_as_let(node)->value));
    return node->kind == IR_CALL || node->kind == IR_ASSERT_STATEMENT || node->kind == IR_JUMP;
}

static void add_alias(Gatherer *gatherer, const IrVar *data) {
    map_add(gatherer->ctx->arena, &gatherer->footprint.reads, data);
    map_add(gatherer->ctx->arena, &gatherer->footprint.writes, data);
    map_add(gatherer->ctx->arena, &gatherer->footprint.aliased, data);
}

static void add_addresses(Gatherer *gatherer, const IrIntrinsic *call) {
    IR_EACH (IrNode, argument, call->arguments) {
        if (argument->kind == IR_VAR && dtype_is_handle(ir_dtype(argument)))
            add_alias(gatherer, ir_as_var(argument));
        else if (argument->kind == IR_LOAD && call->intrinsic == IR_INTRINSIC_ADDRESS_OF)
            add_alias(gatherer, ir_as_load(argument)->buffer->data);
    }
}

static IrWalkStep gather(const IrNode *node, void *state) {
    Gatherer *gatherer = state;
    IrFootprint *footprint = &gatherer->footprint;
    if (ir_is_statement(node) ? ir_list_find(gatherer->skipped, node) >= 0
                              : node->type && ir_is_pure(node))
        return IR_WALK_SKIP;
    footprint->has_effect |= ir_is_opaque(node);
    switch (node->kind) {
    case IR_LOAD:
        map_add(gatherer->ctx->arena, &footprint->reads, ir_as_load(node)->buffer->data);
        break;
    case IR_STORE:
        map_add(gatherer->ctx->arena, &footprint->writes, ir_as_store(node)->buffer->data);
        break;
    case IR_DECLARE:
        add_alias(gatherer, ir_as_declare(node)->buffer->data);
        break;
    case IR_MATCH:
        add_alias(gatherer, ir_as_match(node)->source->buffer->data);
        break;
    case IR_INTRINSIC:
        add_addresses(gatherer, ir_as_intrinsic(node));
        break;
    default:
        break;
    }
    return IR_WALK_ENTER;
}

IrFootprint ir_footprint_of_list(IrContext *ctx, IrList roots) {
    Gatherer gatherer = {.ctx = ctx};
    IR_EACH (IrNode, root, roots)
        ir_walk(ctx, root, gather, &gatherer);
    return gatherer.footprint;
}

IrFootprint ir_footprint_except(IrContext *ctx, const IrNode *root, IrList skipped) {
    Gatherer gatherer = {.ctx = ctx, .skipped = skipped};
    ir_walk(ctx, root, gather, &gatherer);
    return gatherer.footprint;
}

IrFootprint ir_footprint(IrContext *ctx, const IrNode *root) {
    return ir_footprint_except(ctx, root, IR_EMPTY);
}

const IrVar *ir_common_memory(const Map *a, const Map *b) {
    VECTOR_EACH (MapEntry, entry, *a)
        if (map_has(b, entry->key))
            return entry->key;
    return NULL;
}
