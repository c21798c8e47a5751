/* Operators that pool regions of an image, or decode a detector's boxes.
 *
 * A row of `rois` is (image, left, top, right, bottom). Each region is cut into a grid of bins. */
#include "ir/ops/reduce.h"
#include "ir/ops/steps.h"

enum { DATA, ROIS };
enum { ROWS, COLUMNS };

/* Orders the items for the axes of the data or of the result as "layout" says. */
static IrList in_layout(Op *op, const IrNode *first, const IrNode *channel, IrList spatial) {
    IrList rest =
        ir_list_insert(op->ctx, spatial, op_string_is(op, "layout", "NHWC") ? 2 : 0, channel);
    return ir_list_insert(op->ctx, rest, 0, first);
}

static const IrNode *channel_count(Op *op) {
    return op->inputs[DATA].shape.items[op_string_is(op, "layout", "NHWC") ? 3 : 1];
}

static const IrNode *image_extent(Op *op, int axis) {
    return op->inputs[DATA].shape.items[axis + (op_string_is(op, "layout", "NHWC") ? 1 : 2)];
}

static const IrType *regions_type(Op *op) {
    IrContext *ctx = op->ctx;
    op_require_rank(op, DATA, 4);
    op_require_rank(op, ROIS, 2);
    const IrNode *count = op->inputs[ROIS].shape.items[0];
    op_require_shape(op, ROIS, IR_LIST(ctx, count, ir_int64(ctx, 5)));
    for (int axis = ROWS; axis <= COLUMNS; axis++)
        if (!op_may_hold(op, ir_binary_int(ctx, IR_GT, image_extent(op, axis), 0)))
            op_fail(op, "cannot pool the empty image %s",
                    op_show_shape(op, op->inputs[DATA].shape));
    return op_with_shape(op, in_layout(op, count, channel_count(op), op_list(op, "pooled_size")));
}

/* The work on one bin of one region, for all the channels. */
typedef struct {
    Op *op;
    OpStage *stage;
    const OpTensor *totals;
    IrVector setup; /* The statements that set the bin's variables. */
    const IrNode *image;
} Bin;

static const IrNode *named(Bin *bin, IrVector *steps, const char *name, const IrNode *value) {
    const IrNode *variable = op_variable(bin->stage, name, ir_dtype(value));
    ir_push(bin->op->ctx, steps, op_assign(bin->op->ctx, variable, value));
    return variable;
}

/* A float as an int64 in [0, limit]. Anything that is not finite gives 0. */
static const IrNode *held_within(IrContext *ctx, const IrNode *value, const IrNode *limit) {
    const IrNode *held =
        ir_min(ctx, op_with(ctx, IR_MAX, value, 0), ir_cast(ctx, ir_dtype(value), limit));
    held =
        ir_select(ctx, ir_math(ctx, IR_INTRINSIC_ISFINITE, value), held, op_number(ctx, value, 0));
    return ir_min(ctx, ir_cast(ctx, DTYPE_INT64, held), limit);
}

static const IrNode *region_item(const Bin *bin, int column) {
    Op *op = bin->op;
    IrList index = IR_LIST(op->ctx, bin->stage->index.items[0], ir_int64(op->ctx, column));
    return ir_cast(op->ctx, bin->totals->dtype, op_read(op, &op->inputs[ROIS], index));
}

static const IrNode *region_edge(const Bin *bin, int axis, bool is_end) {
    return op_with(bin->op->ctx, IR_MUL, region_item(bin, 2 - axis + 2 * is_end),
                   op_float(bin->op, "spatial_scale"));
}

static Bin begin_bins(Op *op) {
    IrContext *ctx = op->ctx;
    IrList bins = ir_list_insert(ctx, op_list(op, "pooled_size"), 0, op->result->shape.items[0]);
    Bin bin = {op, op_stage(op, "bins", bins)};
    bin.totals = op_scratch(bin.stage, "total", op_wide_dtype(op->result->dtype),
                            IR_LIST(ctx, channel_count(op)));
    bin.image = named(&bin, &bin.setup, "image",
                      op_checked(op, region_item(&bin, 0), op->inputs[DATA].shape.items[0], false));
    return bin;
}

static const IrNode *pixel(const Bin *bin, const IrNode *channel, const IrNode *row,
                           const IrNode *column) {
    Op *op = bin->op;
    return op_read_wide(op, &op->inputs[DATA],
                        in_layout(op, bin->image, channel, IR_LIST(op->ctx, row, column)));
}

/* Ends the stage. `visit` combines `count` terms into each total, and a bin without any gives 0. */
static void finish_bins(Bin *bin, IrOperator combiner, const IrNode *count, const IrNode *visit) {
    Op *op = bin->op;
    IrContext *ctx = op->ctx;
    const IrNode *first = op_counter(ctx, "c"), *last = op_counter(ctx, "c"),
                 *total = OP_OWN(bin->stage, bin->totals, last);
    const IrNode *clear = op_assign(ctx, OP_OWN(bin->stage, bin->totals, first),
                                    op_identity(ctx, combiner, bin->totals->dtype));
    const IrNode *value = ir_select(ctx, ir_binary_int(ctx, IR_GT, count, 0),
                                    combiner == IR_ADD ? op_average(ctx, total, count) : total,
                                    op_number(ctx, total, 0));
    IrList at = bin->stage->index;
    const IrNode *write = op_write(
        op, &op->outputs[0], in_layout(op, at.items[0], last, ir_list_slice(at, 1, 3)), value);
    op_run(bin->stage, OP_STEPS(ctx, ir_sequence(ctx, ir_finish(bin->setup)),
                                op_for(ctx, first, channel_count(op), clear), visit,
                                op_for(ctx, last, channel_count(op), write)));
}

/* ---- R.vision.roi_align ---- */

/* The samples of a bin along one axis, and the two pixels around the one at `counter`. */
typedef struct {
    const IrNode *count, *counter, *positions[2], *weights[2];
    IrVector steps;
} Samples;

static Samples sample_axis(Bin *bin, int axis) {
    Op *op = bin->op;
    IrContext *ctx = op->ctx;
    const IrNode *start = region_edge(bin, axis, false),
                 *length = ir_sub(ctx, region_edge(bin, axis, true), start);
    if (!op_int(op, "aligned"))
        length = op_with(ctx, IR_MAX, length, 1);
    const IrNode *size =
        named(bin, &bin->setup, "size",
              op_with(ctx, IR_DIV, length, (double)op_int_at(op, "pooled_size", axis)));
    Samples samples = {ir_int64(ctx, op_int(op, "sample_ratio")), op_counter(ctx, "sample")};
    if (op_int(op, "sample_ratio") <= 0)
        samples.count = named(
            bin, &bin->setup, "count",
            held_within(ctx, ir_math(ctx, IR_INTRINSIC_CEIL, size), ir_int64(ctx, INT32_MAX)));
    const IrNode *middle = op_with(ctx, IR_ADD, ir_cast(ctx, ir_dtype(size), samples.counter), 0.5);
    const IrNode *corner = ir_add(ctx, start, ir_mul(ctx, bin->stage->index.items[1 + axis], size));
    const IrNode *point =
        named(bin, &samples.steps, "point",
              ir_add(ctx, corner, op_average(ctx, ir_mul(ctx, middle, size), samples.count)));

    /* A point within one pixel of the image takes its edge, and any other counts as 0. */
    const IrNode *extent = image_extent(op, axis), *last = ir_add_int(ctx, extent, -1),
                 *zero = op_number(ctx, point, 0);
    const IrNode *is_near = ir_and(ctx, op_with(ctx, IR_GE, point, -1), ir_le(ctx, point, extent));
    const IrNode *low = samples.positions[0] =
        named(bin, &samples.steps, "low", held_within(ctx, point, last));
    samples.positions[1] = ir_min(ctx, ir_add_int(ctx, low, 1), last);
    const IrNode *past =
        ir_select(ctx, ir_lt(ctx, low, last), ir_max(ctx, ir_sub(ctx, point, low), zero), zero);
    for (int side = 0; side < 2; side++)
        samples.weights[side] =
            named(bin, &samples.steps, "weight",
                  ir_select(ctx, is_near, side ? past : ir_sub(ctx, op_number(ctx, past, 1), past),
                            zero));
    return samples;
}

/* The mode "max_term" is ONNX's maximum, which is over the weighted pixels and not their sums. */
static void align_kernel(Op *op) {
    IrContext *ctx = op->ctx;
    Bin bin = begin_bins(op);
    Samples rows = sample_axis(&bin, ROWS), columns = sample_axis(&bin, COLUMNS);
    IrOperator combiner = op_string_is(op, "mode", "avg") ? IR_ADD : IR_MAX;
    const IrNode *channel = op_counter(ctx, "c"), *value = NULL;
    for (int corner = 0; corner < 4; corner++) {
        const IrNode *weight = ir_mul(ctx, rows.weights[corner / 2], columns.weights[corner % 2]);
        const IrNode *term =
            ir_mul(ctx, weight,
                   pixel(&bin, channel, rows.positions[corner / 2], columns.positions[corner % 2]));
        term = ir_select(ctx, op_with(ctx, IR_EQ, weight, 0), weight, term);
        value = value ? op_combine(ctx, op_string_is(op, "mode", "max_term") ? IR_MAX : IR_ADD,
                                   value, term)
                      : term;
    }
    const IrNode *total = OP_OWN(bin.stage, bin.totals, channel);
    ir_push(ctx, &columns.steps,
            op_for(ctx, channel, channel_count(op),
                   op_assign(ctx, total, op_combine(ctx, combiner, total, value))));
    ir_push(
        ctx, &rows.steps,
        op_for(ctx, columns.counter, columns.count, ir_sequence(ctx, ir_finish(columns.steps))));
    finish_bins(&bin, combiner, ir_mul(ctx, rows.count, columns.count),
                op_for(ctx, rows.counter, rows.count, ir_sequence(ctx, ir_finish(rows.steps))));
}

/* ---- R.vision.roi_pool ---- */

/* The pixels of a bin along one axis. */
typedef struct {
    const IrNode *count, *counter, *position;
} Run;

static Run pixel_run(Bin *bin, int axis) {
    Op *op = bin->op;
    IrContext *ctx = op->ctx;
    const IrNode *start = ir_math(ctx, IR_INTRINSIC_ROUND, region_edge(bin, axis, false));
    const IrNode *end = ir_math(ctx, IR_INTRINSIC_ROUND, region_edge(bin, axis, true));
    const IrNode *length =
        op_with(ctx, IR_MAX, op_with(ctx, IR_ADD, ir_sub(ctx, end, start), 1), 1);
    const IrNode *size = op_with(ctx, IR_DIV, length, (double)op_int_at(op, "pooled_size", axis)),
                 *bounds[2];
    for (int side = 0; side < 2; side++) {
        const IrNode *edge =
            ir_mul(ctx, ir_add_int(ctx, bin->stage->index.items[1 + axis], side), size);
        edge =
            ir_add(ctx, start, ir_math(ctx, side ? IR_INTRINSIC_CEIL : IR_INTRINSIC_FLOOR, edge));
        bounds[side] =
            named(bin, &bin->setup, "bound", held_within(ctx, edge, image_extent(op, axis)));
    }
    const IrNode *counter = op_counter(ctx, "pixel");
    return (Run){ir_binary_int(ctx, IR_MAX, ir_sub(ctx, bounds[1], bounds[0]), 0), counter,
                 ir_add(ctx, bounds[0], counter)};
}

static void pool_kernel(Op *op) {
    IrContext *ctx = op->ctx;
    Bin bin = begin_bins(op);
    Run rows = pixel_run(&bin, ROWS), columns = pixel_run(&bin, COLUMNS);
    const IrNode *channel = op_counter(ctx, "c"), *total = OP_OWN(bin.stage, bin.totals, channel);
    const IrNode *step = op_assign(
        ctx, total,
        op_combine(ctx, IR_MAX, total, pixel(&bin, channel, rows.position, columns.position)));
    step =
        op_for(ctx, columns.counter, columns.count, op_for(ctx, channel, channel_count(op), step));
    finish_bins(&bin, IR_MAX, ir_mul(ctx, rows.count, columns.count),
                op_for(ctx, rows.counter, rows.count, step));
}

/* ---- R.vision.multibox_transform_loc ---- */

enum { SCORES, CODES, ANCHORS };

static const IrType *multibox_type(Op *op) {
    IrContext *ctx = op->ctx;
    op_require_rank(op, SCORES, 3);
    const IrNode *batch = op->inputs[SCORES].shape.items[0],
                 *count = op->inputs[SCORES].shape.items[2];
    op_require_shape(op, CODES, IR_LIST(ctx, batch, ir_mul_int(ctx, count, 4)));
    op_require_shape(op, ANCHORS, IR_LIST(ctx, ir_int64(ctx, 1), count, ir_int64(ctx, 4)));
    if (op_has(op, "variances") && op_list(op, "variances").count != 4)
        op_fail(op, "'variances' must have 4 items");
    const IrType *boxes =
        op_tensor_type(op, op_common_dtype(op, 0, 3), IR_LIST(ctx, batch, count, ir_int64(ctx, 4)));
    return ir_tuple_type(ctx, IR_LIST(ctx, IR_NODE(boxes), IR_NODE(op_same_type(op))));
}

static const IrNode *scaled_code(Op *op, IrList box, int item) {
    IrContext *ctx = op->ctx;
    IrList index =
        IR_LIST(ctx, box.items[0], ir_add_int(ctx, ir_mul_int(ctx, box.items[1], 4), item));
    const IrNode *code = op_read_wide(op, &op->inputs[CODES], index);
    return op_has(op, "variances")
               ? op_with(ctx, IR_MUL, code,
                         ir_as_float(op_list(op, "variances").items[item])->value)
               : code;
}

/* Codes are (x, y, width, height), anchors (left, top, right, bottom), and the result has y first.
 */
static const IrNode *decoded_edge(Op *op, IrList box, int edge) {
    IrContext *ctx = op->ctx;
    int item = 1 - edge % 2;
    const IrNode *sides[2];
    for (int side = 0; side < 2; side++)
        sides[side] = op_read_wide(
            op, &op->inputs[ANCHORS],
            IR_LIST(ctx, ir_int64(ctx, 0), box.items[1], ir_int64(ctx, item + 2 * side)));
    const IrNode *size = ir_sub(ctx, sides[1], sides[0]);
    const IrNode *center = ir_add(ctx, ir_mul(ctx, scaled_code(op, box, item), size),
                                  op_with(ctx, IR_MUL, ir_add(ctx, sides[0], sides[1]), 0.5));
    const IrNode *length =
        ir_mul(ctx, ir_math(ctx, IR_INTRINSIC_EXP, scaled_code(op, box, item + 2)), size);
    const IrNode *value = ir_add(ctx, center, op_with(ctx, IR_MUL, length, edge < 2 ? -0.5 : 0.5));
    return op_int(op, "clip") ? op_with(ctx, IR_MAX, op_with(ctx, IR_MIN, value, 1), 0) : value;
}

static void multibox_kernel(Op *op) {
    IrContext *ctx = op->ctx;
    OpStage *boxes = op_output_stage(op, 0), *scores = op_output_stage(op, 1);
    const IrNode *edge = decoded_edge(op, boxes->index, 0);
    for (int i = 1; i < 4; i++)
        edge = ir_select(ctx, ir_binary_int(ctx, IR_EQ, boxes->index.items[2], i),
                         decoded_edge(op, boxes->index, i), edge);
    op_compute(boxes, edge);

    const IrNode *score = op_read_wide(op, &op->inputs[SCORES], scores->index);
    if (op_int(op, "apply_softmax")) {
        OpAxes classes = op_axes(op, &op->inputs[SCORES], op_single_axis(op, 1, 3));
        OpExponentials exponentials = op_exponentials(&classes);
        score = ir_div(ctx, op_read(op, exponentials.values, scores->index),
                       op_read(op, exponentials.sums, op_kept_index(&classes, scores->index)));
    }
    const IrNode *is_dropped =
        ir_or(ctx, op_with(ctx, IR_LT, score, op_float(op, "threshold")),
              ir_binary_int(ctx, IR_LT, scores->index.items[1], !op_int(op, "keep_background")));
    op_compute(scores, ir_select(ctx, is_dropped, op_number(ctx, score, 0), score));
}

#define REGIONS(options) \
    "data, rois, pooled_size: sizes, spatial_scale: float, " options, regions_type, .variant = 2, \
        .traits = OP_FLOATS

OP_FAMILY(regions) = {
    {"R.vision.roi_align",
     REGIONS("sample_ratio: int = -1, aligned: bool = False, "
             "layout: NCHW|NHWC = 'NCHW', mode: avg|max|max_term = 'avg'"),
     .kernel = align_kernel},
    {"R.vision.roi_pool", REGIONS("layout: NCHW|NHWC = 'NCHW'"), .kernel = pool_kernel},
    {"R.vision.multibox_transform_loc",
     "cls_pred, loc_pred, anchor, clip: bool = False, threshold: float = 0.0, "
     "variances: floats = None, keep_background: bool = True, apply_softmax: bool = True",
     multibox_type, .kernel = multibox_kernel, .traits = OP_FLOATS},
    {0},
};
