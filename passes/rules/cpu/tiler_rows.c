/* Finds the pixels of a tile's rows. Dividing each row's number by the symbolic sides of an image
 * would take as long as a short reduction, so the first is divided and the others count on. */
#include "ir/traversal/walk.h"
#include "passes/rules/cpu/tiler.h"

/* Whether the left operand's address needs a division by a symbolic size. */
static bool divides_by_size(const Tiler *tiler) {
    IrContext *ctx = tiler->scheduler->ctx;
    Arith *arith = tiler->scheduler->arith;
    IrList rows = tiler->contraction.rows;
    const IrLoad *left = operand_largest(ctx, tiler->contraction.left);
    for (int i = 1; i < rows.count; i++) {
        const IrAxis *axis = ir_as_axis(rows.items[i]);
        const IrNode *inner = operand_stride(arith, left, axis),
                     *outer = operand_stride(arith, left, ir_as_axis(rows.items[i - 1]));
        if (!ir_as_int(axis->extent) && inner && outer &&
            !arith_prove_equal(arith, outer, ir_mul(ctx, inner, axis->extent)))
            return true;
    }
    return false;
}

static IrList place_index(IrContext *ctx, const IrNode *row, int digit) {
    return IR_LIST(ctx, row, ir_int64(ctx, digit));
}

/* Sets the place of `row` to the one after that of the row before. The last row repeats. */
static const IrNode *count_on(const Tiler *tiler, int64_t row) {
    IrContext *ctx = tiler->scheduler->ctx;
    IrList rows = tiler->contraction.rows;
    const IrNode *carry = ir_lt(ctx, ir_add_int(ctx, tiler->first_row, row), tiler->row_count);
    IrVector stores = {0};
    for (int i = rows.count - 1; i >= 0; i--) {
        const IrNode *before =
                         ir_load(ctx, tiler->places, place_index(ctx, ir_int64(ctx, row - 1), i)),
                     *next = ir_add(ctx, before, ir_cast(ctx, DTYPE_INT64, carry));
        carry = ir_binary(ctx, IR_EQ, next, ir_as_axis(rows.items[i])->extent);
        ir_push(ctx, &stores,
                ir_store(ctx, tiler->places, place_index(ctx, ir_int64(ctx, row), i),
                         i ? ir_select(ctx, carry, ir_int64(ctx, 0), next) : next));
    }
    return ir_sequence(ctx, ir_finish(stores));
}

const IrNode *tiler_find_places(Tiler *tiler) {
    IrContext *ctx = tiler->scheduler->ctx;
    int64_t height = ir_int_or(tiler->row->extent, 0);
    tiler->places = NULL;
    if (height < 2 || tiler->pairs || !divides_by_size(tiler))
        return ir_nothing(ctx);
    IrList digits = axes_digits(ctx, tiler->contraction.rows, tiler->first_row);
    tiler->places =
        rule_buffer(tiler->scheduler, "places", DTYPE_INT64, (int64_t[]){height, digits.count, 0});
    IrVector steps = {0};
    for (int i = 0; i < digits.count; i++)
        ir_push(
            ctx, &steps,
            ir_store(ctx, tiler->places, place_index(ctx, ir_int64(ctx, 0), i), digits.items[i]));
    for (int64_t row = 1; row < height; row++)
        ir_push(ctx, &steps, count_on(tiler, row));
    return ir_sequence(ctx, ir_finish(steps));
}

const IrNode *tiler_in_row(const Tiler *tiler, const IrNode *node, const IrNode *row) {
    IrContext *ctx = tiler->scheduler->ctx;
    IrList rows = tiler->contraction.rows;
    if (!tiler->places)
        return axes_at(ctx, node, rows, row);
    IrVector digits = {0};
    for (int i = 0; i < rows.count; i++)
        ir_push(ctx, &digits,
                ir_load(ctx, tiler->places, place_index(ctx, axis_var(tiler->row), i)));
    return ir_substitute_all(ctx, node, ir_axis_vars(ctx, rows), ir_finish(digits));
}
