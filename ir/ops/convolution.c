/* Convolutions. A transposed one is a forward one for each phase of its strides, with the results
 * interleaved. No pixel meets a tap that does not exist, since a zero there would make NaN of an
 * infinity. */
#include <inttypes.h>

#include "ir/ops/layout.h"
#include "ir/ops/stage.h"
#include "ir/print.h"
#include "support/integer.h"

/* The shapes are in the standard order: NC..., and OI... or, if transposed, IO... */
typedef struct {
    OpLayout data_layout, kernel_layout, out_layout;
    IrList data, kernel;
    const IrNode *groups, *group_inputs, *group_outputs;
    bool is_transposed;
} Convolution;

static Convolution read_convolution(Op *op) {
    IrContext *ctx = op->ctx;
    bool is_transposed = op_has(op, "output_padding");
    Convolution conv = {.data_layout = op_layout(op, "data_layout", "NC"),
                        .kernel_layout =
                            op_layout(op, "kernel_layout", is_transposed ? "IO" : "OI"),
                        .out_layout = op_layout(op, "out_layout", "NC"),
                        .groups = ir_int64(ctx, op_positive(op, "groups")),
                        .is_transposed = is_transposed};
    conv.data = op_standard_shape(&conv.data_layout, 0);
    conv.kernel = op_standard_shape(&conv.kernel_layout, 1);
    const IrNode *divided = op_simplify(op, ir_floor_div(ctx, conv.kernel.items[0], conv.groups));
    if (!op_may_equal(op, ir_mul(ctx, divided, conv.groups), conv.kernel.items[0]))
        op_fail(op, "%s channels of the weight do not divide into %" PRId64 " groups",
                ir_show(ctx, conv.kernel.items[0]), op_int(op, "groups"));
    conv.group_inputs = is_transposed ? divided : conv.kernel.items[1];
    conv.group_outputs = is_transposed ? conv.kernel.items[1] : divided;
    const IrNode *channels = ir_mul(ctx, conv.group_inputs, conv.groups);
    if (!op_may_equal(op, conv.data.items[1], channels))
        op_fail(op, "the input %s has %s channels, but the weight %s expects %s",
                op_show_shape(op, op->inputs[0].shape), ir_show(ctx, conv.data.items[1]),
                op_show_shape(op, op->inputs[1].shape), ir_show(ctx, channels));
    return conv;
}

/* The distance from the kernel's first tap to its last, along a spatial axis. */
static const IrNode *reach(Op *op, const Convolution *conv, int axis) {
    return ir_mul_int(op->ctx, ir_add_int(op->ctx, conv->kernel.items[2 + axis], -1),
                      op_int_at(op, "dilation", axis));
}

static int64_t total_padding(Op *op, int axis) {
    return op_int_at(op, "padding", axis) + op_int_at(op, "padding", op->info->variant + axis);
}

static const IrNode *result_extent(Op *op, const Convolution *conv, int axis) {
    IrContext *ctx = op->ctx;
    const IrNode *last = ir_add_int(ctx, conv->data.items[2 + axis], -1);
    int64_t stride = op_int_at(op, "strides", axis), padding = total_padding(op, axis);
    if (conv->is_transposed)
        return ir_add_int(ctx, ir_add(ctx, ir_mul_int(ctx, last, stride), reach(op, conv, axis)),
                          1 + op_int_at(op, "output_padding", axis) - padding);
    const IrNode *last_start = ir_sub(ctx, ir_add_int(ctx, last, padding), reach(op, conv, axis));
    return ir_add_int(ctx, ir_binary_int(ctx, IR_FLOOR_DIV, last_start, stride), 1);
}

static const IrType *convolution_type(Op *op) {
    IrContext *ctx = op->ctx;
    Convolution conv = read_convolution(op);
    IrList shape = IR_LIST(ctx, conv.data.items[0], ir_mul(ctx, conv.group_outputs, conv.groups));
    for (int axis = 0; axis < op->info->variant; axis++)
        shape = ir_list_append(ctx, shape, result_extent(op, &conv, axis));
    return op_tensor_type(op, op_product_dtype(op), op_layout_shape(&conv.out_layout, shape));
}

static const OpTensor *pad_input(Op *op, const Convolution *conv) {
    IrContext *ctx = op->ctx;
    IrVector extents = {0};
    for (int axis = 0; axis < op->info->variant; axis++)
        ir_push(ctx, &extents,
                ir_add_int(ctx, conv->data.items[2 + axis], total_padding(op, axis)));
    return op_pad_spatially(&conv->data_layout, 0, op_list(op, "padding"), ir_finish(extents),
                            ir_int(ctx, op->inputs[0].dtype, 0));
}

/* The leading indices of the input and of the weight, for one image and one output channel. */
typedef struct {
    IrList source, weight;
} Operands;

static Operands reduce_channels(OpStage *stage, const Convolution *conv, const IrNode *image,
                                const IrNode *output) {
    IrContext *ctx = stage->op->ctx;
    /* A depthwise convolution has no channels to reduce over. */
    bool is_grouped = !ir_is_int(conv->groups, 1);
    const IrNode *zero = ir_int64(ctx, 0);
    const IrNode *within = is_grouped && ir_is_int(conv->group_inputs, 1)
                               ? zero
                               : op_reduce_axis(stage, conv->group_inputs);
    const IrNode *group = is_grouped ? ir_floor_div(ctx, output, conv->group_outputs) : zero;
    const IrNode *channel = ir_add(ctx, ir_mul(ctx, group, conv->group_inputs), within);
    const IrNode *member = is_grouped ? ir_floor_mod(ctx, output, conv->group_outputs) : output;
    return (Operands){IR_LIST(ctx, image, channel), conv->is_transposed
                                                        ? IR_LIST(ctx, channel, member)
                                                        : IR_LIST(ctx, output, within)};
}

static const IrNode *multiply(Op *op, const Convolution *conv, const OpTensor *source,
                              Operands at) {
    IrContext *ctx = op->ctx;
    DType dtype = op_wide_dtype(op->result->dtype);
    const IrNode *pixel = op_read(op, source, op_layout_index(&conv->data_layout, at.source));
    const IrNode *weight =
        op_read(op, &op->inputs[1], op_layout_index(&conv->kernel_layout, at.weight));
    return op_combine(ctx, IR_MUL, ir_cast(ctx, dtype, pixel), ir_cast(ctx, dtype, weight));
}

/* Slides the kernel over `padded`, mirrored if the convolution is transposed. */
static void slide_kernel(Op *op, const Convolution *conv, const OpTensor *padded) {
    IrContext *ctx = op->ctx;
    OpStage *stage = op_output_stage(op, 0);
    IrList index = op_standard_index(&conv->out_layout, stage->index);
    Operands at = reduce_channels(stage, conv, index.items[0], index.items[1]);
    for (int axis = 0; axis < op->info->variant; axis++) {
        const IrNode *taps = conv->kernel.items[2 + axis], *tap = op_reduce_axis(stage, taps);
        const IrNode *start =
            ir_mul_int(ctx, index.items[2 + axis], op_int_at(op, "strides", axis));
        at.source = ir_list_append(
            ctx, at.source,
            ir_add(ctx, start, ir_mul_int(ctx, tap, op_int_at(op, "dilation", axis))));
        at.weight =
            ir_list_append(ctx, at.weight,
                           conv->is_transposed ? ir_sub(ctx, ir_add_int(ctx, taps, -1), tap) : tap);
    }
    op_reduce(stage, IR_ADD, multiply(op, conv, padded, at));
}

static void forward_kernel(Op *op) {
    Convolution conv = read_convolution(op);
    slide_kernel(op, &conv, pad_input(op, &conv));
}

/* ---- Transposed ---- */

/* The greatest common divisor of a and b, which equals a * left + b * right. */
typedef struct {
    int64_t divisor, left, right;
} Bezout;

static Bezout solve_bezout(int64_t a, int64_t b) {
    if (b == 0)
        return (Bezout){a, 1, 0};
    Bezout next = solve_bezout(b, a % b);
    return (Bezout){next.divisor, next.right, next.left - a / b * next.right};
}

/* Along one axis, tap t of pixel i lands on the result i * stride + t * dilation - padding. Taps
 * that lie `period` apart land on the same results, and form a phase. A phase is numbered by its
 * first tap, and is a forward convolution that gives every stride-th result. */
typedef struct {
    int64_t stride, dilation, padding, period;
    Bezout spacing;            /* Of the dilation and the stride. */
    const IrNode *long_phases; /* How many phases have one tap more than the others. */
    const IrNode *short_taps;  /* The taps of each of the others. */
    const IrNode *results;     /* The results of each phase. */
    const IrNode *margin;      /* The zeros before the first pixel. */
    bool has_extra_taps;       /* Whether the counts include taps past the kernel's end. */
} PhasedAxis;

/* How many strides past its pixel a tap lands. */
static const IrNode *tap_shift(Op *op, PhasedAxis along, const IrNode *tap) {
    IrContext *ctx = op->ctx;
    const IrNode *landing = ir_add_int(ctx, ir_mul_int(ctx, tap, along.dilation), -along.padding);
    return op_simplify(op, ir_binary_int(ctx, IR_FLOOR_DIV, landing, along.stride));
}

/* Whether there are too few channels for a matrix product. All the phases are then quicker in one
 * stage, so the short ones get an extra tap, which `multiply_real_taps` skips. */
static bool is_narrow(const Convolution *conv) {
    enum { FEWEST_FILTERS = 4 };
    return ir_is_int(conv->group_inputs, 1) ||
           ir_int_or(conv->group_outputs, FEWEST_FILTERS) < FEWEST_FILTERS;
}

static PhasedAxis phase_axis(Op *op, const Convolution *conv, int axis) {
    IrContext *ctx = op->ctx;
    PhasedAxis along = {.stride = op_int_at(op, "strides", axis),
                        .dilation = op_int_at(op, "dilation", axis),
                        .padding = op_int_at(op, "padding", axis)};
    along.spacing = solve_bezout(along.dilation, along.stride);
    along.period = along.stride / along.spacing.divisor;
    const IrNode *taps = conv->kernel.items[2 + axis], *stride = ir_int64(ctx, along.stride);
    if (is_narrow(conv))
        taps = ir_mul_int(ctx, ir_ceil_div(ctx, taps, ir_int64(ctx, along.period)), along.period);
    along.has_extra_taps = !op_prove_equal(op, taps, conv->kernel.items[2 + axis]);
    along.long_phases = op_simplify(op, ir_binary_int(ctx, IR_FLOOR_MOD, taps, along.period));
    along.short_taps = op_simplify(op, ir_binary_int(ctx, IR_FLOOR_DIV, taps, along.period));
    along.results = op_simplify(op, ir_ceil_div(ctx, result_extent(op, conv, axis), stride));
    along.margin = tap_shift(op, along, ir_add_int(ctx, taps, -1));
    return along;
}

static const OpTensor *pad_for_phases(Op *op, const Convolution *conv) {
    IrContext *ctx = op->ctx;
    IrVector before = {0}, extents = {0};
    for (int axis = 0; axis < op->info->variant; axis++) {
        PhasedAxis along = phase_axis(op, conv, axis);
        ir_push(ctx, &before, along.margin);
        const IrNode *extent = ir_add_int(ctx, ir_add(ctx, along.margin, along.results),
                                          int_ceil_div(along.padding, along.stride));
        /* An empty kernel has a negative margin. */
        ir_push(ctx, &extents, ir_binary_int(ctx, IR_MAX, extent, 0));
    }
    return op_pad_spatially(&conv->data_layout, 0, ir_finish(before), ir_finish(extents),
                            ir_int(ctx, op->inputs[0].dtype, 0));
}

/* The long or the short phases of an axis: `count` from `first` on, of `taps` taps each. */
typedef struct {
    const IrNode *first, *count, *taps;
} PhaseRange;

static PhaseRange phase_range(Op *op, PhasedAxis along, bool is_long) {
    IrContext *ctx = op->ctx;
    if (is_long)
        return (PhaseRange){ir_int64(ctx, 0), along.long_phases,
                            ir_add_int(ctx, along.short_taps, 1)};
    return (PhaseRange){along.long_phases,
                        ir_sub(ctx, ir_int64(ctx, along.period), along.long_phases),
                        along.short_taps};
}

/* The shift of the first tap of `phase`. Phases of one tap that all have the same shift get it as a
 * constant, so that ChooseLayouts sees a 1x1 convolution, and not a batch of matrix products.
 * It then puts the channels last, which pays only if they fill a few vectors. */
static const IrNode *phase_shift(Op *op, const Convolution *conv, PhasedAxis along,
                                 PhaseRange range, const IrNode *phase) {
    enum { MANY_CHANNELS = 32 };
    const IrNode *last = ir_add_int(op->ctx, ir_add(op->ctx, range.first, range.count), -1);
    bool is_shared = ir_is_int(range.taps, 1) &&
                     ir_int_or(conv->group_outputs, 0) >= MANY_CHANNELS &&
                     tap_shift(op, along, range.first) == tap_shift(op, along, last);
    return tap_shift(op, along, is_shared ? last : phase);
}

/* Makes `stage` sum over the taps of `phase`, from the last, so that the pixels run forwards.
 * `start` is the pixel that the first tap reads. */
static Operands reduce_taps(OpStage *stage, PhasedAxis along, const IrNode *taps,
                            const IrNode *phase, const IrNode *start, Operands at) {
    Op *op = stage->op;
    IrContext *ctx = op->ctx;
    const IrNode *later = ir_sub(ctx, ir_add_int(ctx, taps, -1), op_reduce_axis(stage, taps));
    const IrNode *pixel =
        ir_sub(ctx, start, ir_mul_int(ctx, later, along.dilation / along.spacing.divisor));
    const IrNode *tap = ir_add(ctx, phase, ir_mul_int(ctx, later, along.period));
    return (Operands){ir_list_append(ctx, at.source, op_simplify(op, pixel)),
                      ir_list_append(ctx, at.weight, op_simplify(op, tap))};
}

static const IrNode *multiply_real_taps(Op *op, const Convolution *conv, const OpTensor *padded,
                                        Operands at) {
    IrContext *ctx = op->ctx;
    const IrNode *product = multiply(op, conv, padded, at);
    for (int axis = 0; axis < op->info->variant; axis++)
        if (phase_axis(op, conv, axis).has_extra_taps)
            product = ir_if_then_else(
                ctx, ir_lt(ctx, at.weight.items[2 + axis], conv->kernel.items[2 + axis]), product,
                op_number(ctx, product, 0));
    return product;
}

/* Convolves the phases of one range along each axis. The tensor has the axes (image, phase...,
 * output channel, result...). Returns NULL if there are no such phases, or they have no taps. */
static const OpTensor *convolve_phases(Op *op, const Convolution *conv, const OpTensor *padded,
                                       const PhaseRange *ranges) {
    IrContext *ctx = op->ctx;
    int rank = op->info->variant;
    IrList shape = ir_list_slice(op_standard_index(&conv->out_layout, op->result->shape), 0, 2);
    for (int axis = 0; axis < rank; axis++) {
        if (ir_is_int(ranges[axis].count, 0) || ir_is_int(ranges[axis].taps, 0))
            return NULL;
        shape = ir_list_insert(ctx, shape, 1 + axis, ranges[axis].count);
        shape = ir_list_append(ctx, shape, phase_axis(op, conv, axis).results);
    }
    OpStage *stage = op_stage(op, "phases", shape);
    const IrNode *const *index = stage->index.items;
    Operands at = reduce_channels(stage, conv, index[0], index[1 + rank]);
    for (int axis = 0; axis < rank; axis++) {
        PhasedAxis along = phase_axis(op, conv, axis);
        const IrNode *phase = ir_add(ctx, ranges[axis].first, index[1 + axis]);
        const IrNode *start = ir_sub(ctx, ir_add(ctx, index[2 + rank + axis], along.margin),
                                     phase_shift(op, conv, along, ranges[axis], phase));
        at = reduce_taps(stage, along, ranges[axis].taps, phase, start, at);
    }
    return op_reduce(stage, IR_ADD, multiply_real_taps(op, conv, padded, at));
}

/* The phase that lands on `position`, if `*lands` holds. It solves
 * phase * dilation = position + padding, modulo the stride. */
static const IrNode *find_phase(IrContext *ctx, PhasedAxis along, const IrNode *position,
                                const IrNode **lands) {
    int64_t gap = along.spacing.divisor;
    const IrNode *padded = ir_add_int(ctx, position, along.padding);
    *lands = ir_binary_int(ctx, IR_EQ, ir_binary_int(ctx, IR_FLOOR_MOD, padded, gap), 0);
    const IrNode *gaps = ir_binary_int(ctx, IR_FLOOR_DIV, padded, gap);
    return ir_binary_int(ctx, IR_FLOOR_MOD, ir_mul_int(ctx, gaps, along.spacing.left),
                         along.period);
}

typedef struct {
    Op *op;
    const Convolution *conv;
    const OpTensor *padded;
    IrList positions; /* The spatial indices of the result. */
    PhaseRange ranges[OP_LAYOUT_MOST_AXES];
} Interleaving;

/* The result, given the ranges and the index into the phases for the axes before `axis`. Long and
 * short phases have separate stages, so that each is a matrix product with no condition in it. */
static const IrNode *interleave(Interleaving *state, int axis, IrList index) {
    Op *op = state->op;
    IrContext *ctx = op->ctx;
    const IrNode *zero = ir_int(ctx, op_wide_dtype(op->result->dtype), 0);
    if (axis == state->positions.count) {
        const OpTensor *phases = convolve_phases(op, state->conv, state->padded, state->ranges);
        return phases ? op_read(op, phases, index) : zero;
    }
    PhasedAxis along = phase_axis(op, state->conv, axis);
    const IrNode *position = state->positions.items[axis], *lands, *values[2];
    const IrNode *phase = find_phase(ctx, along, position, &lands);
    index = ir_list_append(ctx, index, ir_binary_int(ctx, IR_FLOOR_DIV, position, along.stride));
    for (int is_long = 0; is_long < 2; is_long++) {
        PhaseRange range = state->ranges[axis] = phase_range(op, along, is_long);
        const IrNode *within =
            ir_is_int(range.count, 1) ? ir_int64(ctx, 0) : ir_sub(ctx, phase, range.first);
        values[is_long] = interleave(state, axis + 1, ir_list_insert(ctx, index, 1 + axis, within));
    }
    const IrNode *value = values[0];
    if (!ir_is_int(along.long_phases, 0))
        value = ir_if_then_else(ctx, ir_lt(ctx, phase, along.long_phases), values[1], value);
    return along.spacing.divisor == 1 ? value : ir_if_then_else(ctx, lands, value, zero);
}

static void interleave_phases(Op *op, const Convolution *conv, const OpTensor *padded) {
    OpStage *stage = op_output_stage(op, 0);
    IrList index = op_standard_index(&conv->out_layout, stage->index);
    Interleaving state = {op, conv, padded, ir_list_slice(index, 2, index.count)};
    op_compute(stage, interleave(&state, 0, ir_list_slice(index, 0, 2)));
}

/* With no strides, the only phase is the result itself. */
static void transposed_kernel(Op *op) {
    Convolution conv = read_convolution(op);
    bool is_strided = !ir_is_int(ir_product(op->ctx, op_list(op, "strides")), 1);
    (is_strided ? interleave_phases : slide_kernel)(op, &conv, pad_for_phases(op, &conv));
}

#define CONVOLUTION(rank, rule, extra, data_layout, kernel_layout) \
    "data, weight, strides: sizes = 1, padding: padding = 0, " extra \
    "dilation: sizes = 1, groups: int = 1, data_layout: str = '" data_layout \
    "', kernel_layout: str = '" kernel_layout \
    "', out_layout: str = data_layout, out_dtype: dtype = 'void'", \
        convolution_type, .kernel = rule, .variant = rank
#define FORWARD(rank, axes) CONVOLUTION(rank, forward_kernel, "", "NC" axes, "OI" axes)
#define TRANSPOSED(rank, axes) \
    CONVOLUTION(rank, transposed_kernel, "output_padding: offsets = 0, ", "NC" axes, "IO" axes)

OP_FAMILY(convolution) = {
    {"R.nn.conv1d", FORWARD(1, "W")},
    {"R.nn.conv2d", FORWARD(2, "HW")},
    {"R.nn.conv3d", FORWARD(3, "DHW")},
    {"R.nn.conv1d_transpose", TRANSPOSED(1, "W")},
    {"R.nn.conv2d_transpose", TRANSPOSED(2, "HW")},
    {"R.nn.conv3d_transpose", TRANSPOSED(3, "DHW")},
    {0},
};
