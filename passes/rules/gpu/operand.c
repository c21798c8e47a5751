#include "passes/rules/gpu/operand.h"

enum { SMALLEST_COPY = 4, FEWEST_LANES = 4, PACKED_LANES = 8 };

Operand gpu_operand(Scheduler *scheduler, const IrNode *value, IrList side, IrList depth) {
    Operand operand = {operand_narrow(value), side, depth};
    const IrLoad *load = operand_largest(scheduler->ctx, operand.value);
    int64_t stride =
        side.count ? ir_int_or(operand_stride(scheduler->arith, load, axes_last(side)), INT32_MAX)
                   : 0;
    operand.runs_deep = (stride > 2 || !stride) &&
                        ir_is_int(operand_stride(scheduler->arith, load, axes_last(depth)), 1);
    return operand;
}

int gpu_operand_lanes(Scheduler *scheduler, const Operand *operand) {
    return gpu_lanes(scheduler, operand->value, operand->runs_deep ? operand->depth : operand->side,
                     GPU_VECTOR_BYTES / dtype_bytes(ir_dtype(operand->value)));
}

bool gpu_is_copied(Scheduler *scheduler, const Operand *operand) {
    return scheduler->target->gpu->copies_asynchronously &&
           ir_copied_load(scheduler->ctx, operand->value, &(const IrNode *){NULL}) &&
           gpu_operand_lanes(scheduler, operand) * dtype_bytes(ir_dtype(operand->value)) >=
               SMALLEST_COPY;
}

/* Lines are padded with zeros to whole vectors. */
static void pack(Scheduler *scheduler, Operand *operand, IrList batch, bool runs_deep) {
    IrContext *ctx = scheduler->ctx;
    IrList *across = runs_deep ? &operand->side : &operand->depth,
           *along = runs_deep ? &operand->depth : &operand->side;
    int64_t lanes = int_max(PACKED_LANES, GPU_VECTOR_BYTES / dtype_bytes(ir_dtype(operand->value)));
    const IrNode *count = axes_count(ctx, *along);
    const IrAxis *line = axis_create(scheduler->arith, "line", axes_count(ctx, *across)),
                 *place = axis_create(
                     scheduler->arith, "place",
                     ir_mul_int(ctx, gpu_pieces(scheduler, "place", count, lanes)->extent, lanes));
    const IrNode *value = axes_at(ctx, operand->value, *across, axis_var(line));
    value = ir_if_then_else(
        ctx, arith_simplify(scheduler->arith, ir_lt(ctx, axis_var(place), count)),
        axes_at(ctx, value, *along, axis_var(place)), ir_int(ctx, ir_dtype(value), 0));
    *across = IR_LIST(ctx, &line->node);
    *along = IR_LIST(ctx, &place->node);
    operand->runs_deep = runs_deep;
    operand->value = rule_pack(scheduler, "packed", value,
                               ir_list_concat(ctx, batch, IR_LIST(ctx, &line->node, &place->node)));
}

void gpu_pack_operand(Scheduler *scheduler, Operand *operand, IrList batch, bool for_tensor_cores) {
    IrContext *ctx = scheduler->ctx;
    const IrLoad *load = ir_as_load(operand->value);
    bool is_weight = plan_reads_only_weights(scheduler, operand->value);
    int bytes = dtype_bytes(ir_dtype(operand->value));
    IrList axes = for_tensor_cores ? ir_list_concat(ctx, operand->side, operand->depth)
                                   : ir_list_concat(ctx, operand->depth, operand->side);
    if (gpu_pack_encoded(scheduler, &operand->value, ir_list_concat(ctx, batch, axes))) {
        operand->runs_deep = for_tensor_cores;
        return;
    }
    if (!for_tensor_cores) {
        if (is_weight && (!load || gpu_lanes(scheduler, operand->value, operand->side,
                                             FEWEST_LANES) < FEWEST_LANES))
            pack(scheduler, operand, batch, false);
        return;
    }
    /* The loads of the tensor cores cannot transpose bytes, so those are worth a launch at each
     * call, unless that would repeat them as a window does. */
    bool is_crossed = bytes == 1 && !operand->runs_deep;
    bool is_whole_matrix =
        load && size_estimate(ctx, ir_list_concat(ctx, operand->side, operand->depth)) <=
                    size_estimate(ctx, load->buffer->shape);
    if (is_weight ? !load || is_crossed ||
                        gpu_operand_lanes(scheduler, operand) * bytes < GPU_VECTOR_BYTES
                  : is_crossed && is_whole_matrix)
        pack(scheduler, operand, batch, true);
    operand->runs_deep |= bytes == 1;
}
