/* Operators that cut tensors into parts, or join them. */
#include <inttypes.h>

#include "ir/ops/stage.h"
#include "support/integer.h"

/* A literal bound this large means "to the end", whatever the extent. */
#define FAR_AWAY ((int64_t)1 << 62)

/* ---- Joining ---- */

static _Noreturn void fail_to_join(Op *op, int input) {
    op_fail(op, "shapes %s and %s cannot be joined", op_show_shape(op, op->inputs[0].shape),
            op_show_shape(op, op->inputs[input].shape));
}

/* With no axis, the tensors are flattened first. */
static IrList joined_shape(Op *op, int input) {
    IrList shape = op->inputs[input].shape;
    return op_has(op, "axis") ? shape : IR_LIST(op->ctx, ir_product(op->ctx, shape));
}

static int concat_axis(Op *op) {
    return op_has(op, "axis") ? op_axis(op, "axis", op->inputs[0].shape.count) : 0;
}

static const IrType *concat_type(Op *op) {
    IrContext *ctx = op->ctx;
    IrList first = joined_shape(op, 0);
    int axis = concat_axis(op);
    const IrNode *total = first.items[axis];
    for (int i = 1; i < op->input_count; i++) {
        IrList shape = joined_shape(op, i);
        if (shape.count != first.count ||
            !op_shapes_may_equal(op, ir_list_without(ctx, shape, axis),
                                 ir_list_without(ctx, first, axis)))
            fail_to_join(op, i);
        total = ir_add(ctx, total, shape.items[axis]);
    }
    return op_tensor_type(op, op_common_dtype(op, 0, op->input_count),
                          ir_list_with(ctx, first, axis, total));
}

/* Chooses, by halving, the one of `values` whose range holds `position`. */
static const IrNode *choose(IrContext *ctx, const IrNode *position, IrList starts, IrList values) {
    int half = values.count / 2, count = values.count;
    if (half == 0)
        return values.items[0];
    return ir_if_then_else(
        ctx, ir_lt(ctx, position, starts.items[half]),
        choose(ctx, position, ir_list_slice(starts, 0, half), ir_list_slice(values, 0, half)),
        choose(ctx, position, ir_list_slice(starts, half, count),
               ir_list_slice(values, half, count)));
}

static const IrNode *concat_element(Op *op, IrList index) {
    IrContext *ctx = op->ctx;
    int axis = concat_axis(op);
    IrVector starts = {0}, values = {0};
    const IrNode *start = ir_int64(ctx, 0);
    for (int i = 0; i < op->input_count; i++) {
        IrList shape = joined_shape(op, i);
        if (ir_is_int(shape.items[axis], 0))
            continue;
        IrList within = ir_list_with(ctx, index, axis, ir_sub(ctx, index.items[axis], start));
        IrList source = op_reshape_index(op, op->inputs[i].shape, shape, within);
        ir_push(ctx, &starts, start);
        ir_push(ctx, &values, op_read(op, &op->inputs[i], source));
        start = op_simplify(op, ir_add(ctx, start, shape.items[axis]));
    }
    return choose(ctx, index.items[axis], ir_finish(starts), ir_finish(values));
}

static const IrType *stack_type(Op *op) {
    IrList shape = op->inputs[0].shape;
    for (int i = 1; i < op->input_count; i++)
        if (!op_shapes_may_equal(op, shape, op->inputs[i].shape))
            fail_to_join(op, i);
    shape = ir_list_insert(op->ctx, shape, op_axis(op, "axis", shape.count + 1),
                           ir_int64(op->ctx, op->input_count));
    return op_tensor_type(op, op_common_dtype(op, 0, op->input_count), shape);
}

static const IrNode *stack_element(Op *op, IrList index) {
    IrContext *ctx = op->ctx;
    int axis = op_axis(op, "axis", index.count);
    IrVector starts = {0}, values = {0};
    for (int i = 0; i < op->input_count; i++) {
        ir_push(ctx, &starts, ir_int64(ctx, i));
        ir_push(ctx, &values, op_read(op, &op->inputs[i], ir_list_without(ctx, index, axis)));
    }
    return choose(ctx, index.items[axis], ir_finish(starts), ir_finish(values));
}

/* The grid's axis that a vector runs along, and the reverse: "xy" swaps the first two. */
static int grid_axis(Op *op, int input) {
    bool swaps = op_string_is(op, "indexing", "xy") && op->input_count > 1 && input < 2;
    return swaps ? 1 - input : input;
}

static const IrType *meshgrid_type(Op *op) {
    IrContext *ctx = op->ctx;
    IrVector shape = {0};
    for (int i = 0; i < op->input_count; i++) {
        IrList vector = op->inputs[grid_axis(op, i)].shape;
        if (vector.count > 1)
            op_require_rank(op, grid_axis(op, i), 1);
        ir_push(ctx, &shape, ir_product(ctx, vector));
    }
    DType dtype = op_common_dtype(op, 0, op->input_count);
    const IrType *grid = op_tensor_type(op, dtype, ir_finish(shape));
    return ir_tuple_type(ctx, op_repeat(ctx, IR_NODE(grid), op->input_count));
}

static void meshgrid_kernel(Op *op) {
    for (int i = 0; i < op->input_count; i++) {
        OpStage *stage = op_output_stage(op, i);
        int axis = grid_axis(op, i);
        IrList source = ir_list_slice(stage->index, axis, axis + op->inputs[i].shape.count);
        op_compute(stage, op_read(op, &op->inputs[i], source));
    }
}

/* ---- Slicing ---- */

/* The positions start, start + step, ... that a Python slice takes from an axis. */
typedef struct {
    const IrNode *start, *step, *length;
    bool is_assumed; /* The bounds were promised to lie within the axis, and are not clamped. */
} Slice;

enum { SIMPLE_EXTENT = 24 }; /* In nodes. */

/* A bound that may count from the end, held within [low, high]. */
static const IrNode *slice_bound(Op *op, const IrNode *bound, const IrNode *extent,
                                 const IrNode *low, const IrNode *high) {
    IrContext *ctx = op->ctx;
    int64_t literal = ir_int_or(bound, 0);
    if (literal >= FAR_AWAY || literal <= -FAR_AWAY)
        return literal > 0 ? high : low;
    const IrNode *from_end = ir_max(ctx, ir_add(ctx, bound, extent), low);
    return op_simplify(op, ir_select(ctx, ir_binary_int(ctx, IR_LT, bound, 0), from_end,
                                     ir_min(ctx, bound, high)));
}

/* The distance from `begin` up to `end`, or a negative number if the slice is empty. Each bound is
 * clamped on one side only, so `extent` stands here less often than in the clamped bounds. */
static const IrNode *short_distance(Op *op, const IrNode *begin, const IrNode *end,
                                    const IrNode *extent) {
    IrContext *ctx = op->ctx;
    int64_t first = int_max(ir_int_or(begin, 0), -FAR_AWAY), last = ir_int_or(end, 0);
    const IrNode *stop = last >= FAR_AWAY ? extent
                         : last < 0       ? ir_add_int(ctx, extent, int_max(last, -FAR_AWAY))
                                          : ir_min(ctx, extent, end);
    if (first >= 0)
        return ir_add_int(ctx, stop, -int_min(first, FAR_AWAY));
    const IrNode *start = ir_add_int(ctx, extent, first);
    return ir_min(ctx, stop, op_simplify(op, ir_sub(ctx, stop, start)));
}

static Slice slice_axis(Op *op, const IrNode *extent, const IrNode *begin, const IrNode *end,
                        const IrNode *step, bool is_within) {
    IrContext *ctx = op->ctx;
    if (ir_is_int(step, 0))
        op_fail(op, "a step must not be zero");
    const IrNode *zero = ir_int64(ctx, 0), *descends = ir_lt(ctx, step, zero);
    /* The plain form proves that the parts of an axis add up to it, but would double with each
     * slice of a slice. */
    const IrNode *distance = !is_within && extent->size > SIMPLE_EXTENT && ir_as_int(begin) &&
                                     ir_as_int(end) && ir_is_int(descends, false)
                                 ? short_distance(op, begin, end, extent)
                                 : NULL;
    if (!is_within) {
        const IrNode *low = ir_select(ctx, descends, ir_int64(ctx, -1), zero);
        const IrNode *high = ir_add(ctx, extent, low);
        begin = slice_bound(op, begin, extent, low, high);
        end = slice_bound(op, end, extent, low, high);
    }
    if (!distance)
        distance = ir_select(ctx, descends, ir_sub(ctx, begin, end), ir_sub(ctx, end, begin));
    const IrNode *held =
        ir_binary_int(ctx, IR_MAX, ir_binary_int(ctx, IR_MIN, step, FAR_AWAY), -FAR_AWAY);
    const IrNode *stride =
        ir_max(ctx, ir_max(ctx, held, ir_mul_int(ctx, held, -1)), ir_int64(ctx, 1));
    const IrNode *length = ir_ceil_div(ctx, distance, stride);
    return (Slice){begin, held, op_simplify(op, is_within ? length : ir_max(ctx, length, zero)),
                   is_within};
}

static const IrNode *slice_position(IrContext *ctx, Slice slice, const IrNode *position) {
    return ir_add(ctx, ir_mul(ctx, position, slice.step), slice.start);
}

/* The slice of each axis of the input. */
static const Slice *strided_slices(Op *op) {
    IrContext *ctx = op->ctx;
    IrList shape = op->inputs[0].shape, axes = op->inputs[1].shape;
    const IrNode *one = ir_int64(ctx, 1);
    for (int i = 2; i < op->input_count; i++)
        if (op->inputs[i].shape.count != axes.count)
            op_fail(op, "%s and the axes %s differ in length",
                    op_show_shape(op, op->inputs[i].shape), op_show_shape(op, axes));
    Slice *slices = ARENA_ARRAY(ctx->arena, Slice, shape.count + 1);
    for (int i = 0; i < axes.count; i++) {
        if (!ir_as_int(axes.items[i]))
            op_fail(op, "the axes must be literals");
        int axis = op_wrap_axis(op, ir_int_or(axes.items[i], 0), shape.count);
        if (slices[axis].start)
            op_fail(op, "'axes' names axis %d twice", axis);
        const IrNode *begin = op->inputs[2].shape.items[i], *end = op->inputs[3].shape.items[i];
        const IrNode *step = op->input_count > 4 ? op->inputs[4].shape.items[i] : one;
        /* A literal that counts from the end, or that means "to the end", keeps its meaning. */
        bool is_within = op_int(op, "assume_inbound") && ir_int_or(begin, 0) >= 0 &&
                         ir_int_or(end, 0) >= 0 && ir_int_or(end, 0) < FAR_AWAY;
        slices[axis] = slice_axis(op, shape.items[axis], begin, end, step, is_within);
    }
    for (int axis = 0; axis < shape.count; axis++)
        if (!slices[axis].start)
            slices[axis] = (Slice){ir_int64(ctx, 0), one, shape.items[axis]};
    return slices;
}

static const IrType *strided_slice_type(Op *op) {
    const Slice *slices = strided_slices(op);
    IrVector shape = {0};
    for (int i = 0; i < op->inputs[0].shape.count; i++)
        ir_push(op->ctx, &shape, slices[i].length);
    return op_with_shape(op, ir_finish(shape));
}

/* The position that the slice takes at `step`, checked if it may leave the axis. */
static const IrNode *checked_position(Op *op, Slice slice, const IrNode *step,
                                      const IrNode *extent) {
    const IrNode *position = slice_position(op->ctx, slice, step);
    if (!slice.is_assumed)
        return position;
    Arith *arith = op_arith(op);
    int mark = arith_mark(arith);
    arith_bind_range(arith, ir_as_var(step), ir_int64(op->ctx, 0), slice.length);
    position = op_checked(op, position, extent, false);
    arith_restore(arith, mark);
    return position;
}

static const IrNode *strided_slice_element(Op *op, IrList index) {
    const Slice *slices = strided_slices(op);
    IrVector source = {0};
    for (int i = 0; i < index.count; i++)
        ir_push(op->ctx, &source,
                checked_position(op, slices[i], index.items[i], op->inputs[0].shape.items[i]));
    return op_read(op, &op->inputs[0], ir_finish(source));
}

static const IrType *dynamic_slice_type(Op *op) {
    int rank = op->inputs[0].shape.count;
    for (int i = 1; i < op->input_count; i++) {
        op_require_integers(op, i);
        op_require_shape(op, i, IR_LIST(op->ctx, ir_int64(op->ctx, rank)));
    }
    return ir_unshaped_tensor_type(op->ctx, op->inputs[0].dtype, rank);
}

static Slice dynamic_slice(Op *op, int axis) {
    IrContext *ctx = op->ctx;
    const IrNode *given[3];
    for (int i = 0; i < COUNT_OF(given); i++)
        given[i] = ir_cast(ctx, DTYPE_INT64,
                           op_read(op, &op->inputs[i + 1], IR_LIST(ctx, ir_int64(ctx, axis))));
    return slice_axis(op, op->inputs[0].shape.items[axis], given[0], given[1], given[2], false);
}

static void dynamic_lengths_kernel(Op *op) {
    IrVector axes = {0}, lengths = {0};
    for (int axis = 0; axis < op->inputs[0].shape.count; axis++) {
        ir_push(op->ctx, &axes, ir_int64(op->ctx, axis));
        ir_push(op->ctx, &lengths, dynamic_slice(op, axis).length);
    }
    OpStage *stage = op_output_stage(op, 0);
    op_compute(stage, choose(op->ctx, stage->index.items[0], ir_finish(axes), ir_finish(lengths)));
}

static void dynamic_slice_kernel(Op *op) {
    OpStage *stage = op_output_stage(op, 0);
    IrVector source = {0};
    for (int i = 0; i < stage->index.count; i++)
        ir_push(op->ctx, &source,
                slice_position(op->ctx, dynamic_slice(op, i), stage->index.items[i]));
    op_compute(stage, op_read(op, &op->inputs[0], ir_finish(source)));
}

static const IrNode *dynamic_slice_expand(Op *op) {
    const IrType *lengths = ir_tensor_type(op->ctx, DTYPE_INT64, op->inputs[1].shape);
    IrList shape =
        op_name_dimensions(op, op_kernel_call(op, "slice_shape", lengths, dynamic_lengths_kernel));
    return op_kernel_call(op, "dynamic_strided_slice", op_with_shape(op, shape),
                          dynamic_slice_kernel);
}

static Slice scattered_slice(Op *op, int axis) {
    const IrNode *given[3];
    for (int i = 0; i < COUNT_OF(given); i++) {
        op_require_integers(op, i + 2);
        given[i] = ir_cast(op->ctx, DTYPE_INT64, op->inputs[i + 2].scalar);
    }
    if (!op_may_hold(op, ir_binary_int(op->ctx, IR_GT, given[2], 0)))
        op_fail(op, "the step must be positive");
    return slice_axis(op, op->inputs[0].shape.items[axis], given[0], given[1], given[2], false);
}

static const IrType *slice_scatter_type(Op *op) {
    IrList shape = op->inputs[0].shape;
    int axis = op_axis(op, "axis", shape.count);
    op_require_shape(op, 1, ir_list_with(op->ctx, shape, axis, scattered_slice(op, axis).length));
    return op_tensor_type(op, op_common_dtype(op, 0, 2), shape);
}

static const IrNode *slice_scatter_element(Op *op, IrList index) {
    IrContext *ctx = op->ctx;
    int axis = op_axis(op, "axis", index.count);
    Slice slice = scattered_slice(op, axis);
    const IrNode *offset = ir_sub(ctx, index.items[axis], slice.start);
    const IrNode *position = ir_floor_div(ctx, offset, slice.step);
    const IrNode *is_replaced =
        ir_and(ctx, op_is_within(ctx, position, slice.length),
               ir_binary_int(ctx, IR_EQ, ir_floor_mod(ctx, offset, slice.step), 0));
    return ir_if_then_else(ctx, is_replaced,
                           op_read(op, &op->inputs[1], ir_list_with(ctx, index, axis, position)),
                           op_read(op, &op->inputs[0], index));
}

enum { MOST_SECTIONS = 1 << 16 };

/* Where each part begins, and then where the last one ends. */
static IrList split_points(Op *op, const IrNode *extent) {
    IrContext *ctx = op->ctx;
    const IrNode *given = ir_attribute(op->attributes, "indices_or_sections");
    IrVector points = {0};
    ir_push(ctx, &points, ir_int64(ctx, 0));
    if (ir_as_array(given)) {
        IR_EACH (IrNode, point, ir_as_array(given)->items)
            ir_push(ctx, &points, slice_bound(op, point, extent, points.items[0], extent));
    } else {
        int64_t sections = op_positive(op, "indices_or_sections");
        if (sections > MOST_SECTIONS)
            op_fail(op, "%" PRId64 " sections are more than the limit of %d", sections,
                    MOST_SECTIONS);
        const IrNode *size = ir_ceil_div(ctx, extent, given);
        /* A symbolic extent is taken to fill every section but the last, as TVM's types do. */
        if (!ir_as_int(extent))
            op_may_hold(op, ir_le(ctx, ir_mul_int(ctx, size, sections - 1), extent));
        for (int64_t i = 1; i < sections; i++) {
            const IrNode *point = ir_mul_int(ctx, size, i);
            ir_push(ctx, &points, ir_as_int(extent) ? ir_min(ctx, point, extent) : point);
        }
    }
    ir_push(ctx, &points, extent);
    return ir_finish(points);
}

static const IrType *split_type(Op *op) {
    IrContext *ctx = op->ctx;
    IrList shape = op->inputs[0].shape;
    int axis = op_axis(op, "axis", shape.count);
    IrList points = split_points(op, shape.items[axis]);
    bool has_indices = ir_as_array(ir_attribute(op->attributes, "indices_or_sections"));
    IrVector parts = {0};
    for (int i = 1; i < points.count; i++) {
        const IrNode *length = ir_sub(ctx, points.items[i], points.items[i - 1]);
        length = has_indices ? ir_binary_int(ctx, IR_MAX, length, 0) : length;
        ir_push(ctx, &parts, IR_NODE(op_with_shape(op, ir_list_with(ctx, shape, axis, length))));
    }
    /* TVM gives a single part as itself. */
    return parts.count == 1 ? ir_as_type(parts.items[0]) : ir_tuple_type(ctx, ir_finish(parts));
}

static void split_kernel(Op *op) {
    int axis = op_axis(op, "axis", op->inputs[0].shape.count);
    IrList points = split_points(op, op->inputs[0].shape.items[axis]);
    for (int i = 0; i < points.count - 1; i++) {
        OpStage *stage = op_output_stage(op, i);
        const IrNode *source = ir_add(op->ctx, stage->index.items[axis], points.items[i]);
        op_compute(stage,
                   op_read(op, &op->inputs[0], ir_list_with(op->ctx, stage->index, axis, source)));
    }
}

OP_FAMILY(slice) = {
    {"R.concat", "tensors: tensors, axis: optional_int = 0", concat_type,
     .element = concat_element},
    {"R.stack", "tensors: tensors, axis: int = 0", stack_type, .element = stack_element},
    {"R.meshgrid", "tensors: tensors, indexing: ij|xy = 'ij'", meshgrid_type,
     .kernel = meshgrid_kernel},
    {"R.strided_slice",
     "x, axes: scalars, begin: scalars, end: scalars, strides: scalars = None, "
     "assume_inbound: bool = False",
     strided_slice_type, .element = strided_slice_element},
    {"R.dynamic_strided_slice", "x, begin, end, strides", dynamic_slice_type,
     .expand = dynamic_slice_expand},
    {"R.slice_scatter",
     "input_tensor, src, start: scalar, end: scalar, step: scalar, axis: int = 0",
     slice_scatter_type, .element = slice_scatter_element},
    {"R.split", "x, indices_or_sections: int_or_ints, axis: int = 0", split_type,
     .kernel = split_kernel},
    {0},
};
