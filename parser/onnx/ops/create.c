/* Operators that make a tensor from attributes, or from a shape. */
#include "ir/analysis/elements.h"
#include "parser/onnx/converter.h"
#include "support/integer.h"

static const IrNode *constant_of(OnnxNode *node, const IrNode *numbers, DType dtype) {
    IrContext *ctx = node->ctx;
    IrList items;
    if (!onnx_literals(node, numbers, &items))
        onnx_fail(node, "the value must be numbers");
    IrList shape = ir_as_array(numbers) ? IR_LIST(ctx, ir_int64(ctx, items.count)) : IR_EMPTY;
    const IrNode *constant = ir_elements_constant(ctx, ir_tensor_type(ctx, dtype, shape), items);
    return onnx_constant(node, onnx_tensor(node, constant));
}

static const IrNode *constant(OnnxNode *node) {
    static const char *const names[] = {"value",        "sparse_value", "value_float",
                                        "value_floats", "value_int",    "value_ints"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        const IrNode *value = onnx_get(node, names[i]);
        if (value && ir_is_tensor(value))
            return value;
        if (value)
            return constant_of(
                node, value, words_has_prefix(names[i], "value_int") ? DTYPE_INT64 : DTYPE_FLOAT32);
    }
    onnx_fail(node, "the constant holds no numbers, and irc has no tensors of strings");
}

static const IrNode *constant_of_shape(OnnxNode *node) {
    IrList shape = onnx_sizes(node, onnx_integers(node, "shape"));
    if (!onnx_get(node, "value"))
        return ONNX(node, "R.zeros($, 'float32')", shape);
    return ONNX(node, "R.full($, R.reshape(value, []))", shape);
}

static const IrNode *integer_range(OnnxNode *node, const IrNode *const *given) {
    IrContext *ctx = node->ctx;
    const IrNode *start = given[0], *step = given[2];
    onnx_require(node, ir_binary_int(ctx, IR_NE, step, 0), "'delta' must not be zero");
    const IrNode *descends = ir_binary_int(ctx, IR_LT, step, 0),
                 *distance = ir_sub(ctx, given[1], start);
    distance = ir_select(ctx, descends, ir_mul_int(ctx, distance, -1), distance);
    const IrNode *stride =
        ir_binary_int(ctx, IR_MAX, ir_max(ctx, step, ir_mul_int(ctx, step, -1)), 1);
    const IrNode *count =
        onnx_size(node, ir_binary_int(ctx, IR_MAX, ir_ceil_div(ctx, distance, stride), 0));
    if (ir_is_int(step, 1) && ir_is_int(start, 0))
        return ONNX(node, "R.arange(0, $, 1, start.dtype)", count);
    return ONNX(node, "R.arange(0, $, 1, start.dtype) * delta + start", count);
}

/* Whether a float is an integer that was converted, as an exporter does with a dimension. */
static bool is_whole(OnnxNode *node, const IrNode *tensor, const IrNode **integer) {
    IrList elements;
    if (!onnx_known(node, tensor, &elements))
        return false;
    const IrCast *cast = ir_as_cast(elements.items[0]);
    const IrFloat *real = ir_as_float(elements.items[0]);
    if (real && real->value > INT32_MIN && real->value < INT32_MAX &&
        real->value == (int32_t)real->value)
        *integer = ir_int64(node->ctx, (int32_t)real->value);
    else
        *integer = cast && dtype_equal(ir_dtype(cast->value), DTYPE_INT64) ? cast->value : NULL;
    return *integer != NULL;
}

static const IrNode *range(OnnxNode *node) {
    static const char *const names[] = {"start", "limit", "delta"};
    const IrNode *given[COUNT_OF(names)];
    bool are_whole = true;
    for (int i = 0; i < COUNT_OF(names); i++) {
        if (onnx_shape(node, names[i]).count)
            onnx_set(node, names[i], ONNX(node, "R.reshape($, [])", onnx_get(node, names[i])));
        const IrNode *operand = onnx_get(node, names[i]);
        if (dtype_is_float(ir_dtype(operand)))
            are_whole &= is_whole(node, operand, &given[i]);
        else
            given[i] = onnx_integers_of(node, operand).items[0];
    }
    if (are_whole)
        return integer_range(node, given);
    const IrNode *steps = ONNX(node, "R.ceil((R.astype(limit, 'float64') - R.astype(start, "
                                     "'float64')) / R.astype(delta, 'float64'))");
    const IrNode *count =
        ir_binary_int(node->ctx, IR_MAX, onnx_integers_of(node, steps).items[0], 0);
    return ONNX(node, "R.arange(0, $, 1, start.dtype) * delta + start", onnx_size(node, count));
}

static const IrNode *eye_like(OnnxNode *node) {
    return ONNX(node, "R.eye_like(x, k, $)",
                onnx_dtype(node, "dtype", ir_dtype(onnx_get(node, "x"))));
}

static int clamped_axis(int64_t axis, int rank) {
    return (int)(axis < 0 ? int_max(axis + rank, 0) : int_min(axis, rank));
}

static const IrNode *shape_of(OnnxNode *node) {
    IrList shape = onnx_shape(node, "x");
    int start = clamped_axis(onnx_int(node, "start"), shape.count);
    int end =
        onnx_get(node, "end") ? clamped_axis(onnx_int(node, "end"), shape.count) : shape.count;
    return ONNX(node, "R.shape_to_tensor($)",
                ir_list_slice(shape, start, end > start ? end : start));
}

ONNX_FAMILY(create) = {
    {"Constant", "",
     "value = None, sparse_value = None, value_float = None, value_floats = None, value_int = "
     "None, "
     "value_ints = None, value_string = None, value_strings = None",
     .convert = constant},
    {"ConstantOfShape", "shape", "value = None", .convert = constant_of_shape},
    {"Range", "start, limit, delta", "stash_type = 1", .convert = range, .traits = ONNX_WIDENS},
    {"EyeLike", "x", "dtype = None, k = 0", .convert = eye_like},
    {"Shape", "x", "start = 0, end = None", .convert = shape_of},
    {"Size", "x", "", "R.size(x)"},
    {0},
};
