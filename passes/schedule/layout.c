/* Changes where a buffer keeps each element.
 *     T[i, j] of shape (8, 32), by lambda i, j: (j // 16, i, j % 16)   =>   shape (2, 8, 16) */
#include "passes/schedule/primitives.h"

#include "ir/analysis/dependence.h"
#include "ir/attribute.h"
#include "ir/print.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/schedule/nest.h"

typedef struct {
    const IrBuffer *from, *to;
    IrList parameters, results; /* The index map. */
    bool is_permutation;
    Arith *arith;
    bool met_vector;
} Layout;

static bool is_permutation(IrList parameters, IrList results) {
    IR_EACH (IrNode, parameter, parameters)
        if (ir_list_find(results, parameter) < 0)
            return false;
    return parameters.count == results.count;
}

/* A store through the map, under loops over the old shape. */
static IrAccesses scatter(IrContext *ctx, const Layout *layout) {
    const IrBuffer *target = ir_buffer(ctx, layout->from->name, DTYPE_INT32, layout->results, NULL);
    const IrNode *nest = ir_store(ctx, target, layout->results, ir_int(ctx, DTYPE_INT32, 0));
    for (int i = layout->parameters.count - 1; i >= 0; i--)
        nest = ir_loop(ctx, IR_LOOP_SERIAL, ir_as_var(layout->parameters.items[i]),
                       layout->from->shape.items[i], nest);
    return ir_accesses(ctx, nest);
}

static const IrNode *mapped_extent(IrContext *ctx, const Layout *layout, const IrAccess *write,
                                   const IrNode *index) {
    int dimension = ir_list_find(layout->parameters, index);
    if (dimension >= 0)
        return layout->from->shape.items[dimension];
    /* A remainder makes whole tiles, even of a dimension that is smaller than one. */
    const IrBinary *remainder = ir_as_operation(index, IR_FLOOR_MOD);
    if (remainder && ir_int_or(remainder->right, 0) > 0)
        return remainder->right;
    ArithInterval interval = ir_index_interval(ctx, layout->arith, write, index, 0);
    if (!interval.min || !interval.max ||
        !arith_prove(layout->arith, ir_le(ctx, ir_int64(ctx, 0), interval.min)))
        return NULL;
    return arith_simplify(layout->arith,
                          ir_max(ctx, ir_add_int(ctx, interval.max, 1), ir_int64(ctx, 0)));
}

static bool find_shape(Schedule *schedule, const Layout *layout, IrVector *shape) {
    IrContext *ctx = schedule->ctx;
    IrAccesses accesses = layout->is_permutation ? (IrAccesses){0} : scatter(ctx, layout);
    IrPairs pairs = ir_conflicting_pairs(ctx, layout->arith, &accesses);
    bool is_one_to_one = !accesses.is_incomplete;
    VECTOR_EACH (IrPair, pair, pairs)
        for (int i = 0; i < pair->depth; i++)
            is_one_to_one &= !ir_may_differ(ctx, layout->arith, *pair, ir_first_loops(i), i);
    if (!is_one_to_one)
        return schedule_refuse(schedule, "the index map may send two elements of '%s' to one place",
                               layout->from->name);
    IR_EACH (IrNode, index, layout->results) {
        const IrNode *extent = mapped_extent(ctx, layout, accesses.items, index);
        if (!extent)
            return schedule_refuse(schedule, "the index %s may be negative or unbounded",
                                   ir_show(ctx, index));
        IrList old = layout->from->shape;
        ir_push(ctx, shape,
                ir_as_int(extent) && old.count
                    ? schedule_narrow(ctx, ir_dtype(old.items[0]), extent)
                    : extent);
    }
    return true;
}

static IrList map_indices(IrContext *ctx, Layout *layout, IrList indices) {
    if (indices.count && ir_dtype(ir_list_last(indices)).lanes > 1) {
        layout->met_vector = true;
        return indices;
    }
    IrVector mapped = {0};
    IR_EACH (IrNode, result, layout->results) {
        int dimension = ir_list_find(layout->parameters, result);
        ir_push(ctx, &mapped,
                dimension >= 0 ? indices.items[dimension]
                               : schedule_fit_index(
                                     ctx,
                                     arith_simplify(layout->arith,
                                                    ir_substitute_all(ctx, result,
                                                                      layout->parameters, indices)),
                                     layout->to->shape.items[mapped.count]));
    }
    return ir_finish(mapped);
}

static const IrNode *move_access(IrRewriter *rewriter, const IrNode *node) {
    Layout *layout = rewriter->state;
    node = ir_rewrite_children(rewriter, node);
    IrPlace place = ir_place_of(node);
    if (place.buffer != layout->from)
        return node;
    place.buffer = layout->to;
    place.indices = map_indices(rewriter->ctx, layout, place.indices);
    return layout->met_vector ? node : ir_with_place(rewriter->ctx, node, place);
}

static IrList with_new_buffer(IrContext *ctx, const Layout *layout, IrList buffers) {
    int position = ir_list_find(buffers, &layout->from->node);
    return position < 0 ? buffers : ir_list_with(ctx, buffers, position, &layout->to->node);
}

static const IrNode *move_in_scope(IrRewriter *rewriter, const IrNode *node) {
    Layout *layout = rewriter->state;
    int mark = arith_mark(layout->arith);
    if (!layout->is_permutation)
        arith_enter(layout->arith, node);
    node = ir_rewrite_children(rewriter, node);
    arith_restore(layout->arith, mark);
    return node;
}

static const IrNode *move_block(IrRewriter *rewriter, const IrNode *node) {
    Layout *layout = rewriter->state;
    if (!ir_contains(rewriter->ctx, node, &layout->from->node))
        return node;
    IrBlock block = *ir_as_block(move_in_scope(rewriter, node));
    block.allocations = with_new_buffer(rewriter->ctx, layout, block.allocations);
    block.has_regions = false;
    block.reads = block.writes = IR_EMPTY;
    return ir_commit(rewriter->ctx, &block.node);
}

static const IrNode *move_allocation(IrRewriter *rewriter, const IrNode *node) {
    Layout *layout = rewriter->state;
    node = ir_rewrite_children(rewriter, node);
    IrAllocate allocate = *ir_as_allocate(node);
    if (allocate.buffer != layout->from)
        return node;
    allocate.buffer = layout->to;
    return ir_commit(rewriter->ctx, &allocate.node);
}

/* Whether a caller's arguments give `var` its value. */
static bool is_bound_by(IrList parameters, const IrNode *var) {
    IR_EACH (IrNode, parameter, parameters)
        if (parameter == var || (parameter->kind == IR_BUFFER &&
                                 ir_list_find(ir_as_buffer(parameter)->shape, var) >= 0))
            return true;
    return false;
}

static bool check_signature(Schedule *schedule, const Layout *layout, IrList parameters) {
    IR_EACH (IrNode, dimension, layout->from->shape)
        if (dimension->kind == IR_VAR && is_bound_by(schedule->function->parameters, dimension) &&
            !is_bound_by(parameters, dimension))
            return schedule_refuse(schedule, "no parameter would give '%s' its value",
                                   ir_name(dimension));
    return true;
}

static bool check_request(Schedule *schedule, const IrBuffer *buffer, const IrLambda *map) {
    IrContext *ctx = schedule->ctx;
    bool is_index_map = map->body->kind == IR_ARRAY && map->parameters.count == buffer->shape.count;
    IR_EACH (IrNode, index, is_index_map ? ir_as_array(map->body)->items : IR_EMPTY)
        is_index_map &= ir_is_scalar(index) && ir_is_known_index(index);
    if (!is_index_map)
        return schedule_refuse(schedule,
                               "expected a map from the %d indices of '%s' to a list of "
                               "indices",
                               buffer->shape.count, buffer->name);
    IrFootprint footprint = ir_footprint(ctx, schedule->function->body);
    if (!ir_contains(ctx, &schedule->function->node, &buffer->node))
        return schedule_refuse(schedule, "there is no buffer '%s'", buffer->name);
    bool is_matched = false;
    IR_EACH (IrMatch, match,
             footprint.aliased.count ? ir_collect(ctx, schedule->function->body, IR_MATCH)
                                     : IR_EMPTY)
        is_matched |= match->buffer == buffer;
    if (is_matched || buffer->strides.count || buffer->offset || footprint.has_effect ||
        map_has(&footprint.aliased, buffer->data))
        return schedule_refuse(schedule,
                               "the layout of '%s' may be seen through strides, another "
                               "view or a call",
                               buffer->name);
    return true;
}

const IrBuffer *schedule_transform_layout(Schedule *schedule, const IrBuffer *buffer,
                                          const IrLambda *map) {
    IrContext *ctx = schedule->ctx;
    if (!check_request(schedule, buffer, map))
        return NULL;
    Layout layout = {.from = buffer,
                     .parameters = map->parameters,
                     .results = ir_as_array(map->body)->items,
                     .arith = arith_create(ctx)};
    layout.is_permutation = is_permutation(layout.parameters, layout.results);
    if (!layout.is_permutation)
        arith_enter(layout.arith, &schedule->function->node);
    IrVector shape = {0};
    if (!find_shape(schedule, &layout, &shape))
        return NULL;
    IrBuffer moved = *buffer;
    moved.shape = ir_finish(shape);
    layout.to = ir_as_buffer(ir_commit(ctx, &moved.node));
    IrRewriter rewriter = {.ctx = ctx,
                           .state = &layout,
                           .on = {[IR_LOAD] = move_access,
                                  [IR_STORE] = move_access,
                                  [IR_FOR] = move_in_scope,
                                  [IR_BLOCK] = move_block,
                                  [IR_ALLOCATE] = move_allocation}};
    IrPrimFunc function = *schedule->function;
    function.parameters = with_new_buffer(ctx, &layout, function.parameters);
    function.body = ir_rewrite(&rewriter, function.body);
    if (layout.met_vector)
        schedule_refuse(schedule, "'%s' is accessed in vectors", buffer->name);
    if (layout.met_vector || !check_signature(schedule, &layout, function.parameters))
        return NULL;
    schedule->function = ir_as_prim_func(ir_commit(ctx, &function.node));
    return layout.to;
}
