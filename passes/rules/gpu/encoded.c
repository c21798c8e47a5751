/* Lays out a weight that stays narrow in memory. Each stored value is packed once, however many
 * neighbours share it, and the formula that decodes them stays where it is used. */
#include "ir/traversal/walk.h"
#include "passes/plan/weights.h"
#include "passes/rules/gpu/operand.h"

enum { WORD_BYTES = 4, BYTE_BITS = 8 };

/* Puts four neighbours along the last axis in one word, so that one load brings them all. */
static const IrNode *pack_in_words(Scheduler *scheduler, const IrNode *byte, IrList axes) {
    IrContext *ctx = scheduler->ctx;
    Fields fields =
        rule_join_fields(scheduler, ir_cast(ctx, DTYPE_UINT8, byte), axes_last(axes), BYTE_BITS);
    const IrNode *packed = rule_pack(scheduler, "packed", fields.word,
                                     ir_list_with(ctx, axes, axes.count - 1, &fields.words->node));
    return ir_cast(ctx, ir_dtype(byte), rule_pick_field(ctx, fields, packed));
}

static const IrNode *pack_stored(Scheduler *scheduler, const IrNode *stored, IrList axes) {
    IrContext *ctx = scheduler->ctx;
    int64_t sharing = operand_sharing(scheduler->arith, stored, axes_last(axes));
    IrList positions;
    axes = rule_distinct_axes(scheduler, &stored, axes, &positions);
    DType dtype = ir_dtype(stored);
    bool holds_fields = dtype_is_integer(dtype) && dtype.bits == BYTE_BITS && sharing > 1 &&
                        sharing < BYTE_BITS &&
                        ir_int_or(axes_last(axes)->extent, 1) % WORD_BYTES == 0;
    stored = holds_fields ? pack_in_words(scheduler, stored, axes)
                          : rule_pack(scheduler, "packed", stored, axes);
    return ir_substitute_all(ctx, stored, ir_axis_vars(ctx, axes), positions);
}

const IrNode *gpu_pack_stored(Scheduler *scheduler, const IrNode *weight, IrList axes) {
    IrContext *ctx = scheduler->ctx;
    IR_EACH (IrNode, stored, operand_stored(ctx, weight))
        if (axes_appear_in(ctx, stored, axes))
            weight = ir_substitute(ctx, weight, stored, pack_stored(scheduler, stored, axes));
    return weight;
}

bool gpu_pack_encoded(Scheduler *scheduler, const IrNode **operand, IrList axes) {
    if (!plan_reads_only_weights(scheduler, *operand) ||
        !plan_keeps_encoded(scheduler->ctx, *operand, axes))
        return false;
    *operand = gpu_pack_stored(scheduler, *operand, axes);
    return true;
}
