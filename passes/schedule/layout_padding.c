/* transform_layout with a pad_value. A writer that runs over the buffer row by row goes on to run
 * over the new layout, and stores the padding as it meets it:
 *     for i in range(10): T[i] = A[i]    =>    for a, b in grid(3, 4):
 *                                                  T[a, b] = A[a * 4 + b] if a * 4 + b < 10 else 0
 * Otherwise a new block fills the whole buffer first. TVM's traces count on those loops. */
#include "passes/schedule/primitives.h"

#include "ir/attribute.h"
#include "ir/traversal/walk.h"
#include "passes/schedule/index_map.h"
#include "passes/schedule/operands.h"

typedef struct {
    Schedule *schedule;
    const IrBuffer *from, *to;
    const IrLambda *map;
    const IrNode *value;
} Padding;

static bool fill_first(const Padding *padding) {
    Schedule *schedule = padding->schedule;
    IrContext *ctx = schedule->ctx;
    const IrBuffer *buffer = padding->to;
    IrVector axes = {0};
    IR_EACH (IrNode, extent, buffer->shape)
        ir_push(ctx, &axes,
                IR_NODE(ir_stage_axis(ctx, arena_format(ctx->arena, "axis%d", axes.count),
                                      IR_AXIS_SPATIAL, extent)));
    const char *name =
        schedule_fresh_name(schedule, arena_format(ctx->arena, "buffer_%s_padding", buffer->name));
    const IrNode *fill =
        ir_stage(ctx, name, ir_finish(axes), NULL,
                 ir_store(ctx, buffer, ir_axis_vars(ctx, ir_finish(axes)), padding->value));
    IR_EACH (IrAllocate, allocate, ir_collect(ctx, schedule->function->body, IR_ALLOCATE))
        if (allocate->buffer == buffer) {
            IrKernelBody body = ir_open_body(ctx, allocate->body);
            body.statements = ir_list_insert(ctx, body.statements, 0, fill);
            schedule_replace(schedule, allocate->body, ir_close_body(ctx, body));
            return true;
        }
    return schedule_refuse(schedule, "'%s' belongs to a block, so it cannot be filled",
                           buffer->name);
}

/* Whether the block has a plain loop for each axis, and its first axes are the indices of `buffer`,
 * over its whole shape. */
static bool runs_row_by_row(const ScheduleFormula *writer, const IrBuffer *buffer) {
    IrList axes = writer->nest.block->axes;
    bool is_plain = !writer->is_run && writer->store->buffer == buffer &&
                    axes.count == writer->nest.loops.count && axes.count >= buffer->shape.count;
    for (int i = 0; is_plain && i < axes.count; i++) {
        const IrAxis *axis = ir_as_axis(axes.items[i]);
        const IrFor *loop = ir_loop_at(writer->nest.loops, i);
        is_plain = axis->value == &loop->var->node && loop->loop_kind == IR_LOOP_SERIAL &&
                   !loop->attributes.count;
        if (i < buffer->shape.count)
            is_plain &= writer->store->indices.items[i] == &axis->var->node &&
                        ir_is_int(axis->extent, ir_int_or(buffer->shape.items[i], -1));
    }
    return is_plain;
}

/* The name of the only block that writes `buffer`, if it does so row by row; or NULL. */
static const char *find_writer(Schedule schedule, const IrBuffer *buffer) {
    IrContext *ctx = schedule.ctx;
    IR_EACH (IrBlock, block, schedule_blocks(&schedule)) {
        IrFootprint others =
            ir_footprint_except(ctx, schedule.function->body, IR_LIST(ctx, &block->node));
        ScheduleFormula writer;
        if (!map_has(&others.writes, buffer->data) &&
            schedule_read_formula(&schedule, block->name, &writer) &&
            runs_row_by_row(&writer, buffer))
            return block->name;
    }
    return NULL;
}

/* Finds the old indices that the map takes onto all of the new shape, padding included. */
static bool find_padded_domain(const Padding *padding, IrList *domain) {
    IrContext *ctx = padding->schedule->ctx;
    Arith *arith = arith_create(ctx);
    IndexMap map = {padding->map->parameters, .indices = ir_as_array(padding->map->body)->items};
    IR_EACH (IrNode, extent, padding->from->shape)
        map.domain = ir_list_append(
            ctx, map.domain, IR_NODE(ir_range(ctx, ir_int(ctx, ir_dtype(extent), 0), extent)));
    map = index_map_on_whole_tiles(ctx, arith, map);
    *domain = map.domain;
    IrList image;
    bool is_onto = index_map_image(ctx, arith, map, &image);
    for (int i = 0; is_onto && i < image.count; i++) {
        const IrRange *range = ir_as_range(image.items[i]);
        is_onto = ir_is_int(range->min, 0) &&
                  arith_prove_equal(arith, range->extent, padding->to->shape.items[i]);
    }
    return is_onto;
}

/* The writer's `statement`, which now also stores the padding where `is_inside` fails. */
static const IrNode *store_padding(const Padding *padding, const IrNode *statement, IrList vars,
                                   const IrNode *is_inside) {
    IrContext *ctx = padding->schedule->ctx;
    IrList indices = ir_substitute_in_list(ctx, ir_as_array(padding->map->body)->items,
                                           padding->map->parameters, vars);
    return ir_store(ctx, padding->to, indices,
                    ir_if_then_else(ctx, is_inside, ir_as_store(statement)->value,
                                    ir_cast(ctx, padding->to->dtype, padding->value)));
}

/* The writer's nest over `domain`. An update skips the padding, so that it is still a reduction. */
static const IrNode *widen_writer(const Padding *padding, const ScheduleNest *nest,
                                  const IrStore *store, IrList domain) {
    IrContext *ctx = padding->schedule->ctx;
    IrBlock block = *nest->block;
    IrList loops = nest->loops,
           vars = ir_axis_vars(ctx, ir_list_slice(block.axes, 0, domain.count));
    const IrNode *is_inside = ir_bool(ctx, true);
    for (int i = 0; i < domain.count; i++) {
        IrAxis axis = *ir_as_axis(block.axes.items[i]);
        IrFor loop = *ir_loop_at(loops, i);
        const IrNode *extent = ir_as_range(domain.items[i])->extent;
        if (ir_int_or(extent, 0) != ir_int_or(axis.extent, 0))
            is_inside = ir_and(ctx, is_inside, ir_lt(ctx, &axis.var->node, axis.extent));
        axis.extent = ir_cast(ctx, ir_dtype(axis.extent), extent);
        loop.extent = ir_cast(ctx, ir_dtype(loop.extent), extent);
        block.axes = ir_list_with(ctx, block.axes, i, ir_commit(ctx, &axis.node));
        loops = ir_list_with(ctx, loops, i, ir_commit(ctx, &loop.node));
    }
    block.body = block.init ? ir_if(ctx, is_inside, &store->node, NULL)
                            : store_padding(padding, &store->node, vars, is_inside);
    block.init = block.init ? store_padding(padding, block.init, vars, is_inside) : NULL;
    return schedule_wrap(ctx, loops, ir_commit(ctx, &block.node));
}

/* The index map, with the writer's axes after the buffer's passed through. */
static const IrLambda *map_of_axes(IrContext *ctx, const IrLambda *map, int axes) {
    IrLambda whole = {.parameters = map->parameters};
    IrList results = ir_as_array(map->body)->items;
    while (whole.parameters.count < axes) {
        const IrNode *var = &ir_scalar_var(ctx, "axis", DTYPE_INT64)->node;
        whole.parameters = ir_list_append(ctx, whole.parameters, var);
        results = ir_list_append(ctx, results, var);
    }
    whole.body = ir_array(ctx, results);
    return ir_as_lambda(ir_new_lambda(ctx, ctx->span, whole));
}

static bool fill_in_writer(const Padding *padding, const char *writer, IrList domain) {
    Schedule trial = *padding->schedule;
    ScheduleNest nest;
    const IrStore *store =
        schedule_find_nest(&trial, writer, &nest) ? schedule_need_store(&trial, nest.block) : NULL;
    if (!store)
        return false;
    schedule_replace(&trial, nest.top, widen_writer(padding, &nest, store, domain));
    if (!schedule_transform_block_layout(
            &trial, writer, map_of_axes(trial.ctx, padding->map, nest.block->axes.count)))
        return false;
    padding->schedule->function = trial.function;
    return true;
}

static bool has_padding(const Padding *padding) {
    IrContext *ctx = padding->schedule->ctx;
    return !arith_prove_equal(arith_create(ctx), ir_product(ctx, padding->from->shape),
                              ir_product(ctx, padding->to->shape));
}

const IrBuffer *schedule_transform_padded_layout(Schedule *schedule, const IrBuffer *buffer,
                                                 const IrLambda *map, const IrNode *value) {
    const IrArray *results = ir_as_lambda(value) ? ir_as_array(ir_as_lambda(value)->body) : NULL;
    if (results && results->items.count == 1)
        value = results->items.items[0];
    if (!ir_as_int(value) && !ir_as_float(value)) {
        schedule_refuse(schedule, "pad_value must be a number");
        return NULL;
    }
    const char *writer = find_writer(*schedule, buffer);
    Padding padding = {schedule, buffer, schedule_transform_layout(schedule, buffer, map), map,
                       value};
    IrList domain;
    bool is_done = padding.to && (!has_padding(&padding) ||
                                  (writer && find_padded_domain(&padding, &domain) &&
                                   fill_in_writer(&padding, writer, domain)) ||
                                  fill_first(&padding));
    return is_done ? padding.to : NULL;
}
