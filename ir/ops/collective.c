/* Operators that exchange tensors between workers. Each lowers to a call of an external function,
 * with the name and the arguments that TVM's distributed runtime gives it:
 *     R.ccl.allgather(x, 2)    =>    R.call_dps_packed("runtime.disco.allgather", (x, True), ...)
 */
#include "ir/ops/collective.h"

#include <string.h>

static const IrType *gathered_type(Op *op) {
    op_require_min_rank(op, 0, 1);
    IrList shape = op->inputs[0].shape;
    const IrNode *extent = ir_mul_int(op->ctx, shape.items[0], op_positive(op, "num_workers"));
    return op_with_shape(op, ir_list_with(op->ctx, shape, 0, extent));
}

const IrType *op_shard_type(Op *op) {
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

static const IrNode *call_runtime(Op *op, IrList arguments) {
    IrContext *ctx = op->ctx;
    const char *symbol = arena_format(ctx->arena, "runtime.disco%s", strrchr(op->info->name, '.'));
    const IrNode *function = ir_new_extern(ctx, op->span, (IrExtern){.symbol = symbol});
    return op_call(ctx, "R.call_dps_packed",
                   IR_LIST(ctx, function, ir_tuple(ctx, arguments), IR_NODE(op->result)), IR_EMPTY);
}

static const IrNode *in_group(Op *op) { return ir_bool(op->ctx, op_int(op, "in_group")); }

static const IrNode *allreduce_expand(Op *op) {
    /* The runtime knows a reduction by its position here. */
    static const char *const reductions[] = {"sum", "prod", "min", "max", "avg"};
    IrContext *ctx = op->ctx;
    int position = 0;
    while (position + 1 < COUNT_OF(reductions) &&
           !op_string_is(op, "op_type", reductions[position]))
        position++;
    const IrNode *reduction = ir_shape(ctx, IR_LIST(ctx, ir_int64(ctx, position)));
    return call_runtime(op, IR_LIST(ctx, op->inputs[0].value, reduction, in_group(op)));
}

static const IrNode *allgather_expand(Op *op) {
    return call_runtime(op, IR_LIST(op->ctx, op->inputs[0].value, in_group(op)));
}

static const IrNode *send_to_all(Op *op, const IrNode *tensor) {
    return call_runtime(op, IR_LIST(op->ctx, tensor, ir_bool(op->ctx, false)));
}

static const IrNode *broadcast_expand(Op *op) { return send_to_all(op, op->inputs[0].value); }

/* The runtime sends each worker one contiguous piece, so the parts are first stacked. */
static const IrNode *scatter_expand(Op *op) {
    IrContext *ctx = op->ctx;
    IrList part = op->result->shape;
    int axis = op_axis(op, "axis", part.count);
    IrList divided = ir_list_insert(ctx, part, axis, ir_int64(ctx, op_int(op, "num_workers")));
    const IrNode *parts =
        op_emit_lowered(op, "R.reshape", IR_LIST(ctx, op->inputs[0].value, ir_shape(ctx, divided)));
    if (axis == 0)
        return send_to_all(op, parts);
    IrList order = IR_LIST(ctx, ir_int64(ctx, axis));
    for (int i = 0; i < divided.count; i++)
        if (i != axis)
            order = ir_list_append(ctx, order, ir_int64(ctx, i));
    return send_to_all(
        op, op_emit_lowered(op, "R.permute_dims", IR_LIST(ctx, parts, ir_array(ctx, order))));
}

OP_FAMILY(collective) = {
    {"R.ccl.allreduce", "x, op_type: sum|prod|min|max|avg = 'sum', in_group: bool = True",
     op_same_type, .expand = allreduce_expand, .traits = OP_COLLECTIVE},
    {"R.ccl.allgather", "x, num_workers: int, in_group: bool = True", gathered_type,
     .expand = allgather_expand, .traits = OP_COLLECTIVE},
    {"R.ccl.broadcast_from_worker0", "x", op_same_type, .expand = broadcast_expand,
     .traits = OP_COLLECTIVE},
    {"R.ccl.scatter_from_worker0", "x, num_workers: int, axis: int = 0", op_shard_type,
     .expand = scatter_expand, .traits = OP_COLLECTIVE},
    {0},
};
