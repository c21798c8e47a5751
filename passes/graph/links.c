#include "passes/graph/links.h"

static void add_neighbour(IrContext *ctx, Map *links, const IrNode *node, const IrNode *neighbour) {
    if (!map_has(links, node))
        map_put(ctx->arena, links, node, ARENA_NEW(ctx->arena, IrVector));
    ir_push(ctx, map_get(links, node), neighbour);
}

void graph_link(IrContext *ctx, Map *links, const IrNode *a, const IrNode *b) {
    add_neighbour(ctx, links, a, b);
    add_neighbour(ctx, links, b, a);
}

void graph_spread_labels(IrContext *ctx, const Map *links, Map *labels) {
    for (int i = 0; i < labels->count; i++) {
        MapEntry labelled = labels->items[i];
        const IrVector *neighbours = map_get(links, labelled.key);
        IR_EACH (IrNode, neighbour, neighbours ? ir_finish(*neighbours) : IR_EMPTY)
            if (!map_has(labels, neighbour))
                map_put(ctx->arena, labels, neighbour, labelled.value);
    }
}
