/* Broadcasting along symbolic dimensions that are written differently.
 *
 * Relax forgets the shape of `a + b` if an axis has the extents n and min(n, 512), since either may
 * be 1. Here neither is 1 unless the other is, so the model can only run where they are equal, and
 * R.require_shape says so. Other pairs get a new size, which each operand is broadcast to. */
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "parser/onnx/importer.h"

static bool implies(OnnxNode *node, const IrNode *premise, const IrNode *conclusion) {
    Arith *arith = node->importer->elements.arith;
    int mark = arith_mark(arith);
    arith_assume(arith, premise);
    bool holds = arith_prove(arith, conclusion);
    arith_restore(arith, mark);
    return holds;
}

/* Whether `b` is 1 wherever `a` is. Each symbol is tried at every value below a bound, from which
 * on `a` must exceed 1. */
static bool is_one_with(OnnxNode *node, const IrNode *a, const IrNode *b) {
    enum { MOST_TRIED = 512 };
    IrContext *ctx = node->ctx;
    const IrNode *claim =
        ir_or(ctx, ir_binary_int(ctx, IR_NE, a, 1), ir_binary_int(ctx, IR_EQ, b, 1));
    if (onnx_prove(node, claim) ||
        implies(node, ir_binary_int(ctx, IR_EQ, a, 1), ir_binary_int(ctx, IR_EQ, b, 1)))
        return true;
    IR_EACH (IrNode, symbol, ir_collect(ctx, a, IR_VAR)) {
        int64_t bound = 2;
        while (bound <= MOST_TRIED && !implies(node, ir_binary_int(ctx, IR_GE, symbol, bound),
                                               ir_binary_int(ctx, IR_GT, a, 1)))
            bound *= 2;
        bool holds = bound <= MOST_TRIED;
        for (int64_t value = 0; holds && value < bound; value++)
            holds = onnx_prove(node, ir_substitute(ctx, claim, symbol, ir_int64(ctx, value)));
        if (holds)
            return true;
    }
    return false;
}

/* The branches of a network often round an image's size differently, as (h + 1) // 4 and
 * (h + 3) // 4. They are meant to agree, and could only broadcast for an image of a few pixels. */
static bool are_scaled_alike(OnnxNode *node, const IrNode *a, const IrNode *b) {
    enum { LARGE = 1 << 16 };
    IrContext *ctx = node->ctx;
    IrList symbols = ir_collect(ctx, a, IR_VAR);
    bool divides = false;
    IR_EACH (IrBinary, step, ir_collect(ctx, ir_max(ctx, a, b), IR_BINARY))
        divides |= step->op == IR_FLOOR_DIV;
    const IrNode *are_large = NULL;
    IR_EACH (IrNode, symbol, symbols)
        are_large = ir_and(ctx, are_large, ir_binary_int(ctx, IR_GE, symbol, LARGE));
    return divides && ir_uses_only(ctx, b, symbols) &&
           ir_uses_only(ctx, a, ir_collect(ctx, b, IR_VAR)) &&
           implies(node, are_large, ir_binary_int(ctx, IR_GT, ir_min(ctx, a, b), 1));
}

/* What is known of a pair of extents is kept under these keys. */
static const IrNode *pair(IrContext *ctx, const char *relation, const IrNode *a, const IrNode *b) {
    return ir_array(ctx, IR_LIST(ctx, ir_string(ctx, relation), a, b));
}

/* Whether broadcasting `a` with `b` gives `a`, if it succeeds. */
static bool absorbs(OnnxNode *node, const IrNode *a, const IrNode *b) {
    const IrNode *key = pair(node->ctx, "absorbs", a, b);
    if (!onnx_recall(node, key))
        onnx_learn(node, key,
                   ir_bool(node->ctx, are_scaled_alike(node, a, b) || is_one_with(node, a, b)));
    return ir_is_int(onnx_recall(node, key), true);
}

static const IrNode *broadcast_extents(OnnxNode *node, const IrNode *a, const IrNode *b) {
    IrContext *ctx = node->ctx;
    if (a == b || ir_is_int(a, 1) || ir_is_int(b, 1))
        return ir_is_int(a, 1) ? b : a;
    /* A literal is the plainer, and otherwise the shorter formula. */
    bool swaps =
        ir_as_int(b) || (!ir_as_int(a) && (b->size != a->size ? b->size < a->size : b->id < a->id));
    const IrNode *plain = swaps ? b : a, *other = swaps ? a : b;
    if (ir_as_int(plain) || absorbs(node, plain, other))
        return plain;
    if (absorbs(node, other, plain))
        return other;
    const IrNode *size =
        onnx_name_size(node, ir_select(ctx, ir_binary_int(ctx, IR_EQ, plain, 1), other, plain));
    onnx_learn(node, pair(ctx, "absorbs", size, a), ir_bool(ctx, true));
    onnx_learn(node, pair(ctx, "absorbs", size, b), ir_bool(ctx, true));
    return size;
}

/* Gives `operand` the extents of `shape`, at the axes where both are symbolic. The last `skipped`
 * axes do not broadcast. */
static const IrNode *aligned(OnnxNode *node, const IrNode *operand, IrList shape, int skipped) {
    IrContext *ctx = node->ctx;
    IrList own = operand->type->shape, equal = own, spread = own;
    for (int axis = own.count - skipped - 1, at = shape.count - 1; axis >= 0; axis--, at--) {
        const IrNode *extent = own.items[axis], *target = shape.items[at];
        if (extent == target || ir_as_int(extent) || ir_as_int(target))
            continue;
        spread = ir_list_with(ctx, spread, axis, target);
        if (absorbs(node, extent, target))
            equal = ir_list_with(ctx, equal, axis, target);
    }
    if (!ir_list_same(equal, own))
        operand = ONNX(node, "R.require_shape($, $)", operand, equal);
    return ir_list_same(spread, operand->type->shape)
               ? operand
               : ONNX(node, "R.broadcast_to($, $)", operand, spread);
}

IrList onnx_broadcast_shapes(OnnxNode *node, IrList a, IrList b) {
    IrList longer = a.count > b.count ? a : b, shorter = a.count > b.count ? b : a;
    for (int i = 0, at = longer.count - shorter.count; i < shorter.count; i++, at++)
        longer = ir_list_with(node->ctx, longer, at,
                              broadcast_extents(node, longer.items[at], shorter.items[i]));
    return longer;
}

const IrNode *onnx_expand(OnnxNode *node, const IrNode *tensor, IrList shape) {
    if (tensor->type->rank <= shape.count)
        tensor = aligned(node, tensor, shape, 0);
    return ir_list_same(tensor->type->shape, shape)
               ? tensor
               : ONNX(node, "R.broadcast_to($, $)", tensor, shape);
}

/* Passes take only a constant of rank 0 as a number. Exporters also write one with shape (1,). */
static const IrCall *with_plain_numbers(OnnxNode *node, const IrCall *call) {
    IrContext *ctx = node->ctx;
    IrList operands = call->arguments, items;
    int rank = 0;
    for (int i = 0; i < operands.count; i++) {
        const IrNode *operand = operands.items[i];
        if (ir_as_constant(operand) && operand->type->rank &&
            onnx_literals(node, operand, &items) && items.count == 1)
            operands = ir_list_with(ctx, operands, i, ir_scalar_constant(ctx, items.items[0]));
        else if (ir_is_tensor(operand) && operand->type->rank > rank)
            rank = operand->type->rank;
    }
    if (rank != call->node.type->rank || ir_list_same(operands, call->arguments))
        return call;
    return ir_as_call(op_apply(ctx, call->node.span, call->op, operands, call->attributes));
}

const IrNode *onnx_align_operands(OnnxNode *node, const IrCall *call) {
    IrContext *ctx = node->ctx;
    if (op_is_elementwise(call->op))
        call = with_plain_numbers(node, call);
    int skipped = op_as_call(&call->node, "R.matmul") ? 2 : 0;
    if (!ir_is_tensor(&call->node) || call->node.type->has_shape ||
        !(skipped || op_is_elementwise(call->op)))
        return &call->node;
    IrList shape = IR_EMPTY;
    IR_EACH (IrNode, operand, call->arguments)
        if (ir_is_tensor(operand) && operand->type->rank > skipped)
            shape = onnx_broadcast_shapes(
                node, shape, ir_list_slice(operand->type->shape, 0, operand->type->rank - skipped));
    IrVector operands = {0};
    IR_EACH (IrNode, operand, call->arguments)
        ir_push(ctx, &operands,
                ir_is_tensor(operand) ? aligned(node, operand, shape, skipped) : operand);
    return op_apply(ctx, call->node.span, call->op, ir_finish(operands), call->attributes);
}
