/* Operators that read or write at indices held in a tensor.
 *
 * A negative index counts from the end. One that is still out of range fails the call, unless
 * `take` has a mode that gives it a meaning. */
#include <math.h>
#include <string.h>

#include "ir/intrinsics/index_check.h"
#include "ir/ops/parallel.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"

/* `list` with `items` in the place of its items in [begin, end). */
static IrList splice(IrContext *ctx, IrList list, int begin, int end, IrList items) {
    return ir_list_concat(ctx, ir_list_concat(ctx, ir_list_slice(list, 0, begin), items),
                          ir_list_slice(list, end, list.count));
}

/* An index into the data: `index` with `positions`, checked, for its items in [begin, end). */
static IrList data_index(Op *op, IrList index, int begin, int end, IrList positions) {
    IrVector checked = {0};
    for (int i = 0; i < positions.count; i++)
        ir_push(op->ctx, &checked,
                op_checked(op, positions.items[i], op->inputs[0].shape.items[begin + i], true));
    return splice(op->ctx, index, begin, end, ir_finish(checked));
}

/* ---- Gathering ---- */

static const IrNode *gather(Op *op, IrList index, int begin, int end, IrList positions) {
    return op_read(op, &op->inputs[0], data_index(op, index, begin, end, positions));
}

/* With no axis, the tensor is flattened first. */
static IrList taken_shape(Op *op) {
    IrList shape = op->inputs[0].shape;
    return op_has(op, "axis") ? shape : IR_LIST(op->ctx, ir_product(op->ctx, shape));
}

static int take_axis(Op *op) {
    return op_has(op, "axis") ? op_axis(op, "axis", op->inputs[0].shape.count) : 0;
}

static const IrType *take_type(Op *op) {
    IrContext *ctx = op->ctx;
    op_require_integers(op, 1);
    int axis = take_axis(op);
    IrList from = taken_shape(op), shape = splice(ctx, from, axis, axis + 1, op->inputs[1].shape);
    /* These modes check no index, and move each to an element that must then exist. */
    if (!op_string_is(op, "mode", "fast") &&
        !op_may_hold(op, ir_or(ctx, ir_binary_int(ctx, IR_GT, from.items[axis], 0),
                               ir_binary_int(ctx, IR_EQ, ir_product(ctx, shape), 0))))
        op_fail(op, "cannot take elements from the empty shape %s",
                op_show_shape(op, op->inputs[0].shape));
    return op_with_shape(op, shape);
}

static const IrNode *taken_position(Op *op, const IrNode *given, const IrNode *extent) {
    IrContext *ctx = op->ctx;
    if (op_string_is(op, "mode", "fast"))
        return op_checked(op, given, extent, true);
    given = ir_cast(ctx, DTYPE_INT64, given);
    return op_string_is(op, "mode", "wrap") ? ir_floor_mod(ctx, given, extent)
                                            : op_clamp(ctx, given, extent);
}

static const IrNode *take_element(Op *op, IrList index) {
    IrContext *ctx = op->ctx;
    IrList shape = taken_shape(op);
    int axis = take_axis(op), end = axis + op->inputs[1].shape.count;
    const IrNode *extent = shape.items[axis];
    const IrNode *given = op_read(op, &op->inputs[1], ir_list_slice(index, axis, end));
    IrList source = splice(ctx, index, axis, end, IR_LIST(ctx, taken_position(op, given, extent)));
    const IrNode *value =
        op_read(op, &op->inputs[0], op_reshape_index(op, op->inputs[0].shape, shape, source));
    if (!op_string_is(op, "mode", "nan"))
        return ir_keep_index_checks(ctx, value, source);
    return ir_select(ctx, op_is_within(ctx, ir_cast(ctx, DTYPE_INT64, given), extent), value,
                     op_number(ctx, value, dtype_is_float(ir_dtype(value)) ? NAN : 0));
}

/* Apart from the axis, each position in the indices must also be one in the data. */
static void require_element_indices(Op *op) {
    IrList data = op->inputs[0].shape, indices = op->inputs[1].shape;
    op_require_integers(op, 1);
    op_require_rank(op, 1, data.count);
    for (int i = 0, axis = op_axis(op, "axis", data.count); i < data.count; i++)
        if (i != axis && !op_may_hold(op, ir_le(op->ctx, indices.items[i], data.items[i])))
            op_fail(op, "the indices %s are larger than the data %s along axis %d",
                    op_show_shape(op, indices), op_show_shape(op, data), i);
}

static const IrType *gather_elements_type(Op *op) {
    require_element_indices(op);
    return op_with_shape(op, op->inputs[1].shape);
}

static const IrNode *gather_elements_element(Op *op, IrList index) {
    int axis = op_axis(op, "axis", index.count);
    return gather(op, index, axis, axis + 1, IR_LIST(op->ctx, op_read(op, &op->inputs[1], index)));
}

/* Indices of shape (..., depth) list positions along `depth` axes of the data, after `skipped`. */
typedef struct {
    IrList listed, indexed, rest;
} Coordinates;

static Coordinates read_coordinates(Op *op, int64_t skipped) {
    op_require_integers(op, 1);
    op_require_min_rank(op, 1, 1);
    IrList data = op->inputs[0].shape, indices = op->inputs[1].shape;
    int64_t depth = ir_int_or(ir_list_last(indices), -1);
    if (depth < 0 || skipped < 0 || skipped >= indices.count || depth > data.count - skipped ||
        !op_shapes_may_equal(op, ir_list_slice(data, 0, (int)skipped),
                             ir_list_slice(indices, 0, (int)skipped)))
        op_fail(op, "the indices %s do not list positions in the data %s",
                op_show_shape(op, indices), op_show_shape(op, data));
    int end = (int)(skipped + depth);
    return (Coordinates){ir_list_slice(indices, 0, indices.count - 1),
                         ir_list_slice(data, (int)skipped, end),
                         ir_list_slice(data, end, data.count)};
}

/* The positions that are listed at the start of `index`. */
static IrList listed_positions(Op *op, Coordinates coordinates, IrList index) {
    IrContext *ctx = op->ctx;
    IrList entry = ir_list_slice(index, 0, coordinates.listed.count);
    IrVector positions = {0};
    for (int i = 0; i < coordinates.indexed.count; i++)
        ir_push(ctx, &positions,
                op_read(op, &op->inputs[1], ir_list_append(ctx, entry, ir_int64(ctx, i))));
    return ir_finish(positions);
}

static const IrType *gather_nd_type(Op *op) {
    Coordinates coordinates = read_coordinates(op, op_int(op, "batch_dims"));
    return op_with_shape(op, ir_list_concat(op->ctx, coordinates.listed, coordinates.rest));
}

static const IrNode *gather_nd_element(Op *op, IrList index) {
    int skipped = (int)op_int(op, "batch_dims");
    Coordinates coordinates = read_coordinates(op, skipped);
    return gather(op, index, skipped, coordinates.listed.count,
                  listed_positions(op, coordinates, index));
}

/* Inputs 1 to `depth` each give the positions along one axis, and broadcast together. */
static Coordinates read_index_tensors(Op *op, int depth) {
    IrList data = op->inputs[0].shape, listed = IR_EMPTY;
    op_require_min_rank(op, 0, depth);
    for (int i = 1; i <= depth; i++) {
        op_require_integers(op, i);
        listed = op_broadcast(op, listed, op->inputs[i].shape);
    }
    return (Coordinates){listed, ir_list_slice(data, 0, depth),
                         ir_list_slice(data, depth, data.count)};
}

static IrList tensor_positions(Op *op, Coordinates coordinates, IrList index) {
    IrVector positions = {0};
    for (int i = 1; i <= coordinates.indexed.count; i++) {
        IrList entry = op_broadcast_index(op, op->inputs[i].shape, coordinates.listed, index);
        ir_push(op->ctx, &positions, op_read(op, &op->inputs[i], entry));
    }
    return ir_finish(positions);
}

static const IrType *index_tensor_type(Op *op) {
    Coordinates coordinates = read_index_tensors(op, op->input_count - 1);
    return op_with_shape(op, ir_list_concat(op->ctx, coordinates.listed, coordinates.rest));
}

static const IrNode *index_tensor_element(Op *op, IrList index) {
    Coordinates coordinates = read_index_tensors(op, op->input_count - 1);
    return gather(op, index, 0, coordinates.listed.count, tensor_positions(op, coordinates, index));
}

/* ---- Scattering ---- */

static const IrType *scattered_type(Op *op) {
    DType updates = op->inputs[op->input_count - 1].dtype, data = op->inputs[0].dtype;
    if (!dtype_is_void(updates) && !dtype_is_void(data) && !dtype_equal(updates, data))
        op_fail(op, "the updates hold %s, but the data holds %s", op_show_dtype(op, updates),
                op_show_dtype(op, data));
    return op_same_type(op);
}

/* Copies the data to the output, and begins a stage that visits each of `shape` in order. */
static OpStage *begin_scatter(Op *op, IrList shape, IrList *index) {
    OpStage *copy = op_output_stage(op, 0);
    op_compute(copy, op_read(op, &op->inputs[0], copy->index));
    OpStage *stage = op_stage(op, "scatter", IR_EMPTY);
    *index = op_ordered_axes(stage, shape);
    return stage;
}

static const IrNode *apply_reduction(IrContext *ctx, const char *reduction, const IrNode *old,
                                     const IrNode *update) {
    static const struct {
        const char *name;
        IrOperator combiner;
    } combiners[] = {
        {"add", IR_ADD}, {"mean", IR_ADD}, {"mul", IR_MUL}, {"min", IR_MIN}, {"max", IR_MAX}};
    for (int i = 0; i < COUNT_OF(combiners); i++)
        if (strcmp(reduction, combiners[i].name) == 0)
            update = op_combine(ctx, combiners[i].combiner, old, update);
    return strcmp(reduction, "mean") == 0 ? op_average(ctx, update, ir_int64(ctx, 2)) : update;
}

/* Runs `update` for the stage on many threads, if that gains. `targets` are the checked positions.
 */
static bool scatter_on_threads(const OpStage *stage, int begin, int end, IrList targets,
                               const IrNode *update) {
    Op *op = stage->op;
    IrContext *ctx = op->ctx;
    IrList index = ir_axis_vars(ctx, ir_finish(stage->axes)), shape = IR_EMPTY;
    IR_EACH (IrAxis, axis, stage->axes)
        shape = ir_list_append(ctx, shape, axis->extent);
    IrList listed = ir_list_slice(shape, begin, end),
           others = splice(ctx, shape, begin, end, IR_EMPTY),
           other_index = splice(ctx, index, begin, end, IR_EMPTY);
    if (!op_wants_threads(op, others, ir_product(ctx, listed)))
        return false;
    const IrNode *position = op_counter(ctx, "position"),
                 *key = op_flatten_index(
                     ctx, ir_list_slice(op->outputs[0].shape, begin, begin + targets.count),
                     targets);
    int count = 0; /* Of the other axes, those that the positions depend on are the lines. */
    for (int i = 0; i < others.count; i++)
        count = ir_contains(ctx, key, other_index.items[i]) ? i + 1 : count;
    OpLines lines = {ir_list_slice(others, 0, count), ir_list_slice(other_index, 0, count),
                     ir_product(ctx, listed)};
    IrList from = ir_list_slice(index, begin, end), to = op_unflatten_index(ctx, listed, position);
    op_parallel_updates(op, lines, position, ir_substitute_all(ctx, key, from, to),
                        ir_list_slice(other_index, count, others.count),
                        ir_list_slice(others, count, others.count),
                        ir_substitute_all(ctx, update, from, to));
    return true;
}

/* Ends the stage by updating the output at `index`, whose items from `begin` are `positions`. */
static void scatter(OpStage *stage, IrList index, int begin, int end, IrList positions,
                    const char *reduction, const IrNode *update) {
    Op *op = stage->op;
    IrContext *ctx = op->ctx;
    const OpTensor *out = &op->outputs[0];
    IrList target = data_index(op, index, begin, end, positions);
    const IrNode *value = apply_reduction(ctx, reduction, op_read(op, out, target), update);
    const IrNode *statement = op_write(op, out, target, value);
    if (!scatter_on_threads(stage, begin, end,
                            ir_list_slice(target, begin, begin + positions.count), statement))
        op_run(stage, statement);
}

static const IrType *scatter_elements_type(Op *op) {
    require_element_indices(op);
    op_require_shape(op, 2, op->inputs[1].shape);
    return scattered_type(op);
}

static void scatter_elements_kernel(Op *op) {
    IrList index;
    OpStage *stage = begin_scatter(op, op->inputs[1].shape, &index);
    int axis = op_axis(op, "axis", index.count);
    scatter(stage, index, axis, axis + 1, IR_LIST(op->ctx, op_read(op, &op->inputs[1], index)),
            op_string(op, "reduction"), op_read(op, &op->inputs[2], index));
}

static const IrType *scatter_nd_type(Op *op) {
    Coordinates coordinates = read_coordinates(op, 0);
    op_require_shape(op, 2, ir_list_concat(op->ctx, coordinates.listed, coordinates.rest));
    return scattered_type(op);
}

static void scatter_nd_kernel(Op *op) {
    Coordinates coordinates = read_coordinates(op, 0);
    IrList index;
    OpStage *stage = begin_scatter(op, op->inputs[2].shape, &index);
    scatter(stage, index, 0, coordinates.listed.count, listed_positions(op, coordinates, index),
            op_string(op, "reduction"), op_read(op, &op->inputs[2], index));
}

static const IrType *index_put_type(Op *op) {
    Coordinates coordinates = read_index_tensors(op, op->input_count - 2);
    op_require_broadcast(op, op->inputs[op->input_count - 1].shape,
                         ir_list_concat(op->ctx, coordinates.listed, coordinates.rest));
    return scattered_type(op);
}

static void index_put_kernel(Op *op) {
    Coordinates coordinates = read_index_tensors(op, op->input_count - 2);
    IrList shape = ir_list_concat(op->ctx, coordinates.listed, coordinates.rest), index;
    OpStage *stage = begin_scatter(op, shape, &index);
    scatter(stage, index, 0, coordinates.listed.count, tensor_positions(op, coordinates, index),
            op_int(op, "accumulate") ? "add" : "update",
            op_read_broadcast(op, &op->inputs[op->input_count - 1], shape, index));
}

#define REDUCTION "reduction: update|add|mul|mean|min|max = 'update'"

OP_FAMILY(index) = {
    {"R.take", "x, indices: operand, axis: int = None, mode: fast|clip|wrap|nan = 'fast' @0.27",
     take_type, .element = take_element},
    {"R.gather_elements", "data, indices, axis: int = 0", gather_elements_type,
     .element = gather_elements_element},
    {"R.gather_nd", "data, indices, batch_dims: int = 0", gather_nd_type,
     .element = gather_nd_element},
    {"R.index_tensor", "data, indices: tensors", index_tensor_type,
     .element = index_tensor_element},
    {"R.scatter_elements", "data, indices, updates, axis: int = 0, " REDUCTION,
     scatter_elements_type, .kernel = scatter_elements_kernel},
    {"R.scatter_nd", "data, indices, updates, " REDUCTION, scatter_nd_type,
     .kernel = scatter_nd_kernel},
    {"R.index_put", "data, indices: tensors, values, accumulate: bool = False", index_put_type,
     .kernel = index_put_kernel},
    {0},
};
