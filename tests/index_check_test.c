/* A bad index fails the call with its value, the extent and the line, however the module is run. */
#include <string.h>

#include "codegen/program.h"
#include "codegen/target.h"
#include "ir/graph.h"
#include "ir/interp/interp.h"
#include "ir/print.h"
#include "tests/parse.h"
#include "tests/run.h"

enum { INDEX_COUNT = 37 };

/* `body` is one line, 5 of a graph or 6 of a kernel, unless the fault lies `below` its first. */
typedef struct {
    const char *body;
    int64_t good, bad; /* For the last element of `i`; the others are zero. */
    const char *report;
    int below;
} Case;

#define OUTSIDE(subject, index, extent) \
    subject ": index " #index " is out of bounds for an axis of extent " #extent
#define TAKE(index, extent) OUTSIDE("R.take", index, extent)
#define COLUMN "R.reshape(i, [37, 1])"

static const char graph[] = "@I.ir_module\n"
                            "class Module:\n"
                            "  @R.function\n"
                            "  def main(t: R.Tensor((10, 37), 'float32'), "
                            "i: R.Tensor((37,), 'int64')):\n"
                            "    return %s\n";

static const Case graphs[] = {
    {"R.take(t, i, axis=0)", -10, 10, TAKE(10, 10)},
    {"R.exp(R.take(t, i, axis=1))", -1, -38, TAKE(-38, 37)},
    {"R.take(t, i)", 369, INT64_MIN, TAKE(-9223372036854775808, 370)},
    {"R.take(t, R.astype(i, 'uint64'), axis=0)", 9, -1, TAKE(-1, 10)},
    {"R.matmul(t, R.take(t, i, axis=0))", 9, 99999, TAKE(99999, 10)},
    {"R.nn.softmax(R.take(t, i, axis=1))", 36, 37, TAKE(37, 37)},
    /* These tables ignore the index, once they are inlined or read as views. */
    {"R.take(R.broadcast_to(R.sum(t, axis=0), [5, 37]), i, axis=0)", 4, 5, TAKE(5, 5)},
    {"R.take(R.strided_slice(t, [0], [2], [3]), i, axis=0)", -1, 1, TAKE(1, 1)},
    {"R.take(R.sum(t), i)", -1, 1, TAKE(1, 1)},
    {"R.gather_elements(t, R.reshape(i, [1, 37]))", -10, 10, OUTSIDE("R.gather_elements", 10, 10)},
    {"R.gather_nd(t, " COLUMN ")", 9, -11, OUTSIDE("R.gather_nd", -11, 10)},
    {"R.index_tensor(t, [i, i])", 9, 10, OUTSIDE("R.index_tensor", 10, 10)},
    {"R.scatter_nd(t, " COLUMN ", R.ones([37, 37], 'float32'), 'add')", -1, 10,
     OUTSIDE("R.scatter_nd", 10, 10)},
    {"R.index_put(t, [i], R.sum(t, axis=0))", 9, 10, OUTSIDE("R.index_put", 10, 10)},
    {"R.nn.nll_loss(R.permute_dims(t), i)", -100, -1, OUTSIDE("R.nn.nll_loss", -1, 10)},
};

static const char kernel[] = "@I.ir_module\n"
                             "class Module:\n"
                             "  @T.prim_func\n"
                             "  def main(t: T.Buffer((10,), 'float32'), "
                             "i: T.Buffer((37,), 'int64'), o: T.Buffer((37,), 'float32')):\n"
                             "    for a in T.vectorized(37):\n"
                             "      %s\n";

#define OF_T(index) OUTSIDE("buffer 't'", index, 10)

static const Case kernels[] = {
    {"o[a] = t[i[a]]", 9, -1, OF_T(-1)},
    {"v: T.int32 = T.Cast('int32', i[a]) * 2\n      o[a] = t[v + 1]", 4, 5, OF_T(11), 1},
    {"o[a] = T.if_then_else(i[a] >= 0, t[i[a]], T.float32(0))", -5, 10, OF_T(10)},
    {"o[a] = T.Select(i[a] < 10, t[i[a]], T.float32(0))", 1 << 30, -2, OF_T(-2)},
    {"o[a + i[36]] = t[0]", 0, 1, OUTSIDE("buffer 'o'", 37, 37)},
    {"for j in range(i[a]):\n        o[a] = o[a] + t[j]", 10, 11, OF_T(10), 1},
};

typedef struct {
    const IrModule *module;
    const CodegenOptions *options; /* NULL for the interpreter. */
    const Tensor *const *inputs;
} Call;

static void call(IrContext *context, void *state) {
    const Call *given = state;
    const IrNode *function = ir_find_function(context, given->module, "main");
    if (!given->options) {
        interp_run(context, given->module, function, given->inputs);
        return;
    }
    Program *program = program_load(context, given->module, function, given->options);
    program_bind(program, given->inputs);
    program_run(program);
}

static void assert_fails(Call failing, int line, const char *report) {
    ck_assert_msg(!ir_try(ctx, call, &failing), "no failure: %s", report);
    ck_assert_msg(strstr(ctx->error, arena_format(ctx->arena, "test.ir:%d:", line)) &&
                      strstr(ctx->error, report),
                  "%s", ctx->error);
}

static void check_case(const char *form, int line, Case tried) {
    static const char *const builds[][2] = {
        {"llvm", "default"}, {"llvm", "O0"}, {"cuda-sim", "default"}};
    const IrModule *module = test_parse(arena_format(ctx->arena, form, tried.body));
    const Tensor *const *inputs = test_inputs(module, "main");
    int64_t *indices = memset(inputs[1]->data, 0, INDEX_COUNT * sizeof *indices);
    for (int i = 0; i < COUNT_OF(builds); i++) {
        Target target = target_parse(ctx, builds[i][0]);
        CodegenOptions options = {.target = &target, .prefix = "model"};
        const IrModule *lowered = test_apply_passes_for(&target, module, builds[i][1]);
        indices[INDEX_COUNT - 1] = tried.good;
        test_assert_close(test_run_compiled(module, lowered, &options, inputs),
                          test_run(module, "main", inputs));
        indices[INDEX_COUNT - 1] = tried.bad;
        assert_fails((Call){lowered, &options, inputs}, line + tried.below, tried.report);
        const IrModule *dump = test_parse(ir_print_module(ctx, lowered));
        assert_fails((Call){dump, NULL, inputs}, line + tried.below, tried.report);
    }
}

START_TEST(operators_report_a_bad_index) { check_case(graph, 5, graphs[_i]); }

START_TEST(kernels_report_a_bad_index) { check_case(kernel, 6, kernels[_i]); }

static const char *const sound_graphs[] = {
    "R.take(t, i, axis=0, mode='clip')",
    "R.take(t, i, axis=0, mode='wrap')",
    "R.take(t, i, axis=0, mode='nan')",
    "R.take(t, R.floor_mod(i, R.const(370, 'int64')))",
    "R.take(t, R.clip(i, -370, 369))",
    "R.take(t, R.astype(i, 'uint8'))",
    "R.strided_slice(t, [0], [2], [10], assume_inbound=True)",
    "R.argmax(R.sort(t))",
};

START_TEST(an_index_that_is_provably_sound_has_no_check) {
    const IrModule *module = test_parse(arena_format(ctx->arena, graph, sound_graphs[_i]));
    module = test_apply_passes(module, "default");
    ck_assert_msg(!strstr(ir_print_module(ctx, module), "checked_index"), "%s", sound_graphs[_i]);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, operators_report_a_bad_index, 0, COUNT_OF(graphs));
    tcase_add_loop_test(tests, kernels_report_a_bad_index, 0, COUNT_OF(kernels));
    tcase_add_loop_test(tests, an_index_that_is_provably_sound_has_no_check, 0,
                        COUNT_OF(sound_graphs));
}
