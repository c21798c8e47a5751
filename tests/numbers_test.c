/* The contract on numbers (docs/numbers.md), on seeded random graphs that are large enough to reach
 * the tiler, Winograd's algorithm, changes of layout and threads. Each test runs on this CPU and on
 * the GPU simulator. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "codegen/target.h"
#include "ir/print.h"
#include "support/integer.h"
#include "support/text.h"
#include "tests/parse.h"
#include "tests/run.h"

static const char *const targets[] = {"llvm", "cuda-sim"};

#define FORMAT(...) arena_format(ctx->arena, __VA_ARGS__)
#define PICK(seed, choices) (choices)[test_random(seed, 0, COUNT_OF(choices) - 1)]

static int pick(uint64_t *seed, int low, int high) { return (int)test_random(seed, low, high); }

/* The first parameter is the input, and the others are weights. `body` binds y. */
static const IrModule *graph(const char *parameters, const char *body) {
    return test_parse(FORMAT("@R.function\ndef main(%s):\n    R.func_attr({\"num_input\": 1})\n"
                             "    with R.dataflow():\n%s        R.output(y)\n    return y\n",
                             parameters, body));
}

static const char *tensor(const char *name, const char *shape) {
    return FORMAT("%s: R.Tensor((%s,), \"float32\"), ", name, shape);
}

typedef struct {
    const IrModule *module, *lowered;
    Target target;
} Compiled;

static Compiled compile(const IrModule *module, const char *target, const char *passes) {
    Compiled compiled = {module, NULL, target_parse(ctx, target)};
    compiled.lowered = test_apply_passes_for(&compiled.target, module, passes);
    return compiled;
}

static const Tensor *run(const Compiled *compiled, const Tensor *const *inputs) {
    CodegenOptions options = {.target = &compiled->target, .prefix = "numbers"};
    return test_run_compiled(compiled->module, compiled->lowered, &options, inputs).items[0];
}

static float *floats(const Tensor *tensor) { return tensor->data; }

static void renew_context(void) {
    ir_context_destroy(ctx);
    ctx = ir_context_create();
}

/* ---- Elementwise arithmetic is as written ---- */

static const char *const unary_forms[] = {"R.sqrt(R.abs(%s))",
                                          "R.tanh(%s)",
                                          "R.exp(R.negative(R.abs(%s)))",
                                          "R.nn.gelu(%s)",
                                          "R.nn.silu(%s)",
                                          "R.floor(R.multiply(%s, R.const(7.0, \"float32\")))",
                                          "R.divide(%s, R.const(255.0, \"float32\"))",
                                          "R.multiply(%s, R.const(0.3, \"float32\"))",
                                          "R.astype(R.astype(%s, \"float16\"), \"float32\")"};
static const char *const binary_forms[] = {"R.add",      "R.subtract", "R.multiply", "R.add",
                                           "R.subtract", "R.multiply", "R.divide",   "R.maximum"};
/* Each is exact on small integers, so that what follows it starts from the same bits. */
static const char *const heads[] = {"x", "R.matmul(x, m)", "R.nn.conv2d(x, k)",
                                    "R.permute_dims(x, [0, 1, 3, 2])"};

static const IrModule *elementwise_graph(uint64_t *seed, int side) {
    Text body = {ctx->arena};
    text_format(&body, "        v0 = R.subtract(%s, full)\n", PICK(seed, heads));
    int count = pick(seed, 4, 12);
    for (int i = 1; i <= count; i++) {
        const char *last = FORMAT("v%d", i - 1), *earlier = FORMAT("v%d", pick(seed, 0, i - 1));
        const char *others[] = {earlier, earlier, "full", "row", "channel"};
        const char *value = pick(seed, 0, 2) ? FORMAT("%s(%s, %s)", PICK(seed, binary_forms), last,
                                                      PICK(seed, others))
                                             : FORMAT(PICK(seed, unary_forms), last);
        text_format(&body, "        %s = %s\n", i < count ? FORMAT("v%d", i) : "y", value);
    }
    const char *image = FORMAT("1, 24, %d, %d", side, side);
    return graph(FORMAT("%s%s%s%s%s%s", tensor("x", image),
                        tensor("m", FORMAT("%d, %d", side, side)), tensor("k", "24, 24, 1, 1"),
                        tensor("full", image), tensor("row", FORMAT("%d", side)),
                        tensor("channel", "24, 1, 1")),
                 text_string(&body));
}

static void check_elementwise_graph(uint64_t seed, const char *target) {
    uint64_t state = seed << 20;
    bool is_simulated = strcmp(target, "llvm") != 0;
    const IrModule *module = elementwise_graph(&state, pick(&state, 17, is_simulated ? 24 : 70));
    const Tensor *const *inputs = test_inputs(module, "main");
    for (int i = 0; i < 3; i++)
        for (int64_t j = 0; j < tensor_element_count(inputs[i]); j++)
            floats(inputs[i])[j] = roundf(4 * floats(inputs[i])[j]);
    Compiled fused = compile(module, target, "default"), apart = compile(module, target, "O0");
    const Tensor *actual = run(&fused, inputs), *expected = run(&apart, inputs);
    for (int64_t i = 0; i < tensor_element_count(actual); i++) {
        float a = floats(actual)[i], b = floats(expected)[i];
        if (!(a == b && signbit(a) == signbit(b)) && !(isnan(a) && isnan(b)))
            ck_abort_msg("seed %d: element %d is %a fused and %a unfused\n%.2000s", (int)seed,
                         (int)i, a, b, ir_print_module(ctx, module));
    }
}

START_TEST(fusion_keeps_the_bits_of_elementwise_arithmetic) {
    for (int seed = 1; seed <= test_setting("IRC_TEST_CASES", _i ? 4 : 12); seed++) {
        check_elementwise_graph((uint64_t)seed, targets[_i]);
        renew_context();
    }
}
END_TEST

/* ---- A result depends only on what its definition reads ---- */

/* Each takes an image y of 32 channels, and leaves one. */
static const char *const image_layers[] = {
    "R.nn.conv2d(y, w, padding=1)",
    "R.nn.conv2d(y, w)",
    "R.nn.conv2d(y, w, padding=2, dilation=2)",
    "R.nn.conv2d(y, w, padding=1, strides=2)",
    "R.nn.conv2d(y, depthwise, padding=1, groups=32)",
    "R.nn.conv2d(y, R.strided_slice(w, [1], [0], [4]), padding=1, groups=8)",
    "R.nn.conv2d_transpose(y, w, strides=2)",
    "R.nn.avg_pool2d(y, pool_size=2)",
    "R.nn.max_pool2d(y, pool_size=3, padding=1)",
    "R.nn.relu(y)",
    "R.nn.softmax(y, axis=1)",
    "R.permute_dims(R.matmul(R.permute_dims(y, [0, 2, 3, 1]), m), [0, 3, 1, 2])"};

static const IrModule *image_graph(uint64_t *seed, int first, int largest_side) {
    const char *body = FORMAT("        y = x\n        y = %s\n        y = %s\n",
                              image_layers[first], PICK(seed, image_layers));
    const char *image = FORMAT("%d, 32, %d, %d", pick(seed, 1, 2), pick(seed, 12, largest_side),
                               pick(seed, 12, largest_side));
    return graph(FORMAT("%s%s%s%s", tensor("x", image), tensor("w", "32, 32, 3, 3"),
                        tensor("depthwise", "32, 1, 3, 3"), tensor("m", "32, 32")),
                 body);
}

/* The interpreter shows, as NaN, which results depend on the element. */
static void check_spread(const Compiled *compiled, uint64_t *seed, const char *name) {
    static const float outliers[] = {NAN, 1e30f, -INFINITY, 1e6f};
    const Tensor *const *inputs = test_inputs(compiled->module, "main");
    const Tensor *clean = test_run(compiled->module, "main", inputs).items[0];
    float *element = floats(inputs[0]) + test_random(seed, 0, tensor_element_count(inputs[0]) - 1);
    *element = NAN;
    const float *marked = floats(test_run(compiled->module, "main", inputs).items[0]);
    int64_t count = tensor_element_count(clean);
    float scale = 0;
    for (int64_t i = 0; i < count; i++)
        scale = fmaxf(scale, fabsf(floats(clean)[i]));
    for (int k = 0; k < COUNT_OF(outliers); k++) {
        *element = outliers[k];
        const float *actual = floats(run(compiled, inputs));
        for (int64_t i = 0; i < count; i++)
            if (isnan(marked[i]) ? isnan(*element) && !isnan(actual[i])
                                 : !(fabsf(actual[i] - floats(clean)[i]) <= 2e-4f * scale))
                ck_abort_msg("%s: with one input at %g, result %d is %g instead of %g\n%.2000s",
                             name, *element, (int)i, actual[i], marked[i],
                             ir_print_module(ctx, compiled->module));
    }
}

START_TEST(an_outlier_changes_only_the_results_that_read_it) {
    for (int seed = 0; seed < test_setting("IRC_TEST_CASES", _i ? 2 : COUNT_OF(image_layers));
         seed++) {
        uint64_t state = (uint64_t)(seed + 1) << 20;
        const IrModule *module = image_graph(&state, seed % COUNT_OF(image_layers), _i ? 13 : 23);
        Compiled compiled = compile(module, targets[_i], "default");
        check_spread(&compiled, &state, FORMAT("seed %d", seed));
        renew_context();
    }
}
END_TEST

/* ---- Long sums ---- */

/* A way to add up x, which has `columns` totals. In memory, an element's column changes every
 * `stride` elements. N in a shape stands for the size that makes 2^25 terms. */
static const struct {
    const char *shape, *formula;
    int others, columns, stride; /* `others` is the product of the sizes but N and the columns. */
} sums[] = {
    {"N", "R.sum(t)", 1, 1, 1},
    {"N, 4", "R.sum(t, axis=[0])", 1, 4, 1},
    {"N, 3", "R.sum(t, axis=[0])", 1, 3, 1},
    {"N, 5, 4", "R.sum(t, axis=[0, 2])", 4, 5, 4},
    {"N, 2, 512", "R.sum(t, axis=[0, 2])", 512, 2, 512},
    {"64, N, 2", "R.sum(R.permute_dims(t))", 128, 1, 1},
    {"N, 32", "R.sum(R.sum(t, axis=[0]))", 32, 1, 1},
    {"N, 1024", "R.sum(R.sum(t, axis=[0]))", 1024, 1, 1},
    {"N", "R.strided_slice(R.cumsum(t), [0], [-1], [1 << 30])", 1, 1, 1},
    {"1, N", "R.matmul(t, R.permute_dims(R.ones_like(t)))", 1, 1, 1},
    {"N, 4", "R.matmul(R.permute_dims(t), R.ones_like(R.strided_slice(t, [1], [0], [1])))", 1, 4,
     1},
    {"1, N, 1024, 4", "R.nn.adaptive_avg_pool2d(t, 1, layout=\"NHWC\")", 1024, 4, 1},
};

/* Equal terms are the hardest, since all their roundings go the same way. */
static Tensor *terms_for(const char *shape, int64_t size, uint64_t seed) {
    int64_t extents[4];
    int rank = 0;
    for (const char *next = shape; next; next = strchr(next + 1, ' '))
        extents[rank++] = next[*next == ' '] == 'N' ? size : strtol(next, NULL, 10);
    Tensor *terms = tensor_create(ctx->arena, (DType){DTYPE_CODE_UINT, 8, 1}, rank, extents);
    bool are_equal = pick(&seed, 0, 2) > 0;
    uint8_t pattern[4099];
    for (int i = 0; i < COUNT_OF(pattern); i++)
        pattern[i] = i && are_equal ? pattern[0] : (uint8_t)pick(&seed, 1, 255);
    for (int64_t i = 0, count = tensor_element_count(terms); i < count; i += COUNT_OF(pattern))
        memcpy((uint8_t *)terms->data + i, pattern, (size_t)int_min(count - i, COUNT_OF(pattern)));
    return terms;
}

static void check_sum(int row, const char *target, int64_t terms, uint64_t seed) {
    const char *shape = sums[row].shape, *at = strchr(shape, 'N');
    int64_t size = terms / sums[row].others;
    const char *written = seed % 2 ? "\"n\"" : FORMAT("%d", (int)size);
    const IrModule *module = graph(
        FORMAT("x: R.Tensor((%.*s%s%s,), \"uint8\")", (int)(at - shape), shape, written, at + 1),
        FORMAT("        t = R.multiply(R.astype(x, \"float32\"), R.const(0.1, \"float32\"))\n"
               "        y = %s\n",
               sums[row].formula));
    const Tensor *input = terms_for(shape, size, seed << 20);
    double expected[8] = {0};
    const uint8_t *next = input->data, *end = next + tensor_element_count(input);
    while (next < end)
        for (int column = 0; column < sums[row].columns; column++)
            for (int i = 0; i < sums[row].stride; i++)
                expected[column] += (float)*next++ * 0.1f;
    Compiled compiled = compile(module, target, "default");
    const Tensor *actual = run(&compiled, &input);
    double count = strstr(sums[row].formula, "avg") ? (double)terms : 1;
    ck_assert_int_eq(tensor_element_count(actual), sums[row].columns);
    for (int i = 0; i < sums[row].columns; i++) {
        double error = fabs(floats(actual)[i] * count / expected[i] - 1);
        ck_assert_msg(error < 1e-6, "%s over (%s), seed %d: off by %g", sums[row].formula, shape,
                      (int)seed, error);
    }
}

START_TEST(long_sums_are_accurate) {
    for (int seed = 0; seed < test_setting("IRC_TEST_CASES", 2); seed++) {
        check_sum(_i, "llvm", 1 << 25, (uint64_t)seed + 2 * (uint64_t)_i);
        renew_context();
    }
}
END_TEST

START_TEST(long_sums_are_accurate_on_a_gpu) {
    check_sum(_i, "cuda-sim", 1 << test_setting("IRC_TEST_BITS", 17), (uint64_t)_i);
}
END_TEST

static const IrModule *mean_of_tenths(int count) {
    return graph(tensor("x", "1"),
                 FORMAT("        y = R.mean(R.full((%d,), R.const(0.1, \"float32\")))\n", count));
}

START_TEST(the_interpreter_and_folded_constants_sum_accurately) {
    const IrModule *module = mean_of_tenths(1 << 16);
    const Tensor *const *inputs = test_inputs(module, "main");
    ck_assert_float_eq(floats(test_run(module, "main", inputs).items[0])[0], 0.1f);
    Compiled folded = compile(mean_of_tenths(4096), "llvm", "default");
    ck_assert_float_eq(floats(run(&folded, inputs))[0], 0.1f);
}
END_TEST

/* Kernels that add up the n elements of A[0], all 0.1, in S[0]. Their other totals only get in the
 * way. */
static const char *const written_sums[] = {
    "    S[0] = 0.0\n"
    "    for k in range(n):\n"
    "        S[0] = A[0, k] + S[0]\n",

    "    S[0] = 0.0\n"
    "    S[1] = 0.0\n"
    "    for k in range(n):\n"
    "        S[1] = S[1] + A[1, k] * A[1, k]\n"
    "        S[0] = S[0] - A[0, k] * -1.0\n",

    "    for i in range(2):\n"
    "        S[i] = 0.0\n"
    "        for k in range(n):\n"
    "            if A[i, k] > 0.0:\n"
    "                S[i] += A[i, k]\n",

    "    S[0] = 0.0\n"
    "    for k in range(T.Cast(\"int64\", A[0, 0] * 10.0) * n):\n"
    "        S[0] += A[0, k]\n",

    "    S[0] = 0.0\n"
    "    for k in range(T.Cast(\"int64\", A[0, 0]), n):\n"
    "        S[0] += A[0, k]\n",

    "    S[0] = 0.0\n"
    "    S[1] = 0.0\n"
    "    for k in range(n):\n"
    "        total: T.float32 = S[0] + A[0, k]\n"
    "        squares: T.float32 = S[1] + A[1, k] * A[1, k]\n"
    "        S[0] = total\n"
    "        S[1] = squares\n",

    "    other = T.alloc_buffer((1,), \"float32\")\n"
    "    for k in range(n):\n"
    "        if k == 0:\n"
    "            other[0] = 0.0\n"
    "            S[0] = 0.0\n"
    "        other[0] += A[1, k]\n"
    "        S[0] += A[0, k]\n"
    "    S[1] = other[0]\n",

    "    for outer, i, inner in T.grid(n // 4, 2, 4):\n"
    "        with T.block(\"sum\"):\n"
    "            row = T.axis.spatial(2, i)\n"
    "            k = T.axis.reduce(n, outer * 4 + inner)\n"
    "            with T.init():\n"
    "                S[row] = 0.0\n"
    "            S[row] += A[row, k]\n",

    "    for fused in range(n):\n"
    "        with T.block(\"sum\"):\n"
    "            y = T.axis.reduce(n // 8, fused // 8)\n"
    "            x = T.axis.reduce(8, fused % 8)\n"
    "            with T.init():\n"
    "                S[0] = 0.0\n"
    "            S[0] += A[0, y * 8 + x]\n",

    "    for i in T.parallel(2):\n"
    "        S[i] = 0.0\n"
    "        for outer, inner in T.grid((n + 999) // 1000, 1000):\n"
    "            k = outer * 1000 + inner\n"
    "            if k < n:\n"
    "                S[i] = T.fma(A[i, k], 1.0, S[i])\n",
};

START_TEST(hand_written_sums_are_accurate) {
    enum { TERMS = 1 << 20 };
    const IrModule *module =
        test_parse(FORMAT("@T.prim_func\ndef main(a: T.handle, S: T.Buffer((2,), \"float32\")):\n"
                          "    n = T.int64()\n    A = T.match_buffer(a, (2, n), \"float32\")\n%s",
                          written_sums[_i / 2]));
    const Tensor *inputs[] = {tensor_create(ctx->arena, DTYPE_FLOAT32, 2, (int64_t[]){2, TERMS}),
                              tensor_create(ctx->arena, DTYPE_FLOAT32, 1, (int64_t[]){2})};
    for (int i = 0; i < 2 * TERMS; i++)
        floats(inputs[0])[i] = 0.1f;
    Compiled compiled = compile(module, "llvm", _i % 2 ? "O0" : "default");
    ck_assert_double_eq_tol(floats(run(&compiled, inputs))[0] / (0.1f * (double)TERMS), 1, 1e-6);
    /* The compensation must not turn an infinity into NaN. */
    floats(inputs[0])[TERMS / 3] = INFINITY;
    ck_assert(floats(run(&compiled, inputs))[0] == INFINITY);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, fusion_keeps_the_bits_of_elementwise_arithmetic, 0, 2);
    tcase_add_loop_test(tests, an_outlier_changes_only_the_results_that_read_it, 0, 2);
    tcase_add_loop_test(tests, long_sums_are_accurate, 0, COUNT_OF(sums));
    tcase_add_test(tests, the_interpreter_and_folded_constants_sum_accurately);
    tcase_add_loop_test(tests, hand_written_sums_are_accurate, 0, 2 * COUNT_OF(written_sums));
    tcase_add_loop_test(tests, long_sums_are_accurate_on_a_gpu, 0, COUNT_OF(sums));
}
