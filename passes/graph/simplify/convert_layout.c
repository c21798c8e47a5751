/* Gives convolutions other layouts, and carries those through the operators that follow:
 *     ConvertLayout(conv2d=[NHWC, OHWI]), which is also what it does with no options
 *     relu(conv(x, w))    =>    permute(relu(conv(permute(x), permute(w))))
 * The permutation back is pushed past elementwise operators and pooling, so that it meets the next
 * convolution's and cancels. Layouts that split an axis, such as NCHW4c, are left alone. */
#include <string.h>

#include "ir/attribute.h"
#include "passes/graph/operators.h"

typedef struct {
    Map wanted;   /* An operator to the IrArray of its data and kernel layouts. */
    Map restored; /* The variables that are bound to a permutation back from a wanted layout. */
} Conversion;

static const struct {
    const char *name, *data_axes, *kernel_axes;
} convolutions[] = {
    {"conv1d", "NCW", "OIW"},
    {"conv2d", "NCHW", "OIHW"},
    {"conv3d", "NCDHW", "OIDHW"},
    {"conv1d_transpose", "NCW", "IOW"},
    {"conv2d_transpose", "NCHW", "IOHW"},
};

static bool is_reordering(const char *layout, const char *of) {
    return layout && strlen(layout) == strlen(of) && strspn(of, layout) == strlen(of) &&
           !strpbrk(of, "0123456789");
}

/* The axes that turn a tensor of one layout into the other. */
static IrList axes_between(IrContext *ctx, const char *from, const char *to) {
    IrVector axes = {0};
    for (; *to; to++)
        ir_push(ctx, &axes, ir_int64(ctx, strchr(from, *to) - from));
    return ir_finish(axes);
}

static IrList inverse_of(IrContext *ctx, IrList axes) {
    IrVector inverse = {0};
    for (int i = 0; i < axes.count; i++)
        ir_push(ctx, &inverse, ir_int64(ctx, ir_list_find(axes, ir_int64(ctx, i))));
    return ir_finish(inverse);
}

static const IrNode *permuted(GraphRewriter *rewriter, const IrNode *tensor, IrList axes) {
    const char *name = ir_as_var(tensor) ? ir_name(tensor) : "permuted";
    return graph_atom(rewriter, name, graph_permute(rewriter, tensor, axes));
}

/* Emits the converted call, and returns the permutation that gives the binding its old layout. */
static const IrNode *restore(GraphRewriter *rewriter, const IrBinding *binding, IrList arguments,
                             IrList attributes, IrList axes) {
    Conversion *conversion = rewriter->state;
    const IrCall *call = ir_as_call(binding->value);
    const IrNode *converted =
        op_apply(rewriter->ctx, call->node.span, call->op, arguments, attributes);
    map_add(rewriter->ctx->arena, &conversion->restored, binding->var);
    return graph_permute(rewriter, graph_emit(rewriter, binding->var->name, converted), axes);
}

static IrList with_layout(IrContext *ctx, IrList attributes, const char *key, const char *layout) {
    return ir_with_attribute(ctx, attributes, key, ir_string(ctx, layout));
}

static const IrNode *convert_convolution(GraphRewriter *rewriter, const IrBinding *binding,
                                         IrList wanted) {
    IrContext *ctx = rewriter->ctx;
    const IrCall *call = ir_as_call(binding->value);
    const char *data = ir_string_attribute(call->attributes, "data_layout");
    const char *kernel = ir_string_attribute(call->attributes, "kernel_layout");
    const char *out = ir_string_attribute(call->attributes, "out_layout");
    const char *new_data = ir_as_string(wanted.items[0])->text;
    const char *new_kernel = wanted.count > 1 ? ir_as_string(wanted.items[1])->text : kernel;
    if (!is_reordering(data, new_data) || !is_reordering(out, new_data) ||
        !is_reordering(kernel, new_kernel) || (data == new_data && kernel == new_kernel))
        return NULL;
    const IrNode *const *operands = call->arguments.items;
    const IrNode *input = permuted(rewriter, operands[0], axes_between(ctx, data, new_data));
    const IrNode *weight = permuted(rewriter, operands[1], axes_between(ctx, kernel, new_kernel));
    IrList attributes = with_layout(ctx, call->attributes, "data_layout", new_data);
    attributes = with_layout(ctx, attributes, "kernel_layout", new_kernel);
    attributes = with_layout(ctx, attributes, "out_layout", new_data);
    return restore(rewriter, binding, IR_LIST(ctx, input, weight), attributes,
                   axes_between(ctx, new_data, out));
}

/* The axes of the permutation back that one of the call's operands comes from; else empty. */
static IrList restoring_axes(GraphRewriter *rewriter, const IrCall *call) {
    const Conversion *conversion = rewriter->state;
    IR_EACH (IrNode, operand, call->arguments) {
        const IrCall *back = graph_producer(rewriter, operand, "R.permute_dims");
        if (back && map_has(&conversion->restored, operand) &&
            operand->type->rank == call->node.type->rank)
            return graph_permutation(rewriter->ctx, back);
    }
    return IR_EMPTY;
}

static const IrNode *follow_pooling(GraphRewriter *rewriter, const IrBinding *binding,
                                    IrList axes) {
    IrContext *ctx = rewriter->ctx;
    const IrCall *call = ir_as_call(binding->value);
    const char *layout = ir_string_attribute(call->attributes, "layout");
    if (!layout || layout != ir_string_attribute(call->attributes, "out_layout") ||
        (int)strlen(layout) != axes.count)
        return NULL;
    char *converted = arena_string(ctx->arena, layout, strlen(layout));
    for (int i = 0; i < axes.count; i++)
        converted[ir_as_int(axes.items[i])->value] = layout[i];
    IrList attributes = with_layout(ctx, call->attributes, "layout", converted);
    const IrNode *input = permuted(rewriter, call->arguments.items[0], inverse_of(ctx, axes));
    return restore(rewriter, binding, IR_LIST(ctx, input),
                   with_layout(ctx, attributes, "out_layout", converted), axes);
}

static const IrNode *follow_elementwise(GraphRewriter *rewriter, const IrBinding *binding,
                                        IrList axes) {
    IrContext *ctx = rewriter->ctx;
    const IrCall *call = ir_as_call(binding->value);
    IrVector arguments = {0};
    IR_EACH (IrNode, operand, call->arguments) {
        int rank = ir_is_tensor(operand) ? operand->type->rank : 0;
        IrVector missing = {0};
        while (rank && rank + missing.count < axes.count)
            ir_push(ctx, &missing, ir_int64(ctx, missing.count));
        const IrNode *full = missing.count
                                 ? GRAPH_EMIT_CALL(rewriter, "expanded", "R.expand_dims", operand,
                                                   ir_array(ctx, ir_finish(missing)))
                                 : operand;
        ir_push(ctx, &arguments, rank ? permuted(rewriter, full, inverse_of(ctx, axes)) : operand);
    }
    return restore(rewriter, binding, ir_finish(arguments), call->attributes, axes);
}

/* Permuting needs only the ranks, so a convolution's dimensions may be unknown. */
static bool has_ranks(GraphRewriter *rewriter, const IrBinding *binding) {
    IR_EACH (IrNode, operand, ir_as_call(binding->value)->arguments)
        if (!ir_is_tensor(operand) || operand->type->rank < 0)
            return false;
    return graph_is_movable(rewriter->ctx, rewriter->pass->module, &rewriter->overwritten, binding);
}

static const IrNode *convert(GraphRewriter *rewriter, const IrBinding *binding) {
    const Conversion *conversion = rewriter->state;
    const IrCall *call = ir_as_call(binding->value);
    if (!call || !call->op || !ir_is_tensor(&call->node))
        return NULL;
    const IrArray *wanted = map_get(&conversion->wanted, call->op);
    if (wanted)
        return has_ranks(rewriter, binding) ? convert_convolution(rewriter, binding, wanted->items)
                                            : NULL;
    if (!graph_match(rewriter, binding, NULL))
        return NULL;
    IrList axes = restoring_axes(rewriter, call);
    if (!axes.count)
        return NULL;
    return op_is_elementwise(call->op) ? follow_elementwise(rewriter, binding, axes)
                                       : follow_pooling(rewriter, binding, axes);
}

static const char *text_at(const IrArray *array, int index) {
    const IrString *item = ir_as_string(array->items.items[index]);
    return item ? item->text : NULL;
}

static void read_option(IrContext *ctx, const IrEntry *option, Map *wanted) {
    int i = 0;
    while (strcmp(convolutions[i].name, option->key) != 0)
        i++;
    const IrArray *layouts = ir_as_array(option->value);
    int count = layouts ? layouts->items.count : 0;
    if (count == 2 && text_at(layouts, 1) == ir_intern(ctx, "default"))
        layouts = ir_as_array(ir_array(ctx, ir_list_slice(layouts->items, 0, count = 1)));
    if (count < 1 || count > 2 || !is_reordering(text_at(layouts, 0), convolutions[i].data_axes) ||
        (count == 2 && !is_reordering(text_at(layouts, 1), convolutions[i].kernel_axes)))
        ir_fail(ctx, IR_NO_SPAN, "ConvertLayout: '%s' must list an order of %s, then one of %s",
                option->key, convolutions[i].data_axes, convolutions[i].kernel_axes);
    map_put(ctx->arena, wanted, op_find(arena_format(ctx->arena, "R.nn.%s", option->key)), layouts);
}

static const IrModule *convert_layouts(const PassContext *pass, const IrModule *module) {
    IrContext *ctx = pass->ctx;
    const IrNode *usual =
        ir_array(ctx, IR_LIST(ctx, ir_string(ctx, "NHWC"), ir_string(ctx, "OHWI")));
    Conversion *conversion = ARENA_NEW(ctx->arena, Conversion);
    IR_EACH (IrEntry, option,
             pass->options.count ? pass->options : IR_LIST(ctx, ir_entry(ctx, "conv2d", usual)))
        read_option(ctx, option, &conversion->wanted);
    return graph_rewrite(pass, module, (GraphRules){.rule = convert, .state = conversion});
}

const PassInfo pass_convert_layout = {
    .name = "ConvertLayout",
    .summary = "Gives convolutions other layouts, as in (conv2d=[NHWC,OHWI]), the default.",
    .options = "conv1d conv2d conv3d conv1d_transpose conv2d_transpose",
    .on_module = convert_layouts,
};
