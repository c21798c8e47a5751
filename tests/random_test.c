/* Puts generated modules through random lists of passes. Each result must verify, print and parse
 * back, and compute what the interpreter computes for the original, some also when compiled.
 * Fewer go through the GPU's schedule, or none, and run on the simulator with all its checks.
 *
 * IRC_RANDOM_COUNT is the number of cases, and IRC_RANDOM_SEED the first. A run of one case prints
 * its module and its passes. */
#include <stdlib.h>

#include "codegen/target.h"
#include "ir/graph.h"
#include "ir/print.h"
#include "passes/pipelines.h"
#include "passes/registry.h"
#include "support/text.h"
#include "tests/generate.h"
#include "tests/parse.h"
#include "tests/run.h"

enum { DEFAULT_COUNT = 150, COMPILED_ONE_IN = 5, SIMULATED_ONE_IN = 8 };

/* Those left out need options, change the parameters of `main`, or round on purpose. */
static bool takes_part(const PassInfo *pass, bool is_graph) {
    return pass != &pass_bind_params && pass != &pass_bind_symbolic_vars &&
           pass != &pass_bundle_model_params && pass != &pass_to_mixed_precision &&
           pass != &pass_quantize_weights && (is_graph || !pass->on_function);
}

static const char *random_pass(uint64_t *seed, bool is_graph) {
    static const char *const stages[] = {"rewrite", "fuse", "schedule", "plan", "lower", "zero"};
    if (test_random(seed, 0, 5) == 0)
        return stages[test_random(seed, 0, COUNT_OF(stages) - 1)];
    if (is_graph && test_random(seed, 0, 9) == 0)
        return "LegalizeOps";
    int count = 0;
    while (pass_at(count))
        count++;
    const PassInfo *pass;
    do
        pass = pass_at((int)test_random(seed, 0, count - 1));
    while (!takes_part(pass, is_graph));
    return pass == &pass_convert_layout ? "ConvertLayout(conv2d=[NHWC,OHWI])" : pass->name;
}

static const char *random_passes(uint64_t seed, bool is_graph) {
    Text passes = {.arena = ctx->arena};
    const char *pass = NULL;
    for (int64_t left = test_random(&seed, 1, 10); left; left--) {
        if (!pass || test_random(&seed, 0, 7))
            pass = random_pass(&seed, is_graph);
        text_format(&passes, "%s%s", pass, left > 1 ? "," : "");
    }
    return text_string(&passes);
}

/* Compiles `module`, which passes have made from `original`. */
static void check_compiled(const IrModule *original, const IrModule *module,
                           const char *target_name, const char *pipeline, TestTensors expected) {
    Target *target = ARENA_NEW(ctx->arena, Target);
    *target = target_parse(ctx, target_name);
    CodegenOptions options = {
        .target = target, .prefix = "model", .check_bounds = target->gpu != NULL};
    const IrModule *lowered = test_apply_passes_for(target, module, pipeline);
    test_assert_close(test_run_compiled(original, lowered, &options, test_inputs(original, "main")),
                      expected);
}

static const IrModule *generate(int seed, bool is_graph, const char *passes) {
    const char *text = is_graph ? test_generate_graph(seed) : test_generate_kernel(seed);
    if (test_setting("IRC_RANDOM_COUNT", DEFAULT_COUNT) == 1)
        fprintf(stderr, "# --passes=%s\n%s\n", passes, text);
    return test_parse(text);
}

static void check_case(int seed, bool is_graph) {
    const char *passes = random_passes((uint64_t)seed << 32 | is_graph << 16, is_graph);
    const IrModule *module = generate(seed, is_graph, passes);
    const Tensor *const *inputs = test_inputs(module, "main");
    TestTensors expected = test_run(module, "main", inputs);

    const char *printed = ir_print_module(ctx, test_apply_passes(module, passes));
    const IrModule *reread = test_parse(printed);
    test_assert_close(test_run(reread, "main", inputs), expected);
    ck_assert_msg(strcmp(ir_print_module(ctx, reread), printed) == 0,
                  "printing is not a fixed point");

    /* No CPU has the barriers and shuffles that a GPU pass may have brought in. */
    const char *target = strstr(printed, "T.tvm_") ? "cuda-sim" : "llvm";
    if (seed % COMPILED_ONE_IN == 0)
        check_compiled(module, reread, target, seed % 2 ? "default" : "O0", expected);
}

static void check_on_gpu(int seed, bool is_graph) {
    const char *pipeline = seed % 4 ? "default" : "O0";
    const IrModule *module = generate(seed, is_graph, pipeline);
    check_compiled(module, module, "cuda-sim", pipeline,
                   test_run(module, "main", test_inputs(module, "main")));
}

START_TEST(graphs_keep_their_meaning) { check_case(_i, true); }
END_TEST

START_TEST(kernels_keep_their_meaning) { check_case(_i, false); }
END_TEST

START_TEST(graphs_run_on_a_gpu) { check_on_gpu(_i, true); }
END_TEST

START_TEST(kernels_run_on_a_gpu) { check_on_gpu(_i, false); }
END_TEST

void add_tests(TCase *tests) {
    int first = test_setting("IRC_RANDOM_SEED", 0),
        count = test_setting("IRC_RANDOM_COUNT", DEFAULT_COUNT);
    tcase_add_loop_test(tests, graphs_keep_their_meaning, first, first + count);
    tcase_add_loop_test(tests, kernels_keep_their_meaning, first, first + count);
    int end = first + (count + SIMULATED_ONE_IN - 1) / SIMULATED_ONE_IN;
    tcase_add_loop_test(tests, graphs_run_on_a_gpu, first, end);
    tcase_add_loop_test(tests, kernels_run_on_a_gpu, first, end);
}
