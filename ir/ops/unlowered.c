/* Operators for training and for distributed tensors. irc reads, types and prints them,
 * but compiles only the markers that leave their operand unchanged. */
#include "ir/ops/collective.h"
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

/* A distributed tensor's shape is that of the whole, however it is sharded. */
static const IrType *replica_shard_type(Op *op) {
    const IrType *shard = op_shard_type(op);
    return ir_is_distributed(operand_type(op)) ? redistributed_type(op) : shard;
}

#define MARKER "input", operand_type, .expand = marker_expand, .traits = OP_RAW
#define LIKE_SECOND operand_type, .traits = OP_RAW, .variant = 1
#define POOL_GRADIENT \
    "output_grad, data, pool_size: ints = 1, strides: ints = 1, padding: ints = 0, " \
    "dilation: ints = 1, ceil_mode: bool = False, count_include_pad: bool = False, " \
    "layout: str = 'NCHW', out_layout: str = layout", \
        LIKE_SECOND
#define PLACEMENT(type) "value: value, device_mesh: any, placement: any", type, .traits = OP_RAW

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

    {"R.dist.annotate_sharding", PLACEMENT(operand_type)},
    {"R.dist.redistribute", PLACEMENT(redistributed_type)},
    {"R.dist.const", "value: any, struct_info/ty: types", distributed_constant_type,
     .traits = OP_RAW},
    {"R.dist.redistribute_replica_to_shard", "input, num_workers: int, axis: int",
     .type = replica_shard_type},
    {0},
};
