/* Products and attention on the simulated tensor cores, with every check on, against the
 * interpreter.
 */
#include <string.h>

#include "codegen/target.h"
#include "ir/graph.h"
#include "ir/print.h"
#include "ir/traversal/walk.h"
#include "passes/plan/cost/gpu_tile.h"
#include "passes/rules/auto_schedule.h"
#include "tests/parse.h"
#include "tests/run.h"

/* Parameters from `inputs` on are weights. */
typedef struct {
    const char *dtype, *parameters;
    int inputs;
    const char *formula, *architecture;
} Case;

#define TENSOR(name, ...) #name ": R.Tensor((" #__VA_ARGS__ ",), dtype), "
#define WIDE "out_dtype='float32'"

static const Case products[] = {
    {"float16", TENSOR(a, 37, 200) TENSOR(b, 200, 72) TENSOR(c, 72), 3,
     "R.nn.relu(R.add(R.matmul(a, b), c))"},
    {"bfloat16", TENSOR(a, 2, 72, 40) TENSOR(b, 2, 24, 72), 2,
     "R.matmul(R.permute_dims(a, [0, 2, 1]), R.permute_dims(b, [0, 2, 1]), " WIDE ")"},
    {"float16", TENSOR(a, 17, 67) TENSOR(b, 67, 35), 2, "R.matmul(a, b, " WIDE ")"},
    {"float16", TENSOR(a, 18, 70) TENSOR(b, 70, 36), 1, "R.matmul(a, b, " WIDE ")"},
    {"float16", TENSOR(a, "m", "k") TENSOR(b, "k", "n"), 2, "R.matmul(a, b, " WIDE ")"},
    {"float16", TENSOR(a, 20, 96) TENSOR(b, 96, 24), 2, "R.matmul(a, b, " WIDE ")", "sm_75"},
    {"int8", TENSOR(a, 20, 144) TENSOR(b, 144, 40), 2, "R.matmul(a, b, out_dtype='int32')"},
    {"uint8", TENSOR(a, 20, 70) TENSOR(b, 70, 19), 1,
     "R.matmul(a, R.astype(b, 'int8'), out_dtype='int32')"},
    {"float16", TENSOR(x, 1, 6, 7, 16) TENSOR(w, 24, 3, 3, 16), 1,
     "R.nn.conv2d(x, w, padding=1, data_layout='NHWC', kernel_layout='OHWI', " WIDE ")"},
    {"bfloat16", TENSOR(x, 2, 3, 9, 9) TENSOR(w, 16, 3, 3, 3), 1,
     "R.nn.conv2d(x, w, strides=2, padding=1, " WIDE ")"},
};

#define QKV(n, m, heads, groups, width) \
    TENSOR(q, 1, n, heads, width) TENSOR(k, 1, m, groups, width) TENSOR(v, 1, m, groups, width)

static const Case attentions[] = {
    {"float16", QKV(70, 150, 1, 1, 32), 3, "R.nn.attention(q, k, v, scale=2.0)"},
    {"bfloat16", QKV(50, 140, 4, 2, 16), 3, "R.nn.attention(q, k, v, causal_mask='BottomRight')"},
    {"float16", QKV(1, 300, 4, 1, 40), 3, "R.nn.attention(q, k, v, scale=2.0)"},
    {"float16", QKV("n", "m", 8, 1, 16), 3, "R.nn.attention(q, k, v, causal_mask='BottomRight')"},
    {"float16", QKV("n", "m", 2, 2, 16), 3, "R.nn.attention(q, k, v, causal_mask='TopLeft')"},
    {"float16", QKV(150, 150, 1, 1, 16), 3,
     "R.nn.attention(q, k, v, causal_mask='TopLeft', window_size=20)"},
    {"float16", QKV(20, 70, 2, 2, 20) TENSOR(b, 1, 2, 20, 70), 4, "R.nn.attention_bias(q, k, v, b)",
     "sm_75"},
    {"float16", QKV(20, 70, 2, 2, 16) TENSOR(b, 20, 1), 4,
     "R.nn.masked_attention(q, k, v, R.less(b, R.negative(b)), fill=float('-inf'), "
     "zero_masked_rows=True, zero_nan_rows=True)"},
    {"float16", QKV(4, 300, 2, 2, 16) TENSOR(b, 4, 1), 4,
     "R.nn.masked_attention(q, k, v, R.less(b, R.negative(b)), fill=float('-inf'))"},
    {"float16", TENSOR(q, 2, 24, 16) TENSOR(k, 2, 16, 80) TENSOR(v, 2, 80, 32), 3,
     "R.matmul(R.nn.softmax(R.matmul(q, k)), v)"},
};

static const IrModule *schedule(const Target *target, const IrModule *module, Decision wanted) {
    PassContext pass = {ctx, target, .module = module};
    AutoScheduler scheduler = auto_scheduler_create(&pass);
    IrModuleEditor editor = ir_edit_module(ctx, module);
    IR_EACH (IrNode, function, module->functions) {
        Decisions decisions = {0};
        IR_EACH (IrBlock, block, ir_collect(ctx, function, IR_BLOCK)) {
            wanted.block = block->name;
            VECTOR_PUSH(ctx->arena, &decisions, wanted);
        }
        if (ir_as_prim_func(function))
            ir_editor_put(&editor, auto_schedule_trace(&scheduler, ir_as_prim_func(function),
                                                       decisions, AUTO_EVERYTHING)
                                       .result);
    }
    return ir_editor_finish(&editor);
}

/* Returns the scheduled module. */
static const IrModule *check(const Case *test, const char *choice, int value) {
    const char *text = arena_format(
        ctx->arena,
        "dtype = '%s'\n@R.function\ndef main(%s):\n    R.func_attr({'num_input': %d})\n"
        "    with R.dataflow():\n        y = %s\n        R.output(y)\n    return y\n",
        test->dtype, test->parameters, test->inputs, test->formula);
    const IrModule *module = test_parse(text);
    Target target =
        target_parse(ctx, arena_format(ctx->arena, "cuda-sim -arch=%s",
                                       test->architecture ? test->architecture : "sm_80"));
    const IrModule *fused = test_apply_passes_for(&target, module, "CheckIndices, rewrite, fuse");
    const IrModule *scheduled =
        schedule(&target, fused, (Decision){.name = ir_intern(ctx, choice), .value = value});
    ck_assert_msg(strstr(ir_print_module(ctx, scheduled), "T.ptx_mma_sync"), "%s", text);
    CodegenOptions options = {.target = &target, .prefix = "test", .check_bounds = true};
    const Tensor *const *inputs = test_inputs(module, "main");
    test_assert_close(test_run_compiled(module,
                                        test_apply_passes_for(&target, scheduled, "plan, lower"),
                                        &options, inputs),
                      test_run(module, "main", inputs));
    return scheduled;
}

START_TEST(products_match_the_interpreter) {
    check(&products[_i], "tile_on_threads.parts", 1 + _i % 2);
}

START_TEST(every_tile_is_right) {
    if (gpu_tiles[_i].stages)
        check(&products[0], "tile_on_threads.shape", _i);
}

START_TEST(a_long_loop_is_unrolled_over_its_slabs) {
    Case deep = {"float16", TENSOR(a, 32, 3072) TENSOR(b, 3072, 24), 2, "R.matmul(a, b, " WIDE ")"};
    ck_assert(
        strstr(ir_print_module(ctx, check(&deep, "tile_on_threads.parts", 1)), "for cycle in"));
}

START_TEST(attention_matches_the_interpreter) {
    ck_assert(
        strstr(ir_print_module(ctx, check(&attentions[_i], "flash_attention.strips", 1 + _i % 2)),
               "T.ptx_ex2"));
}

/* The interpreter has its own account of which thread holds which element. */
START_TEST(a_dump_of_the_schedule_runs) {
    static const Case cases[] = {
        {"int8", TENSOR(a, 16, 32) TENSOR(b, 32, 16), 2, "R.matmul(a, b, out_dtype='int32')"},
        {"float16", QKV(9, 20, 1, 1, 16), 3, "R.nn.attention(q, k, v, scale=2.0)"}};
    const IrModule *dump = test_parse(ir_print_module(ctx, check(&cases[_i], "", 0)));
    Target target = target_parse(ctx, "cuda-sim");
    CodegenOptions options = {.target = &target, .prefix = "test"};
    const Tensor *const *inputs = test_inputs(dump, "main");
    test_assert_close(test_run(dump, "main", inputs),
                      test_run_compiled(dump, test_apply_passes_for(&target, dump, "plan, lower"),
                                        &options, inputs));
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, products_match_the_interpreter, 0, COUNT_OF(products));
    tcase_add_loop_test(tests, every_tile_is_right, 0, COUNT_OF(gpu_tiles));
    tcase_add_test(tests, a_long_loop_is_unrolled_over_its_slabs);
    tcase_add_loop_test(tests, attention_matches_the_interpreter, 0, COUNT_OF(attentions));
    tcase_add_loop_test(tests, a_dump_of_the_schedule_runs, 0, 2);
}
