#include "passes/plan/stencil/group.h"

#include "passes/plan/cost/cost.h"

static const IrNode *extent_of(IrContext *ctx, const StencilNode *node, int dimension) {
    return ir_cast(ctx, DTYPE_INT64, node->stage.output->shape.items[dimension]);
}

/* Cuts the root into tiles, and sets its `begin` and `end`. */
static void cut_root(StencilGroup *group, StencilPart *root, int64_t slack) {
    Scheduler *scheduler = group->scheduler;
    IrContext *ctx = scheduler->ctx;
    const StencilNode *node = root->node;
    for (int i = 0; i < stencil_rank(node); i++) {
        const IrNode *extent = extent_of(ctx, node, i);
        int64_t size = stencil_tile_size(node, root->placement->tile, i);
        int64_t spare = i == node->column ? slack : 0;
        const IrNode *count =
            ir_ceil_div(ctx, ir_add_int(ctx, extent, -spare), ir_int64(ctx, size));
        if (spare)
            count = ir_max(ctx, count, ir_binary_int(ctx, IR_MIN, extent, 1));
        const IrAxis *tile = axis_create(scheduler->arith, "tile", count);
        const IrNode *index = ir_is_int(tile->extent, 1) ? tile->min : axis_var(tile);
        const IrNode *end = ir_mul_int(ctx, ir_add_int(ctx, index, 1), size);
        end = spare ? ir_select(ctx, ir_lt(ctx, ir_add_int(ctx, end, spare), extent), end, extent)
                    : ir_min(ctx, end, extent);
        group->grid = ir_list_append(ctx, group->grid, &tile->node);
        root->begin[i] = ir_mul_int(ctx, index, size);
        root->end[i] = arith_simplify(scheduler->arith, end);
    }
}

static const IrNode *scaled(IrContext *ctx, Span span, const IrNode *index, int64_t offset) {
    return ir_add_int(
        ctx,
        ir_binary_int(ctx, IR_FLOOR_DIV, ir_mul_int(ctx, index, span.multiplier), span.divisor),
        offset);
}

static void find_region(Scheduler *scheduler, const StencilPart *root, StencilPart *member) {
    IrContext *ctx = scheduler->ctx;
    for (int i = 0; i < stencil_rank(member->node); i++) {
        Span span = member->placement->reach.along[i];
        const IrNode *begin = ir_int64(ctx, 0), *end = extent_of(ctx, member->node, i);
        if (span.axis != SPAN_ANYWHERE) {
            begin = ir_max(ctx, scaled(ctx, span, root->begin[span.axis], span.low), begin);
            end = ir_min(
                ctx, scaled(ctx, span, ir_add_int(ctx, root->end[span.axis], -1), span.high + 1),
                end);
        }
        member->begin[i] = arith_simplify(scheduler->arith, begin);
        member->end[i] = arith_simplify(scheduler->arith, end);
    }
}

/* A member's indices are moved back to the start of its tile, or wrap around its ring of rows. */
static Storage member_storage(Scheduler *scheduler, const StencilPart *member,
                              StencilStorage kind) {
    IrContext *ctx = scheduler->ctx;
    const IrBuffer *whole = member->stage.output;
    Storage storage = storage_of(ctx, whole);
    IrVector shape = {0}, indices = {0};
    for (int i = 0; i < stencil_rank(member->node); i++) {
        int64_t unit = i == member->node->column ? kind.alignment : 1,
                ring = member->placement->ring;
        bool is_ring = i == member->placement->sliding;
        const IrNode *index = storage.coordinates.items[i],
                     *origin = ir_mul_int(
                         ctx, ir_binary_int(ctx, IR_FLOOR_DIV, member->begin[i], unit), unit);
        ir_push(ctx, &indices,
                is_ring ? ir_binary_int(ctx, IR_FLOOR_MOD, index, ring)
                        : ir_sub(ctx, index, arith_simplify(scheduler->arith, origin)));
        ir_push(ctx, &shape,
                ir_int64(ctx, is_ring ? ring : int_round_up(member->most[i] + unit - 1, unit)));
    }
    storage.buffer = ir_buffer(ctx, whole->name, whole->dtype, ir_finish(shape), kind.scope);
    storage.indices = ir_finish(indices);
    return storage;
}

static StencilPart describe_part(const StencilPlan *plan, const Stage *stage, int position,
                                 StencilTile largest) {
    StencilPart part = {&plan->graph->nodes.items[position], &plan->of[position], .stage = *stage};
    IR_EACH (IrAxis, axis, stage->spatial)
        part.axes[stage_position(stage->indices, axis)] = axis;
    for (int i = 0; i < stencil_rank(part.node); i++)
        part.most[i] = stencil_needed(plan, position, largest, i);
    return part;
}

StencilGroup stencil_group(Scheduler *scheduler, PlannedStencil planned, StencilStorage storage) {
    const StencilPlan *plan = planned.plan;
    const Stage *stages = planned.stages;
    int root = planned.root;
    IrContext *ctx = scheduler->ctx;
    StencilGroup group = {scheduler, plan};
    StencilTile largest = {plan->of[root].tile.rows, plan->of[root].tile.columns + storage.slack};
    StencilPart last = describe_part(plan, &stages[root], root, largest);
    cut_root(&group, &last, storage.slack);
    VECTOR(Storage) members = {0};
    for (int i = 0; i <= root; i++) {
        if (plan->of[i].root != root)
            continue;
        StencilPart part = i == root ? last : describe_part(plan, &stages[i], i, largest);
        group.work += cost_of_stage(ctx, &stages[i]);
        if (i != root) {
            find_region(scheduler, &last, &part);
            Storage member = member_storage(scheduler, &part, storage);
            VECTOR_PUSH(ctx->arena, &members, member);
            group.buffers = ir_list_append(ctx, group.buffers, &member.buffer->node);
        }
        VECTOR_EACH (const Storage, member, members)
            stage_relocate(ctx, &part.stage, *member);
        VECTOR_PUSH(ctx->arena, &group.parts, part);
    }
    return group;
}
