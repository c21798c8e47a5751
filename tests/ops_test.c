/* The operators, on values small enough to work out without them. */
#include <math.h>
#include <string.h>

#include "ir/graph.h"
#include "ir/ops/op.h"
#include "ir/print.h"
#include "support/text.h"
#include "tests/parse.h"
#include "tests/run.h"

#define FORMAT(...) arena_format(ctx->arena, __VA_ARGS__)

/* Tensors that every call may use. Their shapes are literal in one function and hidden in another.
 */
static const struct {
    const char *name, *value, *dtype;
    int rank;
} tensors[] = {
    {"m", "[[1, 2, 3], [4, 5, 6]]", "float32", 2},
    {"v", "[3, -1, 3, 0]", "float32", 1},
    {"line", "[[[1, 2, 3, 4]]]", "float32", 3},
    {"taps", "[[[1, 10]]]", "float32", 3},
    {"image", "[[[[1, 2], [3, 4]]]]", "float32", 4},
    {"n", "[7, -7, 0, -2147483648]", "int32", 1},
    {"d", "[-2, 2, 0, -1]", "int32", 1},
    {"at", "[-1, 1, 9, -9]", "int64", 1},
    {"ends", "[-1, 1, 2, -3]", "int64", 1},
    {"odd", "[1, float('nan'), -1]", "float32", 1},
    {"edges", "[1, -1, -0.0, float('inf')]", "float32", 1},
    {"huge", "[[[[3e38]], [[3e38]]]]", "float32", 4},
    {"pair", "[[[[1]], [[-1]]]]", "float32", 4},
    /* Class, score and corners. The first two boxes overlap by a third. */
    {"boxes", "[[[0, 0.5, 0, 0, 1, 2], [0, 0.75, 0, 1, 1, 3], [1, 0.25, 0, 1, 1, 3]]]", "float32",
     3},
    {"all", "[3]", "int32", 1},
    {"names", "[[7, 8, 9]]", "int32", 2},
    {"spike", "[[[1, float('inf'), 3]]]", "float32", 3},
};

static const struct {
    const char *call, *results;
} values[] = {
    {"R.divide(n, d)", "(4) -3 -3 0 -2147483648"},
    {"R.floor_divide(n, d)", "(4) -4 -4 0 -2147483648"},
    {"R.mod(n, d)", "(4) 1 -1 0 0"},
    {"R.floor_mod(n, d)", "(4) -1 1 0 0"},
    {"R.floor_mod(v, R.const(-2.0))", "(4) -1 -1 -1 -0"},
    {"R.floor_divide(edges, R.const(0.1))", "(4) 9 -10 -0 nan"},
    {"R.floor_divide(edges, R.const(0.0))", "(4) inf -inf nan inf"},
    {"R.floor_divide(edges, R.const(float('inf')))", "(4) 0 -1 -0 nan"},
    {"R.floor_mod(edges, R.const(float('inf')))", "(4) 1 inf 0 nan"},
    {"R.const([1 // 0.1, 1 % 0.1, -1 // 0.1], 'float32')", "(3) 9 0.1 -10"},
    {"R.nn.selu(v * R.const(1e-10))", "(4) 3.152e-10 -1.758e-10 3.152e-10 0"},
    {"R.power(d, R.const(11))", "(4) -2048 2048 0 -1"},
    {"R.power(d, R.const(-3))", "(4) 0 0 0 -1"},
    {"R.power(v, R.const(3.0))", "(4) 27 -1 27 0"},
    {"R.right_shift(n, R.const(40))", "(4) 0 -1 0 -1"},
    {"R.left_shift(n, d)", "(4) 0 -28 0 0"},
    {"R.maximum(odd, R.const(0.0))", "(3) 1 nan 0"},
    {"R.nn.relu(odd)", "(3) 1 nan 0"},
    {"R.clip(odd, 0, 0.5)", "(3) 0.5 nan 0"},
    {"R.round(R.divide(m, R.const(2.0)))", "(2 3) 0 1 2 2 2 3"},
    {"R.quantize(m, R.const(0.02), R.const(-100, 'int8'))", "(2 3) -50 0 50 100 127 127"},
    {"R.add(R.expand_dims(R.sum(m, 1), 1), m)", "(2 3) 7 8 9 19 20 21"},

    {"R.nn.pad_to(v, [-1], [5], 0, 'reflect')", "(5) -1 3 0 3 -1"},
    {"R.max_or_lowest(R.zeros((1, 0), 'float32'), 1)", "(1) -inf"},
    {"R.logcumsumexp(v * R.const(100.0))", "(4) 300 300 300.7 300.7"},
    {"R.fft(v, R.zeros_like(v))[1]", "(4) 0 1 0 -1"},
    {"R.det(image)", "(1 1) -2"},
    {"R.random_uniform((2,), 0)", "(2) 0.8833 0.4315"},
    {"R.vision.roi_align(image, R.const([[0, 0, 0, 1, 1]], 'float32'), 1, 1.0, 2, mode='max')",
     "(1 1 1 1) 3.25"},
    {"R.vision.roi_pool(image, R.const([[0, 0, 0, 0, 1]], 'float32'), 1, 1.0)", "(1 1 1 1) 3"},
    {"R.vision.get_valid_counts(boxes, 0.6)[2]", "(1 3) 1 -1 -1"},
    {"R.vision.non_max_suppression(boxes, all, names, iou_threshold=0.3)[0]", "(1 3) 8 9 -1"},
    {"R.vision.non_max_suppression(boxes, all, names, force_suppress=True)[0]", "(1 3) 8 7 -1"},
    {"R.vision.non_max_suppression(boxes, all, names, top_k=1)[1]", "(1 1) 1"},
    {"R.take(R.vision.non_max_suppression(boxes, all, names, iou_threshold=0.3, "
     "return_indices=False), R.const(1), 2)",
     "(1 3) 0.75 -1 0.25"},
    {"R.take(R.vision.non_max_suppression(boxes, all, names, soft_nms_sigma=0.05)[0], R.const(1), "
     "2)",
     "(1 3) 0.75 0.25 0.1646"},
    {"R.vision.all_class_non_max_suppression(R.strided_slice(boxes, [2], [2], [6]), R.const([[[1, "
     "2, 3]]], 'float32'), 9, 0.5, output_format='tensorflow')[1]",
     "(1 3) 3 1 -1"},
    {"R.vision.multibox_transform_loc(R.const([[[1], [1]]], 'float32'), R.const([[1, 0, 0, 0]], "
     "'float32'), line)[0]",
     "(1 1 4) 2 3 4 5"},

    {"R.arange(5, -1, -2)", "(3) 5 3 1"},
    {"R.arange(3, 1)", "(0)"},
    {"R.triu(m, 1)", "(2 3) 0 2 3 0 0 6"},
    {"R.one_hot(at, 5, 0, 2, 0)", "(2 4) 0 0 0 0 0 5 0 0"},
    {"R.size(m)", "() 6"},

    {"R.reshape(R.permute_dims(m), (2, 3))", "(2 3) 1 4 2 5 3 6"},
    {"R.repeat(R.flip(m, 1), 2)", "(12) 3 3 2 2 1 1 6 6 5 5 4 4"},
    {"R.strided_slice(m, [1], [9], [-9], [-2])", "(2 2) 3 1 6 4"},
    {"R.concat((v, odd, v))", "(11) 3 -1 3 0 1 nan -1 3 -1 3 0"},
    {"R.split(m, [2, 7], 1)", "(2 2) 1 2 4 5; (2 1) 3 6; (2 0)"},
    {"R.nn.pad(v, [2, 1], 'reflect')", "(7) 3 -1 3 -1 3 0 3"},
    {"R.layout_transform(v, lambda i: (i % 3, i // 3), 9)", "(3 2) 3 0 -1 9 3 9"},
    {"R.layout_transform(v, lambda i: (i // 3, i % 3), R.const(9.0))", "(2 3) 3 -1 3 0 9 9"},

    {"R.take(m, ends, 1)", "(2 4) 3 2 3 1 6 5 6 4"},
    {"R.take(m, at, mode='wrap')", "(4) 6 2 4 4"},
    {"R.take(m, at, mode='clip')", "(4) 1 2 6 1"},
    {"R.take(v, at, mode='nan')", "(4) nan -1 nan nan"},
    {"R.gather_elements(v, ends)", "(4) 0 -1 3 -1"},
    {"R.scatter_elements(v, ends, v, reduction='add')", "(4) 3 -2 6 3"},
    {"R.index_put(v, (ends,), R.const(8.0))", "(4) 3 8 8 8"},

    {"R.max(odd)", "() nan"},
    {"R.argmax(v)", "() 0"},
    {"R.argmin(odd)", "() 1"},
    {"R.variance(m, 0, True)", "(1 3) 2.25 2.25 2.25"},
    {"R.std(R.full((999,), 1234.567, 'float32'))", "() 0"},
    {"R.cumsum(m, 1, exclusive=True)", "(2 3) 0 1 3 0 4 9"},
    {"R.prod(R.strided_slice(m, [1], [3], [3]), 1)", "(2) 1 1"},
    {"R.sum(R.ones((4096,), 'float16'))", "() 4096"},

    {"R.sort(odd)", "(3) -1 1 nan"},
    {"R.topk(v, 3)", "(3) 3 3 0; (3) 0 2 3"},
    {"R.median(v, 0)", "() 0; () 3"},
    {"R.unique(v, False, True, True, True)", "(3) 3 -1 0; (3) 0 1 3; (4) 0 1 0 2; (3) 2 1 1"},
    {"R.nonzero(R.tril(m))", "(2 3) 0 1 1 0 0 1"},

    {"R.matmul(m, R.permute_dims(m))", "(2 2) 14 32 32 77"},
    {"R.einsum((m, m), 'ij,ij->j')", "(3) 17 29 45"},
    {"R.nn.conv1d(line, taps, 2, [1, 1])", "(1 1 3) 10 32 4"},
    {"R.nn.conv1d(line, taps, dilation=2)", "(1 1 2) 31 42"},
    {"R.nn.conv1d_transpose(line, taps, 2, [1, 0], 1)", "(1 1 8) 10 2 20 3 30 4 40 0"},
    {"R.nn.conv1d_transpose(spike, R.ones((1, 1, 3), 'float32'), 2)",
     "(1 1 7) 1 1 inf inf inf 3 3"},
    {"R.nn.conv1d_transpose(spike, taps)", "(1 1 4) 1 inf inf 30"},
    {"R.nn.conv1d_transpose(spike, taps, 3, dilation=2)", "(1 1 9) 1 0 10 inf 0 inf 3 0 30"},
    {"R.nn.conv1d_transpose(spike, taps, 4, dilation=2)", "(1 1 11) 1 0 10 0 inf 0 inf 0 3 0 30"},
    /* With enough channels, long and short phases are separate matrix products. */
    {"R.sum(R.nn.conv1d_transpose(R.repeat(spike, 2, 1), R.ones((2, 4, 3), 'float32'), 2), 1)",
     "(1 7) 8 8 inf inf inf 24 24"},
    /* An infinite tap meets the padding, but stays out of the other phase. */
    {"R.nn.conv1d_transpose(taps, spike, 2, 0, 1)", "(1 1 6) 1 inf 13 inf 30 nan"},
    {"R.nn.max_pool1d(R.negative(line), 3, 2, 1, 1, True)", "(1 1 3) -1 -2 -4"},
    {"R.nn.avg_pool1d(line, 2, 2, 1, 1, False, False)", "(1 1 3) 1 2.5 4"},
    {"R.nn.avg_pool1d(line, 2, 2, 1, 1, False, True)", "(1 1 3) 0.5 2.5 2"},
    {"R.nn.adaptive_avg_pool1d(line, 3)", "(1 1 3) 1.5 2.5 3.5"},
    {"R.nn.softmax(R.log(m))", "(2 3) 0.1667 0.3333 0.5 0.2667 0.3333 0.4"},
    {"R.nn.layer_norm(v, v, v, 0, 0.0, False, False)", "(4) 0.9802 -1.26 0.9802 -0.7001"},
    {"R.max(R.abs(R.nn.layer_norm(R.full((999,), 1234.567, 'float32'), "
     "R.ones((999,), 'float32'), R.zeros((999,), 'float32'), 0)))",
     "() 0"},
    {"R.nn.batch_norm(m, R.sum(m, 0), R.max(m, 0), R.min(m, 0), R.min(m, 0), 1, momentum=0.5)",
     "(2 3) -1 -2 -3 9 12 15; (3) 1.75 2.75 3.75; (3) 1.625 2.125 2.625"},
    {"R.nn.batch_norm(v, v, v, v, R.abs(v), 0, training=False)",
     "(4) 3 -1 3 0; (4) 3 -1 3 0; (4) 3 1 3 0"},
    /* Neither the unscaled products nor the sum of the values fits in float32. */
    {"R.nn.attention(R.sqrt(huge) * R.const(4.0), R.sqrt(huge), huge, scale=0.125)",
     "(1 2 1 1) 3e+38 3e+38"},
    {"R.nn.attention_var_len(pair, pair, R.log(pair), R.const([0, 1, 2]), R.const(1))",
     "(1 2 1 1) 0 nan"},
    {"R.image.resize2d(R.expand_dims(spike, 0), (1, 5), "
     "coordinate_transformation_mode='align_corners')",
     "(1 1 1 5) 1 inf inf inf 3"},
    {"R.image.grid_sample(R.expand_dims(spike, 0), R.const([[[[-1]], [[0]]]], 'float32'), "
     "align_corners=True)",
     "(1 1 1 1) 1"},
    {"R.nn.attention(image, image, image, scale=0.0)", "(1 1 2 2) 1 2 3 4"},
    {"R.image.resize2d(image, (1, 4))", "(1 1 1 4) 2 2.25 2.75 3"},
    {"R.image.grid_sample(image, R.const([[[[0, 1]], [[0, 1]]]], 'float32'))", "(1 1 1 2) 2.5 1"},
};

static void append_tensor(Text *text, const Tensor *tensor) {
    text_append(text, text->length ? "; (" : "(");
    for (int i = 0; i < tensor->rank; i++)
        text_format(text, i ? " %d" : "%d", (int)tensor->shape[i]);
    text_append(text, ")");
    for (int i = 0; i < tensor_element_count(tensor); i++) {
        const char *address = (const char *)tensor->data + i * dtype_bytes(tensor->dtype);
        if (!dtype_is_float(tensor->dtype)) {
            text_format(text, " %lld", (long long)dtype_load_int(tensor->dtype, address));
            continue;
        }
        double value = dtype_load_float(tensor->dtype, address);
        text_format(text, " %.4g", isnan(value) ? NAN : value);
    }
}

static const char *show_results(const IrModule *module) {
    Text text = {.arena = ctx->arena};
    TestTensors results = test_run(module, "main", NULL);
    for (int i = 0; i < results.count; i++)
        append_tensor(&text, results.items[i]);
    return text_string(&text);
}

static const char *module_around(const char *call, bool hides_shapes) {
    Text text = {.arena = ctx->arena};
    text_append(&text, "@I.ir_module\nclass Module:\n @R.function\n def main():\n");
    for (int i = 0; i < COUNT_OF(tensors); i++) {
        const char *value = FORMAT("R.const(%s, '%s')", tensors[i].value, tensors[i].dtype);
        if (hides_shapes)
            value = FORMAT("R.match_cast(%s, R.Tensor(dtype='%s', ndim=%d))", value,
                           tensors[i].dtype, tensors[i].rank);
        text_format(&text, "  %s = %s\n", tensors[i].name, value);
    }
    text_format(&text, "  out = %s\n  return out\n", call);
    return text_string(&text);
}

START_TEST(an_operator_gives_the_known_values) {
    const IrModule *module = test_parse(module_around(values[_i / 2].call, _i % 2));
    const IrModule *lowered = test_apply_passes(module, "LegalizeOps");
    const IrModule *forms[] = {module, test_parse(ir_print_module(ctx, module)),
                               test_parse(ir_print_module(ctx, lowered))};
    for (int i = 0; i < COUNT_OF(forms); i++) {
        const char *results = show_results(forms[i]);
        ck_assert_msg(strcmp(results, values[_i / 2].results) == 0, "%s gave %s",
                      values[_i / 2].call, results);
    }
}

static const char *function_around(const char *call) {
    return FORMAT("@R.function\ndef main(x: R.Tensor(('n', 3, 'h', 8), 'float32'), "
                  "y: R.Tensor(('m', 1), 'float32'), ranked: R.Tensor(dtype='float32', ndim=2), "
                  "unranked: R.Tensor(dtype='float32'), w: R.Tensor((4, 3, 3, 3), 'float32')):\n"
                  " out = %s\n return out\n",
                  call);
}

static const struct {
    const char *call, *type;
} types[] = {
    {"R.nn.conv2d(x, w, padding=1)", "R.Tensor((n, 4, h, 8), dtype=\"float32\")"},
    {"R.reshape(x, (0, -1, 8))", "R.Tensor((n, h * 3, 8), dtype=\"float32\")"},
    {"R.add(x, y)", "R.Tensor(dtype=\"float32\", ndim=4)"},
    {"R.sum(ranked, 0)", "R.Tensor(dtype=\"float32\", ndim=1)"},
    {"R.sum(ranked)", "R.Tensor((), dtype=\"float32\")"},
    {"R.less(unranked, y)", "R.Tensor(dtype=\"bool\")"},
    {"R.reshape(unranked, (2, 3))", "R.Tensor((2, 3), dtype=\"float32\")"},
    {"R.nonzero(x)", "R.Tensor(dtype=\"int64\", ndim=2)"},
    {"R.ccl.allgather(y, 2)", "R.Tensor((m * 2, 1), dtype=\"float32\")"},
};

START_TEST(a_type_says_what_is_known) {
    const IrModule *module = test_parse(function_around(types[_i].call));
    const IrFunction *function = ir_as_function(module->functions.items[0]);
    ck_assert_str_eq(ir_show(ctx, IR_NODE(function->body->result->type)), types[_i].type);
}

static const struct {
    const char *call, *message;
} errors[] = {
    {"R.add(x, w)", "shapes (n, 3, h, 8) and (4, 3, 3, 3) do not broadcast"},
    {"R.matmul(x, w)", "(n, 3, h, 8) and (4, 3, 3, 3): the inner dimensions 8 and 3 differ"},
    {"R.add(x, R.const(1))", "dtypes differ: float32 and int32"},
    {"R.exp(R.const(1))", "must hold floats, not int32"},
    {"R.reshape(w, (5, 7))", "has 108 elements, but (5, 7) has 35"},
    {"R.sum(x, [0, -4])", "names axis 0 twice"},
    {"R.sum(x, keep_dims=True)", "did you mean 'keepdims'?"},
    {"R.flip(x, 4)", "axis 4 is out of range for rank 4"},
    {"R.flip(x)", "'axis' is missing"},
    {"R.flip(x, 0, axis=0)", "'axis' is given twice"},
    {"R.nn.conv2d(x, w, strides=0)", "'strides' must be a positive integer"},
    {"R.nn.conv2d(x, w, data_layout='NCHH')", "must arrange the axes of NCHW"},
    {"R.nn.conv2d(x, w, groups=2)", "has 3 channels, but the weight (4, 3, 3, 3) expects 6"},
    {"R.nn.pad(y, [0, 0, 0, 0], 'edge')", "must be one of"},
    {"R.einsum((y, y), 'ij->k')", "do not name 2 operands"},
    {"R.strided_slice(x, [0], [0], [1], [0])", "step must not be zero"},
    {"R.layout_transform(y, lambda i, j: (j, i), 'edge')", "'pad_value' must be a number"},
    {"R.topk(x, 9)", "'k' is larger"},
};

START_TEST(a_bad_call_is_explained) {
    const char *error = test_parse_error(function_around(errors[_i].call));
    ck_assert_msg(strstr(error, "test.ir:3:") && strstr(error, errors[_i].message), "%s", error);
}

START_TEST(every_name_finds_its_own_operator) {
    for (int i = 0; i < op_count(); i++)
        ck_assert_ptr_eq(op_find(op_name(op_at(i))), op_at(i));
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, an_operator_gives_the_known_values, 0, 2 * COUNT_OF(values));
    tcase_add_loop_test(tests, a_type_says_what_is_known, 0, COUNT_OF(types));
    tcase_add_loop_test(tests, a_bad_call_is_explained, 0, COUNT_OF(errors));
    tcase_add_test(tests, every_name_finds_its_own_operator);
}
