/* The stages of a sliding group take turns, so while one computes, nothing streams from memory.
 * That one therefore fetches the rows of large buffers that the next turn will need. */

#include "passes/rules/cpu/stencil.h"

enum { MOST_STREAMS = 8 };

typedef struct {
    const StencilPart *root;
    const IrNode *y, *x;
    IrVector fetches;
} Fetcher;

/* Adds a fetch for each way to complete `indices`, if all follow the root one to one. */
static void add_fetches(Scheduler *scheduler, Fetcher *fetcher, const StencilNode *node,
                        const Spans *reach, IrList indices) {
    IrContext *ctx = scheduler->ctx;
    const StencilNode *root = fetcher->root->node;
    int dimension = indices.count;
    if (dimension == stencil_rank(node)) {
        const IrNode *element = ir_load(ctx, node->stage.output, indices);
        ir_push(ctx, &fetcher->fetches, rule_prefetch(ctx, element));
        return;
    }
    Span span = reach->along[dimension];
    int64_t limit = stencil_limit(node, dimension);
    for (int64_t i = 0; limit <= STENCIL_SMALL_EXTENT && i < limit; i++)
        add_fetches(scheduler, fetcher, node, reach,
                    ir_list_append(ctx, indices, ir_int64(ctx, i)));
    if (limit <= STENCIL_SMALL_EXTENT || span.axis == SPAN_ANYWHERE ||
        span.multiplier != span.divisor || (dimension == node->row) != (span.axis == root->row) ||
        (dimension == node->column) != (span.axis == root->column))
        return;
    const IrNode *index = fetcher->x;
    if (dimension != node->column) {
        /* A fetch from an unmapped page is slow, so the rows stay within the buffer. */
        index = dimension == node->row ? ir_add_int(ctx, fetcher->y, 1)
                                       : fetcher->root->begin[span.axis];
        index = ir_min(ctx, ir_binary_int(ctx, IR_MAX, ir_add_int(ctx, index, span.high), 0),
                       ir_add_int(ctx, node->stage.output->shape.items[dimension], -1));
    }
    add_fetches(scheduler, fetcher, node, reach, ir_list_append(ctx, indices, index));
}

const IrNode *stencil_prefetch(const StencilGroup *group, const IrNode *y, const IrNode *x) {
    Scheduler *scheduler = group->scheduler;
    Fetcher fetcher = {&group->parts.items[group->parts.count - 1], y, x};
    int root = fetcher.root->placement->root;
    for (int i = 0; i <= root; i++) {
        const StencilNode *node = &group->plan->graph->nodes.items[i];
        Spans reach = spans_identity();
        if (node->row >= 0 && node->column == stencil_rank(node) - 1 &&
            stencil_bytes(node) > scheduler->target->level2_bytes &&
            (i == root || stencil_is_source(group->plan, root, i, &reach)))
            add_fetches(scheduler, &fetcher, node, &reach, IR_EMPTY);
    }
    return fetcher.fetches.count && fetcher.fetches.count <= MOST_STREAMS &&
                   plan_choose_flag(scheduler, &fetcher.root->stage, "tile_stencil.prefetch", true)
               ? ir_sequence(scheduler->ctx, ir_finish(fetcher.fetches))
               : NULL;
}
