/* Resize and Upsample. The usual cases are Relax's resizing of images. Any other resamples one axis
 * after another, with tables of positions and weights that are computed from the operands. */
#include <math.h>

#include "ir/ops/define.h"
#include "parser/onnx/ops/common.h"

typedef enum { NEAREST, LINEAR, CUBIC } Method;
typedef enum {
    HALF_PIXEL,
    PYTORCH_HALF_PIXEL,
    ASYMMETRIC,
    HALF_PIXEL_FOR_NEAREST,
    ALIGN_CORNERS,
    SYMMETRIC,
    CROP
} Transform;
#define TRANSFORMS \
    "half_pixel pytorch_half_pixel asymmetric tf_half_pixel_for_nn align_corners " \
    "half_pixel_symmetric tf_crop_and_resize"

typedef struct {
    int axis, place; /* In the input, and in the operands that list the axes. */
    const IrNode *from, *to;
    /* The scale is `gain / loss`. Both are tensors of float64, or NULL where it is `to / from`. */
    const IrNode *gain, *loss;
} Scaling;

typedef struct {
    OnnxNode *node;
    Method method;
    Transform transform;
    int listed;               /* How many axes the operands list. */
    VECTOR(Scaling) scalings; /* Only those that may change anything. */
} Resizing;

static const IrNode *real(OnnxNode *node, const IrNode *integer) {
    return ONNX(node, "R.full([], $, 'float64')", integer);
}

/* An empty tensor stands for an operand that is left out. */
static bool is_given(OnnxNode *node, const char *name, int count) {
    const IrNode *value = onnx_get(node, name);
    const IrNode *length = value ? ir_product(node->ctx, onnx_shape(node, name)) : NULL;
    if (!value || ir_is_int(length, 0))
        return false;
    onnx_require(node, ir_binary_int(node->ctx, IR_EQ, length, count),
                 arena_format(node->ctx->arena, "'%s' must have %d items", name, count));
    onnx_set(node, name,
             onnx_as_shape(node, value, IR_LIST(node->ctx, ir_int64(node->ctx, count))));
    return true;
}

/* ---- The result's shape ---- */

/* A scale such as 2 or 0.25 keeps the size a plain formula. Any other product is rounded to
 * float32, so that 0.7 of 10 pixels are 7. */
static void apply_scale(OnnxNode *node, Scaling *scaling) {
    enum { FRACTIONS = 256, LARGEST_SCALE = 1 << 20 };
    IrContext *ctx = node->ctx;
    const IrNode *scale = ONNX(
        node, "scale = R.astype(R.take(scales, R.const($)), 'float32'); scale", scaling->place);
    IrList literals;
    double value = 0;
    if (onnx_literals(node, scale, &literals) && op_get_number(literals.items[0], &value) &&
        !(value > 0 && value < LARGEST_SCALE))
        onnx_fail(node, "a scale must lie between 0 and %d", LARGEST_SCALE);
    if (value > 0 && value * FRACTIONS == floor(value * FRACTIONS)) {
        const IrNode *parts = ir_mul_int(ctx, scaling->from, (int64_t)(value * FRACTIONS));
        scaling->to = onnx_size(node, ir_binary_int(ctx, IR_FLOOR_DIV, parts, FRACTIONS));
        if (onnx_prove(node, ir_eq(ctx, ir_mul_int(ctx, scaling->to, FRACTIONS), parts)))
            return;
    } else {
        const IrNode *size = ONNX(node, "R.floor(R.full([], $, 'float32') * scale)", scaling->from);
        scaling->to = onnx_size(node, onnx_integers_of(node, size).items[0]);
    }
    scaling->gain = ONNX(node, "R.astype(scale, 'float64')");
    scaling->loss = real(node, ir_int64(ctx, 1));
}

/* Gives all the axes the least or the greatest of their scales. Halves of a pixel round up. */
static void keep_aspect_ratio(OnnxNode *node, Scaling *scalings, int count, IrOperator wins) {
    IrContext *ctx = node->ctx;
    const IrNode *gain = scalings[0].to, *loss = scalings[0].from;
    for (int i = 1; i < count; i++) {
        const IrNode *is_better = ir_binary(ctx, wins, ir_mul(ctx, scalings[i].to, loss),
                                            ir_mul(ctx, gain, scalings[i].from));
        gain = onnx_size(node, ir_select(ctx, is_better, scalings[i].to, gain));
        loss = onnx_size(node, ir_select(ctx, is_better, scalings[i].from, loss));
    }
    for (int i = 0; i < count; i++) {
        const IrNode *twice = ir_mul_int(ctx, ir_mul(ctx, scalings[i].from, gain), 2);
        scalings[i].to =
            onnx_size(node, ir_floor_div(ctx, ir_add(ctx, twice, loss),
                                         ir_binary_int(ctx, IR_MAX, ir_mul_int(ctx, loss, 2), 1)));
        scalings[i].gain = real(node, gain);
        scalings[i].loss = real(node, loss);
    }
}

static void read_scalings(Resizing *resizing) {
    enum { STRETCH, NOT_LARGER };
    OnnxNode *node = resizing->node;
    IrList shape = onnx_shape(node, "x"), axes = onnx_axes(node, "axes", shape.count);
    if (!axes.count)
        axes = onnx_range(node, 0, shape.count);
    resizing->listed = axes.count;
    bool has_scales = is_given(node, "scales", axes.count);
    if (has_scales == is_given(node, "sizes", axes.count))
        onnx_fail(node, "exactly one of 'scales' and 'sizes' must be given");
    IrList sizes = has_scales ? IR_EMPTY : onnx_sizes(node, onnx_integers(node, "sizes"));
    Scaling *scalings = ARENA_ARRAY(node->ctx->arena, Scaling, axes.count + 1);
    for (int i = 0; i < axes.count; i++) {
        int axis = (int)ir_int_or(axes.items[i], 0);
        scalings[i] = (Scaling){axis, i, shape.items[axis], has_scales ? NULL : sizes.items[i]};
        if (has_scales)
            apply_scale(node, &scalings[i]);
    }
    int policy = onnx_choice(node, "keep_aspect_ratio_policy", "stretch not_larger not_smaller");
    if (!has_scales && policy != STRETCH)
        keep_aspect_ratio(node, scalings, axes.count, policy == NOT_LARGER ? IR_LT : IR_GT);
    for (int i = 0; i < axes.count; i++)
        if (scalings[i].gain || resizing->transform == CROP ||
            !onnx_prove(node, ir_eq(node->ctx, scalings[i].from, scalings[i].to)))
            VECTOR_PUSH(node->ctx->arena, &resizing->scalings, scalings[i]);
}

/* ---- Images ---- */

/* Before opset 11, the nearest pixel is rounded up where the image shrinks, and otherwise down. */
static bool has_old_rounding(const Resizing *resizing) {
    return resizing->node->opset < 11 && resizing->method == NEAREST;
}

static bool filters(const Resizing *resizing) {
    return resizing->method != NEAREST && onnx_int(resizing->node, "antialias");
}

/* Returns NULL if Relax's operators cannot say it. */
static const IrNode *resize_image(const Resizing *resizing) {
    static const char *const methods[] = {"nearest_neighbor", "linear", "cubic"};
    OnnxNode *node = resizing->node;
    IrList shape = onnx_shape(node, "x");
    int rank = shape.count;
    if (rank < 3 || rank > 5 || resizing->transform > ALIGN_CORNERS ||
        (resizing->transform == HALF_PIXEL_FOR_NEAREST &&
         resizing->scalings.count < rank - 2 + (rank == 3)))
        return NULL;
    VECTOR_EACH (const Scaling, scaling, resizing->scalings) {
        bool grows = onnx_prove(node, ir_le(node->ctx, scaling->from, scaling->to));
        if (scaling->axis < 2 || (scaling->gain && resizing->transform != ALIGN_CORNERS) ||
            ((filters(resizing) || has_old_rounding(resizing)) && (!grows || scaling->gain)))
            return NULL;
        shape = ir_list_with(node->ctx, shape, scaling->axis, scaling->to);
    }
    ONNX(node, rank == 3 ? "x = R.expand_dims(x, 2); size = [1] + $" : "size = $",
         ir_list_slice(shape, 2, rank));
    const IrNode *result = ONNX(
        node,
        "$(x, size, method=$, coordinate_transformation_mode=coordinate_transformation_mode, "
        "rounding_method=nearest_mode, cubic_alpha=cubic_coeff_a, cubic_exclude=exclude_outside)",
        rank == 5 ? "R.image.resize3d" : "R.image.resize2d", methods[resizing->method]);
    return onnx_as_shape(node, result, shape);
}

/* ---- Any axis ---- */

/* Where each output position lies in the input. These are formulas of the names that
 * `find_points` sets. */
static const char *const source_points[] = {
    [HALF_PIXEL] = "center - 0.5",
    [PYTORCH_HALF_PIXEL] = "R.where(new > 1, center - 0.5, zero)",
    [ASYMMETRIC] = "corner",
    [HALF_PIXEL_FOR_NEAREST] = "center",
    [ALIGN_CORNERS] = "at * (old - 1) / R.maximum(new - 1, one)",
    [SYMMETRIC] = "(old - new * loss / gain) / 2 + center - 0.5",
    [CROP] = ("length = (end - start) * (old - 1)\n"
              "R.where(new > 1, at * length / (new - 1), length / 2) + start * (old - 1)"),
};

static void find_points(const Resizing *resizing, const Scaling *scaling) {
    OnnxNode *node = resizing->node;
    ONNX(node, "old = $; new = $; at = R.astype(R.arange($), 'float64')", real(node, scaling->from),
         real(node, scaling->to), scaling->to);
    ONNX(node, scaling->gain ? "gain = $; loss = $" : "gain = new; loss = old", scaling->gain,
         scaling->loss);
    ONNX(node, "corner = at * loss / gain; center = (at + 0.5) * loss / gain");
    /* A scale is only as exact as float32. Rounding to that keeps the ties that it stands for. */
    if (resizing->method == NEAREST && scaling->gain)
        ONNX(node, "corner = R.astype(R.astype(corner, 'float32'), 'float64')\n"
                   "center = R.astype(R.astype(center, 'float32'), 'float64')");
    if (resizing->transform == CROP)
        ONNX(node, "start = R.take(roi, R.const($)); end = R.take(roi, R.const($))", scaling->place,
             resizing->listed + scaling->place);
    onnx_set(node, "point", ONNX(node, source_points[resizing->transform]));
}

#define ROUNDINGS "round_prefer_floor round_prefer_ceil floor ceil"

static const IrNode *take_nearest(const Resizing *resizing, int axis) {
    static const char *const roundings[] = {"R.ceil(point - 0.5)", "R.floor(point + 0.5)",
                                            "R.floor(point)", "R.ceil(point)"};
    OnnxNode *node = resizing->node;
    const IrNode *whole = ONNX(node, has_old_rounding(resizing)
                                         ? "R.where(gain < loss, R.ceil(point), R.floor(point))"
                                         : roundings[onnx_choice(node, "nearest_mode", ROUNDINGS)]);
    return ONNX(node, "R.take(x, R.astype($, 'int64'), $, 'clip')", whole, axis);
}

/* A pixel of weight zero is not read, so an infinity there does not reach the result. */
#define WEIGHTED "R.where(weight == 0, weight, pixels * weight)"

/* Sums the few taps of a plain filter term by term, which keeps the whole a map. */
static const IrNode *sum_each_tap(OnnxNode *node, int axis, int64_t count) {
    IrList later_axes = onnx_range(node, 1, onnx_shape(node, "x").count - axis);
    for (int i = 0; i < count; i++) {
        ONNX(node,
             "tap = R.const($); weight = R.expand_dims(R.take(weights, tap, 0), $)\n"
             "pixels = R.take(x, R.take(taps, tap, 0), $, 'clip')",
             i, later_axes, axis);
        ONNX(node, i ? "y = y + " WEIGHTED : "y = " WEIGHTED);
    }
    return onnx_get(node, "y");
}

/* The tables have the shape (taps, positions). Antialiasing stretches the filter. */
static const IrNode *interpolate(const Resizing *resizing, int axis) {
    OnnxNode *node = resizing->node;
    const IrNode *reach = ir_int64(node->ctx, resizing->method == CUBIC ? 2 : 1);
    ONNX(node, filters(resizing) ? "shrink = R.where(gain < loss and gain > 0, gain / loss, one)"
                                 : "shrink = one");
    reach =
        onnx_size(node, onnx_integers_of(node, ONNX(node, "R.ceil($ / shrink)", reach)).items[0]);
    ONNX(node,
         "reach = $; steps = R.astype(R.arange(1 - reach, 1 + reach), 'float64')\n"
         "taps = R.expand_dims(steps, 1) + R.floor(point); d = R.abs(taps - point) * shrink",
         reach);
    ONNX(node,
         resizing->method == LINEAR
             ? "weights = R.nn.relu(1 - d)"
             : "a = cubic_coeff_a; far = R.where(d < 2, a * (d - 1) * (d - 2) * (d - 2), zero)\n"
               "weights = R.where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, far)");
    if (onnx_int(node, "exclude_outside"))
        ONNX(node, "weights = R.where(taps >= 0 and taps < old, weights, zero)");
    if (filters(resizing) || onnx_int(node, "exclude_outside"))
        ONNX(node,
             "total = R.sum(weights, 0); weights = weights / R.where(total == 0, one, total)");
    ONNX(node, "weights = R.astype(weights, x.dtype); taps = R.astype(taps, 'int64')");
    if (!filters(resizing) && ir_as_int(reach))
        return sum_each_tap(node, axis, 2 * ir_int_or(reach, 0));
    return ONNX(node,
                "weight = R.expand_dims(weights, $); pixels = R.take(x, taps, $, 'clip')\n"
                "R.sum(" WEIGHTED ", $)",
                onnx_range(node, 2, onnx_shape(node, "x").count - axis + 1), axis, axis);
}

static const IrNode *resample(const Resizing *resizing) {
    OnnxNode *node = resizing->node;
    int rank = onnx_shape(node, "x").count;
    if (resizing->transform == CROP && !is_given(node, "roi", 2 * resizing->listed))
        onnx_fail(node, "'tf_crop_and_resize' needs 'roi'");
    if (resizing->transform == CROP)
        ONNX(node, "roi = R.astype(roi, 'float64'); outside = R.const(False)");
    ONNX(node, "zero = R.const(0, 'float64'); one = R.const(1, 'float64')");
    VECTOR_EACH (const Scaling, scaling, resizing->scalings) {
        find_points(resizing, scaling);
        onnx_set(
            node, "x",
            (resizing->method == NEAREST ? take_nearest : interpolate)(resizing, scaling->axis));
        if (resizing->transform == CROP)
            ONNX(node, "outside = outside or $",
                 onnx_along(node, ONNX(node, "point < 0 or point > old - 1"), scaling->axis, rank));
    }
    return ONNX(node, resizing->transform == CROP
                          ? "R.where(outside, R.full([], extrapolation_value, x.dtype), x)"
                          : "x");
}

static const IrNode *resize(OnnxNode *node) {
    Resizing resizing = {node, onnx_choice(node, "mode", "nearest linear cubic"),
                         onnx_choice(node, "coordinate_transformation_mode", TRANSFORMS)};
    onnx_choice(node, "nearest_mode", ROUNDINGS);
    read_scalings(&resizing);
    if (!resizing.scalings.count)
        return onnx_get(node, "x");
    DType dtype = ir_dtype(onnx_get(node, "x"));
    if (resizing.method != NEAREST && (!dtype_is_float(dtype) || dtype.bits < 32))
        ONNX(node, "x = R.astype(x, $)", dtype.bits < 32 ? DTYPE_FLOAT32 : DTYPE_FLOAT64);
    const IrNode *result = resize_image(&resizing);
    if (!result)
        result = resample(&resizing);
    if (resizing.method != NEAREST && !dtype_is_float(dtype))
        result = ONNX(node, "R.clip(R.round($), $, $)", result, ir_lowest(node->ctx, dtype),
                      ir_highest(node->ctx, dtype));
    return onnx_cast(node, result, dtype);
}

/* The older operators have one way to do what the attributes of opset 11 choose. */
static const IrNode *upsample(OnnxNode *node) {
    if (ir_as_array(onnx_get(node, "scales")))
        ONNX(node, "scales = R.const(scales, 'float32')");
    ONNX(node,
         "coordinate_transformation_mode = 'asymmetric'; nearest_mode = 'floor'; antialias = 0\n"
         "keep_aspect_ratio_policy = 'stretch'; exclude_outside = 0; cubic_coeff_a = -0.75");
    return resize(node);
}

ONNX_FAMILY(resize) = {
    {"Upsample", "x, scales", "scales, mode = 'nearest'", .convert = upsample},
    {"Resize", "x, scales", "mode = 'nearest'", .convert = upsample},
    {"Resize", "x, roi = None, scales = None, sizes = None",
     "antialias = 0, axes = None, coordinate_transformation_mode = 'half_pixel', cubic_coeff_a = "
     "-0.75, "
     "exclude_outside = 0, extrapolation_value = 0.0, keep_aspect_ratio_policy = 'stretch', "
     "mode = 'nearest', nearest_mode = 'round_prefer_floor'",
     .convert = resize, .since = 11},
    {0},
};
