/* Operators for training, for several devices and for detection. irc reads, types and prints them,
 * but compiles only the markers that leave their operand unchanged. */
#include "ir/ops/define.h"
#include "ir/types/distributed.h"

/* The type of the operand at `variant`. */
static const IrType *operand_type(Op *op) {
    const IrType *type = op->arguments.items[op->info->variant]->type;
    return type ? type : ir_object_type(op->ctx);
}

/* The operand's placement no longer holds, and only an annotation tells the new one. */
static const IrType *redistributed_type(Op *op) {
    const IrType *type = operand_type(op);
    return ir_is_distributed(type) ? ir_type_on_device(op->ctx, op->span, type, NULL) : type;
}

static const IrType *distributed_constant_type(Op *op) {
    IrList types = op_list(op, "struct_info");
    if (types.count != 1 || !ir_is_distributed(ir_as_type(types.items[0])))
        op_fail(op, "the type must be an R.DTensor");
    return ir_as_type(types.items[0]);
}

static const IrNode *marker_expand(Op *op) { return op->arguments.items[0]; }

static const IrType *gathered_type(Op *op) {
    op_require_min_rank(op, 0, 1);
    IrList shape = op->inputs[0].shape;
    const IrNode *extent = ir_mul_int(op->ctx, shape.items[0], op_positive(op, "num_workers"));
    return op_with_shape(op, ir_list_with(op->ctx, shape, 0, extent));
}

static const IrType *shard_type(Op *op) {
    IrContext *ctx = op->ctx;
    IrList shape = op->inputs[0].shape;
    int axis = op_axis(op, "axis", shape.count);
    const IrNode *workers = ir_int64(ctx, op_positive(op, "num_workers"));
    if (!op_may_equal(op, ir_floor_mod(ctx, shape.items[axis], workers), ir_int64(ctx, 0)))
        op_fail(op, "axis %d of %s does not divide among the workers", axis,
                op_show_shape(op, shape));
    const IrNode *extent = ir_floor_div(ctx, shape.items[axis], workers);
    return op_with_shape(op, ir_list_with(ctx, shape, axis, extent));
}

/* A distributed tensor's shape is that of the whole, however it is sharded. */
static const IrType *replica_shard_type(Op *op) {
    const IrType *shard = shard_type(op);
    return ir_is_distributed(operand_type(op)) ? redistributed_type(op) : shard;
}

static const IrType *regions_type(Op *op) {
    op_require_rank(op, 0, 4);
    op_require_rank(op, 1, 2);
    bool channels_are_last = op_string_is(op, "layout", "NHWC");
    IrList shape = ir_list_insert(op->ctx, op_list(op, "pooled_size"), channels_are_last ? 2 : 0,
                                  op->inputs[0].shape.items[channels_are_last ? 3 : 1]);
    return op_with_shape(op, ir_list_insert(op->ctx, shape, 0, op->inputs[1].shape.items[0]));
}

#define TENSOR(dtype, ...) IR_NODE(op_tensor_type(op, dtype, IR_LIST(op->ctx, __VA_ARGS__)))
#define TUPLE(...) ir_tuple_type(op->ctx, IR_LIST(op->ctx, __VA_ARGS__))
#define EXTENT(value) ir_int64(op->ctx, value)

/* The extents of an operand of rank 3. */
static const IrNode *const *boxes_shape(Op *op, int input) {
    op_require_rank(op, input, 3);
    return op->inputs[input].shape.items;
}

static const IrType *valid_counts_type(Op *op) {
    const IrNode *const *boxes = boxes_shape(op, 0);
    return TUPLE(TENSOR(DTYPE_INT32, boxes[0]), IR_NODE(op_same_type(op)),
                 TENSOR(DTYPE_INT32, boxes[0], boxes[1]));
}

static const IrType *suppression_type(Op *op) {
    const IrNode *const *boxes = boxes_shape(op, 0);
    if (!op_int(op, "return_indices"))
        return op_same_type(op);
    const IrNode *indices = TENSOR(DTYPE_INT32, boxes[0], boxes[1]);
    const IrNode *counts = TENSOR(DTYPE_INT32, boxes[0], EXTENT(1));
    return op_float(op, "soft_nms_sigma") > 0 ? TUPLE(IR_NODE(op_same_type(op)), indices, counts)
                                              : TUPLE(indices, counts);
}

static const IrType *all_class_suppression_type(Op *op) {
    const IrNode *const *scores = boxes_shape(op, 1);
    const IrNode *candidates = ir_mul(op->ctx, scores[1], scores[2]);
    if (op_string_is(op, "output_format", "onnx"))
        return TUPLE(TENSOR(DTYPE_INT64, ir_mul(op->ctx, scores[0], candidates), EXTENT(3)),
                     TENSOR(DTYPE_INT64, EXTENT(1)));
    return TUPLE(TENSOR(DTYPE_INT64, scores[0], candidates, EXTENT(2)),
                 TENSOR(DTYPE_FLOAT32, scores[0], candidates), TENSOR(DTYPE_INT64, scores[0]));
}

static const IrType *multibox_type(Op *op) {
    const IrNode *const *scores = boxes_shape(op, 0);
    return TUPLE(TENSOR(op->inputs[0].dtype, scores[0], scores[2], EXTENT(4)),
                 IR_NODE(op_same_type(op)));
}

#define MARKER "input", operand_type, .expand = marker_expand, .traits = OP_RAW
#define LIKE_SECOND operand_type, .traits = OP_RAW, .variant = 1
#define POOL_GRADIENT \
    "output_grad, data, pool_size: ints = 1, strides: ints = 1, padding: ints = 0, " \
    "dilation: ints = 1, ceil_mode: bool = False, count_include_pad: bool = False, " \
    "layout: str = 'NCHW', out_layout: str = layout", \
        LIKE_SECOND
#define PLACEMENT(type) "value: value, device_mesh: any, placement: any", type, .traits = OP_RAW
#define REGIONS(options) \
    "data, rois, pooled_size: sizes, spatial_scale: float, " options, regions_type, .variant = 2

OP_FAMILY(unlowered) = {
    {"R.grad.no_grad", MARKER},
    {"R.grad.start_checkpoint", MARKER},
    {"R.grad.end_checkpoint", MARKER},
    {"R.grad.max_pool2d_backward", POOL_GRADIENT},
    {"R.grad.avg_pool2d_backward", POOL_GRADIENT},
    {"R.grad.take_backward", "output_grad, x, indices, axis: int = None", LIKE_SECOND},
    {"R.grad.nll_loss_backward",
     "output_grad, predictions, targets, weights = None, reduction: str = 'mean', "
     "ignore_index: int = -100",
     LIKE_SECOND},

    {"R.ccl.allreduce", "x, op_type: sum|prod|min|max|avg = 'sum', in_group: bool = True",
     .type = op_same_type},
    {"R.ccl.allgather", "x, num_workers: int, in_group: bool = True", .type = gathered_type},
    {"R.ccl.broadcast_from_worker0", "x", .type = op_same_type},
    {"R.ccl.scatter_from_worker0", "x, num_workers: int, axis: int = 0", .type = shard_type},
    {"R.dist.annotate_sharding", PLACEMENT(operand_type)},
    {"R.dist.redistribute", PLACEMENT(redistributed_type)},
    {"R.dist.const", "value: any, struct_info/ty: types", distributed_constant_type,
     .traits = OP_RAW},
    {"R.dist.redistribute_replica_to_shard", "input, num_workers: int, axis: int",
     .type = replica_shard_type},

    {"R.vision.roi_align", REGIONS("sample_ratio: int = -1, aligned: bool = False, "
                                   "layout: NCHW|NHWC = 'NCHW', mode: avg|max = 'avg'")},
    {"R.vision.roi_pool", REGIONS("layout: NCHW|NHWC = 'NCHW'")},
    {"R.vision.get_valid_counts",
     "data, score_threshold: float = 0.0, id_index: int = 0, score_index: int = 1",
     .type = valid_counts_type},
    {"R.vision.non_max_suppression",
     "data, valid_count, indices, max_output_size: int = -1, iou_threshold: float = 0.5, "
     "force_suppress: bool = False, top_k: int = -1, coord_start: int = 2, score_index: int = 1, "
     "id_index: int = 0, return_indices: bool = True, invalid_to_bottom: bool = False, "
     "soft_nms_sigma: float = 0.0, score_threshold: float = 0.0",
     .type = suppression_type},
    {"R.vision.all_class_non_max_suppression",
     "boxes, scores, max_output_boxes_per_class: operand, iou_threshold: operand, "
     "score_threshold: operand, output_format: onnx|tensorflow = 'onnx'",
     .type = all_class_suppression_type},
    {"R.vision.multibox_transform_loc",
     "cls_pred, loc_pred, anchor, clip: bool = False, threshold: float = 0.0, "
     "variances: floats = None, keep_background: bool = True, apply_softmax: bool = True",
     .type = multibox_type},
    {0},
};
