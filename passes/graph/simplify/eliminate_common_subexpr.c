/* Computes each pure value once:
 *     a = R.exp(x); b = R.exp(x); c = R.add(a, b)    =>    a = R.exp(x); c = R.add(a, a)
 * Constants with the same contents count as equal. Values that are written in place stay apart. */
#include "ir/attribute.h"
#include "ir/traversal/rewrite.h"
#include "passes/graph/rewriter.h"

typedef struct {
    IrRewriter sharing; /* Turns equal constants, and equal externs, into one node. */
    Map first;          /* The hash of a constant, or the symbol of an extern, to that node. */
    Map holders;        /* The key of a value to the last variable that was bound to it. */
    bool only_calls;
} Elimination;

static const IrNode *first_with(IrRewriter *sharing, const void *key, const IrNode *node) {
    Map *first = sharing->state;
    if (!map_has(first, key))
        map_put(sharing->ctx->arena, first, key, node);
    return map_get(first, key);
}

static const IrNode *share_constant(IrRewriter *sharing, const IrNode *node) {
    const Tensor *tensor = ir_as_constant(node)->tensor;
    if (!tensor->data)
        return node;
    uint64_t hash =
        hash_combine(hash_bytes(tensor->data, tensor_byte_count(tensor)), node->type->node.id);
    const IrConstant *first =
        ir_as_constant(first_with(sharing, (const void *)(uintptr_t)(hash | 1), node));
    const IrNode *shared = first && tensor_identical(first->tensor, tensor) ? &first->node : node;
    ir_replace(sharing, node, shared);
    return shared;
}

static const IrNode *share_extern(IrRewriter *sharing, const IrNode *node) {
    return first_with(sharing, ir_as_extern(node)->symbol, node);
}

/* An interned node that equal values have in common. */
static const IrNode *key_of(IrContext *ctx, const IrNode *value) {
    const IrCall *call = ir_as_call(value);
    const IrKernelCall *kernel_call = ir_as_kernel_call(value);
    if (call)
        return ir_array(ctx,
                        IR_LIST(ctx, IR_NODE(value->type),
                                call->op ? ir_string(ctx, op_name(call->op)) : call->callee,
                                ir_array(ctx, call->arguments), ir_array(ctx, call->attributes)));
    if (kernel_call)
        return ir_array(ctx, IR_LIST(ctx, IR_NODE(value->type), IR_NODE(kernel_call->kernel),
                                     ir_array(ctx, kernel_call->arguments),
                                     ir_array(ctx, kernel_call->trailing)));
    return value;
}

static const IrNode *reuse(GraphRewriter *rewriter, const IrBinding *binding) {
    IrContext *ctx = rewriter->ctx;
    Elimination *elimination = rewriter->state;
    const IrNode *value = binding->value;
    bool is_call = ir_as_call(value) || ir_as_kernel_call(value);
    if (ir_as_var(value) || (elimination->only_calls && !is_call) ||
        !graph_is_movable(ctx, rewriter->pass->module, &rewriter->overwritten, binding))
        return NULL;
    const IrNode *key = key_of(ctx, ir_rewrite(&elimination->sharing, value));
    const IrNode *holder = map_get(&elimination->holders, key);
    if (holder && map_get_int(&rewriter->visible, holder) != GRAPH_NOT_VISIBLE &&
        holder->type == binding->var->node.type)
        return holder;
    map_put(ctx->arena, &elimination->holders, key, binding->var);
    return NULL;
}

static const IrModule *eliminate_common_subexpressions(const PassContext *pass,
                                                       const IrModule *module) {
    Elimination elimination = {
        .sharing = {.ctx = pass->ctx,
                    .state = &elimination.first,
                    .on = {[IR_CONSTANT] = share_constant, [IR_EXTERN] = share_extern}},
        .only_calls = ir_int_attribute(pass->options, "call_only", false)};
    return graph_rewrite(pass, module, (GraphRules){.rule = reuse, .state = &elimination});
}

const PassInfo pass_eliminate_common_subexpr = {
    .name = "EliminateCommonSubexpr",
    .summary = "Reuses the result of an equal pure binding.",
    .options = "call_only",
    .on_module = eliminate_common_subexpressions,
};
