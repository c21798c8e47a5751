#include "ir/intrinsics/index_check.h"

#include "ir/attribute.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"

const IrNode *ir_checked_index(IrContext *ctx, IrIndexCheck check) {
    return ir_typed_intrinsic(ctx, IR_INTRINSIC_CHECKED_INDEX, ir_dtype(check.index),
                              IR_LIST(ctx, check.index, ir_cast(ctx, DTYPE_INT64, check.extent),
                                      ir_bool(ctx, check.wraps), ir_string(ctx, check.subject)));
}

const char *ir_index_subject(IrContext *ctx, IrSpan span, const char *name) {
    const char *place = ir_location(ctx, span.begin ? span : ctx->span);
    return place ? arena_format(ctx->arena, "%s: %s", place, name) : name;
}

static bool has_dtype(const IrNode *node, DType dtype) {
    return ir_is_scalar(node) && dtype_equal(ir_dtype(node), dtype);
}

bool ir_match_index_check(const IrNode *node, IrIndexCheck *out) {
    const IrIntrinsic *call = ir_as_intrinsic(node);
    if (!call || call->intrinsic != IR_INTRINSIC_CHECKED_INDEX)
        return false;
    const IrNode *const *arguments = call->arguments.items;
    DType dtype = ir_dtype(node);
    bool wraps = ir_is_int(arguments[2], true) && dtype_equal(dtype_element(dtype), DTYPE_INT64);
    if (!dtype_is_integer(dtype) || !has_dtype(arguments[0], dtype) ||
        !has_dtype(arguments[1], DTYPE_INT64) || !(wraps || ir_is_int(arguments[2], false)) ||
        !ir_as_string(arguments[3]))
        return false;
    *out = (IrIndexCheck){arguments[0], arguments[1], wraps, ir_as_string(arguments[3])->text};
    return true;
}

const IrNode *ir_checked_value(IrContext *ctx, IrIndexCheck check) {
    if (!check.wraps)
        return check.index;
    return ir_select(ctx, ir_binary_int(ctx, IR_LT, check.index, 0),
                     ir_add(ctx, check.index, check.extent), check.index);
}

IrList ir_index_checks(IrContext *ctx, const IrNode *root) {
    IrVector checks = {0};
    IR_EACH (IrIntrinsic, call, ir_is_pure(root) ? IR_EMPTY : ir_collect(ctx, root, IR_INTRINSIC))
        if (call->intrinsic == IR_INTRINSIC_CHECKED_INDEX)
            ir_push(ctx, &checks, &call->node);
    return ir_finish(checks);
}

const IrNode *ir_keep_index_checks(IrContext *ctx, const IrNode *value, IrList indices) {
    const IrNode *zero = ir_int(ctx, ir_dtype(value), 0);
    /* The condition always holds, but only evaluating the index tells that. */
    IR_EACH (IrNode, index, indices)
        IR_EACH (IrNode, check, ir_index_checks(ctx, index))
            if (!ir_contains(ctx, value, check))
                value = ir_select(ctx, ir_binary_int(ctx, IR_GE, index, 0), value, zero);
    return value;
}

static const IrNode *remove_check(IrRewriter *rewriter, const IrNode *node) {
    IrIndexCheck check;
    node = ir_rewrite_children(rewriter, node);
    return ir_match_index_check(node, &check) ? ir_checked_value(rewriter->ctx, check) : node;
}

const IrNode *ir_without_index_checks(IrContext *ctx, const IrNode *root) {
    IrRewriter rewriter = {.ctx = ctx, .on = {[IR_INTRINSIC] = remove_check}};
    return ir_is_pure(root) ? root : ir_rewrite(&rewriter, root);
}
