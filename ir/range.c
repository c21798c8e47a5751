#include "ir/range.h"

#include "ir/arith/arith.h"

const IrNode *ir_extent_between(IrContext *ctx, const IrNode *begin, const IrNode *end) {
    const IrBinary *sum = ir_as_operation(end, IR_ADD);
    if (sum && (sum->left == begin || sum->right == begin))
        return sum->left == begin ? sum->right : sum->left;
    const IrNode *difference = ir_sub(ctx, end, begin);
    if (ir_is_int(begin, 0) || ir_as_int(difference))
        return difference;
    /* Only a simplification that cancels something is kept, so the user's form mostly stays. */
    const IrNode *simple = arith_simplify(arith_create(ctx), difference);
    return simple->size < end->size || ir_as_int(simple) ? simple : difference;
}

const IrNode *ir_range_end(IrContext *ctx, const IrNode *begin, const IrNode *extent) {
    const IrBinary *difference = ir_as_operation(extent, IR_SUB);
    const IrNode *end =
        difference && difference->right == begin ? difference->left : ir_add(ctx, begin, extent);
    if (!dtype_equal(ir_dtype(begin), ir_dtype(extent)) ||
        ir_extent_between(ctx, begin, end) == extent)
        return end;
    return ir_new_binary(ctx, IR_NO_SPAN, (IrBinary){.op = IR_ADD, .left = begin, .right = extent});
}
