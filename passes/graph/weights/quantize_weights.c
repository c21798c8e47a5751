/* Narrows the weights of products, convolutions and lookups. Each becomes the decoding of a narrow
 * tensor, which is itself computed from the weight, and so is lifted in its place:
 *     R.matmul(x, w)    =>    R.matmul(x, R.astype(R.astype(w, "float16"), "float32"))
 * With integers, each group of 32 terms has a scale, and a product rounds its input to int8 in the
 * same groups. Unlike the other passes, this one changes results. */
#include <string.h>

#include "ir/attribute.h"
#include "passes/graph/operators.h"
#include "passes/graph/weights/weights.h"

enum {
    GROUP = 32,
    SMALLEST_WEIGHT = 1 << 12, /* In elements. Smaller ones are few bytes, and often sensitive. */
};

typedef struct {
    const char *name;
    int bits;
    bool is_integer;
} Format;
static const Format formats[] = {
    {"int8", 8, true}, {"int4", 4, true}, {"float16", 16, false}, {"bfloat16", 16, false}};
#define FORMAT_NAMES "int8, int4, float16 or bfloat16"

typedef struct {
    const Format *format;
    Map decoded;     /* A weight, with its terms along its last axis, to what stands for it. */
    Map tied;        /* The set of tables that are both looked up and multiplied. */
    int count;       /* Of the weights that were narrowed. */
    double bytes[2]; /* Theirs before and after. */
} Quantizer;

#define EMIT(op, ...) GRAPH_EMIT_CALL(rewriter, strchr(op, '.') + 1, op, __VA_ARGS__)

static const IrNode *dtype_text(IrContext *ctx, DType dtype) {
    return ir_string(ctx, dtype_name(ctx->arena, dtype));
}

static const IrNode *converted(GraphRewriter *rewriter, const IrNode *tensor, DType dtype) {
    return dtype_equal(ir_dtype(tensor), dtype)
               ? tensor
               : EMIT("R.astype", tensor, dtype_text(rewriter->ctx, dtype));
}

static const IrNode *last_axis_slice(GraphRewriter *rewriter, const IrNode *tensor, int64_t begin,
                                     int64_t end, int64_t stride) {
    IrContext *ctx = rewriter->ctx;
    IrList arguments = IR_LIST(ctx, tensor);
    const int64_t numbers[] = {tensor->type->rank - 1, begin, end, stride};
    for (int i = 0; i < COUNT_OF(numbers); i++)
        arguments =
            ir_list_append(ctx, arguments, ir_array(ctx, IR_LIST(ctx, ir_int64(ctx, numbers[i]))));
    return graph_emit(rewriter, "slice", op_call(ctx, "R.strided_slice", arguments, IR_EMPTY));
}

static int64_t term_count(const IrNode *tensor) {
    return ir_int_or(ir_list_last(tensor->type->shape), 0);
}

/* In float32, with zeros up to the end of the last group. */
static const IrNode *in_whole_groups(GraphRewriter *rewriter, const IrNode *tensor) {
    IrContext *ctx = rewriter->ctx;
    tensor = converted(rewriter, tensor, DTYPE_FLOAT32);
    int64_t missing = (GROUP - term_count(tensor) % GROUP) % GROUP;
    IrVector widths = {0};
    for (int i = 2 * tensor->type->rank - 1; i >= 0; i--)
        ir_push(ctx, &widths, ir_int64(ctx, i ? 0 : missing));
    return missing ? EMIT("R.nn.pad", tensor, ir_array(ctx, ir_finish(widths))) : tensor;
}

/* Four bits have one more level below zero than above, so a scale takes the sign that sends the
 * group's largest magnitude there. */
static const IrNode *nibble_scales(GraphRewriter *rewriter, const IrNode *rows) {
    IrContext *ctx = rewriter->ctx;
    IrList shape = ir_list_with(ctx, rows->type->shape, rows->type->rank - 1,
                                ir_int64(ctx, term_count(rows) / GROUP));
    const IrNode *groups =
        graph_atom(rewriter, "groups",
                   graph_reshape(rewriter, rows, ir_list_append(ctx, shape, ir_int64(ctx, GROUP))));
    const IrNode *high = EMIT("R.max", groups, ir_int64(ctx, -1)),
                 *low = EMIT("R.min", groups, ir_int64(ctx, -1));
    const IrNode *is_high = EMIT("R.greater", high, EMIT("R.negative", low));
    return EMIT("R.divide", EMIT("R.where", is_high, high, low),
                graph_number(ctx, DTYPE_FLOAT32, -8));
}

/* The same levels, by way of bytes that hold two each. */
static const IrNode *through_nibbles(GraphRewriter *rewriter, const IrNode *levels) {
    IrContext *ctx = rewriter->ctx;
    levels = EMIT("R.minimum", levels, graph_number(ctx, DTYPE_UINT8, 15));
    const IrNode *low = last_axis_slice(rewriter, levels, 0, term_count(levels), 2),
                 *high = last_axis_slice(rewriter, levels, 1, term_count(levels), 2);
    high = EMIT("R.multiply", high, graph_number(ctx, DTYPE_UINT8, 16));
    return EMIT("R.unpack_bits", EMIT("R.add", low, high), ir_int64(ctx, 4));
}

/* Scales are bfloat16, which has the range of float32. Levels are found with the rounded scale, so
 * its few digits cost no accuracy. They are unsigned, as x86's instructions take them. */
static const IrNode *through_integers(GraphRewriter *rewriter, const IrNode *rows, int bits) {
    IrContext *ctx = rewriter->ctx;
    const IrNode *size = ir_int64(ctx, GROUP),
                 *zero = graph_number(ctx, DTYPE_UINT8, 1 << (bits - 1));
    rows = in_whole_groups(rewriter, rows);
    const IrNode *scales = converted(
        rewriter, bits == 4 ? nibble_scales(rewriter, rows) : EMIT("R.block_scales", rows, size),
        DTYPE_BFLOAT16);
    const IrNode *levels = EMIT("R.quantize_blocks", rows, scales, zero, size, ir_int64(ctx, -1),
                                dtype_text(ctx, DTYPE_UINT8));
    return EMIT("R.dequantize_blocks", bits == 4 ? through_nibbles(rewriter, levels) : levels,
                scales, zero, size);
}

/* What stands for a weight whose terms run along its last axis. With integers it is float32, and
 * has whole groups. A tied table keeps 8 bits, since its errors go straight into a model's results.
 */
static const IrNode *narrowed(GraphRewriter *rewriter, const IrNode *rows) {
    Quantizer *quantizer = rewriter->state;
    const Format *format = quantizer->format;
    const IrNode *known = map_get(&quantizer->decoded, rows);
    if (known && graph_uses_only(rewriter->ctx, known, &rewriter->visible))
        return known;
    int bits = format->bits == 4 && map_has(&quantizer->tied, rows) ? 8 : format->bits;
    DType half = strcmp(format->name, "float16") == 0 ? DTYPE_FLOAT16 : DTYPE_BFLOAT16;
    const IrNode *decoded =
        format->is_integer ? through_integers(rewriter, rows, bits)
                           : converted(rewriter, converted(rewriter, rows, half), ir_dtype(rows));
    map_put(rewriter->ctx->arena, &quantizer->decoded, rows, decoded);
    quantizer->count++;
    quantizer->bytes[0] += (double)graph_element_count(rows->type) * dtype_bytes(ir_dtype(rows));
    quantizer->bytes[1] += (double)graph_element_count(decoded->type) *
                           (bits / 8.0 + format->is_integer * 2.0 / GROUP);
    return decoded;
}

/* The same in the weight's own shape and dtype. */
static const IrNode *narrowed_alike(GraphRewriter *rewriter, const IrNode *rows) {
    const IrNode *decoded = narrowed(rewriter, rows);
    if (term_count(decoded) != term_count(rows))
        decoded = last_axis_slice(rewriter, decoded, 0, term_count(rows), 1);
    return converted(rewriter, decoded, ir_dtype(rows));
}

static const IrNode *rounded_input(GraphRewriter *rewriter, const IrNode *input) {
    IrContext *ctx = rewriter->ctx;
    const IrNode *size = ir_int64(ctx, GROUP), *zero = graph_number(ctx, DTYPE_INT8, 0);
    const IrNode *scales = EMIT("R.block_scales", input, size);
    return EMIT("R.dequantize_blocks", EMIT("R.quantize_blocks", input, scales, zero, size), scales,
                zero, size);
}

/* `tensor` with that axis and the last exchanged. */
static const IrNode *swapped(GraphRewriter *rewriter, const IrNode *tensor, int axis) {
    IrContext *ctx = rewriter->ctx;
    IrVector axes = {0};
    for (int i = 0, last = tensor->type->rank - 1; i <= last; i++)
        ir_push(ctx, &axes, ir_int64(ctx, i == axis ? last : i == last ? axis : i));
    return graph_atom(rewriter, "swapped", graph_permute(rewriter, tensor, ir_finish(axes)));
}

/* The weight behind a transposition, or else `tensor`. */
static const IrNode *untransposed(GraphRewriter *rewriter, const IrNode *tensor) {
    const IrCall *call = graph_producer(rewriter, tensor, "R.permute_dims");
    return call ? call->arguments.items[0] : tensor;
}

static bool is_quantized(GraphRewriter *rewriter, const IrNode *tensor) {
    return OP_IS_ANY(IR_NODE(graph_producer(rewriter, untransposed(rewriter, tensor), NULL)),
                     "R.dequantize", "R.dequantize_blocks");
}

static bool is_large_weight(GraphRewriter *rewriter, const IrNode *tensor) {
    return dtype_is_float(ir_dtype(tensor)) && ir_dtype(tensor).bits <= 32 &&
           graph_element_count(tensor->type) >= SMALLEST_WEIGHT && tensor->type->rank >= 2 &&
           graph_is_known_ahead(rewriter, tensor);
}

/* With fewer terms than a group, the scales would outweigh what the levels save. */
static bool can_narrow(GraphRewriter *rewriter, const IrNode *tensor, int term_axis) {
    const Format *format = ((const Quantizer *)rewriter->state)->format;
    return is_large_weight(rewriter, tensor) && !is_quantized(rewriter, tensor) &&
           ir_dtype(tensor).bits > format->bits &&
           (!format->is_integer || ir_int_or(tensor->type->shape.items[term_axis], 0) >= GROUP);
}

static const IrNode *with_narrow_operand(GraphRewriter *rewriter, const IrCall *call, int position,
                                         int term_axis) {
    const IrNode *weight = call->arguments.items[position];
    if (!can_narrow(rewriter, weight, term_axis))
        return NULL;
    weight = swapped(rewriter, narrowed_alike(rewriter, swapped(rewriter, weight, term_axis)),
                     term_axis);
    return graph_call_again(rewriter->ctx, call,
                            ir_list_with(rewriter->ctx, call->arguments, position, weight));
}

/* For R.matmul and R.linear. Weights that came quantised stay as they are, and only the input is
 * rounded. */
static const IrNode *narrow_product(GraphRewriter *rewriter, const IrCall *call) {
    IrContext *ctx = rewriter->ctx;
    const IrNode *input = call->arguments.items[0], *weight = call->arguments.items[1];
    int term_axis = weight->type->rank - (op_as_call(&call->node, "R.linear") ? 1 : 2);
    if (!is_large_weight(rewriter, weight))
        return with_narrow_operand(rewriter, call, 0, input->type->rank - 1);
    if (!((const Quantizer *)rewriter->state)->format->is_integer ||
        is_quantized(rewriter, input) || !dtype_is_float(ir_dtype(input)) || !term_count(input) ||
        ir_dtype(&call->node).bits > 32)
        return with_narrow_operand(rewriter, call, 1, term_axis);
    if (can_narrow(rewriter, weight, term_axis)) {
        weight = narrowed(rewriter, swapped(rewriter, weight, term_axis));
        weight = swapped(rewriter, weight, term_axis);
        input = in_whole_groups(rewriter, input);
    } else if (!is_quantized(rewriter, weight) || !dtype_equal(ir_dtype(weight), DTYPE_FLOAT32)) {
        return NULL;
    }
    IrList operands = IR_LIST(ctx, rounded_input(rewriter, input), weight);
    IR_EACH (IrNode, bias, ir_list_slice(call->arguments, 2, call->arguments.count))
        operands = ir_list_append(
            ctx, operands, ir_is_tensor(bias) ? converted(rewriter, bias, DTYPE_FLOAT32) : bias);
    const IrNode *product =
        graph_emit(rewriter, "product", op_call(ctx, op_name(call->op), operands, IR_EMPTY));
    return converted(rewriter, product, ir_dtype(&call->node));
}

static bool is_lookup(const IrCall *call) {
    return op_as_call(IR_NODE(call), "R.take") && call->arguments.items[0]->type->rank == 2 &&
           ir_int_attribute(call->attributes, "axis", -1) == 0;
}

static const IrNode *narrow(GraphRewriter *rewriter, const IrBinding *binding) {
    const IrCall *call = graph_match(rewriter, binding, NULL);
    if (!call || graph_is_known_ahead(rewriter, &call->node))
        return NULL;
    if (OP_IS_ANY(&call->node, "R.matmul", "R.linear"))
        return narrow_product(rewriter, call);
    if (is_lookup(call))
        return with_narrow_operand(rewriter, call, 0, 1);
    const char *layout = ir_string_attribute(call->attributes, "kernel_layout");
    return layout ? with_narrow_operand(rewriter, call, 1, (int)strcspn(layout, "I")) : NULL;
}

static void find_tied_tables(GraphRewriter *rewriter) {
    Quantizer *quantizer = rewriter->state;
    Map tables = {0};
    IR_EACH (IrBinding, binding, rewriter->function->body->bindings) {
        const IrCall *call = ir_as_call(binding->value);
        if (is_lookup(call))
            map_add(rewriter->ctx->arena, &tables, call->arguments.items[0]);
    }
    IR_EACH (IrBinding, binding, rewriter->function->body->bindings) {
        const IrNode *value = binding->value;
        IR_EACH (IrNode, operand,
                 OP_IS_ANY(value, "R.permute_dims", "R.linear") ? ir_as_call(value)->arguments
                                                                : IR_EMPTY)
            if (map_has(&tables, operand))
                map_add(rewriter->ctx->arena, &quantizer->tied, operand);
    }
}

static const Format *find_format(IrContext *ctx, const char *name) {
    for (const Format *format = formats; format < formats + COUNT_OF(formats); format++)
        if (strcmp(format->name, name) == 0)
            return format;
    ir_fail(ctx, IR_NO_SPAN, "weights can be quantised to " FORMAT_NAMES ", not '%s'", name);
}

static const char *show_bytes(IrContext *ctx, double bytes) {
    /* Three digits of a larger number would be printed with an exponent. */
    bool is_large = bytes >= 999.5e6;
    return arena_format(ctx->arena, "%.3g %s", bytes / (is_large ? 1e9 : 1e6),
                        is_large ? "GB" : "MB");
}

static const IrModule *run(const PassContext *pass, const IrModule *module) {
    IrContext *ctx = pass->ctx;
    const char *name = ir_string_attribute(pass->options, "to");
    Quantizer quantizer = {find_format(ctx, name ? name : "int8")};
    const IrModule *narrow_module = graph_rewrite(
        pass, module,
        (GraphRules){.rule = narrow, .prepare = find_tied_tables, .state = &quantizer});
    if (quantizer.count)
        ir_report(ctx, IR_NO_SPAN, "note", "quantised %d weight%s to %s, from %s to %s",
                  quantizer.count, quantizer.count == 1 ? "" : "s", quantizer.format->name,
                  show_bytes(ctx, quantizer.bytes[0]), show_bytes(ctx, quantizer.bytes[1]));
    else
        ir_report(
            ctx, IR_NO_SPAN, "warning",
            "no weight was quantised; that takes a wider float weight of at least %d elements, "
            "which is a constant, follows num_input or comes from --params",
            SMALLEST_WEIGHT);
    return narrow_module;
}

const PassInfo pass_quantize_weights = {
    .name = "QuantizeWeights",
    .summary = "Narrows weights to " FORMAT_NAMES ", which changes results.",
    .options = "to",
    .on_module = run,
};
