/* Convolutions. A transposed one multiplies each pixel by each tap, and then adds up the products
 * that land on one result. It has no zeros to multiply by, which would make NaN of an infinity. */
#include <inttypes.h>
#include <string.h>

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

static void forward_kernel(Op *op) {
    IrContext *ctx = op->ctx;
    Convolution conv = read_convolution(op);
    const OpTensor *padded = pad_input(op, &conv);
    OpStage *stage = op_output_stage(op, 0);
    IrList index = op_standard_index(&conv.out_layout, stage->index);
    Operands at = reduce_channels(stage, &conv, index.items[0], index.items[1]);
    for (int axis = 0; axis < op->info->variant; axis++) {
        const IrNode *tap = op_reduce_axis(stage, conv.kernel.items[2 + axis]);
        const IrNode *start =
            ir_mul_int(ctx, index.items[2 + axis], op_int_at(op, "strides", axis));
        at.source = ir_list_append(
            ctx, at.source,
            ir_add(ctx, start, ir_mul_int(ctx, tap, op_int_at(op, "dilation", axis))));
        at.weight = ir_list_append(ctx, at.weight, tap);
    }
    op_reduce(stage, IR_ADD, multiply(op, &conv, padded, at));
}

/* ---- Transposed ---- */

/* One pixel and one tap, as their spatial indices. */
typedef struct {
    IrList pixel, tap;
    const IrNode *exists; /* Whether they are in range, and land on the result at hand. */
} Pair;

/* Makes `stage` run over the pairs that may land on `position`, along one more axis. */
static void add_landings(OpStage *stage, const Convolution *conv, const IrNode *position,
                         Pair *pair) {
    Op *op = stage->op;
    IrContext *ctx = op->ctx;
    int axis = pair->tap.count;
    const IrNode *stride = op_list(op, "strides").items[axis], *size = conv->kernel.items[2 + axis];
    int64_t dilation = op_int_at(op, "dilation", axis);
    const IrNode *padded = ir_add(ctx, position, op_list(op, "padding").items[axis]);
    const IrNode *tap, *pixel, *lands;
    if (dilation == 1) {
        /* The taps that land on one position lie a stride apart. */
        const IrNode *back = op_reduce_axis(stage, op_simplify(op, ir_ceil_div(ctx, size, stride)));
        tap = ir_add(ctx, ir_mul(ctx, back, stride), ir_floor_mod(ctx, padded, stride));
        pixel = ir_sub(ctx, ir_floor_div(ctx, padded, stride), back);
        lands = ir_is_int(ir_floor_mod(ctx, size, stride), 0) ? NULL : ir_lt(ctx, tap, size);
    } else {
        tap = op_reduce_axis(stage, size);
        const IrNode *start = ir_sub(ctx, padded, ir_mul_int(ctx, tap, dilation));
        pixel = ir_floor_div(ctx, start, stride);
        lands = ir_binary_int(ctx, IR_EQ, ir_floor_mod(ctx, start, stride), 0);
    }
    lands = ir_and(ctx, lands, op_is_within(ctx, pixel, conv->data.items[2 + axis]));
    *pair = (Pair){ir_list_append(ctx, pair->pixel, pixel), ir_list_append(ctx, pair->tap, tap),
                   ir_and(ctx, pair->exists, lands)};
}

/* The product of a pair, which `stage` sums over the input's channels. */
static const IrNode *multiply_pair(OpStage *stage, const Convolution *conv, const IrNode *image,
                                   const IrNode *output, Pair pair) {
    Op *op = stage->op;
    Operands at = reduce_channels(stage, conv, image, output);
    at.source = ir_list_concat(op->ctx, at.source, pair.pixel);
    at.weight = ir_list_concat(op->ctx, at.weight, pair.tap);
    return multiply(op, conv, &op->inputs[0], at);
}

/* The products have the axes (image, tap..., output channel, pixel...). */
static IrList products_order(IrContext *ctx, const IrNode *image, const IrNode *output, Pair pair) {
    IrList filter = ir_list_append(ctx, ir_list_insert(ctx, pair.tap, 0, image), output);
    return ir_list_concat(ctx, filter, pair.pixel);
}

/* A 1x1 convolution for each tap. */
static void products_kernel(Op *op) {
    Convolution conv = read_convolution(op);
    int rank = op->info->variant;
    OpStage *stage = op_output_stage(op, 0);
    IrList index = stage->index;
    Pair pair = {ir_list_slice(index, 2 + rank, index.count), ir_list_slice(index, 1, 1 + rank)};
    op_reduce(stage, IR_ADD,
              multiply_pair(stage, &conv, index.items[0], index.items[1 + rank], pair));
}

/* Adds up the products, which are the third input if there is one. */
static void transposed_kernel(Op *op) {
    enum { PRODUCTS = 2 };
    IrContext *ctx = op->ctx;
    Convolution conv = read_convolution(op);
    OpStage *stage = op_output_stage(op, 0);
    IrList index = op_standard_index(&conv.out_layout, stage->index);
    Pair pair = {0};
    IR_EACH (IrNode, position, ir_list_slice(index, 2, index.count))
        add_landings(stage, &conv, position, &pair);
    const IrNode *image = index.items[0], *output = index.items[1];
    const IrNode *product =
        op->input_count > PRODUCTS
            ? op_read(op, &op->inputs[PRODUCTS], products_order(ctx, image, output, pair))
            : multiply_pair(stage, &conv, image, output, pair);
    op_reduce(stage, IR_ADD,
              ir_if_then_else(ctx, pair.exists, product, op_number(ctx, product, 0)));
}

/* The sums over channels have a kernel of their own, with no condition in it, so that they run as
 * matrix products. With one channel to a group there are no such sums. */
static const IrNode *transposed_expand(Op *op) {
    IrContext *ctx = op->ctx;
    Convolution conv = read_convolution(op);
    Pair extents = {ir_list_slice(conv.data, 2, conv.data.count),
                    ir_list_slice(conv.kernel, 2, conv.kernel.count)};
    IrList shape = products_order(ctx, conv.data.items[0],
                                  ir_mul(ctx, conv.group_outputs, conv.groups), extents);
    if (!ir_is_int(conv.group_inputs, 1)) {
        const IrType *type = op_tensor_type(op, op_wide_dtype(op->result->dtype), shape);
        op_add_input(op, "products", op_kernel_call(op, "tap_products", type, products_kernel));
    }
    return op_kernel_call(op, strrchr(op->info->name, '.') + 1, op->result, transposed_kernel);
}

#define CONVOLUTION(rank, rule, extra, data_layout, kernel_layout) \
    "data, weight, strides: sizes = 1, padding: padding = 0, " extra \
    "dilation: sizes = 1, groups: int = 1, data_layout: str = '" data_layout \
    "', kernel_layout: str = '" kernel_layout \
    "', out_layout: str = data_layout, out_dtype: dtype = 'void'", \
        convolution_type, rule, .variant = rank
#define FORWARD(rank, axes) CONVOLUTION(rank, .kernel = forward_kernel, "", "NC" axes, "OI" axes)
#define TRANSPOSED(rank, axes) \
    CONVOLUTION(rank, .expand = transposed_expand, "output_padding: offsets = 0, ", "NC" axes, \
                "IO" axes)

OP_FAMILY(convolution) = {
    {"R.nn.conv1d", FORWARD(1, "W")},
    {"R.nn.conv2d", FORWARD(2, "HW")},
    {"R.nn.conv3d", FORWARD(3, "DHW")},
    {"R.nn.conv1d_transpose", TRANSPOSED(1, "W")},
    {"R.nn.conv2d_transpose", TRANSPOSED(2, "HW")},
    {"R.nn.conv3d_transpose", TRANSPOSED(3, "DHW")},
    {0},
};
