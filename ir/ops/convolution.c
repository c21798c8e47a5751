/* Convolutions. A transposed one is an ordinary one, with a mirrored kernel, over its input spread
 * out by the strides; or, without dilation, one for each phase of the strides. */
#include <inttypes.h>

#include "ir/ops/layout.h"
#include "ir/ops/stage.h"
#include "ir/print.h"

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

/* The extent of the input once it is padded, and spread out if the convolution is transposed. */
static const IrNode *padded_extent(Op *op, const Convolution *conv, int axis) {
    IrContext *ctx = op->ctx;
    const IrNode *extent = conv->data.items[2 + axis];
    int64_t padding =
        op_int_at(op, "padding", axis) + op_int_at(op, "padding", op->info->variant + axis);
    if (!conv->is_transposed)
        return ir_add_int(ctx, extent, padding);
    const IrNode *last =
        ir_mul_int(ctx, ir_add_int(ctx, extent, -1), op_int_at(op, "strides", axis));
    return ir_add_int(ctx, ir_add(ctx, last, ir_mul_int(ctx, reach(op, conv, axis), 2)),
                      1 + op_int_at(op, "output_padding", axis) - padding);
}

static int64_t window_stride(Op *op, const Convolution *conv, int axis) {
    return conv->is_transposed ? 1 : op_int_at(op, "strides", axis);
}

static const IrType *convolution_type(Op *op) {
    IrContext *ctx = op->ctx;
    Convolution conv = read_convolution(op);
    IrList shape = IR_LIST(ctx, conv.data.items[0], ir_mul(ctx, conv.group_outputs, conv.groups));
    for (int axis = 0; axis < op->info->variant; axis++) {
        const IrNode *starts = ir_sub(ctx, padded_extent(op, &conv, axis), reach(op, &conv, axis));
        const IrNode *last = ir_binary_int(ctx, IR_FLOOR_DIV, ir_add_int(ctx, starts, -1),
                                           window_stride(op, &conv, axis));
        shape = ir_list_append(ctx, shape, ir_add_int(ctx, last, 1));
    }
    return op_tensor_type(op, op_product_dtype(op), op_layout_shape(&conv.out_layout, shape));
}

static const OpTensor *pad_input(Op *op, const Convolution *conv) {
    IrContext *ctx = op->ctx;
    IrVector before = {0}, extents = {0};
    for (int axis = 0; axis < op->info->variant; axis++) {
        const IrNode *padding = op_list(op, "padding").items[axis];
        ir_push(ctx, &before,
                conv->is_transposed ? ir_sub(ctx, reach(op, conv, axis), padding) : padding);
        ir_push(ctx, &extents, padded_extent(op, conv, axis));
    }
    return op_pad_spatially(&conv->data_layout, 0, ir_finish(before),
                            conv->is_transposed ? op_list(op, "strides") : IR_EMPTY,
                            ir_finish(extents), ir_int(ctx, op->inputs[0].dtype, 0));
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

static bool has_phases(Op *op, const Convolution *conv) {
    bool is_strided = false;
    for (int axis = 0; axis < op->info->variant; axis++) {
        if (op_int_at(op, "dilation", axis) != 1 || ir_int_or(conv->kernel.items[2 + axis], 0) < 1)
            return false;
        is_strided |= op_int_at(op, "strides", axis) > 1;
    }
    return conv->is_transposed && is_strided;
}

/* Along an axis of stride s, the outputs q * s + phase use every s-th tap. So each phase is a small
 * convolution of the input as it is, with none of the zeros that spreading would put in. */
static const OpTensor *convolve_phases(Op *op, const Convolution *conv, IrList result) {
    IrContext *ctx = op->ctx;
    int rank = op->info->variant;
    IrList strides = op_list(op, "strides"), padding = op_list(op, "padding");
    IrVector taps = {0}, before = {0}, extents = {0}, shape = {0};
    ir_push_all(
        ctx, &shape,
        ir_list_append(ctx, ir_list_insert(ctx, strides, 0, result.items[0]), result.items[1]));
    for (int axis = 0; axis < rank; axis++) {
        const IrNode *stride = strides.items[axis];
        ir_push(ctx, &shape, op_simplify(op, ir_ceil_div(ctx, result.items[2 + axis], stride)));
        ir_push(ctx, &taps, ir_ceil_div(ctx, conv->kernel.items[2 + axis], stride));
        ir_push(ctx, &before, ir_add_int(ctx, taps.items[axis], -1));
        const IrNode *margin =
            ir_add(ctx, before.items[axis], ir_ceil_div(ctx, padding.items[axis], stride));
        ir_push(ctx, &extents, ir_add(ctx, ir_list_last(ir_finish(shape)), margin));
    }
    const OpTensor *padded =
        op_pad_spatially(&conv->data_layout, 0, ir_finish(before), IR_EMPTY, ir_finish(extents),
                         ir_int(ctx, op->inputs[0].dtype, 0));
    OpStage *stage = op_stage(op, "phases", ir_finish(shape));
    Operands at = reduce_channels(stage, conv, stage->index.items[0], stage->index.items[1 + rank]);
    const IrNode *exists = ir_bool(ctx, true);
    for (int axis = 0; axis < rank; axis++) {
        const IrNode *stride = strides.items[axis], *size = conv->kernel.items[2 + axis],
                     *tap = op_reduce_axis(stage, taps.items[axis]);
        const IrNode *phase = ir_add(ctx, stage->index.items[1 + axis], padding.items[axis]);
        const IrNode *start =
            ir_add(ctx, stage->index.items[2 + rank + axis], ir_floor_div(ctx, phase, stride));
        const IrNode *position =
            ir_add(ctx, ir_mul(ctx, ir_sub(ctx, before.items[axis], tap), stride),
                   ir_floor_mod(ctx, phase, stride));
        at = (Operands){ir_list_append(ctx, at.source, ir_add(ctx, start, tap)),
                        ir_list_append(ctx, at.weight, position)};
        if (!ir_is_int(ir_floor_mod(ctx, size, stride), 0))
            exists = ir_and(ctx, exists, ir_lt(ctx, position, size));
    }
    const IrNode *weight =
        op_read(op, &op->inputs[1], op_layout_index(&conv->kernel_layout, at.weight));
    return op_contract(stage, op_read(op, padded, op_layout_index(&conv->data_layout, at.source)),
                       ir_if_then_else(ctx, exists, weight, ir_int(ctx, ir_dtype(weight), 0)));
}

static void interleave_phases(Op *op, const Convolution *conv) {
    IrContext *ctx = op->ctx;
    const OpTensor *phases =
        convolve_phases(op, conv, op_standard_index(&conv->out_layout, op->result->shape));
    OpStage *stage = op_output_stage(op, 0);
    IrList index = op_standard_index(&conv->out_layout, stage->index),
           source = ir_list_slice(index, 0, 2);
    for (int axis = 0; axis < op->info->variant; axis++) {
        const IrNode *position = index.items[2 + axis],
                     *stride = op_list(op, "strides").items[axis];
        source = ir_list_insert(ctx, source, 1 + axis, ir_floor_mod(ctx, position, stride));
        source = ir_list_append(ctx, source, ir_floor_div(ctx, position, stride));
    }
    op_compute(stage, op_read(op, phases, source));
}

static void convolution_kernel(Op *op) {
    IrContext *ctx = op->ctx;
    Convolution conv = read_convolution(op);
    if (has_phases(op, &conv)) {
        interleave_phases(op, &conv);
        return;
    }
    const OpTensor *padded = pad_input(op, &conv);
    OpStage *stage = op_output_stage(op, 0);
    IrList index = op_standard_index(&conv.out_layout, stage->index);
    Operands at = reduce_channels(stage, &conv, index.items[0], index.items[1]);
    for (int axis = 0; axis < op->info->variant; axis++) {
        const IrNode *taps = conv.kernel.items[2 + axis], *tap = op_reduce_axis(stage, taps);
        const IrNode *start =
            ir_mul_int(ctx, index.items[2 + axis], window_stride(op, &conv, axis));
        at.source = ir_list_append(
            ctx, at.source,
            ir_add(ctx, start, ir_mul_int(ctx, tap, op_int_at(op, "dilation", axis))));
        at.weight = ir_list_append(
            ctx, at.weight, conv.is_transposed ? ir_sub(ctx, ir_add_int(ctx, taps, -1), tap) : tap);
    }
    op_contract(stage, op_read(op, padded, op_layout_index(&conv.data_layout, at.source)),
                op_read(op, &op->inputs[1], op_layout_index(&conv.kernel_layout, at.weight)));
}

#define CONVOLUTION(rank, extra, data_layout, kernel_layout) \
    "data, weight, strides: sizes = 1, padding: padding = 0, " extra \
    "dilation: sizes = 1, groups: int = 1, data_layout: str = '" data_layout \
    "', kernel_layout: str = '" kernel_layout \
    "', out_layout: str = data_layout, out_dtype: dtype = 'void'", \
        convolution_type, .kernel = convolution_kernel, .variant = rank
#define FORWARD(rank, axes) CONVOLUTION(rank, "", "NC" axes, "OI" axes)
#define TRANSPOSED(rank, axes) \
    CONVOLUTION(rank, "output_padding: offsets = 0, ", "NC" axes, "IO" axes)

OP_FAMILY(convolution) = {
    {"R.nn.conv1d", FORWARD(1, "W")},
    {"R.nn.conv2d", FORWARD(2, "HW")},
    {"R.nn.conv3d", FORWARD(3, "DHW")},
    {"R.nn.conv1d_transpose", TRANSPOSED(1, "W")},
    {"R.nn.conv2d_transpose", TRANSPOSED(2, "HW")},
    {"R.nn.conv3d_transpose", TRANSPOSED(3, "DHW")},
    {0},
};
