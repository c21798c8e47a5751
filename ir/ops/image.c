/* Operators that sample an image between its pixels. */
#include "ir/ops/layout.h"
#include "ir/ops/stage.h"

enum { MOST_TAPS = 4 };

/* The weights of the `count` pixels around a point that lies `fraction` past the middle-left one.
 */
static IrList tap_weights(IrContext *ctx, int count, const IrNode *fraction, double alpha) {
    const IrNode *rest = ir_sub(ctx, op_number(ctx, fraction, 1), fraction);
    if (count == 2)
        return IR_LIST(ctx, rest, fraction);
    /* Keys's cubic, written for the two pixels at distances t and 1 + t, where s = 1 - t. */
    const IrNode *near[2], *far[2];
    for (int side = 0; side < 2; side++) {
        const IrNode *t = side ? rest : fraction, *s = side ? fraction : rest;
        const IrNode *slope = op_with(ctx, IR_SUB, op_with(ctx, IR_MUL, t, alpha + 2), alpha + 3);
        near[side] = op_with(ctx, IR_ADD, ir_mul(ctx, slope, ir_mul(ctx, t, t)), 1);
        far[side] = op_with(ctx, IR_MUL, ir_mul(ctx, t, ir_mul(ctx, s, s)), alpha);
    }
    return IR_LIST(ctx, far[0], near[0], near[1], far[1]);
}

static const IrNode *floor_of(IrContext *ctx, const IrNode *value) {
    return ir_math(ctx, IR_INTRINSIC_FLOOR, value);
}

/* A whole float as an int64. Holding it in range first, NaN included, makes the cast defined. */
static const IrNode *to_position(IrContext *ctx, const IrNode *whole) {
    return ir_cast(ctx, DTYPE_INT64,
                   op_with(ctx, IR_MIN, op_with(ctx, IR_MAX, whole, -0x1p40), 0x1p40));
}

/* The pixels along one axis that a point is interpolated from; they may lie outside the image. */
typedef struct {
    IrList positions, weights;
} Taps;

static Taps taps_around(IrContext *ctx, int count, const IrNode *point, double alpha) {
    const IrNode *whole = floor_of(ctx, point);
    IrVector positions = {0};
    for (int i = 0; i < count; i++)
        ir_push(ctx, &positions, ir_add_int(ctx, to_position(ctx, whole), i + 1 - count / 2));
    return (Taps){ir_finish(positions), tap_weights(ctx, count, ir_sub(ctx, point, whole), alpha)};
}

/* A pixel of weight zero is not read, so an infinity or a NaN there does not reach the result. */
static const IrNode *weighted(IrContext *ctx, const IrNode *pixel, const IrNode *weight) {
    return ir_select(ctx, op_with(ctx, IR_EQ, weight, 0), weight, ir_mul(ctx, pixel, weight));
}

static const IrNode *sum_of(IrContext *ctx, IrList terms) {
    const IrNode *sum = terms.items[0];
    IR_EACH (IrNode, term, ir_list_slice(terms, 1, terms.count))
        sum = ir_add(ctx, sum, term);
    return sum;
}

/* ---- Resizing ---- */

static bool crops(const Op *op) {
    return op_string_is(op, "coordinate_transformation_mode", "tf_crop_and_resize");
}

/* One size, or none for the region of interest, stands for all. */
static void normalize_resize(Op *op) {
    IrContext *ctx = op->ctx;
    int rank = op->info->variant;
    const IrShape *size = ir_as_shape(op->arguments.items[1]);
    if (size && size->dimensions.count == 1)
        op->arguments = ir_list_with(
            ctx, op->arguments, 1, ir_shape(ctx, op_repeat(ctx, size->dimensions.items[0], rank)));
    IrList roi = op_list(op, "roi");
    if (roi.count == 1)
        op->attributes = ir_with_attribute(ctx, op->attributes, "roi",
                                           ir_array(ctx, op_repeat(ctx, roi.items[0], 2 * rank)));
}

static const IrType *resize_type(Op *op) {
    int rank = op->info->variant;
    OpLayout layout = op_layout(op, "layout", "NC");
    IrList data = op_standard_shape(&layout, 0), size = op->inputs[1].shape;
    if (size.count != rank)
        op_fail(op, "the size %s must have %d items", op_show_shape(op, size), rank);
    if (crops(op) && op_list(op, "roi").count != 2 * rank)
        op_fail(op, "'roi' must have %d items", 2 * rank);
    IR_EACH (IrNode, extent, ir_list_slice(data, 2, data.count))
        if (!op_may_hold(op, ir_binary_int(op->ctx, IR_GT, extent, 0)))
            op_fail(op, "cannot resize the empty image %s", op_show_shape(op, op->inputs[0].shape));
    IrList shape = ir_list_concat(op->ctx, ir_list_slice(data, 0, 2), size);
    return op_tensor_type(op, op_dtype(op, "out_dtype", op->inputs[0].dtype),
                          op_layout_shape(&layout, shape));
}

/* One spatial axis, of `from` pixels in the input and `to` in the output. */
typedef struct {
    Op *op;
    int axis;
    const IrNode *from, *to;
} Scaling;

static Scaling scaling_along(const OpLayout *layout, int axis) {
    Op *op = layout->op;
    return (Scaling){op, axis, op_standard_shape(layout, 0).items[2 + axis],
                     op->inputs[1].shape.items[axis]};
}

/* One float64 division of exact integers, so that whole numbers and ties come out exact. */
static const IrNode *ratio(IrContext *ctx, const IrNode *numerator, const IrNode *denominator) {
    return ir_div(ctx, ir_cast(ctx, DTYPE_FLOAT64, numerator),
                  ir_cast(ctx, DTYPE_FLOAT64, ir_binary_int(ctx, IR_MAX, denominator, 1)));
}

/* Where an output pixel lies among the input's. */
static const IrNode *source_point(Scaling scaling, const IrNode *position) {
    Op *op = scaling.op;
    IrContext *ctx = op->ctx;
    const char *key = "coordinate_transformation_mode";
    const IrNode *from = scaling.from, *to = scaling.to, *last = ir_add_int(ctx, from, -1);
    const IrNode *is_single = ir_binary_int(ctx, IR_EQ, to, 1);
    const IrNode *cornered = ratio(ctx, ir_mul(ctx, position, last), ir_add_int(ctx, to, -1));
    if (op_string_is(op, key, "asymmetric"))
        return ratio(ctx, ir_mul(ctx, position, from), to);
    if (op_string_is(op, key, "align_corners"))
        return cornered;
    if (crops(op)) {
        IrList roi = op_list(op, "roi");
        double begin = ir_as_float(roi.items[scaling.axis])->value;
        double end = ir_as_float(roi.items[op->info->variant + scaling.axis])->value;
        const IrNode *span = ir_cast(ctx, DTYPE_FLOAT64, last);
        const IrNode *along = ir_select(ctx, is_single, op_with(ctx, IR_MUL, span, 0.5), cornered);
        return ir_add(ctx, op_with(ctx, IR_MUL, span, begin),
                      op_with(ctx, IR_MUL, along, end - begin));
    }
    const IrNode *center = ir_mul(ctx, ir_add_int(ctx, ir_mul_int(ctx, position, 2), 1), from);
    if (!op_string_is(op, key, "tf_half_pixel_for_nn"))
        center = ir_sub(ctx, center, to);
    if (op_string_is(op, key, "pytorch_half_pixel"))
        center = ir_select(ctx, is_single, ir_int64(ctx, 0), center);
    return ratio(ctx, center, ir_mul_int(ctx, to, 2));
}

static const IrNode *round_point(Op *op, const IrNode *point) {
    IrContext *ctx = op->ctx;
    const char *key = "rounding_method";
    bool is_cornered = op_string_is(op, "coordinate_transformation_mode", "align_corners");
    if (op_string_is(op, key, "round") || (op_string_is(op, key, "") && is_cornered))
        return ir_math(ctx, IR_INTRINSIC_NEARBYINT, point);
    if (op_string_is(op, key, "round_prefer_floor"))
        return ir_math(ctx, IR_INTRINSIC_CEIL, op_with(ctx, IR_SUB, point, 0.5));
    if (op_string_is(op, key, "round_prefer_ceil"))
        return floor_of(ctx, op_with(ctx, IR_ADD, point, 0.5));
    return ir_math(ctx, op_string_is(op, key, "ceil") ? IR_INTRINSIC_CEIL : IR_INTRINSIC_FLOOR,
                   point);
}

/* How often each pixel is repeated, if the axis grows by a small whole factor; otherwise 0. */
static int64_t repetitions(Scaling scaling) {
    enum { LARGEST_FACTOR = 8 };
    Op *op = scaling.op;
    const char *mode = "coordinate_transformation_mode", *rounding = "rounding_method";
    bool rounds_down = op_string_is(op, rounding, "floor") || op_string_is(op, rounding, "");
    bool is_even =
        rounds_down ? op_string_is(op, mode, "asymmetric")
                    : op_string_is(op, mode, "half_pixel") && !op_string_is(op, rounding, "ceil");
    for (int64_t factor = 1; is_even && factor <= LARGEST_FACTOR; factor++)
        if (op_prove_equal(op, scaling.to, ir_mul_int(op->ctx, scaling.from, factor)))
            return factor;
    return 0;
}

static const IrNode *nearest_pixel(const OpLayout *layout, IrList index) {
    Op *op = layout->op;
    IrContext *ctx = op->ctx;
    for (int axis = 0; axis < op->info->variant; axis++) {
        Scaling scaling = scaling_along(layout, axis);
        int64_t factor = repetitions(scaling);
        if (factor) {
            index = ir_list_with(ctx, index, 2 + axis,
                                 ir_binary_int(ctx, IR_FLOOR_DIV, index.items[2 + axis], factor));
            continue;
        }
        OpStage *table = op_stage(op, "nearest", IR_LIST(ctx, scaling.to));
        const IrNode *whole = round_point(op, source_point(scaling, table->index.items[0]));
        const OpTensor *sources =
            op_compute(table, op_clamp(ctx, to_position(ctx, whole), scaling.from));
        index = ir_list_with(ctx, index, 2 + axis,
                             op_read(op, sources, ir_list_slice(index, 2 + axis, 3 + axis)));
    }
    return op_read(op, &op->inputs[0], op_layout_index(layout, index));
}

static Taps resize_taps(Scaling scaling, const IrNode *position) {
    Op *op = scaling.op;
    IrContext *ctx = op->ctx;
    int count = op_string_is(op, "method", "cubic") ? MOST_TAPS : 2;
    Taps taps =
        taps_around(ctx, count, source_point(scaling, position), op_float(op, "cubic_alpha"));
    if (count < MOST_TAPS || !op_int(op, "cubic_exclude"))
        return taps;
    IrVector inside = {0}, scaled = {0};
    for (int i = 0; i < count; i++)
        ir_push(ctx, &inside,
                ir_select(ctx, op_is_within(ctx, taps.positions.items[i], scaling.from),
                          taps.weights.items[i], ir_float(ctx, DTYPE_FLOAT64, 0)));
    IR_EACH (IrNode, weight, inside)
        ir_push(ctx, &scaled, ir_div(ctx, weight, sum_of(ctx, ir_finish(inside))));
    return (Taps){taps.positions, ir_finish(scaled)};
}

/* The taps of each output position along one axis, worked out once. */
typedef struct {
    const OpTensor *firsts, *weights[MOST_TAPS];
    int count;
} TapTables;

static TapTables tabulate_taps(Scaling scaling) {
    Op *op = scaling.op;
    DType dtype = op->inputs[0].dtype.bits > 32 ? DTYPE_FLOAT64 : DTYPE_FLOAT32;
    IrList shape = IR_LIST(op->ctx, scaling.to);
    OpStage *stage = op_stage(op, "first_tap", shape);
    Taps taps = resize_taps(scaling, stage->index.items[0]);
    TapTables tables = {op_compute(stage, taps.positions.items[0]), .count = taps.weights.count};
    for (int i = 0; i < tables.count; i++) {
        stage = op_stage(op, "weight", shape);
        const IrNode *weight = resize_taps(scaling, stage->index.items[0]).weights.items[i];
        tables.weights[i] = op_compute(stage, ir_cast(op->ctx, dtype, weight));
    }
    return tables;
}

/* Interpolates `source` along one axis. */
static const IrNode *interpolate(const OpLayout *layout, int axis, const TapTables *tables,
                                 const OpTensor *source, IrList index) {
    Op *op = layout->op;
    IrContext *ctx = op->ctx;
    IrList at = ir_list_slice(index, 2 + axis, 3 + axis);
    IrVector terms = {0};
    for (int i = 0; i < tables->count; i++) {
        const IrNode *weight = op_read(op, tables->weights[i], at);
        const IrNode *position = op_clamp(ctx, ir_add_int(ctx, op_read(op, tables->firsts, at), i),
                                          scaling_along(layout, axis).from);
        const IrNode *pixel = op_read(
            op, source, op_layout_index(layout, ir_list_with(ctx, index, 2 + axis, position)));
        ir_push(ctx, &terms, weighted(ctx, ir_cast(ctx, ir_dtype(weight), pixel), weight));
    }
    return sum_of(ctx, ir_finish(terms));
}

/* The weights are separable, so each axis has a stage, from the innermost. The tables come first,
 * so that those stages can share a loop over the channels. */
static const IrNode *interpolated_pixel(const OpLayout *layout, IrList index) {
    Op *op = layout->op;
    TapTables tables[OP_LAYOUT_MOST_AXES] = {0};
    for (int axis = 0; axis < op->info->variant; axis++)
        tables[axis] = tabulate_taps(scaling_along(layout, axis));
    const OpTensor *source = &op->inputs[0];
    IrList shape = op_standard_shape(layout, 0);
    for (int axis = op->info->variant - 1; axis > 0; axis--) {
        shape = ir_list_with(op->ctx, shape, 2 + axis, op->inputs[1].shape.items[axis]);
        OpStage *stage = op_stage(op, "resized", op_layout_shape(layout, shape));
        source = op_compute(stage, interpolate(layout, axis, &tables[axis], source,
                                               op_standard_index(layout, stage->index)));
    }
    return interpolate(layout, 0, &tables[0], source, index);
}

static const IrNode *resize_element(Op *op, IrList output_index) {
    IrContext *ctx = op->ctx;
    OpLayout layout = op_layout(op, "layout", "NC");
    IrList index = op_standard_index(&layout, output_index);
    const IrNode *value = op_string_is(op, "method", "nearest_neighbor")
                              ? nearest_pixel(&layout, index)
                              : interpolated_pixel(&layout, index);
    for (int axis = 0; crops(op) && axis < op->info->variant; axis++) {
        Scaling scaling = scaling_along(&layout, axis);
        const IrNode *point = source_point(scaling, index.items[2 + axis]);
        const IrNode *is_inside = ir_and(ctx, op_with(ctx, IR_GE, point, 0),
                                         ir_le(ctx, point, ir_add_int(ctx, scaling.from, -1)));
        value = ir_select(ctx, is_inside, value,
                          op_number(ctx, value, op_float(op, "extrapolation_value")));
    }
    return value;
}

/* ---- Sampling at the points of a grid of shape (batch, coordinate, ...), x first ---- */

static const IrType *grid_sample_type(Op *op) {
    IrContext *ctx = op->ctx;
    int rank = op_string_is(op, "layout", "NCHW") ? 4 : 5;
    op_require_rank(op, 0, rank);
    op_require_rank(op, 1, rank);
    IrList data = op->inputs[0].shape, points = ir_list_slice(op->inputs[1].shape, 2, rank);
    op_require_shape(
        op, 1, ir_list_concat(ctx, IR_LIST(ctx, data.items[0], ir_int64(ctx, rank - 2)), points));
    IR_EACH (IrNode, extent, ir_list_slice(data, 2, rank))
        if (!op_may_hold(op, ir_binary_int(ctx, IR_GT, extent, 0)))
            op_fail(op, "cannot sample the empty image %s", op_show_shape(op, data));
    return op_with_shape(op, ir_list_concat(ctx, ir_list_slice(data, 0, 2), points));
}

/* Moves a point outside the image into it, as "padding_mode" says. */
static const IrNode *fold_point(Op *op, const IrNode *point, const IrNode *extent) {
    IrContext *ctx = op->ctx;
    if (op_string_is(op, "padding_mode", "zeros"))
        return point;
    const IrNode *last = ir_cast(ctx, ir_dtype(point), ir_add_int(ctx, extent, -1));
    if (op_string_is(op, "padding_mode", "reflection")) {
        double margin = op_int(op, "align_corners") ? 0 : 0.5;
        const IrNode *period = op_with(
            ctx, IR_MAX, op_with(ctx, IR_MUL, op_with(ctx, IR_ADD, last, 2 * margin), 2), 1);
        const IrNode *distance =
            ir_math(ctx, IR_INTRINSIC_FABS, op_with(ctx, IR_ADD, point, margin));
        const IrNode *phase = ir_intrinsic(ctx, IR_INTRINSIC_FMOD, IR_LIST(ctx, distance, period));
        point = op_with(ctx, IR_SUB, ir_min(ctx, phase, ir_sub(ctx, period, phase)), margin);
    }
    return ir_min(ctx, op_with(ctx, IR_MAX, point, 0), last);
}

/* A stage with the pixel coordinate of each grid point along one spatial axis. */
static const OpTensor *grid_points(Op *op, int axis) {
    IrContext *ctx = op->ctx;
    IrList grid = op->inputs[1].shape;
    const IrNode *extent = op->inputs[0].shape.items[2 + axis];
    OpStage *stage = op_stage(op, "points", ir_list_without(ctx, grid, 1));
    IrList source = ir_list_insert(ctx, stage->index, 1, ir_int64(ctx, grid.count - 3 - axis));
    const IrNode *given =
        ir_cast(ctx, op_wide_dtype(op->result->dtype), op_read(op, &op->inputs[1], source));
    bool is_cornered = op_int(op, "align_corners");
    const IrNode *scaled =
        ir_mul(ctx, op_with(ctx, IR_ADD, given, 1), ir_add_int(ctx, extent, -is_cornered));
    const IrNode *point = op_with(ctx, IR_MUL, op_with(ctx, IR_SUB, scaled, !is_cornered), 0.5);
    return op_compute(stage, op_string_is(op, "method", "bicubic") ? point
                                                                   : fold_point(op, point, extent));
}

static Taps grid_taps(Op *op, const IrNode *point, const IrNode *extent) {
    IrContext *ctx = op->ctx;
    if (op_string_is(op, "method", "nearest"))
        return (Taps){IR_LIST(ctx, to_position(ctx, ir_math(ctx, IR_INTRINSIC_NEARBYINT, point))),
                      IR_LIST(ctx, op_number(ctx, point, 1))};
    if (op_string_is(op, "method", "bilinear"))
        return taps_around(ctx, 2, point, 0);
    /* The bicubic method folds each tap, and not the point. */
    Taps taps = taps_around(ctx, MOST_TAPS, point, -0.75);
    IrVector folded = {0};
    IR_EACH (IrNode, position, taps.positions)
        ir_push(ctx, &folded,
                to_position(ctx, fold_point(op, ir_cast(ctx, ir_dtype(point), position), extent)));
    return (Taps){ir_finish(folded), taps.weights};
}

/* The weighted sum over the taps of the axes that `source` does not index yet. */
static const IrNode *sample(Op *op, const Taps *taps, IrList source) {
    IrContext *ctx = op->ctx;
    IrList shape = op->inputs[0].shape;
    if (source.count == shape.count)
        return op_read_wide(op, &op->inputs[0], source);
    IrVector terms = {0};
    for (int i = 0; i < taps->positions.count; i++) {
        const IrNode *inner =
            sample(op, taps + 1, ir_list_append(ctx, source, taps->positions.items[i]));
        ir_push(ctx, &terms, weighted(ctx, inner, taps->weights.items[i]));
    }
    return sum_of(ctx, ir_finish(terms));
}

/* The taps of the grid point `at`, from tables that all the channels share. A tap outside the image
 * moves into it, and gets the weight zero. */
static Taps tabled_taps(Op *op, int axis, IrList at) {
    IrContext *ctx = op->ctx;
    const OpTensor *points = grid_points(op, axis);
    const IrNode *extent = op->inputs[0].shape.items[2 + axis];
    DType narrow =
        op_prove(op, ir_binary_int(ctx, IR_LE, extent, INT32_MAX)) ? DTYPE_INT32 : DTYPE_INT64;
    Taps tabled = {0};
    for (int i = 0; i < grid_taps(op, op_read(op, points, at), extent).positions.count; i++) {
        OpStage *stage = op_stage(op, "position", points->shape);
        Taps taps = grid_taps(op, op_read(op, points, stage->index), extent);
        const OpTensor *table =
            op_compute(stage, ir_cast(ctx, narrow, op_clamp(ctx, taps.positions.items[i], extent)));
        tabled.positions = ir_list_append(ctx, tabled.positions,
                                          ir_cast(ctx, DTYPE_INT64, op_read(op, table, at)));

        stage = op_stage(op, "weight", points->shape);
        taps = grid_taps(op, op_read(op, points, stage->index), extent);
        const IrNode *weight = taps.weights.items[i];
        table = op_compute(stage, ir_select(ctx, op_is_within(ctx, taps.positions.items[i], extent),
                                            weight, op_number(ctx, weight, 0)));
        tabled.weights = ir_list_append(ctx, tabled.weights, op_read(op, table, at));
    }
    return tabled;
}

static const IrNode *grid_sample_element(Op *op, IrList index) {
    Taps taps[OP_LAYOUT_MOST_AXES] = {0};
    for (int axis = 0; axis < index.count - 2; axis++)
        taps[axis] = tabled_taps(op, axis, ir_list_without(op->ctx, index, 1));
    return sample(op, taps, ir_list_slice(index, 0, 2));
}

static const IrType *affine_grid_type(Op *op) {
    IrContext *ctx = op->ctx;
    op_require_rank(op, 0, 3);
    IrList size = op->inputs[1].shape;
    IrList leading = IR_LIST(ctx, op->inputs[0].shape.items[0], ir_int64(ctx, size.count));
    op_require_shape(op, 0, ir_list_append(ctx, leading, ir_int64(ctx, size.count + 1)));
    return op_with_shape(op, ir_list_concat(ctx, leading, size));
}

static const IrNode *affine_grid_element(Op *op, IrList index) {
    IrContext *ctx = op->ctx;
    IrList size = op->inputs[1].shape, row = ir_list_slice(index, 0, 2);
    const IrNode *value =
        op_read_wide(op, &op->inputs[0], ir_list_append(ctx, row, ir_int64(ctx, size.count)));
    for (int axis = 0; axis < size.count; axis++) {
        const IrNode *extent = size.items[axis];
        const IrNode *offset =
            ir_sub(ctx, ir_mul_int(ctx, index.items[2 + axis], 2), ir_add_int(ctx, extent, -1));
        const IrNode *coordinate =
            ratio(ctx, offset, ir_add_int(ctx, extent, -op_int(op, "align_corners")));
        const IrNode *factor = op_read_wide(
            op, &op->inputs[0], ir_list_append(ctx, row, ir_int64(ctx, size.count - 1 - axis)));
        value = ir_add(ctx, value, ir_mul(ctx, factor, ir_cast(ctx, ir_dtype(factor), coordinate)));
    }
    return value;
}

#define RESIZE(rank, layout, rounding) \
    "data, size: shape, roi: floats = 0.0, layout: str = '" layout "', " \
    "method: nearest_neighbor|linear|cubic = 'linear', coordinate_transformation_mode: " \
    "half_pixel|pytorch_half_pixel|align_corners|asymmetric|tf_half_pixel_for_nn|" \
    "tf_crop_and_resize = 'half_pixel', " \
    "rounding_method: round|round_prefer_floor|round_prefer_ceil|floor|ceil| = '" rounding "', " \
    "cubic_alpha: float = -0.75, cubic_exclude: int = 0, extrapolation_value: float = 0.0, " \
    "out_dtype: dtype = 'void'", \
        resize_type, .element = resize_element, .normalize = normalize_resize, .variant = rank

OP_FAMILY(image) = {
    {"R.image.resize2d", RESIZE(2, "NCHW", "round")},
    {"R.image.resize3d", RESIZE(3, "NCDHW", "")},
    {"R.image.grid_sample",
     "data, grid, method: nearest|bilinear|bicubic = 'bilinear', layout: NCHW|NCDHW = 'NCHW', "
     "padding_mode: zeros|border|reflection = 'zeros', align_corners: bool = False",
     grid_sample_type, .element = grid_sample_element, .traits = OP_FLOATS},
    {"R.image.affine_grid", "data, size: shape, align_corners: bool = True", affine_grid_type,
     .element = affine_grid_element, .traits = OP_FLOATS},
    {0},
};
