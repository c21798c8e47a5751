/* Moves a reshape past the elementwise calls that follow a contraction, so that they can fuse:
 *     R.nn.gelu(R.reshape(R.matmul(x, w), s))    =>    R.reshape(R.nn.gelu(R.matmul(x, w)), s)
 * PyTorch's exporter puts such a reshape after each linear layer of a batched input. */
#include "ir/traversal/walk.h"
#include "passes/graph/operators.h"

typedef struct {
    Map anchored; /* Contractions, and what can already fuse with one. */
    Map stored;   /* What a reduction needs in memory, so that no later call can join its kernel. */
} Fusibility;

static bool is_contraction(const IrNode *value) {
    return OP_IS_ANY(value, "R.matmul", "R.einsum", "R.nn.conv1d", "R.nn.conv2d", "R.nn.conv3d");
}

static bool ends_with(IrList shape, IrList end) {
    return end.count <= shape.count &&
           ir_list_same(ir_list_slice(shape, shape.count - end.count, shape.count), end);
}

/* Finds the shape in which `operand` broadcasts against `to` as it now does against `from`. */
static bool moved_shape(const IrNode *operand, IrList from, IrList to, IrList *shape) {
    *shape = operand->type->shape;
    while (shape->count > 0 && ir_is_int(shape->items[0], 1))
        *shape = ir_list_slice(*shape, 1, shape->count);
    if (!ends_with(from, *shape))
        return false;
    if (ends_with(to, *shape))
        return true;
    IR_EACH (IrNode, dimension, ir_list_slice(from, 0, from.count - shape->count))
        if (!ir_is_int(dimension, 1))
            return false;
    *shape = to;
    return true;
}

/* The call on operands in the shape of `source`, or NULL if one of them has no such form. */
static const IrNode *call_in_shape_of(GraphRewriter *rewriter, const IrCall *call,
                                      const IrNode *source) {
    IrContext *ctx = rewriter->ctx;
    IrList arguments = call->arguments, *shapes = ARENA_ARRAY(ctx->arena, IrList, arguments.count);
    for (int i = 0; i < arguments.count; i++)
        if (ir_is_tensor(arguments.items[i]) &&
            !moved_shape(arguments.items[i], call->node.type->shape, source->type->shape,
                         &shapes[i]))
            return NULL;
    for (int i = 0; i < arguments.count; i++) {
        const IrNode *operand = arguments.items[i];
        if (!ir_is_tensor(operand))
            continue;
        bool is_whole = ir_list_same(operand->type->shape, call->node.type->shape);
        operand = graph_reshape(rewriter, operand, is_whole ? source->type->shape : shapes[i]);
        arguments = ir_list_with(ctx, arguments, i, graph_atom(rewriter, "reshaped", operand));
    }
    return graph_call_again(ctx, call, arguments);
}

static const IrNode *sink(GraphRewriter *rewriter, const IrBinding *binding) {
    IrContext *ctx = rewriter->ctx;
    Fusibility *known = rewriter->state;
    Map *anchored = &known->anchored;
    const IrCall *call = graph_match(rewriter, binding, NULL);
    if (call && is_contraction(&call->node))
        map_add(ctx->arena, anchored, binding->var);
    if (!call || !op_is_elementwise(call->op))
        return NULL;
    IrList shape = call->node.type->shape;
    IR_EACH (IrNode, operand, call->arguments)
        if (map_has(anchored, operand) && ir_list_same(operand->type->shape, shape)) {
            map_add(ctx->arena, anchored, binding->var);
            return NULL;
        }
    IR_EACH (IrNode, operand, call->arguments) {
        const IrCall *producer = graph_producer(rewriter, operand, NULL);
        const IrNode *source = producer ? graph_reshaped_operand(ctx, producer) : NULL;
        if (!source || !map_has(anchored, source) || map_has(&known->stored, operand) ||
            !ir_list_same(operand->type->shape, shape))
            continue;
        const IrNode *moved = call_in_shape_of(rewriter, call, source);
        if (moved) {
            moved = graph_emit(rewriter, binding->var->name, moved);
            map_add(ctx->arena, anchored, moved);
            return graph_reshape(rewriter, moved, shape);
        }
    }
    return NULL;
}

/* Finds the inputs of norms that are written out: a mean or a sum reads them or a map of them. */
static void find_stored(GraphRewriter *rewriter) {
    IrContext *ctx = rewriter->ctx;
    Fusibility *known = rewriter->state;
    Map reduced = {0};
    IrList bindings = ir_collect(ctx, &rewriter->function->node, IR_BINDING);
    for (int i = bindings.count - 1; i >= 0; i--) {
        const IrBinding *binding = ir_as_binding(bindings.items[i]);
        const IrCall *call = ir_as_call(binding->value);
        bool reduces = OP_IS_ANY(binding->value, "R.mean", "R.sum");
        if (reduces)
            map_add(ctx->arena, &reduced, call->arguments.items[0]);
        if (reduces ||
            (call && call->op && op_is_elementwise(call->op) && map_has(&reduced, binding->var)))
            IR_EACH (IrNode, operand, call->arguments)
                map_add(ctx->arena, &known->stored, operand);
    }
}

static const IrModule *run(const PassContext *pass, const IrModule *module) {
    return graph_rewrite(
        pass, module,
        (GraphRules){.rule = sink, .prepare = find_stored, .state = &(Fusibility){.stored = {0}}});
}

const PassInfo pass_sink_reshapes = {
    .name = "SinkReshapes",
    .summary = "Moves reshapes past the elementwise calls after a contraction, so that they fuse.",
    .on_module = run,
};
