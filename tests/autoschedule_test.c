/* The whole pipeline and its machine code against the interpreter, on layers of random sizes. The
 * rules plan for many machines, with caches so small that these sizes need blocks. */
#include <stdlib.h>
#include <string.h>

#include "codegen/program.h"
#include "codegen/target.h"
#include "ir/graph.h"
#include "ir/print.h"
#include "passes/manager.h"
#include "passes/rules/auto_schedule.h"
#include "support/text.h"
#include "tests/parse.h"
#include "tests/run.h"

typedef struct {
    uint64_t seed;
    Text inputs, weights, body;
    int input_count;
} Layer;

static int pick(Layer *layer, int low, int high) {
    return (int)test_random(&layer->seed, low, high);
}

/* A literal, or now and then a symbolic size. */
static const char *size(Layer *layer, const char *symbol, int high) {
    return pick(layer, 0, 4) ? arena_format(ctx->arena, "%d", pick(layer, 1, high))
                             : arena_format(ctx->arena, "\"%s\"", symbol);
}

#define PARAMETER(layer, is_weight, name, ...) \
    add_parameter(layer, is_weight, name, arena_format(ctx->arena, __VA_ARGS__))
static void add_parameter(Layer *layer, bool is_weight, const char *name, const char *shape) {
    text_format(is_weight ? &layer->weights : &layer->inputs, "%s: R.Tensor((%s,), \"float32\"), ",
                name, shape);
    layer->input_count += !is_weight;
}

#define BIND(layer, ...) \
    text_format(&(layer)->body, "        y = %s\n", arena_format(ctx->arena, __VA_ARGS__))

static void matmul(Layer *layer) {
    const char *batch = size(layer, "b", 3), *rows = size(layer, "m", 40),
               *depth = size(layer, "k", 40), *columns = size(layer, "n", 70);
    bool is_weight = pick(layer, 0, 1), is_transposed = pick(layer, 0, 1);
    PARAMETER(layer, false, "x", "%s, %s, %s", batch, rows, depth);
    PARAMETER(layer, is_weight, "w", "%s, %s", is_transposed ? columns : depth,
              is_transposed ? depth : columns);
    PARAMETER(layer, is_weight, "bias", "%s", columns);
    BIND(layer, "R.matmul(x, %s)", is_transposed ? "R.permute_dims(w)" : "w");
    BIND(layer, "R.nn.%s(R.add(y, bias))", pick(layer, 0, 1) ? "relu" : "gelu");
}

static void convolution(Layer *layer) {
    static const int windows[] = {1, 3, 3, 5};
    int groups = pick(layer, 0, 2) ? 1 : pick(layer, 2, 19), window = windows[pick(layer, 0, 3)];
    int channels = groups * pick(layer, 1, groups > 3 ? 1 : 7),
        filters = groups * pick(layer, 1, groups > 3 ? 2 : 19);
    PARAMETER(layer, false, "x", "%s, %d, %d, %d", pick(layer, 0, 7) ? "1" : "\"n\"", channels,
              pick(layer, 5, 9), pick(layer, 5, 21));
    PARAMETER(layer, pick(layer, 0, 3), "w", "%d, %d, %d, %d", filters, channels / groups, window,
              window);
    BIND(layer, "R.nn.relu(R.nn.conv2d(x, w, strides=%d, padding=%d, groups=%d))",
         pick(layer, 1, 2), pick(layer, 0, window / 2), groups);
    if (pick(layer, 0, 1))
        BIND(layer, "R.nn.%s_pool2d(y, pool_size=3, strides=%d, padding=1)",
             pick(layer, 0, 1) ? "max" : "avg", pick(layer, 1, 2));
    if (pick(layer, 0, 1)) {
        PARAMETER(layer, true, "depthwise", "%d, 1, 3, 3", filters);
        BIND(layer, "R.add(y, R.nn.conv2d(y, depthwise, padding=1, groups=%d))", filters);
    }
    if (!pick(layer, 0, 3))
        BIND(layer, "R.mean(y, axis=[2, 3])");
}

static void wide_convolution(Layer *layer) {
    int channels = pick(layer, 16, 26), filters = pick(layer, 16, 26);
    bool is_symbolic = !pick(layer, 0, 2);
    PARAMETER(layer, false, "x", "%s, %d, %s, %d", size(layer, "n", 2), channels,
              is_symbolic ? "\"h\"" : arena_format(ctx->arena, "%d", pick(layer, 6, 11)),
              pick(layer, 6, 13));
    PARAMETER(layer, true, "w", "%d, %d, 3, 3", filters, channels);
    BIND(layer,
         "R.nn.relu(R.multiply(R.nn.conv2d(x, w, padding=%d, dilation=[%d, %d]), R.const(0.125)))",
         pick(layer, is_symbolic ? 2 : 0, 2), pick(layer, 1, 2), pick(layer, 1, 2));
}

/* A deep convolution with very few filters, after one that puts the channels last. */
static void narrow_convolution(Layer *layer) {
    int channels = pick(layer, 4, 22), window = pick(layer, 1, 3);
    PARAMETER(layer, false, "x", "1, 2, %s, %d", size(layer, "h", 4), pick(layer, 1, 11));
    PARAMETER(layer, true, "w", "%d, 2, 3, 3", channels);
    PARAMETER(layer, pick(layer, 0, 3), "narrow", "%d, %d, %d, %d", pick(layer, 1, 7), channels,
              window, window);
    BIND(layer, "R.nn.conv2d(x, w, padding=1)");
    BIND(layer, "R.nn.relu(R.nn.conv2d(y, narrow, padding=%d))", window / 2);
}

/* Groups so small that a vector holds several. */
static void small_groups(Layer *layer) {
    int filters = 2 << pick(layer, 1, 2), channels = pick(layer, 1, filters), groups = 32 / filters;
    PARAMETER(layer, false, "x", "1, 1, %d, %d", pick(layer, 2, 3), pick(layer, 2, 10));
    PARAMETER(layer, true, "w", "%d, 1, 3, 3", groups * channels);
    PARAMETER(layer, true, "grouped", "32, %d, 3, 3", channels);
    BIND(layer, "R.nn.conv2d(x, w, padding=1)");
    BIND(layer, "R.nn.conv2d(y, grouped, strides=%d, padding=1, groups=%d)", pick(layer, 1, 2),
         groups);
}

/* An image of any size, through a stem, a depthwise or grouped layer, and back to planes. */
static void symbolic_image(Layer *layer) {
    int groups = pick(layer, 2, 20), group_size = groups > 3 ? 1 : 16,
        window = 2 * pick(layer, 1, 2) + 1;
    int channels = groups * group_size;
    PARAMETER(layer, false, "x", "%s, 2, \"h\", \"v\"", size(layer, "n", 2));
    PARAMETER(layer, true, "w", "%d, 2, 3, 3", channels);
    PARAMETER(layer, true, "grouped", "%d, %d, %d, %d", channels, group_size, window, window);
    BIND(layer, "R.nn.conv2d(x, w, padding=1)");
    BIND(layer, "R.nn.conv2d(y, grouped, strides=%d, padding=%d, groups=%d)", pick(layer, 1, 2),
         window / 2, groups);
}

static void transposed_convolution(Layer *layer) {
    int channels = pick(layer, 1, 10), window = pick(layer, 2, 5), stride = pick(layer, 1, 4);
    PARAMETER(layer, false, "x", "1, %d, %d, %d", channels, pick(layer, 3, 6), pick(layer, 3, 9));
    PARAMETER(layer, true, "w", "%d, %d, %d, %d", channels, pick(layer, 1, 18), window, window);
    BIND(layer,
         "R.nn.conv2d_transpose(x, w, strides=%d, padding=%d, output_padding=%d, dilation=%d)",
         stride, pick(layer, 0, window / 2), pick(layer, 0, stride - 1), pick(layer, 1, 2));
}

/* Windows over the planes of an input, whose vectors reach into the padding. */
static void planar_window(Layer *layer) {
    int channels = pick(layer, 1, 3), window = pick(layer, 2, 3), stride = pick(layer, 1, 2);
    PARAMETER(layer, false, "x", "1, %d, %s, %d", channels, size(layer, "h", 20),
              pick(layer, 4, 80));
    PARAMETER(layer, true, "w", "%d, 1, %d, %d", channels, window, window);
    if (pick(layer, 0, 1))
        BIND(layer, "R.nn.conv2d(x, w, strides=%d, padding=[1, %d, 1, %d], groups=%d)", stride,
             pick(layer, 0, 2), pick(layer, 0, 2), channels);
    else
        BIND(layer, "R.nn.max_pool2d(x, pool_size=%d, strides=%d, padding=1)", window, stride);
}

static void attention(Layer *layer) {
    int heads = pick(layer, 1, 3), depth = pick(layer, 1, 20);
    const char *keys = size(layer, "n", 30);
    PARAMETER(layer, false, "q", "1, %s, %d, %d", size(layer, "m", 90), heads * pick(layer, 1, 2),
              depth);
    PARAMETER(layer, false, "k", "1, %s, %d, %d", keys, heads, depth);
    PARAMETER(layer, false, "v", "1, %s, %d, %d", keys, heads, depth);
    BIND(layer, "R.nn.attention(q, k, v)");
}

static void rows(Layer *layer) {
    static const char *const forms[] = {"R.nn.softmax(y, axis=%d)", "R.sum(y, axis=%d)",
                                        "R.subtract(y, R.max(y, axis=%d, keepdims=True))",
                                        "R.variance(y, axis=%d)",
                                        "R.concat([y, R.exp(y)], axis=%d)"};
    static const char *const orders[] = {"0, 1, 2", "0, 2, 1", "2, 1, 0", "1, 2, 0"};
    PARAMETER(layer, false, "x", "%s, %s, %s", size(layer, "a", 12), size(layer, "b", 30),
              size(layer, "c", 90));
    BIND(layer, "R.permute_dims(x, axes=[%s])", orders[pick(layer, 0, COUNT_OF(orders) - 1)]);
    BIND(layer, forms[pick(layer, 0, COUNT_OF(forms) - 1)], pick(layer, 0, 2));
}

/* A row long enough for threads to share, or rows long enough to be swept. */
static void long_rows(Layer *layer) {
    bool is_one_row = !pick(layer, 0, 2);
    PARAMETER(layer, false, "x", "%s, %d", is_one_row ? "1" : size(layer, "m", 30),
              is_one_row ? pick(layer, 65536, 70000) : pick(layer, 512, 700));
    BIND(layer, "R.%s(R.abs(x), axis=%d)", pick(layer, 0, 2) ? "mean" : "max", is_one_row);
}

/* A reduction deep enough to be cut into slices. */
static void deep_matmul(Layer *layer) {
    const char *batch = size(layer, "b", 2), *rows = size(layer, "m", 30),
               *columns = size(layer, "n", 40);
    int depth = pick(layer, 60, 200);
    PARAMETER(layer, false, "x", "%s, %s, %d", batch, rows, depth);
    if (pick(layer, 0, 1))
        PARAMETER(layer, true, "w", "%d, %s", depth, columns);
    else
        PARAMETER(layer, false, "w", "%s, %d, %s", batch, depth, columns);
    BIND(layer, "R.nn.relu(R.matmul(x, w))");
}

static void channels_last_convolution(Layer *layer) {
    int groups = pick(layer, 1, 2), channels = pick(layer, 1, 18), window = pick(layer, 1, 3);
    PARAMETER(layer, false, "x", "1, %d, %d, %d", pick(layer, 3, 8), pick(layer, 3, 8),
              groups * channels);
    PARAMETER(layer, pick(layer, 0, 3), "w", "%d, %d, %d, %d", window, window, channels,
              groups * pick(layer, 1, 18));
    BIND(layer,
         "R.nn.conv2d(x, w, padding=%d, groups=%d, data_layout=\"NHWC\", kernel_layout=\"HWIO\")",
         window / 2, groups);
}

static void long_softmax(Layer *layer) {
    PARAMETER(layer, false, "x", "%s, %d", size(layer, "m", 60), pick(layer, 128, 256));
    BIND(layer, "R.nn.softmax(x)");
}

/* Long enough for blocks of rows, each of which skips the keys that it cannot see. */
static void causal_attention(Layer *layer) {
    static const int features[] = {1, 3, 8, 24};
    int queries = pick(layer, 49, 110), shared = pick(layer, 1, 2);
    bool is_bottom_right = pick(layer, 0, 1);
    int keys = pick(layer, is_bottom_right ? queries : 20, 130), size = features[pick(layer, 0, 3)];
    PARAMETER(layer, false, "q", "1, %d, %d, %d", queries, shared * pick(layer, 1, 2), size);
    PARAMETER(layer, false, "k", "1, %d, %d, %d", keys, shared, size);
    PARAMETER(layer, false, "v", "1, %d, %d, %d", keys, shared, features[pick(layer, 0, 3)]);
    BIND(layer, "R.nn.attention(q, k, v, causal_mask=\"%s\"%s)",
         is_bottom_right ? "BottomRight" : "TopLeft",
         is_bottom_right && pick(layer, 0, 1) ? ", window_size=30" : "");
}

/* Several blocks of keys, with grouped heads, a bias or a mask, and one query or many. */
static void long_attention(Layer *layer) {
    int queries = pick(layer, 0, 2) ? pick(layer, 2, 40) : 1, keys = pick(layer, 257, 600);
    int shared = pick(layer, 1, 2), heads = shared * pick(layer, 1, 4),
        size = pick(layer, 0, 1) ? 16 : pick(layer, 2, 9);
    PARAMETER(layer, false, "q", "1, %d, %d, %d", queries, heads, size);
    PARAMETER(layer, false, "k", "1, %d, %d, %d", keys, shared, size);
    PARAMETER(layer, false, "v", "1, %d, %d, %d", keys, shared, size);
    PARAMETER(layer, false, "bias", "1, %d, %d, %d", pick(layer, 0, 1) ? heads : 1,
              pick(layer, 0, 2) ? queries : 1, keys);
    static const char *const forms[] = {
        "R.nn.attention(q, k, v, bias)",
        "R.nn.attention(q, k, v, scale=9.0, causal_mask=\"BottomRight\", window_size=300)",
        "R.nn.masked_attention(q, k, v, R.greater(bias, R.const(0.9)), "
        "fill=-3.4028234663852886e38)",
        "R.nn.masked_attention(q, k, v, R.greater(bias, R.const(0.995)), fill=float(\"-inf\"), "
        "zero_masked_rows=True)"};
    BIND(layer, "%s", forms[pick(layer, 0, COUNT_OF(forms) - 1)]);
}

static void (*const kinds[])(Layer *) = {matmul,           convolution,
                                         wide_convolution, transposed_convolution,
                                         attention,        rows,
                                         planar_window,    narrow_convolution,
                                         small_groups,     long_rows,
                                         deep_matmul,      channels_last_convolution,
                                         long_softmax,     causal_attention,
                                         long_attention,   symbolic_image};

typedef struct {
    const IrModule *module;
    Target target;
    bool strict_float;
    uint64_t decision_seed; /* 0 leaves the decisions to the rules. */
    const Tensor *const *inputs;
    TestTensors results;
} Trial;

/* Later questions depend on earlier answers, so the rules are asked again after each change. */
static Decisions random_decisions(const AutoScheduler *scheduler, const IrPrimFunc *kernel,
                                  uint64_t *seed) {
    Decisions made =
        auto_schedule_trace(scheduler, kernel, (Decisions){0}, AUTO_EVERYTHING).choices.made;
    for (int i = 0; i < made.count; i++) {
        Candidates candidates = made.items[i].candidates;
        if (candidates.count == 1 || test_random(seed, 0, 1))
            continue;
        made.items[i].value = candidates.items[test_random(seed, 0, candidates.count - 1)];
        made.count = i + 1;
        made = auto_schedule_trace(scheduler, kernel, made, AUTO_EVERYTHING).choices.made;
    }
    return made;
}

static void attach_random_decisions(const PassManager *manager) {
    Trial *trial = manager->state;
    if (!trial->decision_seed || manager->step->info != &pass_auto_schedule)
        return;
    PassContext pass = {ctx, manager->target, manager->strict_float, .module = manager->input};
    AutoScheduler scheduler = auto_scheduler_create(&pass);
    IrModuleEditor editor = ir_edit_module(ctx, pass.module);
    IR_EACH (IrNode, function, pass.module->functions)
        if (ir_as_prim_func(function))
            ir_editor_put(&editor,
                          decisions_attach(ctx, function,
                                           random_decisions(&scheduler, ir_as_prim_func(function),
                                                            &trial->decision_seed)));
    ((PassManager *)manager)->input = ir_editor_finish(&editor);
    if (getenv("IRC_TEST_VERBOSE"))
        fputs(ir_print_module(ctx, manager->input), stderr);
}

static void compile_and_run(IrContext *context, void *state) {
    Trial *trial = state;
    PassManager manager = {context, &trial->target, trial->strict_float, attach_random_decisions,
                           .state = trial};
    const IrModule *module =
        pass_manager_run(&manager, pass_list_parse(context, "default"), trial->module);
    const IrNode *function = ir_find_function(context, module, "main");
    CodegenOptions options = {
        .target = &trial->target, .prefix = "layer", .check_bounds = trial->target.threads == 3};
    Program *program = program_load(context, module, function, &options);
    program_bind(program, trial->inputs);
    program_run(program);
    IrEntryPoint entry = ir_entry_point(context, module, function);
    trial->results = (TestTensors){program_results(program, &entry), 1};
}

static void check_layer(uint64_t seed, void (*kind)(Layer *), const char *target,
                        bool decides_at_random) {
    Layer layer = {seed << 20, {ctx->arena}, {ctx->arena}, {ctx->arena}};
    kind(&layer);
    const char *text =
        arena_format(ctx->arena,
                     "@R.function\ndef main(%s%s):\n    R.func_attr({\"num_input\": %d})\n    with "
                     "R.dataflow():\n%s        R.output(y)\n    return y\n",
                     text_string(&layer.inputs), text_string(&layer.weights), layer.input_count,
                     text_string(&layer.body));
    Trial trial = {test_parse(text), target_parse(ctx, target), pick(&layer, 0, 7) == 0};
    trial.decision_seed = decides_at_random ? seed : 0;
    trial.target.vector_bytes = 16 << pick(&layer, 0, 2);
    trial.target.vector_registers = 16 << pick(&layer, 0, 1);
    trial.target.level1_bytes = 1024 << pick(&layer, 0, 5);
    trial.target.level2_bytes = trial.target.level1_bytes * 8;
    trial.target.threads = pick(&layer, 0, 3);
    /* A hint may be far from the real size. */
    for (const char *symbol = "bmnk"; *symbol && pick(&layer, 0, 1); symbol++)
        VECTOR_PUSH(ctx->arena, &ctx->size_hints,
                    arena_format(ctx->arena, "%c=%d", *symbol, (1 << pick(&layer, 0, 12)) - 1));
    trial.inputs = test_inputs(trial.module, "main");
    if (getenv("IRC_TEST_VERBOSE"))
        fprintf(stderr, "seed %d:\n%s", (int)seed, text);
    ck_assert_msg(ir_try(ctx, compile_and_run, &trial), "seed %d: %s%s", (int)seed, ctx->error,
                  text);
    test_assert_close(trial.results, test_run(trial.module, "main", trial.inputs));
}

START_TEST(compiled_layers_match_the_interpreter) {
    uint64_t count = getenv("IRC_TEST_CASES") ? strtoull(getenv("IRC_TEST_CASES"), NULL, 10) : 6;
    for (uint64_t seed = 1; seed <= count; seed++) {
        check_layer(seed * COUNT_OF(kinds) + (uint64_t)_i, kinds[_i], "llvm", false);
        ir_context_destroy(ctx);
        ctx = ir_context_create();
    }
}
END_TEST

START_TEST(layers_on_the_simulated_gpu_match_the_interpreter) {
    for (int seed = 1, count = test_setting("IRC_TEST_CASES", 1); seed <= count; seed++) {
        check_layer((uint64_t)seed * COUNT_OF(kinds) + (uint64_t)_i, kinds[_i], "cuda-sim", false);
        ir_context_destroy(ctx);
        ctx = ir_context_create();
    }
}
END_TEST

START_TEST(every_candidate_of_a_choice_is_right) {
    for (int seed = 1, count = test_setting("IRC_TEST_CASES", 2); seed <= count; seed++) {
        check_layer((uint64_t)seed * COUNT_OF(kinds) + (uint64_t)_i, kinds[_i], "llvm", true);
        ir_context_destroy(ctx);
        ctx = ir_context_create();
    }
}
END_TEST

/* Each is the init of c[i, j] and its update. */
static const char *const formulas[][2] = {
    {"0.0", "c[i, j] - a[i, k] * b[k, j]"},
    {"s[j]", "c[i, j] + a[i, k] * b[k, j] * 0.5"},
    {"0.0", "c[i, j] + a[i, k] * b[k, j] * s[0]"},
    {"0.0", "c[i, j] + a[i, k] * b[k, j] * s[j]"},
    {"0.0", "c[i, j] + T.exp(a[i, k]) * b[k, j]"},
    {"0.0", "c[i, j] + T.fabs(a[i, k] - b[k, j])"},
    {"0.0",
     "c[i, j] + T.Cast(\"float32\", T.Cast(\"float16\", a[i, k]) * T.Cast(\"float16\", b[k, j]))"},
    {"100.0", "T.min(c[i, j], a[i, k] + b[k, j])"},
    {"s[j] - 5.0", "T.max(c[i, j], a[i, k] * b[k, j] - 9.0)"},
};

START_TEST(other_formulas_of_two_operands_are_tiled) {
    for (uint64_t round = 0, seed = (uint64_t)_i << 20; round < 3; round++) {
        int rows = (int)test_random(&seed, 9, 30), columns = (int)test_random(&seed, 9, 70),
            depth = round ? (int)test_random(&seed, 2, 40) : 700;
        const char *text =
            arena_format(ctx->arena,
                         "@T.prim_func\ndef main(c: T.Buffer((%d, %d)), a: T.Buffer((%d, %d)), "
                         "b: T.Buffer((%d, %d)), s: T.Buffer((%d,))):\n"
                         "    for i, j in T.grid(%d, %d):\n        c[i, j] = %s\n"
                         "        for k in range(%d):\n            c[i, j] = %s\n",
                         rows, columns, rows, depth, depth, columns, columns, rows, columns,
                         formulas[_i][0], depth, formulas[_i][1]);
        Trial trial = {test_parse(text), target_parse(ctx, "llvm")};
        trial.target.level2_bytes = 64 << 10; /* The deep case needs K-blocks. */
        trial.target.threads = 3;
        trial.inputs = test_inputs(trial.module, "main");
        const IrModule *scheduled =
            test_apply_passes_for(&trial.target, trial.module, "AutoSchedule");
        ck_assert_ptr_nonnull(strstr(ir_print_module(ctx, scheduled), "for row in T.unroll"));
        ck_assert_msg(ir_try(ctx, compile_and_run, &trial), "%s%s", ctx->error, text);
        TestTensors expected = test_run(trial.module, "main", trial.inputs);
        test_assert_close(trial.results, (TestTensors){expected.items, 1});
        trial.target = target_parse(ctx, "cuda-sim");
        ck_assert_msg(ir_try(ctx, compile_and_run, &trial), "%s%s", ctx->error, text);
        test_assert_close(trial.results, (TestTensors){expected.items, 1});
    }
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, layers_on_the_simulated_gpu_match_the_interpreter, 0,
                        COUNT_OF(kinds));
    tcase_add_loop_test(tests, other_formulas_of_two_operands_are_tiled, 0, COUNT_OF(formulas));
    tcase_add_loop_test(tests, every_candidate_of_a_choice_is_right, 0, COUNT_OF(kinds));
    tcase_add_loop_test(tests, compiled_layers_match_the_interpreter, 0, COUNT_OF(kinds));
}
