#include "passes/plan/stencil/group.h"

/* Where a member is kept: an index is moved back by `origin`, or else wraps around the buffer. */
typedef struct {
    const IrBuffer *buffer;
    const IrNode *origin[STENCIL_RANK_LIMIT];
} Home;

static IrList home_indices(IrContext *ctx, const Home *home, IrList indices) {
    IrVector moved = {0};
    for (int i = 0; i < indices.count; i++) {
        const IrNode *index = ir_cast(ctx, DTYPE_INT64, indices.items[i]);
        ir_push(ctx, &moved,
                home->origin[i] ? ir_sub(ctx, index, home->origin[i])
                                : ir_floor_mod(ctx, index, home->buffer->shape.items[i]));
    }
    return ir_finish(moved);
}

static const IrNode *load_from_home(IrRewriter *rewriter, const IrNode *node) {
    const IrLoad *load = ir_as_load(ir_rewrite_children(rewriter, node));
    const Home *home = map_get(rewriter->state, load->buffer);
    return home ? ir_load(rewriter->ctx, home->buffer,
                          home_indices(rewriter->ctx, home, load->indices))
                : &load->node;
}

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
        const IrAxis *tile = rule_axis(scheduler, "tile", count);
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

static const Home *make_home(Scheduler *scheduler, const StencilPart *member,
                             StencilStorage storage) {
    IrContext *ctx = scheduler->ctx;
    Home *home = ARENA_NEW(ctx->arena, Home);
    IrVector shape = {0};
    for (int i = 0; i < stencil_rank(member->node); i++) {
        int64_t unit = i == member->node->column ? storage.alignment : 1;
        bool is_ring = i == member->placement->sliding;
        const IrNode *origin =
            ir_mul_int(ctx, ir_binary_int(ctx, IR_FLOOR_DIV, member->begin[i], unit), unit);
        home->origin[i] = is_ring ? NULL : arith_simplify(scheduler->arith, origin);
        ir_push(ctx, &shape,
                ir_int64(ctx, is_ring ? member->placement->ring
                                      : ceil_div(member->most[i] + unit - 1, unit) * unit));
    }
    const IrBuffer *whole = member->stage.output;
    home->buffer = ir_buffer(ctx, whole->name, whole->dtype, ir_finish(shape), storage.scope);
    return home;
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

StencilGroup stencil_group(const StencilPlan *plan, const Stage *stages, int root,
                           StencilStorage storage) {
    Scheduler *scheduler = plan->graph->scheduler;
    IrContext *ctx = scheduler->ctx;
    StencilGroup group = {scheduler, plan};
    StencilTile largest = {plan->of[root].tile.rows, plan->of[root].tile.columns + storage.slack};
    StencilPart last = describe_part(plan, &stages[root], root, largest);
    cut_root(&group, &last, storage.slack);
    Map homes = {0};
    IrRewriter to_homes = {.ctx = ctx, .state = &homes, .on = {[IR_LOAD] = load_from_home}};
    for (int i = 0; i <= root; i++) {
        if (plan->of[i].root != root)
            continue;
        StencilPart part = i == root ? last : describe_part(plan, &stages[i], i, largest);
        stage_rewrite(&to_homes, &part.stage);
        group.work += rule_work(ctx, &stages[i]);
        if (i != root) {
            find_region(scheduler, &last, &part);
            const Home *home = make_home(scheduler, &part, storage);
            map_put(ctx->arena, &homes, part.stage.output, home);
            group.buffers = ir_list_append(ctx, group.buffers, &home->buffer->node);
            part.stage.output = home->buffer;
            part.stage.indices = home_indices(ctx, home, part.stage.indices);
        }
        VECTOR_PUSH(ctx->arena, &group.parts, part);
    }
    return group;
}

static const IrNode *in_registers(Scheduler *scheduler, IrList axes, const IrNode *body) {
    if (!axes.count)
        return body;
    return rule_nest(scheduler, IR_LOOP_UNROLLED, ir_list_slice(axes, 0, axes.count - 1),
                     rule_loop(scheduler, IR_LOOP_VECTORIZED, stage_last(axes), body));
}

const IrNode *stencil_elements(Scheduler *scheduler, const Stage *stage, IrList axes) {
    IrContext *ctx = scheduler->ctx;
    if (!stage->init)
        return in_registers(scheduler, axes,
                            ir_store(ctx, stage->output, stage->indices, stage->value));
    const IrBuffer *totals = rule_buffer(scheduler, "totals", ir_dtype(stage->total),
                                         (int64_t[]){(int64_t)size_estimate(ctx, axes), 0});
    IrList index = IR_LIST(ctx, rule_position(scheduler, axes));
    const IrNode *total = ir_load(ctx, totals, index);
    const IrNode *steps[] = {
        ir_store(ctx, totals, index, stage->init),
        ir_store(ctx, totals, index, ir_combine(ctx, stage->reduction, total, stage->value)),
        rule_finish(scheduler, stage, total)};
    for (int i = 0; i < COUNT_OF(steps); i++)
        steps[i] = in_registers(scheduler, axes, steps[i]);
    steps[1] = rule_nest(scheduler, IR_LOOP_SERIAL, stage->reduce, steps[1]);
    return ir_allocate(ctx, totals, ir_sequence(ctx, (IrList){steps, COUNT_OF(steps)}));
}
