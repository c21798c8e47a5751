/* Lays out a weight that stays narrow in memory. Each stored value is packed once, however many
 * neighbours share it, and the formula that decodes them stays where it is used. */
#include "ir/traversal/walk.h"
#include "passes/plan/weights.h"
#include "passes/rules/gpu/operand.h"

enum { WORD_BYTES = 4, BYTE_BITS = 8 };

/* Puts four neighbours along the last axis in one word, so that one load brings them all. */
static const IrNode *pack_in_words(Scheduler *scheduler, const IrNode *byte, IrList axes) {
    IrContext *ctx = scheduler->ctx;
    const IrAxis *last = axes_last(axes),
                 *words = gpu_pieces(scheduler, "word", last->extent, WORD_BYTES);
    const IrNode *word = ir_int(ctx, DTYPE_INT32, 0), *bits = ir_cast(ctx, DTYPE_UINT8, byte);
    for (int64_t i = 0; i < WORD_BYTES; i++) {
        const IrNode *part =
            ir_substitute(ctx, bits, axis_var(last),
                          gpu_within(ctx, axis_var(words), WORD_BYTES, ir_int64(ctx, i)));
        word = ir_binary(
            ctx, IR_BIT_OR, word,
            ir_binary_int(ctx, IR_SHIFT_LEFT, ir_cast(ctx, DTYPE_INT32, part), BYTE_BITS * i));
    }
    word =
        rule_pack(scheduler, "packed", word, ir_list_with(ctx, axes, axes.count - 1, &words->node));
    word = ir_substitute(ctx, word, axis_var(words),
                         ir_binary_int(ctx, IR_FLOOR_DIV, axis_var(last), WORD_BYTES));
    const IrNode *shift =
        ir_mul_int(ctx, ir_binary_int(ctx, IR_FLOOR_MOD, axis_var(last), WORD_BYTES), BYTE_BITS);
    return ir_cast(ctx, ir_dtype(byte),
                   ir_binary(ctx, IR_SHIFT_RIGHT, word, ir_cast(ctx, DTYPE_INT32, shift)));
}

static const IrNode *pack_stored(Scheduler *scheduler, const IrNode *stored, IrList axes) {
    IrContext *ctx = scheduler->ctx;
    IrVector own = {0}, positions = {0};
    int64_t sharing = 1;
    IR_EACH (IrAxis, axis, axes) {
        sharing = operand_sharing(scheduler->arith, stored, axis);
        const IrAxis *group = gpu_pieces(scheduler, axis->var->name, axis->extent, sharing);
        stored =
            ir_substitute(ctx, stored, axis_var(axis), ir_mul_int(ctx, axis_var(group), sharing));
        ir_push(ctx, &own, &group->node);
        ir_push(ctx, &positions, ir_binary_int(ctx, IR_FLOOR_DIV, axis_var(axis), sharing));
    }
    axes = ir_finish(own);
    DType dtype = ir_dtype(stored);
    bool holds_fields = dtype_is_integer(dtype) && dtype.bits == BYTE_BITS && sharing > 1 &&
                        sharing < BYTE_BITS &&
                        ir_int_or(axes_last(axes)->extent, 1) % WORD_BYTES == 0;
    stored = holds_fields ? pack_in_words(scheduler, stored, axes)
                          : rule_pack(scheduler, "packed", stored, axes);
    return ir_substitute_all(ctx, stored, ir_axis_vars(ctx, axes), ir_finish(positions));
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
