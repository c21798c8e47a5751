/* Gives the products of a float32 graph operands of 16 bits, which tensor cores take:
 *     y = R.nn.relu(R.matmul(x, w))
 *  => y = R.astype(R.nn.relu(R.matmul(R.astype(x, "float16"), R.astype(w, "float16"))), "float32")
 * An operator that cannot make its operands much larger follows them, if all are narrow already or
 * known ahead. Any other, such as a sum or an exponential, stays in float32. Every variable keeps
 * its type, and the casts back that nothing needs are removed. */
#include <math.h>
#include <string.h>

#include "ir/attribute.h"
#include "ir/traversal/walk.h"
#include "passes/graph/operators.h"
#include "support/words.h"

static const char products[] =
    "R.matmul R.linear R.einsum R.nn.conv1d R.nn.conv2d R.nn.conv3d R.nn.conv1d_transpose "
    "R.nn.conv2d_transpose R.nn.conv3d_transpose R.nn.attention R.nn.attention_bias "
    "R.nn.masked_attention";
static const char followers[] =
    "R.add R.subtract R.multiply R.negative R.abs R.maximum R.minimum R.clip R.sigmoid R.tanh "
    "R.nn.relu R.nn.relu6 R.nn.leakyrelu R.nn.gelu R.nn.gelu_tanh R.nn.silu R.nn.layer_norm "
    "R.nn.rms_norm R.nn.group_norm R.nn.max_pool1d R.nn.max_pool2d R.nn.max_pool3d R.nn.avg_pool1d "
    "R.nn.avg_pool2d R.nn.avg_pool3d R.nn.adaptive_avg_pool2d R.reshape R.permute_dims R.flatten "
    "R.squeeze R.expand_dims R.broadcast_to R.strided_slice R.concat R.repeat R.tile R.flip";

/* An attention's bias may hide a key with a number that only float32 has. */
enum { NARROWED_PRODUCT_OPERANDS = 3 };

typedef struct {
    DType narrow;
    Map narrowed; /* A float32 variable to its narrow form. */
} Precision;

static bool is_float32(const IrNode *value) {
    return ir_is_tensor(value) && dtype_equal(ir_dtype(value), DTYPE_FLOAT32);
}

static const IrNode *cast_to(IrContext *ctx, const IrNode *value, DType dtype) {
    return op_call(ctx, "R.astype",
                   IR_LIST(ctx, value, ir_string(ctx, dtype_name(ctx->arena, dtype))), IR_EMPTY);
}

/* The narrow tensor that `value` is a cast of, or NULL. */
static const IrNode *source_of(GraphRewriter *rewriter, const IrNode *value) {
    const IrCall *cast = graph_producer(rewriter, value, "R.astype");
    const Precision *precision = rewriter->state;
    return cast && dtype_equal(ir_dtype(cast->arguments.items[0]), precision->narrow)
               ? cast->arguments.items[0]
               : NULL;
}

static const IrNode *narrowed(GraphRewriter *rewriter, const IrNode *value) {
    IrContext *ctx = rewriter->ctx;
    Precision *precision = rewriter->state;
    if (ir_as_tuple(value)) {
        IrVector fields = {0};
        IR_EACH (IrNode, field, ir_as_tuple(value)->fields)
            ir_push(ctx, &fields, narrowed(rewriter, field));
        return ir_tuple(ctx, ir_finish(fields));
    }
    if (!is_float32(value))
        return value;
    const IrNode *known = source_of(rewriter, value);
    known = known ? known : map_get(&precision->narrowed, value);
    if (!known || !map_get_int(&rewriter->visible, known) || map_has(&rewriter->overwritten, value))
        known = graph_emit(rewriter, "narrow", cast_to(ctx, value, precision->narrow));
    map_put(ctx->arena, &precision->narrowed, value, known);
    return known;
}

/* A constant's scale must survive: 1e-12 under a root, and -1e9 in a mask, do not. */
static bool fits(DType narrow, const IrNode *constant) {
    const Tensor *tensor = ir_as_constant(constant)->tensor;
    const double tolerance = 0.01;
    double largest = 0;
    for (int64_t i = 0; i < tensor_element_count(tensor); i++) {
        double size = fabs((double)((const float *)tensor->data)[i]);
        largest = isfinite(size) ? fmax(largest, size) : largest;
    }
    return fabs(dtype_round(narrow, largest) - largest) <= tolerance * largest;
}

static bool can_follow(GraphRewriter *rewriter, const IrCall *call) {
    const Precision *precision = rewriter->state;
    IrList operands = call->arguments;
    if (op_as_call(&call->node, "R.multiply") && operands.items[0] == operands.items[1])
        return false;
    const IrNode *first = graph_resolve(rewriter, operands.items[0]);
    bool has_narrow = false;
    IR_EACH (IrNode, operand, ir_as_tuple(first) ? ir_as_tuple(first)->fields : operands) {
        if (!is_float32(operand))
            continue;
        const IrNode *value = graph_resolve(rewriter, operand);
        if (source_of(rewriter, operand))
            has_narrow = true;
        else if (ir_as_constant(value) ? !fits(precision->narrow, value)
                                       : !graph_is_known_ahead(rewriter, operand))
            return false;
    }
    return has_narrow;
}

static bool has_float32_operand(GraphRewriter *rewriter, const IrCall *call) {
    const IrNode *first = graph_resolve(rewriter, call->arguments.items[0]);
    return is_float32(ir_as_tuple(first) ? ir_as_tuple(first)->fields.items[0]
                                         : call->arguments.items[0]);
}

static bool is_work_on_weights(GraphRewriter *rewriter, const IrCall *call) {
    IR_EACH (IrNode, operand, call->arguments)
        if (!graph_is_known_ahead(rewriter, operand))
            return false;
    return true;
}

static const IrNode *convert(GraphRewriter *rewriter, const IrBinding *binding) {
    IrContext *ctx = rewriter->ctx;
    const IrCall *call = graph_match(rewriter, binding, NULL);
    if (!call || !is_float32(&call->node))
        return NULL;
    bool is_product = words_contain(products, op_name(call->op));
    if (is_product ? !has_float32_operand(rewriter, call) || is_work_on_weights(rewriter, call)
                   : !words_contain(followers, op_name(call->op)) || !can_follow(rewriter, call))
        return NULL;
    IrVector operands = {0};
    IR_EACH (IrNode, operand, call->arguments) {
        const IrNode *value = graph_resolve(rewriter, operand);
        ir_push(ctx, &operands,
                is_product && operands.count >= NARROWED_PRODUCT_OPERANDS
                    ? operand
                    : narrowed(rewriter, ir_as_tuple(value) ? value : operand));
    }
    /* A product sums in float32 whatever the dtype of its result. */
    IrList attributes = ir_with_attribute(ctx, call->attributes, "out_dtype", NULL);
    const IrNode *result = op_call(ctx, op_name(call->op), ir_finish(operands), attributes);
    return cast_to(ctx, graph_emit(rewriter, binding->var->name, result), DTYPE_FLOAT32);
}

/* Gives the named parameters the narrow dtype, and their uses a cast back. */
static const IrNode *narrow_parameters(IrContext *ctx, const IrFunction *original, IrList names,
                                       DType narrow) {
    IrFunction function = *original;
    IrScopeBuilder builder = {.ctx = ctx, .in_dataflow = false};
    for (int i = 0; i < function.parameters.count; i++) {
        const IrVar *wide = ir_as_var(function.parameters.items[i]);
        if (!graph_is_shaped_tensor(&wide->node) || !is_float32(&wide->node) ||
            ir_list_find(names, ir_string(ctx, wide->name)) < 0)
            continue;
        const IrNode *parameter =
            IR_NODE(ir_var(ctx, wide->name, cast_to(ctx, &wide->node, narrow)->type));
        function.parameters = ir_list_with(ctx, function.parameters, i, parameter);
        ir_emit_as(&builder, wide, cast_to(ctx, parameter, DTYPE_FLOAT32));
    }
    if (!builder.bindings.count)
        return &original->node;
    ir_push_all(ctx, &builder.bindings, function.body->bindings);
    function.body = ir_finish_scope(&builder, function.body->result);
    return ir_commit(ctx, &function.node);
}

static bool is_called(IrContext *ctx, const IrModule *module, const char *name) {
    IR_EACH (IrNode, global, ir_collect(ctx, &module->node, IR_GLOBAL))
        if (strcmp(ir_name(global), name) == 0)
            return true;
    return false;
}

static const IrModule *run(const PassContext *pass, const IrModule *module) {
    IrContext *ctx = pass->ctx;
    const char *dtype = ir_string_attribute(pass->options, "dtype"),
               *sums = ir_string_attribute(pass->options, "out_dtype");
    if (dtype && !words_contain("float16 bfloat16", dtype))
        ir_fail(ctx, IR_NO_SPAN, "ToMixedPrecision's dtype must be float16 or bfloat16");
    if (sums && !words_contain("float16 float32", sums))
        ir_fail(ctx, IR_NO_SPAN, "ToMixedPrecision's out_dtype must be float16 or float32");
    Precision precision = {dtype && strcmp(dtype, "bfloat16") == 0 ? DTYPE_BFLOAT16
                                                                   : DTYPE_FLOAT16};
    IrList names = ir_list_attribute(pass->options, "fp16_input_names");
    IrModuleEditor editor = ir_edit_module(ctx, module);
    IR_EACH (IrNode, function, names.count ? module->functions : IR_EMPTY)
        if (ir_as_function(function) && !is_called(ctx, module, ir_name(function)))
            ir_editor_put(
                &editor, narrow_parameters(ctx, ir_as_function(function), names, precision.narrow));
    return graph_rewrite(pass, ir_editor_finish(&editor),
                         (GraphRules){.rule = convert, .state = &precision});
}

const PassInfo pass_to_mixed_precision = {
    .name = "ToMixedPrecision",
    .summary = "Computes a float32 graph's products, and what can follow them, in 16-bit floats.",
    .options = "dtype out_dtype fp16_input_names",
    .on_module = run,
};
