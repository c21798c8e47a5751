/* Maxima and averages over windows. */
#include "ir/ops/layout.h"
#include "ir/ops/stage.h"

/* One spatial axis of a window. `reach` is the distance from its first tap to its last. */
typedef struct {
    int64_t size, stride, dilation, reach, before, after;
} Window;

static Window window_along(Op *op, int axis) {
    Window window = {.size = op_int_at(op, "pool_size", axis),
                     .stride = op_int_at(op, "strides", axis),
                     .dilation = op_int_at(op, "dilation", axis),
                     .before = op_int_at(op, "padding", axis),
                     .after = op_int_at(op, "padding", op->info->variant + axis)};
    window.reach = (window.size - 1) * window.dilation;
    return window;
}

static IrList spatial_part(IrList standard) { return ir_list_slice(standard, 2, standard.count); }

static IrList with_spatial_part(IrContext *ctx, IrList standard, IrVector spatial) {
    return ir_list_concat(ctx, ir_list_slice(standard, 0, 2), ir_finish(spatial));
}

/* With `ceil_mode` the last window may hang over the end, but it never starts in the padding. */
static const IrNode *window_count(Op *op, Window window, const IrNode *extent) {
    int64_t slack = window.after - window.reach - 1;
    if (op_int(op, "ceil_mode") && slack < -1)
        slack = slack + window.stride < 0 ? slack + window.stride - 1 : -1;
    const IrNode *last_start = ir_add_int(op->ctx, extent, window.before + slack);
    return ir_add_int(op->ctx, ir_binary_int(op->ctx, IR_FLOOR_DIV, last_start, window.stride), 1);
}

static const IrType *pooled_type(Op *op, IrList data, IrVector extents) {
    OpLayout out = op_layout(op, "out_layout", "NC");
    IrList shape = op_layout_shape(&out, with_spatial_part(op->ctx, data, extents));
    return op_with_shape(op, shape);
}

static const IrType *pool_type(Op *op) {
    OpLayout layout = op_layout(op, "layout", "NC");
    IrList data = op_standard_shape(&layout, 0);
    IrVector extents = {0};
    for (int axis = 0; axis < op->info->variant; axis++)
        ir_push(op->ctx, &extents, window_count(op, window_along(op, axis), data.items[2 + axis]));
    return pooled_type(op, data, extents);
}

static IrList standard_output_index(Op *op, const OpStage *stage) {
    OpLayout out = op_layout(op, "out_layout", "NC");
    return op_standard_index(&out, stage->index);
}

static const OpTensor *pad_input(Op *op, const OpLayout *layout, const IrNode *fill) {
    IrContext *ctx = op->ctx;
    IrList data = op_standard_shape(layout, 0);
    IrVector extents = {0};
    for (int axis = 0; axis < op->info->variant; axis++) {
        Window window = window_along(op, axis);
        const IrNode *extent = data.items[2 + axis];
        const IrNode *last = ir_add_int(ctx, window_count(op, window, extent), -1);
        ir_push(ctx, &extents,
                op_int(op, "ceil_mode")
                    ? ir_add_int(ctx, ir_mul_int(ctx, last, window.stride), window.reach + 1)
                    : ir_add_int(ctx, extent, window.before + window.after));
    }
    return op_pad_spatially(layout, 0, op_list(op, "padding"), ir_finish(extents), fill);
}

/* Makes `stage` run over its window, and returns the element at each tap. */
static const IrNode *window_element(Op *op, OpStage *stage, IrOperator combiner) {
    IrContext *ctx = op->ctx;
    OpLayout layout = op_layout(op, "layout", "NC");
    const OpTensor *padded =
        pad_input(op, &layout, op_identity(ctx, combiner, op->inputs[0].dtype));
    IrList index = standard_output_index(op, stage);
    IrVector taps = {0};
    for (int axis = 0; axis < op->info->variant; axis++) {
        Window window = window_along(op, axis);
        const IrNode *tap = op_reduce_axis(stage, ir_int64(ctx, window.size));
        ir_push(ctx, &taps,
                ir_add(ctx, ir_mul_int(ctx, index.items[2 + axis], window.stride),
                       ir_mul_int(ctx, tap, window.dilation)));
    }
    return op_read(op, padded, op_layout_index(&layout, with_spatial_part(ctx, index, taps)));
}

static void max_pool_kernel(Op *op) {
    OpStage *stage = op_output_stage(op, 0);
    op_reduce(stage, IR_MAX, window_element(op, stage, IR_MAX));
}

/* How many taps of the window at `position` count toward its average. */
static const IrNode *counted_taps(Op *op, Window window, const IrNode *position,
                                  const IrNode *extent) {
    IrContext *ctx = op->ctx;
    bool counts_padding = op_int(op, "count_include_pad");
    const IrNode *start = ir_mul_int(ctx, position, window.stride);
    const IrNode *dilation = ir_int64(ctx, window.dilation);
    const IrNode *first = ir_int64(ctx, 0), *end = ir_int64(ctx, window.size);
    if (!counts_padding && window.before)
        first =
            ir_max(ctx, first,
                   ir_ceil_div(ctx, ir_sub(ctx, ir_int64(ctx, window.before), start), dilation));
    if (op_int(op, "ceil_mode") || (!counts_padding && window.after)) {
        const IrNode *limit =
            ir_add_int(ctx, extent, window.before + counts_padding * window.after);
        end = ir_min(ctx, end, ir_ceil_div(ctx, ir_sub(ctx, limit, start), dilation));
    }
    return ir_binary_int(ctx, IR_MAX, ir_sub(ctx, end, first), 1);
}

static void avg_pool_kernel(Op *op) {
    IrContext *ctx = op->ctx;
    OpLayout layout = op_layout(op, "layout", "NC");
    IrList data = op_standard_shape(&layout, 0);
    OpStage *sum = op_stage(op, "sum", op->result->shape);
    const OpTensor *sums = op_reduce(sum, IR_ADD, op_summand(ctx, window_element(op, sum, IR_ADD)));

    OpStage *average = op_output_stage(op, 0);
    IrList index = standard_output_index(op, average);
    const IrNode *count = ir_int64(ctx, 1);
    for (int axis = 0; axis < op->info->variant; axis++)
        count = ir_mul(
            ctx, count,
            counted_taps(op, window_along(op, axis), index.items[2 + axis], data.items[2 + axis]));
    op_compute(average, op_average(ctx, op_read(op, sums, average->index), count));
}

static IrList adaptive_extents(Op *op, IrList data) {
    return op_has(op, "output_size") ? op_list(op, "output_size") : spatial_part(data);
}

static const IrType *adaptive_pool_type(Op *op) {
    OpLayout layout = op_layout(op, "layout", "NC");
    IrList data = op_standard_shape(&layout, 0);
    IrVector extents = {0};
    ir_push_all(op->ctx, &extents, adaptive_extents(op, data));
    return pooled_type(op, data, extents);
}

/* The positions that one of `count` adaptive windows covers. All are `longest` if they are even. */
typedef struct {
    const IrNode *start, *length, *longest;
} Cell;

static Cell adaptive_cell(Op *op, const IrNode *position, const IrNode *count,
                          const IrNode *extent) {
    IrContext *ctx = op->ctx;
    const IrNode *even = count == extent ? ir_int64(ctx, 1) : ir_floor_div(ctx, extent, count);
    if (op_prove_equal(op, ir_mul(ctx, even, count), extent))
        return (Cell){ir_is_int(count, 1) ? ir_int64(ctx, 0) : ir_mul(ctx, position, even), even,
                      even};
    const IrNode *start = ir_floor_div(ctx, ir_mul(ctx, position, extent), count);
    const IrNode *end = ir_ceil_div(ctx, ir_mul(ctx, ir_add_int(ctx, position, 1), extent), count);
    return (Cell){start, ir_sub(ctx, end, start), ir_add_int(ctx, even, 2)};
}

static void adaptive_pool_kernel(Op *op) {
    IrContext *ctx = op->ctx;
    OpLayout layout = op_layout(op, "layout", "NC");
    IrList data = op_standard_shape(&layout, 0), counts = adaptive_extents(op, data);
    OpStage *sum = op_stage(op, "sum", op->result->shape), *average = op_output_stage(op, 0);
    IrList index = standard_output_index(op, sum), divided = standard_output_index(op, average);
    IrVector taps = {0};
    const IrNode *is_inside = NULL, *area = ir_int64(ctx, 1);
    for (int axis = 0; axis < counts.count; axis++) {
        const IrNode *count = counts.items[axis], *extent = data.items[2 + axis];
        Cell cell = adaptive_cell(op, index.items[2 + axis], count, extent);
        const IrNode *tap = op_reduce_axis(sum, cell.longest);
        ir_push(ctx, &taps, ir_add(ctx, cell.start, tap));
        if (cell.length != cell.longest)
            is_inside = ir_and(ctx, is_inside, ir_lt(ctx, tap, cell.length));
        area = ir_mul(ctx, area, adaptive_cell(op, divided.items[2 + axis], count, extent).length);
    }
    IrList source = op_layout_index(&layout, with_spatial_part(ctx, index, taps));
    const IrNode *term = op_summand(ctx, op_read(op, &op->inputs[0], source));
    if (is_inside)
        term = ir_if_then_else(ctx, is_inside, term, op_number(ctx, term, 0));
    const OpTensor *sums = op_reduce(sum, IR_ADD, term);
    op_compute(average, op_average(ctx, op_read(op, sums, average->index), area));
}

#define LAYOUTS(axes) "layout: str = 'NC" axes "', out_layout: str = layout"
#define POOL(rank, axes, counts_padding, rule) \
    "data, pool_size: sizes = 1, strides: sizes = 1, padding: padding = 0, dilation: sizes = 1, " \
    "ceil_mode: bool = False, count_include_pad: bool = " counts_padding ", " LAYOUTS(axes), \
        pool_type, .kernel = rule, .variant = rank
#define ADAPTIVE(rank, axes) \
    "data, output_size: sizes = None, " LAYOUTS(axes), adaptive_pool_type, \
        .kernel = adaptive_pool_kernel, .variant = rank

OP_FAMILY(pooling) = {
    {"R.nn.max_pool1d", POOL(1, "W", "False", max_pool_kernel)},
    {"R.nn.max_pool2d", POOL(2, "HW", "False", max_pool_kernel)},
    {"R.nn.max_pool3d", POOL(3, "DHW", "False", max_pool_kernel)},
    {"R.nn.avg_pool1d", POOL(1, "W", "True", avg_pool_kernel)},
    {"R.nn.avg_pool2d", POOL(2, "HW", "False", avg_pool_kernel)},
    {"R.nn.avg_pool3d", POOL(3, "DHW", "True", avg_pool_kernel)},
    {"R.nn.adaptive_avg_pool1d", ADAPTIVE(1, "W")},
    {"R.nn.adaptive_avg_pool2d", ADAPTIVE(2, "HW")},
    {"R.nn.adaptive_avg_pool3d", ADAPTIVE(3, "DHW")},
    {0},
};
