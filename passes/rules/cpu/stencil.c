/* The loops of a group on a CPU:
 *     parallel for tile:
 *         the members that are computed per tile
 *         for y in the tile's rows, and a few before them to fill the rings:
 *             one row of each sliding member; the root's row y
 * A row is scalar code for the boundary, and vectors with no clamp or guard for the interior. */
#include "passes/rules/cpu/stencil.h"
#include "ir/traversal/walk.h"

typedef struct {
    Scheduler *scheduler;
    int64_t lanes, vectors; /* A step along a row takes this many vectors. */
    /* Prefetches in terms of the column of the part at hand, or NULL. */
    const IrNode *fetches;
} RowWriter;

/* Values that are bound to names around a statement, the first outermost. */
typedef struct {
    IrVector vars, values;
} Names;

static const IrNode *name(Scheduler *scheduler, Names *names, const char *hint,
                          const IrNode *value) {
    IrContext *ctx = scheduler->ctx;
    value = arith_simplify(scheduler->arith, value);
    if (value->size == 1)
        return value;
    ir_push(ctx, &names->vars, &ir_var(ctx, hint, value->type)->node);
    ir_push(ctx, &names->values, value);
    return ir_list_last(ir_finish(names->vars));
}

static const IrNode *with_names(IrContext *ctx, Names names, const IrNode *body) {
    for (int i = names.vars.count - 1; i >= 0; i--)
        body = ir_let(ctx, ir_as_var(names.vars.items[i]), names.values.items[i], body);
    return body;
}

/* Runs `body` with `axis` in [begin, end). */
static const IrNode *loop_between(Scheduler *scheduler, const IrAxis *axis, const IrNode *begin,
                                  const IrNode *end, const IrNode *body) {
    IrContext *ctx = scheduler->ctx;
    const IrAxis *step = axis_create(scheduler->arith, axis->var->name, ir_sub(ctx, end, begin));
    Names names = {0};
    const IrNode *index = name(scheduler, &names, "index", ir_add(ctx, begin, axis_var(step)));
    return rule_loop(scheduler, IR_LOOP_SERIAL, step,
                     with_names(ctx, names, ir_substitute(ctx, body, axis_var(axis), index)));
}

/* Vectors over [begin, end), which holds at least one step. They are aligned, but for the first and
 * the last, which overlap their neighbours. `trailing` are the axes after `column`. */
static const IrNode *vector_steps(const RowWriter *writer, Stage stage, const IrAxis *column,
                                  IrList trailing, const IrNode *begin, const IrNode *end) {
    Scheduler *scheduler = writer->scheduler;
    IrContext *ctx = scheduler->ctx;
    Stage flat = stage;
    IrList merged =
        stage_merge_axes(scheduler->arith, &flat, ir_list_insert(ctx, trailing, 0, &column->node));
    if (merged.count == 1) {
        begin = ir_mul(ctx, begin, axes_count(ctx, trailing));
        end = ir_mul(ctx, end, axes_count(ctx, trailing));
        stage = flat;
        column = axes_last(merged);
        trailing = IR_EMPTY;
    }
    int64_t width = writer->lanes * writer->vectors;
    const IrNode *first =
        ir_mul_int(ctx, ir_binary_int(ctx, IR_FLOOR_DIV, begin, writer->lanes), writer->lanes);
    const IrAxis *lane = axis_fixed(scheduler->arith, "lane", writer->lanes),
                 *vector = axis_fixed(scheduler->arith, "vector", writer->vectors),
                 *step =
                     axis_create(scheduler->arith, "step",
                                 ir_ceil_div(ctx, ir_sub(ctx, end, first), ir_int64(ctx, width)));
    const IrNode *start = ir_add(ctx, first, ir_mul_int(ctx, axis_var(step), width));
    Names names = {0};
    start = name(scheduler, &names, "start",
                 ir_min(ctx, ir_max(ctx, start, begin), ir_add_int(ctx, end, -width)));
    IrList axes = IR_LIST(ctx, &vector->node, &lane->node);
    const IrNode *x = ir_add(ctx, start, axes_position(ctx, axes));
    stage_substitute(ctx, &stage, IR_LIST(ctx, axis_var(column)), IR_LIST(ctx, x));
    const IrNode *body =
        rule_nest(scheduler, IR_LOOP_SERIAL, trailing, rule_elements(scheduler, &stage, axes));
    if (writer->fetches) {
        x = ir_substitute(ctx, x, axis_var(lane), lane->min);
        const IrNode *fetches = rule_loop(scheduler, IR_LOOP_UNROLLED, vector,
                                          ir_substitute(ctx, writer->fetches, axis_var(column), x));
        body = ir_sequence(ctx, IR_LIST(ctx, fetches, body));
    }
    return rule_loop(scheduler, IR_LOOP_SERIAL, step, with_names(ctx, names, body));
}

/* Single elements over [begin, end), leaving out the `skipped` ones from `gap` on. */
static const IrNode *scalar_steps(Scheduler *scheduler, Stage stage, const IrAxis *column,
                                  IrList trailing, const IrNode *const ends[2], const IrNode *gap,
                                  const IrNode *skipped) {
    IrContext *ctx = scheduler->ctx;
    const IrAxis *step =
        axis_create(scheduler->arith, "edge", ir_sub(ctx, ir_sub(ctx, ends[1], ends[0]), skipped));
    if (ir_is_int(step->extent, 0))
        return ir_nothing(ctx);
    const IrNode *position = ir_add(ctx, ends[0], axis_var(step));
    Names names = {0};
    position =
        name(scheduler, &names, column->var->name,
             ir_select(ctx, ir_lt(ctx, position, gap), position, ir_add(ctx, position, skipped)));
    stage_substitute(ctx, &stage, IR_LIST(ctx, axis_var(column)), IR_LIST(ctx, position));
    const IrNode *body = rule_elements(scheduler, &stage, IR_EMPTY);
    return rule_loop(scheduler, IR_LOOP_SERIAL, step,
                     with_names(ctx, names, rule_nest(scheduler, IR_LOOP_SERIAL, trailing, body)));
}

/* The part's columns, and the small axes after them. Their bounds go into `names`. */
static const IrNode *one_row(const RowWriter *writer, const StencilPart *part, Names *names) {
    Scheduler *scheduler = writer->scheduler;
    IrContext *ctx = scheduler->ctx;
    int dimension = part->node->column;
    const IrAxis *column = part->axes[dimension];
    IrList spatial = part->stage.spatial;
    IrList trailing =
        ir_list_slice(spatial, ir_list_find(spatial, &column->node) + 1, spatial.count);
    StencilInterior interior = stencil_interior(scheduler, &part->stage, column);
    const IrNode *ends[] = {name(scheduler, names, "begin", part->begin[dimension]),
                            name(scheduler, names, "end", part->end[dimension])};
    const IrNode *begin = name(scheduler, names, "inner", ir_max(ctx, ends[0], interior.begin));
    const IrNode *length = ir_sub(ctx, ir_min(ctx, ends[1], interior.end), begin);
    const IrNode *has_steps = ir_binary_int(ctx, IR_GE, length, writer->lanes * writer->vectors);
    length = name(scheduler, names, "length", ir_select(ctx, has_steps, length, ir_int64(ctx, 0)));
    const IrNode *vectors =
        vector_steps(writer, interior.stage, column, trailing, begin, ir_add(ctx, begin, length));
    return ir_sequence(
        ctx, IR_LIST(ctx, ir_if(ctx, ir_binary_int(ctx, IR_GT, length, 0), vectors, NULL),
                     scalar_steps(scheduler, part->stage, column, trailing, ends, begin, length)));
}

/* All that the tile needs of the part, but for the dimension along which it slides. */
static const IrNode *part_loops(const RowWriter *writer, const StencilPart *part, Names *names) {
    const IrNode *body = one_row(writer, part, names);
    for (int i = stencil_rank(part->node) - 1; i >= 0; i--)
        if (i < part->node->column && i != part->placement->sliding && part->axes[i])
            body =
                loop_between(writer->scheduler, part->axes[i], part->begin[i], part->end[i], body);
    return body;
}

/* The part's row that is due at the root's row `y`, if the tile needs it. */
static const IrNode *slide(Scheduler *scheduler, const StencilPart *part, const IrNode *y,
                           const IrNode *body) {
    IrContext *ctx = scheduler->ctx;
    int dimension = part->placement->sliding;
    const IrNode *row = ir_add_int(ctx, y, part->placement->reach.along[dimension].high);
    return ir_if(
        ctx,
        ir_and(ctx, ir_le(ctx, part->begin[dimension], row), ir_lt(ctx, row, part->end[dimension])),
        ir_substitute(ctx, body, axis_var(part->axes[dimension]), row), NULL);
}

/* The part whose arithmetic can best hide the wait for the next row's memory, or NULL. */
static const StencilPart *busiest_part(const StencilGroup *group) {
    const StencilPart *busiest = NULL, *root = &group->parts.items[group->parts.count - 1];
    VECTOR_EACH (const StencilPart, part, group->parts) {
        int column = part->node->column;
        Span span = part->placement->reach.along[column];
        if (part->placement->sliding >= 0 && column == stencil_rank(part->node) - 1 &&
            span.axis == root->node->column && span.multiplier == span.divisor &&
            (!busiest || part->placement->operations > busiest->placement->operations))
            busiest = part;
    }
    return busiest;
}

static const IrNode *tile_body(RowWriter *writer, const StencilGroup *group) {
    Scheduler *scheduler = writer->scheduler;
    IrContext *ctx = scheduler->ctx;
    const StencilPart *root = &group->parts.items[group->parts.count - 1];
    IrAxis y = {.var = ir_scalar_var(ctx, "row", DTYPE_INT64)};
    IrVector once = {0}, sliding = {0};
    Names names = {0};
    int64_t lead = 0;
    const StencilPart *busiest = busiest_part(group);
    const IrNode *fetches =
        busiest
            ? stencil_prefetch(group, axis_var(&y), axis_var(busiest->axes[busiest->node->column]))
            : NULL;
    VECTOR_EACH (const StencilPart, part, group->parts) {
        writer->fetches = part == busiest ? fetches : NULL;
        const IrNode *body = part_loops(writer, part, &names);
        if (part->placement->sliding < 0) {
            ir_push(ctx, &once, body);
            continue;
        }
        Span reach = part->placement->reach.along[part->placement->sliding];
        lead = reach.high - reach.low > lead ? reach.high - reach.low : lead;
        ir_push(ctx, &sliding, slide(scheduler, part, axis_var(&y), body));
    }
    if (sliding.count)
        ir_push(ctx, &once,
                loop_between(scheduler, &y, ir_add_int(ctx, root->begin[root->node->row], -lead),
                             root->end[root->node->row], ir_sequence(ctx, ir_finish(sliding))));
    return with_names(ctx, names,
                      ir_close_body(ctx, (IrKernelBody){group->buffers, ir_finish(once)}));
}

void cpu_rule_stencil(Scheduler *scheduler, const Group *planned) {
    enum { MOST_VECTORS = 4, FEWEST_STEPS = 4 };
    const StencilPlan *plan = planned->stencil.plan;
    int root = planned->stencil.root;
    const StencilNode *node = &plan->graph->nodes.items[root];
    RowWriter writer = {scheduler, target_lanes(scheduler->target, node->stage.output->dtype), 1};
    double width = node->extents[node->column];
    while (writer.lanes > 2 && 1.5 * (double)writer.lanes > width)
        writer.lanes /= 2;
    /* A reduction needs more independent totals, to hide the latency of each step. */
    int64_t vectors = 2;
    for (int i = 0; i <= root; i++)
        if (plan->of[i].root == root && planned->stencil.stages[i].init)
            vectors = MOST_VECTORS;
    while (vectors > 1 && (double)(FEWEST_STEPS * vectors * writer.lanes) > width)
        vectors /= 2;
    writer.vectors = plan_choose(scheduler, &node->stage, "tile_stencil.vectors", vectors,
                                 CANDIDATES(1, 2, MOST_VECTORS));
    StencilGroup group =
        stencil_group(scheduler, planned->stencil,
                      (StencilStorage){"local", writer.lanes, (writer.vectors + 1) * writer.lanes});
    IrContext *ctx = scheduler->ctx;
    const IrNode *body = tile_body(&writer, &group);
    /* Names keep the divisions that take a task's number apart out of every index. */
    IR_EACH (IrAxis, axis, group.grid)
        if (ir_contains(ctx, body, axis_var(axis))) {
            const IrVar *tile = ir_scalar_var(ctx, "tile", DTYPE_INT64);
            body = ir_let(ctx, tile, axis_var(axis),
                          ir_substitute(ctx, body, axis_var(axis), &tile->node));
        }
    rule_emit(scheduler, rule_parallel_nest(scheduler, group.grid, group.work, body));
}
